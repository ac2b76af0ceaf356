//! `sidecar doctor`.

use std::io::{self, Write, stdout};

use serde_json::json;
use sidecar_core::model::text::printable;

use crate::cli::common::{block_on, has_colour};
use crate::cli::doctor::{self, Check, CheckResult};
use crate::cli::{Common, Exit};

#[derive(clap::Args)]
#[command(
    after_help = "Exits 1 if a check fails. It can run beside a daemon, and leaves nothing behind."
)]
pub struct Args {
    /// Be the process that the doctor watches, and do this
    #[arg(long, hide = true, num_args = 2)]
    act: Vec<String>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    if let [act, target] = &args.act[..] {
        return Ok(Exit(doctor::act(act, target)));
    }
    let report = block_on(doctor::examine(&common.state_dir, common.config.as_deref()))?;
    let failed = report.checks.iter().filter(|check| check.verdict == CheckResult::Failed).count();
    let mut out = stdout().lock();
    if common.json {
        let mut json = json!(report);
        json["ok"] = (failed == 0).into();
        writeln!(out, "{json}")?;
    } else {
        report.checks.iter().try_for_each(|check| write_check(&mut out, check))?;
        match failed {
            0 => writeln!(out, "\nsidecar works on this host.")?,
            1 => writeln!(out, "\n1 check failed.")?,
            _ => writeln!(out, "\n{failed} checks failed.")?,
        }
    }
    Ok(if failed == 0 { Exit::DONE } else { Exit::FAILED })
}

fn write_check(out: &mut impl Write, check: &Check) -> io::Result<()> {
    let (code, word) = match check.verdict {
        CheckResult::Ok => ("32", "ok"),
        CheckResult::Note => ("1;33", "note"),
        CheckResult::Failed => ("1;31", "FAILED"),
        CheckResult::Untried => ("2", "untried"),
    };
    let word = format!("{word:7}");
    let word = if has_colour(&stdout()) { format!("\x1b[{code}m{word}\x1b[0m") } else { word };
    writeln!(out, "{word}  {:12}  {}", check.name, printable(&check.detail))?;
    check.fix.iter().try_for_each(|fix| writeln!(out, "{:23}to mend it: {}", "", printable(fix)))
}
