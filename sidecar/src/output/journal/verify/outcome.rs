//! What a verification found, for programs and for people.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use sidecar_core::model::text::{counted, number, printable};

use super::fault::{Fault, Torn};
use super::{Outside, Seals, Walk};
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::keys::PublicKey;

/// The most faults that are printed. JSON holds more.
const MAX_PRINTED: usize = 5;

sidecar_core::model::named! {
    /// The state of a log. Where several apply, the later one counts.
    pub enum Verdict {
        /// Every record ever written is there, and sealed.
        Intact = "intact",
        /// Intact, except for old records that signed retention removed.
        Pruned = "pruned",
        /// The newest records chain correctly, but no checkpoint covers them yet.
        Unsealed = "unsealed",
        /// The log ends in part of a line, as a crash leaves it.
        Torn = "torn",
        /// Something sealed was changed or removed, or a signature is missing or wrong.
        Tampered = "tampered",
    }
}

/// The result of verifying a log. Printed, it is a few lines that begin with the verdict.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verification {
    /// The verdict.
    pub verdict: Verdict,
    /// The first record that cannot be trusted.
    pub first_bad: Option<u64>,
    /// How many records were found at the right position.
    pub records: u64,
    /// How many of the oldest records retention has removed.
    pub pruned: u64,
    /// How many records the newest checkpoint seals, pruned ones included.
    pub sealed: u64,
    /// When that checkpoint was signed.
    pub sealed_at: Option<Timestamp>,
    /// How many records follow it.
    pub unsealed: u64,
    /// The torn line at the log's end.
    pub torn: Option<Torn>,
    /// The `gap` records that the daemon wrote in place of earlier torn lines.
    pub mended: Vec<u64>,
    /// The signs of tampering, earliest record first.
    pub faults: Vec<Fault>,
    /// The key that was trusted.
    pub key: Option<String>,
    /// Whether that key came from elsewhere.
    pub outside_key: bool,
    /// The sizes of the outside checkpoints that the log agrees with.
    pub outside_matched: Vec<u64>,
    /// The sizes of the outside checkpoints that seal only pruned records, and so prove nothing.
    pub outside_too_old: Vec<u64>,
}

impl Verification {
    pub(super) fn new(
        walk: Walk,
        seals: &Seals,
        key: Option<PublicKey>,
        outside: &Outside,
    ) -> Self {
        let mut faults = walk.faults;
        faults.extend(seals.faults.values().rev().cloned().chain(walk.recorded));
        faults.sort_by_key(|fault| fault.seq.unwrap_or(u64::MAX));
        let unsealed = walk.tree.map_or(0, |tree| tree.size.saturating_sub(seals.size()));
        let applies = [
            (Verdict::Tampered, !faults.is_empty()),
            (Verdict::Torn, walk.torn.is_some()),
            (Verdict::Unsealed, unsealed > 0),
            (Verdict::Pruned, walk.begin > 0),
        ];
        let too_old = |size: &u64| *size < walk.begin;
        Self {
            verdict: applies
                .iter()
                .find(|(_, applies)| *applies)
                .map_or(Verdict::Intact, |found| found.0),
            first_bad: faults.first().and_then(|fault| fault.seq),
            records: walk.records,
            pruned: walk.begin.min(seals.first()),
            sealed: seals.size(),
            sealed_at: seals.newest().map(|seal| seal.time),
            unsealed,
            torn: walk.torn,
            mended: walk.mended,
            faults,
            key: key.map(|key| key.to_string()),
            outside_key: outside.key.is_some(),
            outside_matched: walk.matched,
            outside_too_old: outside
                .checkpoints
                .iter()
                .map(Checkpoint::size)
                .filter(too_old)
                .collect(),
        }
    }

    /// The finding in a sentence, without the verdict's word.
    pub fn headline(&self) -> String {
        let verified = format!("{} verified", records(self.records));
        match (self.verdict, &self.torn) {
            (Verdict::Tampered, _) => match self.first_bad {
                Some(seq) => format!("the first bad record is {seq}"),
                None => "the log's files or signatures are not as the daemon left them".into(),
            },
            (_, Some(torn)) => {
                format!("{verified}; a write of record {} was cut off in mid-line", torn.seq)
            }
            (Verdict::Unsealed, _) => format!(
                "{verified}; no checkpoint covers the last {} yet",
                number(self.unsealed as f64)
            ),
            _ => format!("{verified}, all sealed"),
        }
    }

    /// What else there is to know, a sentence each.
    pub fn details(&self) -> Vec<String> {
        let mut lines: Vec<String> =
            self.faults.iter().take(MAX_PRINTED).map(Fault::to_string).collect();
        if self.faults.len() > MAX_PRINTED {
            lines.push(format!(
                "and {} more faults, which --json lists",
                self.faults.len() - MAX_PRINTED
            ));
        }
        if self.outside_key && self.sealed_at.is_none() {
            lines.push(
                "the key signed nothing here: the log was replaced or rolled back, or this copy of it is older than the key"
                    .into(),
            );
        }
        if let Some(torn) = &self.torn {
            lines.push(format!(
                "the torn line begins at byte {} of {}; the daemon's next start sets it aside",
                torn.offset, torn.file
            ));
            lines.extend(
                (self.unsealed > 0)
                    .then(|| format!("unsealed before it: {}", records(self.unsealed))),
            );
        }
        if let Some(newest) = self.mended.last() {
            lines.push(format!(
                "torn lines set aside after a crash: {}, the last at record {newest}",
                self.mended.len()
            ));
        }
        if self.pruned > 0 {
            lines.push(format!("signed retention pruned the oldest {}", records(self.pruned)));
        }
        if let (Some(time), Some(key)) =
            (self.sealed_at, self.key.as_deref().and_then(PublicKey::parse))
        {
            let whence = if self.outside_key { "as given" } else { "from beside the log" };
            lines.push(format!(
                "last sealed at {time:.0}; log {}, key {} {whence}",
                printable(key.origin()),
                key.id()
            ));
        }
        for &size in &self.outside_matched {
            lines.push(format!("agrees with the outside checkpoint of {}", records(size)));
        }
        for &size in &self.outside_too_old {
            lines.push(format!(
                "NOT compared with the outside checkpoint of {}: all that it seals was pruned",
                records(size)
            ));
        }
        lines
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.verdict, self.headline())?;
        self.details().iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

fn records(count: u64) -> String {
    counted(count, "record", "records")
}
