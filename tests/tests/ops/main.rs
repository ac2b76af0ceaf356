//! Tests of what an operator touches: `top`, `doctor`, the packages and the Compose file.

mod commands;
mod compose;
mod deb;
mod doctor;
mod machine;
mod top;

use std::path::{Path, PathBuf};

use serde_json::Value;

/// A file of the checkout.
fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A package of the debug build, or of the folder that `SIDECAR_DIST` names.
fn packaged(ending: &str) -> String {
    let usual = || sidecar_tests::sidecar().with_file_name("dist");
    let folder = std::env::var_os("SIDECAR_DIST").map_or_else(usual, PathBuf::from);
    let path = folder.join(format!("sidecar_{}_{ending}", env!("CARGO_PKG_VERSION")));
    assert!(path.exists(), "there is no {}; run `cargo xtask test --test ops`", path.display());
    path.to_str().unwrap().into()
}

/// The first check called `name` in a doctor's report.
#[track_caller]
fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no check of {name} in {report:#}"))
}
