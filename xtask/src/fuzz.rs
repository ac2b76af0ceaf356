//! Builds the fuzz targets with coverage counters, and runs them under libFuzzer.
//!
//! xtask wraps rustc for the workspace's own crates, so the dependencies of a debug build are used as they are.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::build::{Build, cargo};
use crate::paths;
use crate::setup::{apt, needs};
use crate::shell::announce;

/// The targets, as `fuzz/src/main.rs` names them.
pub const TARGETS: [&str; 7] = ["btf", "cgroups", "dns", "event", "log", "scan", "usage"];
/// Holds the path of libFuzzer, and tells xtask that it is called in rustc's place.
const LIBRARY: &str = "SIDECAR_LIBFUZZER";
const PROGRAM: &str = "sidecar-fuzz";
const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];
/// For the small crates. Optimising `sidecar` itself would take longer than the fuzzing.
const OPTIMISED: [&str; 2] = ["-Copt-level=1", "-Cdebug-assertions=on"];

/// Runs `only`, or every target at once, for `seconds`.
pub fn run(only: Option<&str>, seconds: u32) -> Result<()> {
    apt::install(needs::FUZZ)?;
    let mut cargo = cargo("build");
    cargo.env("RUSTC_WORKSPACE_WRAPPER", env::current_exe()?).env(LIBRARY, library()?);
    let build = Build::by(cargo, &["--workspace", "--bin", PROGRAM])?;
    // Another build may replace it meanwhile.
    let folder = paths::target().join("fuzz");
    fs::create_dir_all(&folder)?;
    let program = tempfile::NamedTempFile::new_in(&folder)?.into_temp_path();
    fs::copy(build.program(PROGRAM)?, &program)?;

    let targets = TARGETS.into_iter().filter(|target| only.is_none_or(|only| only == *target));
    let targets: Vec<_> = targets.collect();
    announce("Fuzzing", &format!("{} for {seconds} s", targets.join(", ")));
    let fuzz = |target: &str| {
        let log = folder.join(format!("{target}.log"));
        let findings = paths::workspace().join("fuzz/findings");
        let status = Command::new(&program)
            .arg(target)
            .arg(folder.join(target))
            .args(["-timeout=10", "-max_len=16384", &format!("-max_total_time={seconds}")])
            .arg(format!("-artifact_prefix={}/{target}-", findings.display()))
            .stderr(File::create(&log)?)
            .status()?;
        let printed = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let figures = printed.lines().rfind(|line| line.starts_with('#') && line.contains("cov:"));
        let figures: Vec<_> = figures.unwrap_or_default().split_whitespace().collect();
        if let (true, [runs, _, _, edges, _, features, ..]) = (status.success(), &figures[..]) {
            let runs = runs.trim_start_matches('#');
            announce(
                "Passed",
                &format!("{target}: {runs} runs, {edges} edges, {features} features"),
            );
        } else {
            announce("FAILED", &format!("{target}: see {}", log.display()));
        }
        anyhow::Ok(status.success())
    };
    let passed: Result<Vec<bool>> = thread::scope(|scope| {
        let runs: Vec<_> = targets.iter().map(|target| scope.spawn(|| fuzz(target))).collect();
        runs.into_iter().map(|run| run.join().expect("waiting does not panic")).collect()
    });
    ensure!(!passed?.contains(&false), "a target failed; its input is in fuzz/findings");
    Ok(())
}

/// libFuzzer without its `main`, from any version of LLVM.
fn library() -> Result<PathBuf> {
    let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let versions = inside("/usr/lib".into())
        .filter(|llvm| llvm.file_name().to_string_lossy().starts_with("llvm-"))
        .flat_map(|llvm| inside(llvm.path().join("lib/clang")));
    let file = &format!("lib/linux/libclang_rt.fuzzer_no_main-{}.a", Arch::HOST.cpu());
    let found = versions.map(|version| version.path().join(file)).filter(|path| path.exists());
    found.max().with_context(|| format!("no /usr/lib/llvm-*/lib/clang/*/{file} is installed"))
}

/// Whether cargo called us in rustc's place.
pub fn wraps_rustc() -> bool {
    env::var_os(LIBRARY).is_some()
}

/// Becomes rustc, with coverage counters. It returns only when that fails.
pub fn exec_rustc() -> Result<()> {
    let mut arguments = env::args_os().skip(1);
    let mut rustc = Command::new(arguments.next().context("cargo named no compiler")?);
    rustc.args(arguments);
    match env::var("CARGO_PKG_NAME").as_deref() {
        Ok(PROGRAM) => {
            let libraries = [&env::var(LIBRARY)?, "-lstdc++", "-lc"];
            rustc.args(libraries.map(|library| format!("-Clink-arg={library}")));
            rustc.args(COVERAGE).args(OPTIMISED)
        }
        Ok("sidecar-common" | "sidecar-scan") => rustc.args(COVERAGE).args(OPTIMISED),
        Ok("sidecar" | "sidecar-core") => rustc.args(COVERAGE),
        _ => &mut rustc,
    };
    Err(rustc.exec()).context("cannot start rustc")
}
