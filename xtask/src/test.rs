//! Every check of the project, in one run.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::arch::Arch;
use crate::build::{Build, cargo};
use crate::guest::{self, Kernel};
use crate::shell::{announce, as_root, run};
use crate::{dist, ebpf, lint, setup};

/// One part of the run.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Part {
    /// rustfmt, gofmt, go vet, ruff, mypy and shellcheck
    Style,
    /// clippy, on the workspace and the probes
    Clippy,
    /// The committed probe objects are what the source builds
    Object,
    /// Every test, on this machine
    Host,
    /// The kernel tests, in QEMU guests
    Guests,
}

/// Which tests to run.
#[derive(clap::Args)]
pub struct Selection {
    /// Only tests whose name contains this
    filter: Option<String>,
    /// Only this integration test, such as e2e, kernel or harness
    #[arg(long = "test", value_name = "NAME")]
    pub target: Option<String>,
    /// Arguments for the test binaries, such as --nocapture
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Selection {
    /// What to pass to a test binary.
    pub fn arguments(&self) -> Vec<String> {
        self.filter.iter().chain(&self.arguments).cloned().collect()
    }

    fn is_everything(&self) -> bool {
        self.filter.is_none() && self.target.is_none()
    }
}

/// Runs the parts in `only` but not in `skip`, going on after a failure. With no `only`, a
/// narrowed selection means the tests alone, and otherwise every part runs.
pub fn all(only: &[Part], skip: &[Part], selection: &Selection) -> Result<()> {
    let parts = match only {
        [] if selection.is_everything() => Part::value_variants(),
        [] => &[Part::Host, Part::Guests],
        chosen => chosen,
    };
    let (mut summary, mut failed, mut tests) = (Vec::new(), false, None);
    for &part in parts.iter().filter(|part| !skip.contains(part)) {
        let start = Instant::now();
        let mut count = |ran: usize| *tests.get_or_insert(0) += ran;
        let outcome = match part {
            Part::Style => lint::style(),
            Part::Clippy => lint::clippy(),
            Part::Object => ebpf::check(),
            Part::Host => host(selection).map(&mut count),
            Part::Guests => {
                guest::test(Arch::HOST, Kernel::all(Arch::HOST), selection).map(&mut count)
            }
        };
        let what = format!("{part:?}, in {} s", start.elapsed().as_secs()).to_lowercase();
        failed |= outcome.is_err();
        summary.push(match outcome {
            Ok(()) => ("Passed", what),
            Err(error) => ("FAILED", format!("{what}: {error:#}")),
        });
    }
    summary.iter().for_each(|(verdict, what)| announce(verdict, what));
    ensure!(!failed, "not every check passed");
    ensure!(tests != Some(0), "no test matches");
    Ok(())
}

/// Builds as the user, runs the test binaries as root, and returns how many tests there were.
fn host(selection: &Selection) -> Result<usize> {
    let path = setup::test_components()?;
    let build = Build::with_tests(selection.target.as_deref().as_slice())?;
    let arguments = selection.arguments();
    let (mut total, mut failed) = (0, Vec::new());
    for test in build.tests() {
        let count = test.count(Arch::HOST, &arguments)?;
        if count == 0 {
            continue;
        }
        total += count;
        announce("Running", &test.path.to_string_lossy());
        let variables = [
            ("PATH", path.clone()),
            ("SIDECAR_BIN", build.program("sidecar")?.into()),
            ("CARGO_MANIFEST_DIR", test.package.clone().into()),
        ];
        if test.name == "ops" {
            dist::debug(&build)?;
        }
        let mut command = as_root(&test.path, &variables)?;
        if !command.args(&arguments).current_dir(&test.package).status()?.success() {
            failed.push(test.name.as_str());
        }
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    if selection.is_everything() {
        run(cargo("test").args(["--locked", "--workspace", "--doc", "--quiet"]))?;
    }
    Ok(total)
}
