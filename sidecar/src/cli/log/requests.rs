//! Sums each command's requests until it ends, so that the timeline can give them under its line.

use std::collections::BTreeMap;

use sidecar_core::model::SpendTally;

use crate::output::journal::read::Record;

/// The most commands whose requests are summed at a time. Any more get no sum.
const MAX_COMMANDS: usize = 4096;

/// By sandbox id and the command's number.
#[derive(Default)]
pub struct RequestsByCommand(BTreeMap<(String, u64), SpendTally>);

impl RequestsByCommand {
    /// Takes the next record. For a command that made several requests, returns their sum.
    pub fn follow(&mut self, record: &Record) -> Option<SpendTally> {
        let id = record.sandbox_id()?;
        let key = |field| Some((id.to_owned(), record.fields.get(field)?.as_u64()?));
        match record.kind.as_str() {
            "request" => {
                let (key, request) = (key("command")?, record.request()?);
                if self.0.len() < MAX_COMMANDS || self.0.contains_key(&key) {
                    self.0.entry(key).or_default().count(&request);
                }
                None
            }
            "command" => self.0.remove(&key("number")?).filter(|tally| tally.requests > 1),
            // Each run, and each daemon, numbers the commands afresh.
            "sandbox" => {
                self.0.retain(|(known, _), _| known != id);
                None
            }
            _ => None,
        }
    }
}
