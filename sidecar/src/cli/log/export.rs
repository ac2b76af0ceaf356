//! `sidecar log export`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use serde_json::json;

use super::output::Incident;
use super::{Common, Exit};
use crate::journal::Checkpoint;
use crate::journal::bundle::{Bundle, Summary};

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
    let Summary { records, unsealed } = bundle.summary;
    match args.incident.write(&subject, "bundle", true, |out| Ok(bundle.write(out)??))? {
        Some(path) if common.json => {
            let (file, sandbox) = (path.to_string_lossy(), &subject.sandbox);
            writeln!(
                stdout(),
                "{}",
                json!({ "file": file, "sandbox": sandbox, "records": records, "unsealed": unsealed })
            )?;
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
    Ok(Exit::DONE)
}
