//! `sidecar log report`.

use std::io::{Write, stdout};

use serde_json::json;

use super::output::Incident;
use super::verify::Kept;
use super::{Common, Exit};
use crate::output::journal::Verdict;
use crate::output::journal::report::Report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    incident: Incident,
    #[command(flatten)]
    kept: Kept,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let subject = args.incident.subject(common)?;
    let Report { html, verdict } = Report::new(&common.state_dir, &subject, &args.kept.read()?)?;
    let fill = |out: &mut dyn Write| Ok(out.write_all(html.as_bytes())?);
    match args.incident.write(&subject, "html", !common.json, fill)? {
        Some(path) if common.json => {
            let file = path.to_string_lossy();
            let result = json!({ "file": file, "sandbox": subject.sandbox, "verdict": verdict });
            writeln!(stdout(), "{result}")?;
        }
        Some(path) => writeln!(stdout(), "Wrote {}", path.display())?,
        None => {}
    }
    if verdict == Verdict::Tampered {
        eprintln!(
            "sidecar: the log has been tampered with, as the page says; run `sidecar log verify`"
        );
        return Ok(Exit::FAILED);
    }
    Ok(Exit::DONE)
}
