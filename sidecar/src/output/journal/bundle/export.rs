//! Makes a bundle.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use tlog_tiles::{check_record, record_hash};

use super::proofs::Proofs;
use super::{FORMAT, Header, Proven, VERSION};
use crate::output::journal::checkpoint::{Checkpoint, encode};
use crate::output::journal::error::Error;
use crate::output::journal::keys::PublicKey;
use crate::output::journal::layout::Layout;
use crate::output::journal::line::{Link, inert};
use crate::output::journal::read::{Query, Subject, Tail};
use crate::output::journal::tree::Tree;
use crate::output::journal::verify::Seals;

/// The most records in a bundle, which then takes about 700 MB.
const MAX_RECORDS: usize = 500_000;

/// A bundle whose proofs have been computed, ready to be written.
pub struct Bundle {
    state_dir: PathBuf,
    header: Header,
    signed: Tree,
    seqs: Vec<u64>,
    proofs: Proofs,
    /// How many records were left out, because the checkpoint does not cover them.
    pub unsealed: u64,
}

impl Bundle {
    /// Gathers the subject's records, and the host's gaps of that time. They are proven against `against`, or else
    /// against the earliest checkpoint that covers them, so that later damage to the log is no obstacle.
    pub fn gather(
        state_dir: &Path,
        subject: &Subject,
        against: Option<&Checkpoint>,
    ) -> Result<Self, Error> {
        let layout = Layout::new(state_dir);
        let key = PublicKey::read(&layout.public_key())?;
        let mut seqs = select(state_dir, subject)?;
        let seals = Seals::load(&layout, Some(&key))?;
        if against.is_some_and(|given| !seals.accept(given)) {
            return Err(Error::Input("no key of this log signed that checkpoint".into()));
        }
        let covering =
            seqs.last().and_then(|last| seals.boundaries.range(last.saturating_add(1)..).next());
        let checkpoint =
            against.or(covering.map(|(_, found)| found)).or(seals.newest()).ok_or_else(damaged)?;
        let unsealed =
            seqs.split_off(seqs.partition_point(|&seq| seq < checkpoint.size())).len() as u64;
        let Some(first) = seqs.first() else {
            let advice = if against.is_some() {
                "give a later one"
            } else {
                "the daemon seals them within seconds, or at its next start"
            };
            return Err(Error::Refused(format!(
                "the checkpoint covers none of the sandbox's records; {advice}"
            )));
        };
        let start = seals
            .boundaries
            .range(..=first)
            .next_back()
            .map(|(_, start)| start.tree.clone())
            .unwrap_or_default();
        let proofs =
            Proofs::gather(state_dir, &start, &checkpoint.tree, &seqs)?.ok_or_else(damaged)?;
        let handovers = seals.boundaries.values().filter(|boundary| boundary.handover.is_some());
        let header = Header {
            format: FORMAT.into(),
            v: VERSION,
            sandbox: subject.sandbox.clone(),
            records: seqs.len() as u64,
            key: key.to_string(),
            checkpoint: checkpoint.text.clone(),
            handovers: handovers.map(|handover| handover.text.clone()).collect(),
        };
        Ok(Self {
            state_dir: state_dir.into(),
            header,
            signed: checkpoint.tree.clone(),
            seqs,
            proofs,
            unsealed,
        })
    }

    /// How many records it holds.
    pub fn records(&self) -> u64 {
        self.header.records
    }

    /// Writes the bundle.
    pub fn write(&self, out: &mut dyn Write) -> anyhow::Result<()> {
        write_line(out, &self.header)?;
        let mut tail = Tail::new(&self.state_dir, self.seqs[0]);
        let root = self.signed.root();
        for &seq in &self.seqs {
            let line = loop {
                let line = tail.next_line()?.ok_or_else(damaged)?;
                if Link::of(line).is_some_and(|link| link.seq == seq) {
                    break line;
                }
            };
            let proof = self.proofs.of(seq);
            check_record(&proof, self.signed.size, root, seq, record_hash(line))
                .map_err(|_| damaged())?;
            let record = String::from_utf8_lossy(line).into_owned();
            write_line(out, &Proven { record, proof: proof.iter().map(encode).collect() })?;
        }
        Ok(())
    }
}

fn write_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    out.write_all(&inert(&serde_json::to_vec(value)?))?;
    out.write_all(b"\n")
}

fn select(state_dir: &Path, subject: &Subject) -> Result<Vec<u64>, Error> {
    let mut query = Query::new(state_dir, subject.filter())?;
    let (mut seqs, mut period) = (Vec::new(), (Timestamp::MAX, Timestamp::MIN));
    while let Some(record) = query.next_record()? {
        if seqs.len() == MAX_RECORDS {
            return Err(Error::Input(format!(
                "a bundle holds at most {MAX_RECORDS} records; narrow it with --since and --until"
            )));
        }
        seqs.push(record.seq);
        period = (period.0.min(record.time), period.1.max(record.time));
    }
    Subject::each_host_gap(state_dir, period, |gap| seqs.push(gap.seq))?;
    seqs.sort_unstable();
    seqs.dedup();
    Ok(seqs)
}

fn damaged() -> Error {
    Error::Refused("the records do not match a signed checkpoint, so they cannot be proven; run `sidecar log verify`".into())
}
