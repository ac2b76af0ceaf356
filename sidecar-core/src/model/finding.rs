//! What a detector has found, before it becomes an alert.

use serde::{Deserialize, Serialize};

use super::{Endpoint, Enforcement, FileOp, FilePath, Level, Process, Signal};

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
    /// A rule, a limit (`limit.memory`), or something new to the baseline (`novelty.program`).
    Rule {
        /// Its name.
        rule: String,
    },
}

impl Cause {
    /// The cause for the rule, limit or kind of novelty called `name`.
    pub fn rule(name: impl Into<String>) -> Self {
        Self::Rule { rule: name.into() }
    }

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
    /// What the kernel did about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<Enforcement>,
    /// Whether its rule denies it, though it was only reported, as in a dry run or a replay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub would_deny: bool,
}
