//! `sidecar log export`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use serde_json::json;

use super::output::Incident;
use super::{Common, Exit};
use crate::output::journal::bundle::Bundle;
use crate::output::journal::{self, Checkpoint, Outside, Verdict};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    incident: Incident,
    /// Prove the records against this checkpoint, which the bundle's reader has from elsewhere
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let against = args.checkpoint.as_deref().map(Checkpoint::read).transpose()?;
    let subject = args.incident.subject(common)?;
    let bundle = Bundle::gather(&common.state_dir, &subject, against.as_ref())?;
    let outside = Outside { key: None, checkpoints: against.into_iter().collect() };
    let log = journal::verify_against(&common.state_dir, &outside)?;
    let pruned_before = subject.pruned_before(&common.state_dir, log.pruned)?;
    let (records, unsealed) = (bundle.records(), bundle.unsealed);
    match args.incident.write(&subject, "bundle", true, |out| bundle.write(out))? {
        Some(path) if common.json => {
            let (file, sandbox) = (path.to_string_lossy(), &subject.sandbox);
            let result = json!({ "file": file, "sandbox": sandbox, "records": records, "unsealed": unsealed, "verdict": log.verdict });
            writeln!(stdout(), "{result}")?;
        }
        Some(path) => writeln!(
            stdout(),
            "Wrote {0} (records: {records}). Check it with `sidecar log verify {0}`.",
            path.display()
        )?,
        None => {}
    }
    if unsealed > 0 {
        eprintln!(
            "sidecar: newer records left out, because the checkpoint does not cover them: {unsealed}"
        );
    }
    if let Some(begins) = pruned_before {
        eprintln!(
            "sidecar: the bundle lacks the sandbox's start: retention has pruned the log before {begins:.0}"
        );
    }
    if log.verdict == Verdict::Tampered {
        eprintln!(
            "sidecar: the log has been tampered with; the bundle's records are proven, but some may be missing; run `sidecar log verify`"
        );
        return Ok(Exit::FAILED);
    }
    Ok(Exit::DONE)
}
