//! What a detector has found, before it becomes an alert.

use serde::{Deserialize, Deserializer, Serialize};

use super::{CommandRecord, Endpoint, Enforcement, FileOp, FilePath, Process, RequestLine, Signal};

super::named! {
    /// How bad a finding is, from least to most.
    pub enum Level {
        /// Slightly off: logged.
        Info = "info",
        /// Clearly off: logged, and worth a person's look.
        Warning = "warning",
        /// Out of control: the breaker trips.
        Critical = "critical",
    }
}

/// One piece of evidence against a sandbox.
///
/// Its alert reads `NAME SEEN; EXPECTED; WHAT WAS DONE.`
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// How bad it is.
    pub level: Level,
    /// The rule or signal that raised it.
    pub cause: Cause,
    /// What the sandbox did, as a phrase that follows its name: `made 90,000 opens a second for 3 s`.
    pub seen: String,
    /// What it should have done, as a clause: `expected about 50`, or `rule "secrets" forbids opening this file`.
    pub expected: String,
    /// The details of the event behind it, if there was one.
    pub evidence: Evidence,
    /// When it becomes an alert.
    pub delivery: Delivery,
    /// For a signal: how it ran up to the finding.
    pub history: Option<History>,
    /// For a signal: how many seconds it has been anomalous.
    pub seconds: f64,
    /// Whether, if it trips the breaker, the network is cut only after the pause.
    pub pauses_first: bool,
}

impl Finding {
    /// A finding with no evidence, which is deduplicated. `cause` may be any name.
    pub fn new(
        level: Level,
        cause: impl Into<Cause>,
        seen: impl Into<String>,
        expected: impl Into<String>,
    ) -> Self {
        Self {
            level,
            cause: cause.into(),
            seen: seen.into(),
            expected: expected.into(),
            evidence: Evidence::default(),
            delivery: Delivery::Deduplicated { count: 1 },
            history: None,
            seconds: 0.0,
            pauses_first: false,
        }
    }

    /// The same finding, exempt from deduplication.
    pub fn immediate(self) -> Self {
        Self { delivery: Delivery::Immediate, ..self }
    }

    /// The same finding, for an agent that is about to call its model: a refused call could end it before the pause has saved it.
    pub fn pausing_first(self) -> Self {
        Self { pauses_first: true, ..self }
    }
}

/// When a finding becomes an alert.
#[derive(Clone, Debug, PartialEq)]
pub enum Delivery {
    /// At once, since its detector reports each episode only once.
    Immediate,
    /// Unless it is critical, it waits briefly, so that equal findings share one alert.
    Deduplicated {
        /// How many occurrences it stands for.
        count: u64,
    },
    /// A hit on a rule. It is deduplicated, and its alert also covers the waiting hits of milder rules.
    RuleHit {
        /// The names of the milder rules.
        outranks: Vec<String>,
        /// How many hits the rule needs before it fires.
        threshold: u64,
    },
}

/// The source of a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cause {
    /// A number that left its baseline.
    Signal {
        /// The signal most to blame.
        signal: Signal,
        /// The detector that saw it.
        detector: String,
        /// What the signal read.
        value: f64,
        /// What it usually reads.
        expected: f64,
        /// How far apart the two are, in the baseline's standard deviations.
        score: f64,
    },
    /// Anything with a name: a rule, a limit (`limit.memory`), a kind of novelty (`novelty.program`), or a detector.
    Rule {
        /// Its name.
        rule: String,
    },
}

impl From<&str> for Cause {
    fn from(name: &str) -> Self {
        Self::Rule { rule: name.into() }
    }
}

impl Cause {
    /// The name of the rule or the signal.
    pub fn name(&self) -> &str {
        match self {
            Self::Signal { signal, .. } => signal.name(),
            Self::Rule { rule } => rule,
        }
    }
}

/// The details of the event behind a finding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// The process responsible.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// The command to blame. It is stored as the alert's own field.
    #[serde(skip)]
    pub command: Option<Box<CommandRecord>>,
    /// The request. It must come before `file`, which takes the key `path` for itself when it is read.
    #[serde(flatten, deserialize_with = "peek_at_request")]
    pub request: Option<RequestLine>,
    /// The file acted on.
    #[serde(flatten)]
    pub file: Option<FilePath>,
    /// Where many files were changed: the folder that holds them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// The first of those files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// How the file was changed, if further such changes may share the alert. Not stored.
    #[serde(skip)]
    pub change: Option<FileOp>,
    /// The destination or the listener.
    #[serde(flatten)]
    pub endpoint: Option<Endpoint>,
    /// The syscall made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub syscall: Option<String>,
    /// What was done about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<Enforcement>,
    /// Who did that. Only the message keeps it.
    #[serde(skip)]
    pub enforcer: Enforcer,
    /// Whether its rule denies it, though it was only reported, as in a dry run or a replay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub would_deny: bool,
}

/// An untagged enum is read from a copy of the keys, so a file's `path` is left for the file.
fn peek_at_request<'de, D: Deserializer<'de>>(keys: D) -> Result<Option<RequestLine>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Keys {
        Request(RequestLine),
        Other {},
    }
    Ok(if let Keys::Request(line) = Keys::deserialize(keys)? { Some(line) } else { None })
}

/// What stands between a sandbox and the act behind a finding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Enforcer {
    /// The probes.
    #[default]
    Kernel,
    /// The gateway, which refuses the whole of it.
    Gateway,
    /// The gateway, which overwrites a part of it.
    Redaction,
}

/// A signal's last seconds, and the band that its baseline allowed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// One value a second, oldest first, ending at the alert.
    pub values: Vec<f64>,
    /// The band's lower edge.
    pub low: f64,
    /// The band's upper edge.
    pub high: f64,
}
