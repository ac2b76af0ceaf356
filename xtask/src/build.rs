//! Builds with cargo, and finds what it built.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arch::Arch;
use crate::paths;
use crate::setup::{apt, cross, needs};
use crate::shell::read;

/// An executable that cargo built.
pub struct Executable {
    /// The name of its cargo target.
    pub name: String,
    /// Where it is.
    pub path: PathBuf,
    /// The folder of its package.
    pub package: PathBuf,
    /// Whether it is a test harness.
    pub is_test: bool,
}

/// The executables of one build.
pub struct Build {
    executables: Vec<Executable>,
    workloads: Option<PathBuf>,
    library: Option<PathBuf>,
}

/// `cargo VERB`, at the root of the checkout.
pub fn cargo(verb: &str) -> Command {
    let mut command = Command::new("cargo");
    command.arg(verb).current_dir(paths::workspace());
    // These describe xtask. Build scripts that watch them would run again after a plain cargo.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|ours| name.to_string_lossy().starts_with(ours))
        {
            command.env_remove(name);
        }
    }
    command
}

impl Build {
    /// Runs `cargo build ARGUMENTS`.
    pub fn new(arguments: &[&str]) -> Result<Self> {
        Self::by(cargo("build"), arguments)
    }

    /// The same, through a `cargo build` that the caller has prepared.
    pub fn by(mut cargo: Command, arguments: &[&str]) -> Result<Self> {
        apt::install(needs::BUILD)?;
        let format = "--message-format=json-render-diagnostics";
        let messages = read(cargo.args(["--locked", format]).args(arguments))?;
        let messages: Vec<Value> = messages.lines().flat_map(serde_json::from_str).collect();
        let mut executables: Vec<_> = messages.iter().filter_map(executable).collect();
        executables.sort_by(|a, b| (&a.package, &a.name).cmp(&(&b.package, &b.name)));
        let mut generated = messages.iter().filter_map(|message| message["out_dir"].as_str());
        let workloads = generated.find(|folder| folder.contains("/build/sidecar-tests-"));
        let ours = messages.iter().filter(|message| message["target"]["name"] == "sidecar");
        let mut files = ours.filter_map(|message| message["filenames"][0].as_str());
        let library = files.find(|file| file.ends_with(".rlib")).map(PathBuf::from);
        Ok(Self { executables, workloads: workloads.map(PathBuf::from), library })
    }

    /// Builds `sidecar` and the integration tests called `only`, or with none, every test.
    pub fn with_tests(only: &[&str]) -> Result<Self> {
        Self::with_tests_for(Arch::HOST, only)
    }

    /// The same, for `arch`.
    pub fn with_tests_for(arch: Arch, only: &[&str]) -> Result<Self> {
        let mut arguments = vec!["--workspace", "--bins"];
        arguments.extend(only.iter().flat_map(|&name| ["--test", name]));
        arguments.extend(only.is_empty().then_some("--tests"));
        if arch == Arch::Arm64 {
            apt::install(needs::ARM64_TESTS)?;
        }
        let mut cargo = cargo("build");
        cross::aim(&mut cargo, arch)?;
        Self::by(cargo, &arguments)
    }

    /// The binary `name`.
    pub fn program(&self, name: &str) -> Result<&Path> {
        Ok(&self.executable(name)?.path)
    }

    /// The same, with what cargo says of it.
    pub fn executable(&self, name: &str) -> Result<&Executable> {
        let found = self.executables.iter().find(|built| !built.is_test && built.name == name);
        found.with_context(|| format!("cargo built no binary named {name}"))
    }

    /// The folder of the static programs that the tests' build script made.
    pub fn workloads(&self) -> Result<&Path> {
        self.workloads.as_deref().context("cargo did not run the build script of sidecar-tests")
    }

    /// The `sidecar` crate's library.
    pub fn library(&self) -> Result<&Path> {
        self.library.as_deref().context("cargo built no library named sidecar")
    }

    /// The test harnesses.
    pub fn tests(&self) -> impl Iterator<Item = &Executable> {
        self.executables.iter().filter(|built| built.is_test)
    }
}

impl Executable {
    /// How many of its tests `arguments` select.
    pub fn count(&self, arch: Arch, arguments: &[String]) -> Result<usize> {
        let list = read(arch.command(&self.path).arg("--list").args(arguments))?;
        Ok(list.lines().filter(|line| line.ends_with(": test")).count())
    }
}

fn executable(message: &Value) -> Option<Executable> {
    Some(Executable {
        name: message["target"]["name"].as_str()?.to_owned(),
        path: message["executable"].as_str()?.into(),
        package: Path::new(message["manifest_path"].as_str()?).parent()?.to_owned(),
        is_test: message["profile"]["test"].as_bool()?,
    })
}
