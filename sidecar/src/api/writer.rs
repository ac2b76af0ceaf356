//! A sandbox as an undo needs to know it.

use serde::{Deserialize, Serialize};
use sidecar_core::model::RunState;
use sidecar_core::pipeline::Contained;

/// A sandbox that has processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Writer {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Whether it runs.
    pub state: RunState,
    /// The host's paths that it is known to have for writing.
    pub folders: Vec<String>,
    /// The line of its command that is deleting or overwriting files.
    pub destructive: Option<String>,
}

impl Writer {
    /// One that no daemon is watching, of which only its breaker tells.
    pub fn of_contained(Contained { sandbox, trip, .. }: &Contained, state: RunState) -> Self {
        let command = trip.command.as_ref().filter(|command| command.destructive);
        Self {
            id: sandbox.id.clone(),
            name: sandbox.name.clone(),
            state,
            folders: Vec::new(),
            destructive: command.map(|command| command.line.clone()),
        }
    }
}
