//! Which records are worth sending, and what they mean.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sidecar_core::config::SinkSettings;
use sidecar_core::model::text::{abridged, number, printable};
use sidecar_core::model::{Action, Body, Level, Outcome, Phase, ResponseRecord, SandboxRef};

use crate::output::journal::Checkpoint;
use crate::output::journal::read::Record;

/// The most characters in a sentence. The record has everything whole.
const MAX_SENTENCE_CHARS: usize = 1000;
/// The most pauses whose reasons are remembered for their resumes.
const MAX_PAUSES: usize = 1024;

/// Where a sink's messages come from.
pub struct Origin<'a> {
    pub settings: &'a SinkSettings,
    /// The label `host` if the sink has one, or else the host's name.
    pub host: &'a str,
}

sidecar_core::model::named! {
    /// What a notice is about.
    pub enum Topic {
        /// Something was found.
        Alert = "alert",
        /// Monitoring of a sandbox began.
        Started = "sandbox.started",
        /// A sandbox ended.
        Ended = "sandbox.ended",
        /// A sandbox was paused.
        Paused = "sandbox.paused",
        /// A sandbox was resumed.
        Resumed = "sandbox.resumed",
        /// A sandbox was killed.
        Killed = "sandbox.killed",
        /// A command was ended, and its sandbox runs on.
        CommandEnded = "command.ended",
        /// An action failed.
        Failed = "response.failed",
        /// An action would have been taken, but for `--dry-run`.
        DryRun = "response.dry_run",
        /// Something was not seen, or not kept.
        Gap = "gap",
        /// An event of the daemon itself.
        Daemon = "daemon",
        /// The log was sealed.
        Checkpoint = "log.checkpoint",
    }
}

impl Topic {
    /// Whether the topic is an action on a sandbox. Actions are sent at every level, and never held back.
    pub fn is_action(self) -> bool {
        matches!(self, Self::Paused | Self::Resumed | Self::Killed | Self::CommandEnded)
    }
}

/// One message for a sink.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// A unique id, which stays the same when the notice is resent.
    pub id: String,
    pub topic: Topic,
    pub time: Timestamp,
    pub level: Level,
    pub sandbox: Option<SandboxRef>,
    /// The rule, signal or event behind it.
    pub cause: Option<String>,
    /// What happened, for people. It is safe to print.
    pub summary: String,
    /// For an action: why, in words for the agent.
    pub reason: Option<String>,
    /// How many findings it stands for.
    pub count: u64,
    /// The stored record, or the checkpoint.
    pub data: Value,
}

/// The id of each paused sandbox and the reason for its pause, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pauses(VecDeque<(String, String)>);

impl Pauses {
    fn take(&mut self, id: &str) -> Option<String> {
        let place = self.0.iter().position(|(paused, _)| paused == id)?;
        self.0.remove(place).map(|(_, why)| why)
    }

    /// Explains an action, in words for the agent in the sandbox `id`.
    fn explain(&mut self, id: &str, response: &ResponseRecord) -> String {
        let given = response.reason.as_deref().map(|why| clean(why.trim_end_matches('.')));
        let why = match (is_own(&response.by), given) {
            (true, why) => why.unwrap_or_else(|| "it broke a rule".into()),
            (false, Some(why)) => format!("an operator asked for it ({why})"),
            (false, None) => "an operator asked for it".into(),
        };
        // A command that is ended for a resume leaves the pause to be explained by that resume.
        let is_over = response.action != Action::EndCommand;
        let earlier = is_over
            .then(|| self.take(id))
            .flatten()
            .map(|why| format!(" It had been paused because {why}."));
        let earlier = earlier.unwrap_or_default();
        match response.action {
            Action::Pause => {
                let reason = format!(
                    "Your sandbox was paused by its monitor, because {why}. Its files and processes are kept, and nothing in it runs until it is resumed."
                );
                self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_PAUSES));
                self.0.push_back((id.into(), why));
                reason
            }
            Action::Resume => format!(
                "Your sandbox is running again, because {why}.{earlier} Connections that were open may have been lost."
            ),
            Action::Kill => {
                format!("Your sandbox was killed by its monitor, because {why}.{earlier}")
            }
            Action::EndCommand => format!(
                "A command in your sandbox was ended by its monitor, because {why}. The sandbox runs on; do not run that command again."
            ),
        }
    }
}

/// Whether a response's `by` names the daemon, and not a person.
pub fn is_own(by: &str) -> bool {
    by == "sidecar"
}

/// Text from a sandbox, made short and safe to show.
pub fn clean(text: &str) -> String {
    abridged(&printable(text), MAX_SENTENCE_CHARS).into_owned()
}

fn id_of(bytes: &[u8]) -> String {
    format!("msg_{:.32x}", Sha256::digest(bytes))
}

impl Notice {
    /// Whether a record of `kind` can become a notice. A sandbox's individual events stay in the log.
    pub fn can_be(kind: &str) -> bool {
        matches!(kind, "alert" | "response" | "gap" | "daemon" | "sandbox")
    }

    /// The notice for a stored line.
    pub fn of(line: &[u8], pauses: &mut Pauses) -> Option<Self> {
        let record = Record::parse(line)?;
        let sandbox = record.sandbox.clone().unwrap_or_default();
        let (mut count, mut reason) = (1, None);
        let (topic, level, cause, summary) = match record.body()? {
            Body::Alert(alert) => {
                count = alert.count;
                (Topic::Alert, alert.level, Some(alert.cause.name().into()), alert.message)
            }
            Body::Response(response) => {
                let topic = match (response.outcome, response.action) {
                    (Outcome::Done, Action::Pause) => Topic::Paused,
                    (Outcome::Done, Action::Resume) => Topic::Resumed,
                    (Outcome::Done, Action::Kill) => Topic::Killed,
                    (Outcome::Done, Action::EndCommand) => Topic::CommandEnded,
                    (Outcome::Failed, _) => Topic::Failed,
                    (Outcome::DryRun, _) => Topic::DryRun,
                };
                let level = match topic {
                    Topic::Resumed => Level::Info,
                    Topic::DryRun => Level::Warning,
                    _ => Level::Critical,
                };
                reason = topic.is_action().then(|| pauses.explain(&sandbox.id, &response));
                let why = response.reason.as_ref().map_or(String::new(), |why| format!(": {why}"));
                let summary = format!("{} {}{why}", response.by, response.describe(&sandbox.name));
                (topic, level, Some(response.action.to_string()), summary)
            }
            Body::Gap(gap) => (Topic::Gap, Level::Warning, Some(gap.lost), gap.message),
            Body::Daemon(own) => {
                let level = match (own.event.as_str(), record.text("outcome")) {
                    ("damage", _) => Level::Critical,
                    (_, Some("failed")) => Level::Warning,
                    _ => Level::Info,
                };
                (Topic::Daemon, level, Some(own.event), own.message)
            }
            Body::Sandbox(life) => {
                let topic =
                    if life.event == Phase::Started { Topic::Started } else { Topic::Ended };
                (topic, Level::Info, None, format!("{} {}", sandbox.name, record.summary()))
            }
            _ => return None,
        };
        Some(Self {
            id: id_of(line),
            topic,
            time: record.time,
            level,
            sandbox: record.sandbox,
            cause,
            summary: clean(&summary),
            reason,
            count,
            data: serde_json::from_slice(line).ok()?,
        })
    }

    fn own(topic: Topic, level: Level, time: Timestamp, summary: String, data: Value) -> Self {
        let id = id_of(format!("{time}{data}").as_bytes());
        Self {
            id,
            topic,
            time,
            level,
            sandbox: None,
            cause: None,
            summary,
            reason: None,
            count: 1,
            data,
        }
    }

    pub fn of_checkpoint(checkpoint: &Checkpoint) -> Self {
        let (origin, size) = (&checkpoint.origin, checkpoint.size());
        let summary = format!("the log {origin} is sealed at {} records", number(size as f64));
        let data = json!({ "origin": origin, "size": size, "checkpoint": checkpoint.text });
        Self::own(Topic::Checkpoint, Level::Info, checkpoint.time, summary, data)
    }

    /// A notice of a loss that affects this sink but not the log.
    pub fn of_loss(count: Option<u64>, message: String) -> Self {
        let data = json!({ "kind": "gap", "lost": "notices", "count": count, "message": message });
        let notice = Self::own(Topic::Gap, Level::Warning, Timestamp::now(), clean(&message), data);
        Self { cause: Some("notices".into()), ..notice }
    }

    /// A checkpoint's signed note.
    pub fn note(&self) -> Option<&str> {
        self.data["checkpoint"].as_str().filter(|_| self.topic == Topic::Checkpoint)
    }

    pub fn sandbox_id(&self) -> &str {
        self.sandbox.as_ref().map_or("", |sandbox| &sandbox.id)
    }
}
