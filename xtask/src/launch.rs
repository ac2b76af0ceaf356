//! Builds the demo or a benchmark, and runs it as root.

use std::ffi::OsString;
use std::fs;

use anyhow::{Result, ensure};

use crate::build::Build;
use crate::shell::{as_root, run};
use crate::{guest, paths, setup};

/// Runs `sidecar demo`.
pub fn demo(arguments: &[OsString]) -> Result<()> {
    let build = Build::new(&["--package", "sidecar"])?;
    run(as_root(build.program("sidecar")?, &[])?.arg("demo").args(arguments))
}

/// Runs the binary `bench_NAME` of the tests' package against a release build.
pub fn bench(name: &str, arguments: &[OsString]) -> Result<()> {
    let name = name.replace('-', "_");
    let known = benchmarks()?;
    ensure!(known.contains(&name), "there is no benchmark {name}; there are: {}", known.join(", "));

    let path = setup::test_components()?;
    setup::apt::install(setup::needs::BENCHMARKS)?;
    let binary = format!("bench_{name}");
    let build = Build::new(&["--release", "--workspace", "--bin", "sidecar", "--bin", &binary])?;
    // It needs the LSM tier, which a host may lack.
    if name == "overhead" && arguments == ["tiers"] {
        return guest::bench(&build, &binary, vec!["tiers".into()]);
    }
    let mut variables = vec![("PATH", path), ("SIDECAR_BIN", build.program("sidecar")?.into())];
    if name == "gateway" {
        // Not on `PATH`, where its Python would hide the tests'.
        let need = &setup::needs::MITMPROXY;
        variables.push(("MITMDUMP", setup::from_conda(need)?.join(need.program).into()));
    }
    run(as_root(build.program(&binary)?, &variables)?.args(arguments))
}

fn benchmarks() -> Result<Vec<String>> {
    let entries = fs::read_dir(paths::workspace().join("tests/src/bin"))?.flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| {
            Some(entry.path().file_stem()?.to_str()?.strip_prefix("bench_")?.into())
        })
        .collect();
    names.sort();
    Ok(names)
}
