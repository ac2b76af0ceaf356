//! Verifies a bundle, with no log at hand.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use sidecar_core::model::SandboxRef;
use sidecar_core::model::text::{number, printable};
use tlog_tiles::{check_record, record_hash};

use super::{FORMAT, Header, Proven, VERSION};
use crate::output::journal::checkpoint::{Checkpoint, decode};
use crate::output::journal::error::{At, Error};
use crate::output::journal::keys::PublicKey;
use crate::output::journal::line::MAX_LINE_BYTES;
use crate::output::journal::read::Record;
use crate::output::journal::trust::Trust;
use crate::output::journal::verify::{Outside, Verdict};

/// The result of verifying a bundle.
#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    /// `intact` or `tampered`.
    pub verdict: Verdict,
    /// The first record that cannot be trusted.
    pub first_bad: Option<u64>,
    /// What is wrong.
    pub problem: Option<String>,
    /// How many records were proven.
    pub records: u64,
    /// The sandbox, as the proven records name it.
    pub sandbox: Option<SandboxRef>,
    /// When the checkpoint was signed.
    pub sealed_at: Option<Timestamp>,
    /// The key that was trusted.
    pub key: Option<String>,
    /// Whether that key came from elsewhere, and not from the bundle.
    pub outside_key: bool,
}

/// Verifies the bundle at `path`. A key of the same log that no handover in the bundle leads to is an error, not a
/// verdict, since a bundle from before a rotation then looks like a forged one.
pub fn verify(path: &Path, outside: &Outside) -> Result<Checked, Error> {
    let (checked, foreign_key) = check(path, outside)?;
    match foreign_key {
        Some(own) if checked.verdict != Verdict::Tampered => Err(Error::Input(format!(
            "{}: NOT verified: key {} signed it, and nothing in it leads to the key that you gave. Either your key is \
             newer than the bundle, or the bundle is forged. Give --key a copy of log.pub from before the export, or \
             keys/retired-{1}.pub from the host; if the log never had that key, the bundle is forged",
            path.display(),
            own.id()
        ))),
        _ => Ok(checked),
    }
}

/// Also returns the bundle's own key, if that was used instead of the outside key.
fn check(path: &Path, outside: &Outside) -> Result<(Checked, Option<PublicKey>), Error> {
    let unusable = |why: String| Error::Input(format!("{}: {why}", path.display()));
    let mut file = BufReader::new(File::open(path).map_err(|error| unusable(error.to_string()))?);
    let mut next_line = || loop {
        let mut line = Vec::new();
        let read = file
            .by_ref()
            .take(4 * MAX_LINE_BYTES as u64)
            .read_until(b'\n', &mut line)
            .at("read", path)?;
        if read == 0 || !line.trim_ascii().is_empty() {
            return Ok::<_, Error>((read > 0).then_some(line));
        }
    };
    let first = next_line()?.unwrap_or_default();
    let header = serde_json::from_slice::<Header>(
        first.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&first),
    );
    let header = header.ok().filter(|header| header.format == FORMAT);
    let header = header.ok_or_else(|| {
        unusable(
            "this is not a bundle from `sidecar log export`; a log is named with --state-dir"
                .into(),
        )
    })?;
    if header.v != VERSION {
        return Err(unusable(format!(
            "the bundle is of version {}, which needs a newer sidecar",
            header.v
        )));
    }

    let handovers: Vec<Checkpoint> =
        header.handovers.iter().filter_map(|text| Checkpoint::parse(text)).collect();
    let own = PublicKey::parse(&header.key);
    let foreign_key = own.clone().filter(|own| {
        outside.key.as_ref().is_some_and(|given| {
            given.origin() == own.origin() && !Trust::new(own, &handovers).knows(given)
        })
    });
    let given = outside.key.clone().filter(|_| foreign_key.is_none());
    let checked = Checked {
        verdict: Verdict::Intact,
        first_bad: None,
        problem: None,
        records: 0,
        sandbox: None,
        sealed_at: None,
        key: given.as_ref().or(own.as_ref()).map(PublicKey::to_string),
        outside_key: given.is_some(),
    };
    let trust = given.or(own).map(|key| Trust::new(&key, &handovers));
    Ok((prove(path, &header, trust, outside, checked, next_line)?, foreign_key))
}

fn prove(
    path: &Path,
    header: &Header,
    trust: Option<Trust>,
    outside: &Outside,
    mut checked: Checked,
    mut next_line: impl FnMut() -> Result<Option<Vec<u8>>, Error>,
) -> Result<Checked, Error> {
    let signed =
        |checkpoint: &Checkpoint| trust.as_ref().is_some_and(|trust| trust.accepts(checkpoint));
    let Some(checkpoint) = Checkpoint::parse(&header.checkpoint).filter(signed) else {
        return Ok(checked.failed(
            None,
            "the checkpoint has no valid signature by the key, or one linked to it".into(),
        ));
    };
    checked.sealed_at = Some(checkpoint.time);
    for kept in &outside.checkpoints {
        if kept.size() != checkpoint.size() {
            return Err(Error::Input(format!(
                "{}: its proofs lead to another checkpoint; export it again with the same --checkpoint",
                path.display()
            )));
        }
        if !signed(kept) || kept.tree != checkpoint.tree {
            return Ok(
                checked.failed(None, "the bundle's checkpoint differs from the outside one".into())
            );
        }
    }

    let (mut before, root) = (None, checkpoint.tree.root());
    while let Some(line) = next_line()? {
        let proven = serde_json::from_slice::<Proven>(&line).ok();
        let Some((record, proven)) =
            proven.and_then(|proven| Some((Record::parse(proven.record.as_bytes())?, proven)))
        else {
            let problem = format!("line {} is not a record with its proof", checked.records + 2);
            return Ok(checked.failed(None, problem));
        };
        let (seq, leaf) = (record.seq, record_hash(proven.record.as_bytes()));
        let proof: Option<Vec<_>> = proven.proof.iter().map(|hash| decode(hash)).collect();
        let problem = if proof
            .is_none_or(|proof| check_record(&proof, checkpoint.size(), root, seq, leaf).is_err())
        {
            "or its proof was changed"
        } else if before.replace(seq) >= Some(seq) {
            "is repeated or out of order"
        } else if record.sandbox.as_ref().is_some_and(|sandbox| sandbox.id != header.sandbox.id) {
            "is not of the sandbox that the bundle names"
        } else {
            checked.records += 1;
            checked.sandbox = record.sandbox.or(checked.sandbox);
            continue;
        };
        return Ok(checked.failed(Some(seq), format!("record {seq} {problem}")));
    }
    if checked.records != header.records {
        let problem = format!(
            "the bundle was made with {} records, and holds {}",
            header.records, checked.records
        );
        return Ok(checked.failed(None, problem));
    }
    Ok(checked)
}

impl Checked {
    fn failed(self, first_bad: Option<u64>, problem: String) -> Self {
        Self { verdict: Verdict::Tampered, first_bad, problem: Some(problem), ..self }
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(problem) = &self.problem {
            return write!(f, "{}: {problem}", self.verdict);
        }
        let name = printable(self.sandbox.as_ref().map_or("no sandbox", |sandbox| &sandbox.name));
        let sealed_at = self.sealed_at.unwrap_or_default();
        writeln!(
            f,
            "{}: the log sealed at {sealed_at:.0} holds these records of {name}, {} in all",
            self.verdict,
            number(self.records as f64)
        )?;
        let whence = if self.outside_key {
            "as given"
        } else {
            "from the bundle itself; check it with --key"
        };
        write!(f, "  key {} {whence}", printable(self.key.as_deref().unwrap_or_default()))
    }
}
