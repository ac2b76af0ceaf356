//! Where the programs under test, and those that help, are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

/// Whether this runs in a QEMU guest, where BPF LSM is active and cgroups are pure v2.
pub fn in_guest() -> bool {
    env::var_os("SIDECAR_TEST_GUEST").is_some()
}

/// The static workload, which is `workload` in the test image. Its steps are:
///
#[doc = concat!("```text\n", include_str!("bin/workload/usage.txt"), "```")]
pub fn workload() -> PathBuf {
    built("workload")
}

/// The 32-bit workload, which is `workload32` in the test image. It takes one of `read PATH`,
/// `unlink PATH`, `getppid COUNT`, `exec PATH` and `connect IPV4:PORT`, and exits with the errno.
pub fn workload32() -> PathBuf {
    built("workload32")
}

/// A program that the build script made.
pub(crate) fn built(name: &str) -> PathBuf {
    Path::new(if in_guest() { "/bin" } else { env!("OUT_DIR") }).join(name)
}

/// The `sidecar` binary: `SIDECAR_BIN`, or else a fresh debug build.
pub fn sidecar() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("SIDECAR_BIN").map_or_else(build_sidecar, PathBuf::from));
    &PATH
}

fn build_sidecar() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--package", "sidecar", "--bin", "sidecar"]);
    cargo.arg("--message-format=json-render-diagnostics").current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts that watch the variables which cargo set for this test would run again.
    for (name, _) in env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.stderr(Stdio::inherit()).output().expect("running cargo; set SIDECAR_BIN");
    assert!(output.status.success(), "sidecar does not build");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .expect("cargo names the binary that it built")
}

/// A program that the tests need installed. Debian leaves `sbin` off an ordinary `PATH`.
pub fn installed(name: &str) -> PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not installed; run `cargo xtask setup`"))
}
