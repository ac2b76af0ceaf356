//! The causes that a user has muted in one sandbox. Their findings are only `info`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Cause;

/// Each muted name with the running time that it has left, sorted by name. `None` stands for all rates, since a
/// runaway moves many signals at once and its next alert could blame another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Mutes(Vec<(Option<String>, Duration)>);

impl Mutes {
    /// Mutes the cause `name`, or with `None` every rate.
    pub fn add(&mut self, name: Option<String>, span: Duration) {
        self.0.retain(|(muted, _)| *muted != name);
        self.0.push((name, span));
        self.0.sort();
    }

    pub fn covers(&self, cause: &Cause) -> bool {
        match cause {
            Cause::Rule { rule } => self.covers_name(rule),
            Cause::Signal { .. } => self.0.iter().any(|(muted, _)| muted.is_none()),
        }
    }

    pub fn covers_name(&self, name: &str) -> bool {
        self.0.iter().any(|(muted, _)| muted.as_deref() == Some(name))
    }

    /// Counts `span` of running time, and returns whether any mute has expired.
    pub fn advance(&mut self, span: Duration) -> bool {
        let before = self.0.len();
        self.0.retain_mut(|(_, left)| {
            *left = left.saturating_sub(span);
            !left.is_zero()
        });
        self.0.len() < before
    }
}
