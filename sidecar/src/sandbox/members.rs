//! Memory and disk I/O from the members' files in `/proc`, for a cgroup that lacks the controllers.

use std::collections::BTreeMap;

use super::stats::{self, Io};
use super::{ProcessStat, files};

/// The most processes that are read for one sample.
const MAX_MEMBERS: usize = 512;

/// One process at one sample.
#[derive(Clone, Copy, Debug, Default)]
struct Member {
    parent: u32,
    /// The start time. Together with the pid, it identifies a process uniquely.
    started: u64,
    forked: bool,
    /// The process's own I/O, plus that of all the children it has reaped.
    io: Option<Io>,
    /// I/O of ended children that is already counted, but that the kernel may still add to `io`.
    owed: Io,
}

/// Follows a cgroup's processes from sample to sample.
#[derive(Debug, Default)]
pub struct Members {
    last: BTreeMap<u32, Member>,
    total: Option<Io>,
}

impl Members {
    /// Reads the processes in `pids`, and any seen before that have ended and wait to be reaped.
    pub fn update(&mut self, pids: &[u32]) {
        let known = self.last.iter().filter_map(|(&pid, before)| {
            let (member, ended) = read(pid)?;
            let listed = pids.binary_search(&pid).is_ok();
            (listed || ended && member.started == before.started).then_some((pid, member))
        });
        let new = pids.iter().filter(|pid| !self.last.contains_key(pid));
        let new = new.filter_map(|&pid| Some((pid, read(pid)?.0)));
        let mut now: Vec<_> = known.chain(new).take(MAX_MEMBERS).collect();
        // Parents first: a child that is reaped in mid-sample must not be read in both places.
        now.sort_by_key(|(pid, member)| (member.started, *pid));
        for (pid, member) in &mut now {
            member.io = read_io(*pid);
        }
        self.settle(now.into_iter().collect());
    }

    /// Adds what each process did since the last sample. The kernel adds a child's counts to the parent that reaps
    /// it, so what was counted of the child is taken off the growth of its nearest living ancestor.
    fn settle(&mut self, mut now: BTreeMap<u32, Member>) {
        let lives = |pid: &u32| {
            now.get(pid)
                .zip(self.last.get(pid))
                .is_some_and(|(now, then)| now.started == then.started)
        };
        let mut handed_up = BTreeMap::<u32, Io>::new();
        for (_, gone) in self.last.iter().filter(|(pid, _)| !lives(pid)) {
            let ancestors =
                std::iter::successors(Some(gone.parent), |pid| Some(self.last.get(pid)?.parent));
            if let Some(heir) = ancestors.take(MAX_MEMBERS).find(lives) {
                let sum = handed_up.entry(heir).or_default();
                *sum = sum.each(gone.io.unwrap_or_default(), u64::saturating_add);
            }
        }
        for (pid, member) in &mut now {
            let then = self.last.get(pid).filter(|then| then.started == member.started);
            let then = then.copied().unwrap_or_default();
            member.io = member.io.or(then.io);
            let Some(io) = member.io else { continue };
            let grown = io
                .each(then.io.unwrap_or_default(), u64::saturating_sub)
                .each(then.owed, u64::saturating_sub);
            let counted = handed_up.get(pid).copied().unwrap_or_default();
            member.owed = counted.each(grown, u64::saturating_sub);
            let new = grown.each(counted, u64::saturating_sub);
            self.total = Some(self.total.unwrap_or_default().each(new, u64::saturating_add));
        }
        self.last = now;
    }

    /// All disk I/O seen so far. It never falls.
    pub fn io(&self) -> Option<Io> {
        self.total
    }

    /// Anonymous and shared memory in the processes of the last update. `None` if there were too many to read.
    pub fn memory(&self) -> Option<u64> {
        if self.last.len() >= MAX_MEMBERS {
            return None;
        }
        let sizes: BTreeMap<u32, u64> =
            self.last.keys().filter_map(|&pid| Some((pid, read_memory(pid)?))).collect();
        // A forked child shares its parent's pages, so only what it holds beyond them is surely its own.
        let own = |(pid, size): (&u32, &u64)| {
            let member = &self.last[pid];
            size.saturating_sub(*sizes.get(&member.parent).filter(|_| member.forked).unwrap_or(&0))
        };
        Some(sizes.iter().map(own).sum())
    }
}

/// A process, and whether it has ended.
fn read(pid: u32) -> Option<(Member, bool)> {
    let ProcessStat { parent, started, forked, has_ended, .. } = ProcessStat::read(pid)?;
    Some((Member { parent, started, forked, ..Member::default() }, has_ended))
}

fn read_io(pid: u32) -> Option<Io> {
    let io = files::read(format!("/proc/{pid}/io")).ok()?;
    Some(Io {
        read: stats::field(&io, "read_bytes:")?,
        written: stats::field(&io, "write_bytes:")?,
    })
}

fn read_memory(pid: u32) -> Option<u64> {
    let status = files::read(format!("/proc/{pid}/status")).ok()?;
    Some((stats::field(&status, "RssAnon:")? + stats::field(&status, "RssShmem:")?) * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The total after each sample of `(pid, parent, bytes written)`.
    fn totals(samples: &[&[(u32, u32, u64)]]) -> Vec<u64> {
        let mut members = Members::default();
        let member = |&(pid, parent, written): &(u32, u32, u64)| {
            (pid, Member { parent, io: Some(Io { read: 0, written }), ..Member::default() })
        };
        let mut settle = |sample: &&[_]| {
            members.settle(sample.iter().map(member).collect());
            members.io().unwrap().written
        };
        samples.iter().map(&mut settle).collect()
    }

    #[test]
    fn a_reaped_child_counts_once_with_its_last_writes() {
        assert_eq!(totals(&[&[(1, 0, 5), (2, 1, 0), (3, 2, 100)], &[(1, 0, 125)]]), [105, 125]);
    }

    #[test]
    fn a_child_reaped_in_mid_sample_counts_once() {
        assert_eq!(
            totals(&[&[(1, 0, 0), (2, 1, 100)], &[(1, 0, 0)], &[(1, 0, 110)]]),
            [100, 100, 110]
        );
    }

    #[test]
    fn a_process_that_an_outsider_reaps_stays_counted() {
        assert_eq!(totals(&[&[(1, 0, 0), (2, 9, 100)], &[(1, 0, 30)]]), [100, 130]);
    }

    #[test]
    fn a_child_that_nobody_waits_for_hides_no_later_writes() {
        let alone: &[_] = &[(1, 0, 0)];
        assert_eq!(
            totals(&[&[(1, 0, 0), (2, 1, 100)], alone, alone, &[(1, 0, 40)]]),
            [100, 100, 100, 140]
        );
    }
}
