//! Formatters and linters, for every language in the checkout.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::build::cargo;
use crate::setup::{self, apt, needs};
use crate::shell::{probe, read, run};
use crate::{ebpf, impls, imports, paths, sources};

/// Checks the formatting of Rust, Go and Python, and the product's structure, and runs the linters of Go, Python and shell.
pub fn style() -> Result<()> {
    component("fmt", "rustfmt")?;
    run(cargo("fmt").args(["--all", "--check"]))?;

    apt::install(needs::LINT)?;
    let mut files = Vec::new();
    collect(&paths::workspace(), &mut files)?;
    // `cargo fmt` does not find the modules that a macro declares.
    let lists = ["sidecar-core/src/detect/detectors", "sidecar/src/source"];
    let is_listed =
        |file: &&PathBuf| lists.iter().any(|it| file.starts_with(paths::workspace().join(it)));
    let listed = files.iter().filter(is_listed);
    run(Command::new("rustfmt").args(["--check", "--edition", "2024"]).args(listed))?;
    let modules = sources::modules(&files)?;
    imports::check(&modules)?;
    impls::check(&modules)?;
    run(Command::new("shellcheck").args(files.iter().filter(|file| is_shell(file))))?;
    python(&files)?;
    let go_files = files.iter().filter(|file| has_extension(file, "go"));
    go_files.filter_map(|file| file.parent()).collect::<BTreeSet<_>>().into_iter().try_for_each(go)
}

/// Runs clippy on every target of the workspace, and on the probes.
pub fn clippy() -> Result<()> {
    apt::install(needs::BUILD)?;
    if Arch::HOST == Arch::Arm64 {
        apt::install(needs::ARM64_TESTS)?;
    }
    component("clippy", "clippy")?;
    run(cargo("clippy").args([
        "--locked",
        "--workspace",
        "--all-targets",
        "--",
        "-D",
        "warnings",
    ]))?;
    ebpf::clippy()
}

/// rustup's minimal profile has neither rustfmt nor clippy.
fn component(verb: &str, name: &str) -> Result<()> {
    match probe(cargo(verb).arg("--version")) {
        Some(_) => Ok(()),
        None => run(Command::new("rustup").args(["component", "add", name])),
    }
}

fn python(files: &[PathBuf]) -> Result<()> {
    let (programs, tests) = (setup::python::programs()?, paths::workspace().join("tests"));
    let recipes = paths::workspace().join("examples/frameworks");
    let ruff = |verb: &[&str]| {
        run(Command::new(programs.join("ruff")).args(verb).args(["--no-cache", "--config"]).args([
            &tests.join("ruff.toml"),
            &tests,
            &recipes,
        ]))
    };
    ruff(&["format", "--check"])?;
    ruff(&["check"])?;
    let mypy = || {
        let mut mypy = Command::new(programs.join("mypy"));
        mypy.args(["--strict", "--cache-dir"]).arg(paths::target().join("mypy"));
        mypy
    };
    let drivers = tests.join("tests/frameworks/drivers");
    // The frameworks leave some of their own functions without types.
    run(mypy()
        .args(["--follow-untyped-imports", "--allow-untyped-calls", "--python-executable"])
        .args([&setup::python::frameworks()?.join("bin/python3"), &recipes, &drivers]))?;
    // One at a time, since scripts in different folders may share a name.
    let scripts = files.iter().filter(|file| file.starts_with(&tests) && has_extension(file, "py"));
    scripts.filter(|file| !file.starts_with(&drivers)).try_for_each(|file| run(mypy().arg(file)))
}

fn go(package: &Path) -> Result<()> {
    let changes = read(Command::new("gofmt").arg("-d").arg(package))?;
    ensure!(changes.is_empty(), "gofmt would make these changes:\n{changes}");
    // Libraries come from Debian's packages, so nothing is downloaded.
    let libraries = [("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode")];
    run(Command::new("go").args(["vet", "."]).envs(libraries).current_dir(package))
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if !entry.file_type()?.is_dir() {
            files.push(path);
        } else if !path.ends_with(".git") && !path.ends_with("target") && path != paths::target() {
            collect(&path, files)?;
        }
    }
    Ok(())
}

fn is_shell(file: &Path) -> bool {
    let mut start = String::new();
    let _ = File::open(file).and_then(|file| file.take(40).read_to_string(&mut start));
    let first = start.lines().next().unwrap_or_default();
    has_extension(file, "sh") || (first.starts_with("#!/") && first.ends_with("sh"))
}

fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension == wanted)
}
