//! `sidecar diff`.

use std::io::{BufWriter, Write, stdout};

use serde::Serialize;
use sidecar_core::model::text::printable;

use super::listing::{named_json, write_change, write_named};
use super::patch::{for_terminal, patch};
use super::subject::{Subject, Target};
use crate::cli::{Common, Exit};
use crate::output::journal::read::{ChangeRow, count_changes};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Show how the contents differ, too
    #[arg(long, short)]
    patch: bool,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    row: ChangeRow,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

#[derive(Serialize)]
struct Json {
    #[serde(flatten)]
    subject: serde_json::Value,
    changes: Vec<Listed>,
    unknown: Vec<serde_json::Value>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let subject = Subject::find(args.target, common)?;
    let diff = subject.catalog.store.diff(&subject.snapshot, &subject.host, &subject.paths)?;
    subject.check_paths(&diff)?;
    let (authors, mut out) = (subject.authors(), BufWriter::new(stdout().lock()));
    let changes = diff.changes().map(|change| Listed {
        row: ChangeRow::new(&change, &authors),
        patch: args.patch.then(|| patch(&diff, &change)).flatten(),
    });
    let unknown = diff.unjudged().filter(|it| !it.why.is_on_purpose());
    let unknown = diff.refused.iter().cloned().chain(unknown);
    if common.json {
        let unknown = unknown.map(|named| named_json(&named)).collect();
        serde_json::to_writer(
            &mut out,
            &Json { subject: subject.json(), changes: changes.collect(), unknown },
        )
        .map_err(std::io::Error::from)?;
        writeln!(out)?;
    } else {
        let since = printable(&subject.describe()).into_owned();
        match diff.changes().next() {
            Some(_) => writeln!(out, "Since {since}: {}.", count_changes(diff.changes()))?,
            None => writeln!(out, "No change since {since}.")?,
        }
        for Listed { row, patch } in changes {
            write_change(&mut out, row.change, &row)?;
            write!(out, "{}", patch.as_deref().map(for_terminal).unwrap_or_default())?;
        }
        for named in unknown {
            write_named(&mut out, "unknown", &named)?;
        }
        subject.others().iter().try_for_each(|hint| writeln!(out, "{hint}"))?;
    }
    out.flush()?;
    Ok(if diff.refused.is_empty() { Exit::DONE } else { Exit::FAILED })
}
