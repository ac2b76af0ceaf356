//! Where the checkout, its build products and the downloaded tools are.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The root of the checkout.
pub fn workspace() -> PathBuf {
    // `cargo run` sets this afresh, which matters when a target folder was copied or shared.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).parent().expect("xtask is inside the workspace").to_owned()
}

/// Cargo's target folder.
pub fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The folder that `variable` names, or else `default` in the user's home.
pub fn configured(variable: &str, default: &str) -> Result<PathBuf> {
    let set = env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    set.or_else(|| Some(env::home_dir()?.join(default)))
        .with_context(|| format!("there is no home folder; set HOME or {variable}"))
}

/// The folder `name` of the user's tool cache. Unless it holds `witness` already, `install` is
/// called to fill it (or to get the tool some other way), while other checkouts wait.
pub fn cached(
    name: &str,
    marker: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let cache = configured("XDG_CACHE_HOME", ".cache")?.join("sidecar-xtask");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;

    let folder = cache.join(name);
    let unfinished = cache.join(format!("{name}.unfinished"));
    if unfinished.exists() || !folder.join(marker).exists() {
        File::create(&unfinished)?;
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        install(&folder).with_context(|| format!("cannot install {name}"))?;
        fs::remove_file(unfinished)?;
    }
    Ok(folder)
}
