//! `sidecar log verify`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use super::{Common, Exit, Usage};
use crate::output::journal::{self, Checkpoint, Outside, PublicKey, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// A bundle from `log export`, to check in place of the log
    pub bundle: Option<PathBuf>,
    #[command(flatten)]
    kept: Kept,
}

/// What the user kept off the host.
#[derive(clap::Args)]
pub struct Kept {
    /// A copy of keys/log.pub that was kept off the host
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A checkpoint that was kept off the host, to catch a rollback or a rewrite; may be repeated
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
}

impl Kept {
    pub fn read(&self) -> Result<Outside, journal::Error> {
        let checkpoints = self.checkpoint.iter().map(|path| Checkpoint::read(path));
        Ok(Outside {
            key: self.key.as_deref().map(PublicKey::read).transpose()?,
            checkpoints: checkpoints.collect::<Result<_, _>>()?,
        })
    }
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let outside = args.kept.read()?;
    if let Some(path) = &args.bundle {
        let found = journal::bundle::verify(path, &outside)?;
        print(&found, common)?;
        return Ok(if found.verdict == Verdict::Tampered { Exit::FAILED } else { Exit::DONE });
    }
    let found = journal::verify_against(&common.state_dir, &outside)?;
    print(&found, common)?;
    if found.verdict == Verdict::Tampered {
        return Ok(Exit::FAILED);
    }
    if found.outside_matched.is_empty() && !found.outside_too_old.is_empty() {
        let advice = format!(
            "give a checkpoint of at least {} records, or verify the archive",
            found.pruned
        );
        return Err(Usage(format!(
            "the checkpoint is older than all that the log still holds; {advice}"
        ))
        .into());
    }
    Ok(Exit::DONE)
}

/// Prints the result. A closed pipe is no error here, since it would hide the verdict's exit status.
fn print(
    found: &(impl serde::Serialize + std::fmt::Display),
    common: &Common,
) -> anyhow::Result<()> {
    let text = if common.json { serde_json::to_string(found)? } else { found.to_string() };
    match writeln!(stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
