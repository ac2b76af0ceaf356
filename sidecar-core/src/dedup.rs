//! Merges equal findings into one alert with a count.

use std::path::Path;
use std::time::Duration;

use crate::model::{Enforcement, Enforcer, Evidence, Finding, Moment};

/// The most different findings of one rule that are told apart at a time. Further ones join the newest.
const MAX_PER_RULE: usize = 32;
/// What the words of that newest finding then end in, since its count is no longer of one act.
const OR_THE_LIKE: &str = " or the like";
/// After this many alerts, a finding that keeps coming back is reported once a minute.
const PROMPT_ALERTS: u32 = 5;
/// The most files that one alert lists.
const MAX_PATHS: usize = 32;
const MINUTE: Duration = Duration::from_secs(60);

/// A finding that is ready to be logged, and the equal ones that it stands for.
pub struct Alert {
    pub finding: Finding,
    pub count: u64,
    /// When the first of them came.
    pub time: Moment,
}

/// A finding and its repeats.
struct Series {
    finding: Finding,
    /// The findings that no alert has counted yet, and when the first of them came.
    pending: Option<(u64, Moment)>,
    last: Moment,
    alerts: u32,
}

impl Series {
    fn take(&mut self) -> Option<Alert> {
        let (count, time) = self.pending.take()?;
        self.alerts += 1;
        Some(Alert { finding: self.finding.clone(), count, time })
    }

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
pub struct Deduplicator(Vec<Series>);

/// Findings are equal if only their process ids differ, or if one program makes one kind of change to many files.
fn equal(one: &Finding, other: &Finding) -> bool {
    fn key(Finding { seen, evidence, .. }: &Finding) -> impl PartialEq {
        let process = evidence.process.as_ref();
        // The gateway's words need not name the host, nor what was done.
        let at_gateway = (evidence.enforcer != Enforcer::Kernel).then(|| {
            let domain = evidence.endpoint.as_ref().map(|endpoint| &endpoint.domain);
            (domain, evidence.enforcer)
        });
        let act = match evidence.change {
            Some(change) => Ok((change, process.map(|process| &process.exe))),
            None => Err((seen, process.map(|process| &process.argv), at_gateway)),
        };
        (act, evidence.enforcement)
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
        let of_rule = |series: &Series| {
            series.finding.cause == finding.cause && series.finding.level == finding.level
        };
        let known = self.0.iter().position(|series| equal(&series.finding, &finding));
        let crowded = || self.0.iter().filter(|series| of_rule(series)).count() >= MAX_PER_RULE;
        let mut series =
            match known.or_else(|| self.0.iter().rposition(of_rule).filter(|_| crowded())) {
                Some(index) => self.0.remove(index),
                None => Series { finding: finding.clone(), pending: None, last: now, alerts: 0 },
            };
        if series.pending.is_none() {
            series.finding = finding;
        } else if let Some((paths, folder)) = join(&series.finding.evidence, &finding.evidence) {
            (series.finding.evidence.paths, series.finding.evidence.folder) = (paths, Some(folder));
        } else if known.is_none() && !series.finding.seen.ends_with(OR_THE_LIKE) {
            series.finding.seen += OR_THE_LIKE;
        }
        series.pending.get_or_insert((0, now)).0 += count;
        series.last = now;
        self.0.push(series);
    }

    /// Merges the recent file changes of the rule `name` into `greater`, and returns how many were not yet reported.
    pub fn absorb(&mut self, name: &str, greater: &mut Finding) -> u64 {
        let of_rule = self.0.iter_mut().filter(|series| series.finding.cause.name() == name);
        let counts = of_rule.map(|series| {
            if let Some((paths, folder)) = join(&series.finding.evidence, &greater.evidence) {
                (greater.evidence.paths, greater.evidence.folder) = (paths, Some(folder));
            }
            series.pending.take().map_or(0, |(count, _)| count)
        });
        counts.sum()
    }

    /// Takes the finding that was just added, if `always` or it has had no alert yet.
    pub fn take_newest(&mut self, always: bool) -> Option<Alert> {
        self.0.last_mut().filter(|series| always || series.alerts == 0).and_then(Series::take)
    }

    /// Takes the denials of the process `pid` that have had no alert yet.
    pub fn take_first_denials(&mut self, pid: u32) -> Vec<Alert> {
        let is_its_denial = |Evidence { enforcement, process, .. }: &Evidence| {
            matches!(enforcement, Some(Enforcement::Refused | Enforcement::Killed))
                && process.as_ref().is_some_and(|process| process.pid == pid)
        };
        let first = self.0.iter_mut().filter(|series| series.alerts == 0);
        first.filter(|it| is_its_denial(&it.finding.evidence)).filter_map(Series::take).collect()
    }

    /// The last finding of the rule `name`.
    pub fn last_of(&self, name: &str) -> Option<&Finding> {
        self.0
            .iter()
            .rev()
            .map(|series| &series.finding)
            .find(|finding| finding.cause.name() == name)
    }

    /// Takes the findings whose alerts are due, or `all` that wait.
    pub fn take_due(&mut self, now: Moment, all: bool) -> Vec<Alert> {
        let mut due: Vec<_> = self
            .0
            .iter_mut()
            .filter(|series| all || series.is_due(now))
            .filter_map(Series::take)
            .collect();
        self.0.retain(|series| series.pending.is_some() || now.since(series.last) < MINUTE);
        due.sort_by_key(|alert| alert.time);
        due
    }
}
