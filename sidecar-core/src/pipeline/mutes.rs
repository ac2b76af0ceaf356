//! The causes that a user has muted in one sandbox. Their findings are only `info`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Cause;

/// Each muted name with the running time that it has left, sorted by name. `None` stands for all rates, since a
/// runaway moves many signals at once and its next alert could blame another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Mutes {
    muted: Vec<(Option<String>, Duration)>,
    /// The name that is muted for the sake of one command, and that command's number.
    #[serde(skip)]
    for_command: Option<(Option<String>, u64)>,
}

/// How long a mute for one command lasts at most.
const COMMAND_SPAN: Duration = Duration::from_secs(600);

impl Mutes {
    /// Mutes the cause `name`, or with `None` every rate.
    pub fn add(&mut self, name: Option<String>, span: Duration) {
        self.muted.retain(|(muted, _)| *muted != name);
        self.muted.push((name, span));
        self.muted.sort();
    }

    /// Mutes `name` until the command `number` ends.
    pub fn add_for_command(&mut self, name: Option<String>, number: u64) {
        self.add(name.clone(), COMMAND_SPAN);
        self.for_command = Some((name, number));
    }

    /// Has the mute for the command `number` run out at the next tick, after that command's last findings.
    pub fn command_ended(&mut self, number: u64) {
        if let Some((name, _)) = self.for_command.take_if(|(_, command)| *command == number) {
            self.add(name, Duration::from_nanos(1));
        }
    }

    pub fn covers(&self, cause: &Cause) -> bool {
        match cause {
            Cause::Rule { rule } => self.covers_name(rule),
            Cause::Signal { .. } => self.muted.iter().any(|(muted, _)| muted.is_none()),
        }
    }

    pub fn covers_name(&self, name: &str) -> bool {
        self.muted.iter().any(|(muted, _)| muted.as_deref() == Some(name))
    }

    /// Counts `span` of running time, and returns whether any mute has expired.
    pub fn advance(&mut self, span: Duration) -> bool {
        let before = self.muted.len();
        self.muted.retain_mut(|(_, left)| {
            *left = left.saturating_sub(span);
            !left.is_zero()
        });
        self.muted.len() < before
    }
}
