//! One pass over the segments, which rebuilds the tree and compares it with each checkpoint on the way.

use std::collections::{HashMap, VecDeque};
use std::fs::File;

use tlog_tiles::{Hash, record_hash};

use super::fault::{Fault, Torn};
use super::seals::Seals;
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::error::Error;
use crate::output::journal::layout::{Layout, Listing, boundary_name, segment_name};
use crate::output::journal::line::{Link, hex};
use crate::output::journal::read::{Line, Lines, Record};
use crate::output::journal::tree::Tree;

/// The most faults, and the most mended torn lines, that are listed.
const MAX_LISTED: usize = 100;
/// The most segments that are opened ahead of the walk. A log can have more than a process has descriptors.
const MAX_OPENED: usize = 128;

/// Half a line may be a running daemon's write, which gets this long to finish.
const WRITE_IN_PROGRESS: std::time::Duration = std::time::Duration::from_millis(50);

/// Opens the segments that retention would remove next, which can then be read even if it does.
///
/// One that cannot be opened is left for the walk to report.
pub fn open_oldest(layout: &Layout, listing: &Listing) -> HashMap<u64, File> {
    let oldest = listing.segments.iter().take(MAX_OPENED);
    oldest.filter_map(|&first| Some((first, File::open(layout.segment(first)).ok()?))).collect()
}

/// A checkpoint that the tree must match when it reaches that size.
#[derive(Clone, Copy)]
struct Mark<'a> {
    checkpoint: &'a Checkpoint,
    outside: bool,
}

pub struct Walk<'a> {
    layout: &'a Layout,
    seals: &'a Seals,
    marks: VecDeque<Mark<'a>>,
    /// The segments that were opened ahead, by their first record.
    opened: HashMap<u64, File>,
    /// The size up to which the tree last matched one of the log's own checkpoints.
    proven: u64,
    /// The segment that is being read.
    segment: u64,
    /// The tree so far. `None` after a fault, until the next segment's checkpoint restores it.
    pub tree: Option<Tree>,
    /// The first record on disk.
    pub begin: u64,
    /// How many records were found at the right position.
    pub records: u64,
    pub faults: Vec<Fault>,
    pub torn: Option<Torn>,
    /// Damage that the daemon found, and recorded, when it started.
    pub recorded: Vec<Fault>,
    /// The `gap` records that stand for torn lines.
    pub mended: Vec<u64>,
    /// The trees at which segments begin whose checkpoint was not yet written.
    pub unsigned: Vec<Tree>,
    /// The sizes of the outside checkpoints that matched.
    pub matched: Vec<u64>,
}

impl<'a> Walk<'a> {
    pub fn new(layout: &'a Layout, seals: &'a Seals, outside: &'a [Checkpoint]) -> Self {
        let (signed, foreign): (Vec<_>, Vec<_>) =
            outside.iter().partition(|kept| seals.accept(kept));
        let own = seals.boundaries.values().chain(&seals.head);
        let mut marks: Vec<Mark> =
            own.map(|checkpoint| Mark { checkpoint, outside: false }).collect();
        marks.extend(signed.into_iter().map(|checkpoint| Mark { checkpoint, outside: true }));
        marks.sort_by_key(|mark| mark.checkpoint.size());
        let unknown = |kept: &Checkpoint| {
            let cause = if seals.newest().is_some_and(|own| own.origin == kept.origin) {
                "the log was most likely rolled back to before a key rotation, or else the checkpoint is forged"
            } else {
                "the log was replaced, or the checkpoint is another's"
            };
            let problem = format!(
                "no key of this log signed the outside checkpoint of {}: {cause}",
                kept.origin
            );
            Fault::in_file("checkpoint", problem)
        };
        Self {
            layout,
            seals,
            marks: marks.into(),
            opened: HashMap::new(),
            proven: 0,
            segment: 0,
            tree: None,
            begin: 0,
            records: 0,
            faults: foreign.into_iter().map(unknown).collect(),
            torn: None,
            recorded: Vec::new(),
            mended: Vec::new(),
            unsigned: Vec::new(),
            matched: Vec::new(),
        }
    }

    pub fn whole_log(
        &mut self,
        listing: &Listing,
        opened: HashMap<u64, File>,
    ) -> Result<(), Error> {
        self.opened = opened;
        for stray in listing.strays.iter().take(MAX_LISTED) {
            self.faults.push(Fault::in_file(stray, "the file is not a segment of this log"));
        }
        let kept = self.seals.first();
        if let Some(&begin) = listing.segments.first().filter(|&&begin| begin > kept) {
            let problem =
                format!("{}, and no signed retention accounts for it", missing(kept, begin));
            self.faults.push(Fault::at(kept, &segment_name(kept), None, problem));
        }
        self.segments(&listing.segments)
    }

    /// Walks `segments`, which run to the end of the log.
    pub fn segments(&mut self, segments: &[u64]) -> Result<(), Error> {
        self.begin = segments.first().copied().unwrap_or(self.seals.first());
        self.segment = self.begin;
        self.tree = (self.begin == 0).then(Tree::default);
        for &first in segments {
            if self.torn.is_some() {
                break;
            }
            self.enter(first)?;
            if let Some(mut tree) = self.tree.take() {
                self.tree = self.lines(&mut tree)?.then_some(tree);
            }
        }
        let end =
            self.tree.as_ref().map(|tree| tree.size).or(segments.is_empty().then_some(self.begin));
        if let (Some(end), Some(mark)) = (end, self.marks.back())
            && mark.checkpoint.size() > end
        {
            let missing = missing(end, mark.checkpoint.size());
            let problem = if mark.outside && self.seals.size() <= end {
                format!(
                    "the log was rolled back: {missing}, though the outside checkpoint seals that far"
                )
            } else {
                format!("the log was cut short: {missing}")
            };
            self.fault(end, problem);
        }
        Ok(())
    }

    /// Checks that the segment at `first` begins where the last one ended.
    fn enter(&mut self, first: u64) -> Result<(), Error> {
        match self.tree.take() {
            Some(tree) if tree.size == first => self.tree = Some(tree),
            // A power cut can keep a new segment and lose the unsynced end of the one before.
            Some(tree)
                if (self.seals.size()..first).contains(&tree.size)
                    && self.begins_rightly(first)? =>
            {
                let offset =
                    self.layout.segment(self.segment).metadata().map_or(0, |file| file.len());
                self.tear(tree.size, offset);
                self.tree = Some(tree);
                return Ok(());
            }
            Some(tree) if tree.size < first => self.fault(tree.size, missing(tree.size, first)),
            Some(tree) => {
                let problem =
                    format!("the segment repeats records: it should begin at {}", tree.size);
                self.faults.push(Fault::at(first, &segment_name(first), Some(1), problem));
            }
            None => {}
        }
        self.segment = first;
        match self.seals.boundaries.get(&first) {
            Some(boundary) if self.tree.is_none() => self.tree = Some(boundary.tree.clone()),
            None if first >= self.seals.size() => self.unsigned.extend(self.tree.clone()),
            None if !self.seals.faults.contains_key(&first) => {
                self.faults.push(Fault::in_file(
                    &boundary_name(first),
                    "the segment's signed checkpoint is missing",
                ));
            }
            _ => {}
        }
        while self.marks.pop_front_if(|mark| mark.checkpoint.size() < first).is_some() {}
        if let Some(tree) = self.tree.take() {
            self.tree = self.compare(&tree, None).then_some(tree);
        }
        Ok(())
    }

    fn begins_rightly(&self, first: u64) -> Result<bool, Error> {
        Ok(match Lines::open(&self.layout.segment(first))?.next()? {
            Line::Whole(line) => {
                line.contains(&0) || Link::of(line).is_some_and(|link| link.seq == first)
            }
            _ => true,
        })
    }

    /// Adds the current segment's records to `tree`, and says whether they are all in order.
    fn lines(&mut self, tree: &mut Tree) -> Result<bool, Error> {
        if self.torn.is_some() {
            return Ok(true);
        }
        let path = self.layout.segment(self.segment);
        let mut lines = match self.opened.remove(&self.segment) {
            Some(file) => Lines::new(file, &path),
            None => Lines::open(&path)?,
        };
        let mut waited_at = None;
        loop {
            let (seq, offset) = (tree.size, lines.offset());
            let line = match lines.next()? {
                Line::End { partial: false } => return Ok(true),
                Line::End { .. }
                    if seq >= self.seals.size() && waited_at.replace(seq) != Some(seq) =>
                {
                    std::thread::sleep(WRITE_IN_PROGRESS);
                    continue;
                }
                Line::Whole(line) if seq < self.seals.size() || !line.contains(&0) => line,
                // A crash leaves half a line, and a power cut may leave zeros, but neither in what was sealed.
                _ if seq >= self.seals.size() => {
                    self.tear(seq, offset);
                    return Ok(true);
                }
                _ => {
                    self.fault(
                        seq,
                        format!("record {seq} was sealed, and is no longer a whole line"),
                    );
                    return Ok(false);
                }
            };
            let Some(link) = Link::of(line) else {
                self.fault(seq, format!("the line where record {seq} belongs is not a record"));
                return Ok(false);
            };
            if link.seq != seq {
                let problem = format!(
                    "record {} stands where record {seq} belongs: records were dropped, repeated or reordered",
                    link.seq
                );
                self.fault(seq, problem);
                return Ok(false);
            }
            if !link.follows(tree) {
                let mended = with_prev(line, &link, &tree.last);
                let culprit = if self.proven == seq || self.vouched(&mut lines, seq, mended)? {
                    seq
                } else {
                    seq.saturating_sub(1)
                };
                self.fault(culprit, format!("record {culprit} was changed"));
                return Ok(false);
            }
            if matches!(link.time_and_kind(), Some((_, b"daemon" | b"gap"))) {
                self.note_log_record(line);
            }
            let before = self
                .marks
                .front()
                .is_some_and(|mark| mark.checkpoint.size() == seq + 1)
                .then(|| tree.clone());
            tree.push(record_hash(line));
            self.records += 1;
            if before.is_some() && !self.compare(tree, before.as_ref()) {
                return Ok(false);
            }
        }
    }

    /// Whether the next line or a checkpoint confirms that the hash of record `seq` is `leaf`.
    fn vouched(&self, lines: &mut Lines, seq: u64, leaf: Hash) -> Result<bool, Error> {
        let by_line = matches!(lines.next()?, Line::Whole(next) if Link::of(next).is_some_and(|link| link.prev == hex(&leaf)));
        let sealed =
            |mark: &Mark| mark.checkpoint.size() == seq + 1 && mark.checkpoint.tree.last == leaf;
        Ok(by_line || self.marks.iter().any(sealed))
    }

    /// Compares `tree` with the checkpoints of its size, and returns whether the log's own checkpoints match.
    fn compare(&mut self, tree: &Tree, before_last: Option<&Tree>) -> bool {
        let mut agreed = true;
        while let Some(Mark { checkpoint, outside }) =
            self.marks.pop_front_if(|mark| mark.checkpoint.size() == tree.size)
        {
            let signed = &checkpoint.tree;
            if signed.peaks == tree.peaks {
                if outside {
                    self.matched.push(tree.size)
                } else {
                    self.proven = tree.size
                }
                continue;
            }
            if !agreed {
                continue;
            }
            agreed = outside;
            let only_last = before_last.cloned().is_some_and(|mut mended| {
                mended.push(signed.last);
                mended.peaks == signed.peaks
            });
            let mut spans = tree.spans().zip(tree.peaks.iter().zip(&signed.peaks));
            let span = spans
                .find(|(_, (ours, theirs))| ours != theirs)
                .map_or(0..tree.size, |(span, _)| span);
            let last = span.end - 1;
            let from = if only_last {
                last
            } else if outside {
                span.start
            } else {
                span.start.max(self.proven).min(last)
            };
            let which = if from == last {
                format!("record {from}")
            } else {
                format!("a record from {from} to {last}")
            };
            let problem = if outside {
                format!(
                    "the log was rewritten: {which} differs from what the outside checkpoint seals"
                )
            } else {
                format!("{which} was changed")
            };
            self.fault(from, problem);
        }
        agreed
    }

    /// Takes note of what the daemon recorded about the log itself.
    fn note_log_record(&mut self, line: &[u8]) {
        let Some(record) = Record::parse(line) else { return };
        if record.text("lost") == Some("torn_line") && self.mended.len() < MAX_LISTED {
            self.mended.push(record.seq);
        } else if record.text("event") == Some("damage") && self.recorded.len() < MAX_LISTED {
            let problem = record.text("problem").unwrap_or("the log is damaged");
            self.recorded.push(Fault {
                seq: record.fields.get("first_bad").and_then(serde_json::Value::as_u64),
                file: record.text("file").unwrap_or_default().into(),
                line: None,
                problem: format!(
                    "at {:.0} the daemon found that {problem} (record {})",
                    record.time, record.seq
                ),
            });
        }
    }

    fn tear(&mut self, seq: u64, offset: u64) {
        self.torn =
            Some(Torn { seq, file: segment_name(self.segment), offset, segment: self.segment });
    }

    fn fault(&mut self, seq: u64, problem: String) {
        let earlier = self.seals.boundaries.range(..=seq).next_back().map(|(&first, _)| first);
        let segment = earlier.filter(|_| seq < self.segment).unwrap_or(self.segment);
        let line = seq.checked_sub(segment).map(|before| before + 1);
        if self.faults.len() < MAX_LISTED {
            self.faults.push(Fault::at(seq, &segment_name(segment), line, problem));
        }
    }
}

/// The leaf hash that `line` would have with another `prev`.
fn with_prev(line: &[u8], link: &Link, prev: &Hash) -> Hash {
    let start = link.prev.as_ptr().addr() - line.as_ptr().addr();
    record_hash(&[&line[..start], &hex(prev), &line[start + link.prev.len()..]].concat())
}

fn missing(from: u64, end: u64) -> String {
    match end - from {
        1 => format!("record {from} is missing"),
        _ => format!("records {from} to {} are missing", end - 1),
    }
}
