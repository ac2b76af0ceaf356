//! Merges equal findings into one alert with a count.

use std::path::Path;
use std::time::Duration;

use crate::model::{Evidence, Finding, Moment};

/// The most different findings of one rule that are told apart at a time. Further ones join the newest.
const MAX_PER_RULE: usize = 32;
/// After this many alerts, a finding that keeps coming back is reported once a minute.
const PROMPT_ALERTS: u32 = 5;
/// The most files that one alert lists.
const MAX_PATHS: usize = 32;
const MINUTE: Duration = Duration::from_secs(60);

struct Run {
    finding: Finding,
    /// The findings that no alert has counted yet, and when the first of them came.
    pending: Option<(u64, Moment)>,
    last: Moment,
    alerts: u32,
}

impl Run {
    fn is_due(&self, now: Moment) -> bool {
        let Some((_, first)) = self.pending else { return false };
        let (quiet, age) = (now.since(self.last), now.since(first));
        match self.alerts {
            0 => quiet >= Duration::from_millis(200) || age >= Duration::from_secs(2),
            1..PROMPT_ALERTS => quiet >= Duration::from_millis(500) || age >= MINUTE / 2,
            _ => age >= MINUTE,
        }
    }
}

/// One sandbox's recent findings, with the one that came last at the end.
#[derive(Default)]
pub struct Deduplicator(Vec<Run>);

/// Findings are equal if only their process ids differ, or if one program makes one kind of change to many files.
fn equal(one: &Finding, other: &Finding) -> bool {
    fn key(Finding { seen, evidence, .. }: &Finding) -> impl PartialEq {
        let process = evidence.process.as_ref();
        match evidence.change {
            Some(change) => Ok((change, evidence.enforcement, process.map(|process| &process.exe))),
            None => Err((seen, process.map(|process| &process.argv))),
        }
    }
    one.cause == other.cause && one.level == other.level && key(one) == key(other)
}

/// The changed files that `evidence` names, and the folder that holds them.
fn changed(evidence: &Evidence) -> Option<(&[String], &Path)> {
    let path = &evidence.file.as_ref().filter(|_| evidence.change.is_some())?.path;
    Some(match &evidence.folder {
        Some(folder) => (&evidence.paths, Path::new(folder)),
        None => (std::slice::from_ref(path), Path::new(path).parent()?),
    })
}

/// The files of both, and the folder that holds them all, unless they are one and the same file.
fn join(earlier: &Evidence, later: &Evidence) -> Option<(Vec<String>, String)> {
    let ((first, folder), (more, other_folder)) = (changed(earlier)?, changed(later)?);
    let more = more.iter().filter(|path| !first.contains(path));
    let paths: Vec<String> = first.iter().chain(more).take(MAX_PATHS).cloned().collect();
    let folder = folder.ancestors().find(|above| other_folder.starts_with(above))?;
    (paths.len() > 1).then(|| (paths, folder.to_string_lossy().into()))
}

impl Deduplicator {
    /// Counts a finding `count` times.
    pub fn add(&mut self, finding: Finding, count: u64, now: Moment) {
        let of_rule =
            |run: &Run| run.finding.cause == finding.cause && run.finding.level == finding.level;
        let known = self.0.iter().position(|run| equal(&run.finding, &finding));
        let crowded = || self.0.iter().filter(|run| of_rule(run)).count() >= MAX_PER_RULE;
        let mut run = match known.or_else(|| self.0.iter().rposition(of_rule).filter(|_| crowded()))
        {
            Some(index) => self.0.remove(index),
            None => Run { finding: finding.clone(), pending: None, last: now, alerts: 0 },
        };
        if run.pending.is_none() {
            run.finding = finding;
        } else if let Some((paths, folder)) = join(&run.finding.evidence, &finding.evidence) {
            (run.finding.evidence.paths, run.finding.evidence.folder) = (paths, Some(folder));
        }
        run.pending.get_or_insert((0, now)).0 += count;
        run.last = now;
        self.0.push(run);
    }

    /// Merges the recent file changes of the rule `name` into `greater`, and returns how many were not yet reported.
    pub fn hand_over(&mut self, name: &str, greater: &mut Finding) -> u64 {
        let runs = self.0.iter_mut().filter(|run| run.finding.cause.name() == name);
        let counts = runs.map(|run| {
            if let Some((paths, folder)) = join(&run.finding.evidence, &greater.evidence) {
                (greater.evidence.paths, greater.evidence.folder) = (paths, Some(folder));
            }
            run.pending.take().map_or(0, |(count, _)| count)
        });
        counts.sum()
    }

    /// Takes the finding that was just added, if `always` or it has had no alert yet.
    pub fn take_newest(&mut self, always: bool) -> Option<(Finding, u64, Moment)> {
        self.0.last_mut().filter(|run| always || run.alerts == 0).and_then(take)
    }

    /// The last finding of the rule `name`.
    pub fn last_of(&self, name: &str) -> Option<&Finding> {
        self.0.iter().rev().map(|run| &run.finding).find(|finding| finding.cause.name() == name)
    }

    /// Takes the findings whose alerts are due, or `all` that wait, each with its count and its first time.
    pub fn take_due(&mut self, now: Moment, all: bool) -> Vec<(Finding, u64, Moment)> {
        let mut due: Vec<_> =
            self.0.iter_mut().filter(|run| all || run.is_due(now)).filter_map(take).collect();
        self.0.retain(|run| run.pending.is_some() || now.since(run.last) < MINUTE);
        due.sort_by_key(|&(_, _, first)| first);
        due
    }
}

fn take(run: &mut Run) -> Option<(Finding, u64, Moment)> {
    let (count, first) = run.pending.take()?;
    run.alerts += 1;
    Some((run.finding.clone(), count, first))
}
