//! Refuses an undo while a sandbox could change the files under it, or destroy them again afterwards.

use anyhow::{bail, ensure};
use sidecar_core::model::text::abridged;
use sidecar_core::model::{Action, Outcome, RunState};

use crate::api::Writer;
use crate::api::control::Request;
use crate::cli::Common;
use crate::cli::common::print_error;
use crate::cli::control::ask_to_act;
use crate::cli::snapshots::daemons::Daemons;
use crate::cli::snapshots::subject::Subject;
use crate::cli::snapshots::writers::{self, Found};

#[derive(clap::Args)]
pub struct Guard {
    /// First end a paused sandbox's command that was deleting or overwriting files. The sandbox stays paused
    #[arg(long)]
    end_command: bool,
    /// Go on although the container with this id, which sidecar does not watch, can write there
    #[arg(long, value_name = "ID")]
    despite: Vec<String>,
}

impl Guard {
    /// Gives the paused sandboxes that can write where the undo will, unless one stands in its way.
    pub fn check(&self, subject: &Subject, common: &Common) -> anyhow::Result<Vec<Found>> {
        let mut found =
            writers::find(subject, &Daemons::ask(&common.state_dir, &subject.hierarchy)?);
        found.retain(|(state_dir, writer)| {
            let is_waived =
                self.despite.iter().any(|id| id.len() >= 4 && writer.id.starts_with(id));
            state_dir.is_some() || !is_waived || writer.id == subject.sandbox.id
        });
        for (state_dir, Writer { id, name, state, destructive, .. }) in &found {
            match (state, destructive) {
                (RunState::Running, _) if state_dir.is_some() => bail!(
                    "{name} is running, and can write there; stop it, or run `sidecar pause {name}`"
                ),
                (RunState::Running, _) if *id == subject.sandbox.id => {
                    bail!("{name} is running, and can write there; stop or pause it")
                }
                (RunState::Running, _) => bail!(
                    "{name} is running, and can write there; stop or pause it, or if you trust it, add --despite {id:.12}"
                ),
                (_, Some(line)) if !self.end_command => bail!(
                    "{name} was paused while `{}` was deleting or overwriting files, and that command would go on at a \
                     resume; add --end-command to end it, or run `sidecar kill {name}`",
                    abridged(line, 200)
                ),
                _ => {}
            }
        }
        Ok(found)
    }

    /// Checks again, since the question may have waited long, and ends the destructive commands.
    pub fn enforce(&self, subject: &Subject, common: &Common) -> anyhow::Result<Vec<Found>> {
        loop {
            let found = self.check(subject, common)?;
            let Some((Some(state_dir), writer)) =
                found.iter().find(|it| it.1.destructive.is_some())
            else {
                return Ok(found);
            };
            let request = Request::Act {
                action: Action::EndCommand,
                sandbox: writer.id.clone(),
                reason: Some("its files are being put back".into()),
                options: Default::default(),
            };
            let cannot =
                || format!("the command of {0} cannot be ended; stop {0} instead", writer.name);
            let response = ask_to_act(state_dir, request).map_err(|why| why.context(cannot()))?;
            ensure!(response.outcome == Outcome::Done, response.describe(&writer.name));
            print_error(&sidecar_core::model::text::printable(&response.describe(&writer.name)));
        }
    }
}
