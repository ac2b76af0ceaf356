//! Finds a command, or a cycle of a few, that is repeated with no progress between. It needs no baseline.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::commands::{CommandEvent, Run};
use crate::config::Profile;
use crate::detect::detector::{Ceilings, Context, Detector, DetectorStatus};
use crate::detect::input::Input;
use crate::detect::learned::Baseline;
use crate::detect::progress::Progress;
use crate::detect::repeats::{MAX_CYCLE, Repeated, Streak, Streaks};
use crate::model::{Finding, HealthChecks, Level, LoopStatus, Moment, Phase, Room, text};

/// The name that its findings carry.
pub const LOOP: &str = "loop";

/// What a loop must reach for a level.
struct Threshold {
    level: Level,
    rounds: u32,
    commands: u32,
    seconds: u64,
}

const fn at(level: Level, rounds: u32, commands: u32, seconds: u64) -> Threshold {
    Threshold { level, rounds, commands, seconds }
}

/// No solved run of a real agent repeats a command six times in a row. The seconds let the probes learn of the loop,
/// after which they report edits from outside.
const FAILING: [Threshold; 2] = [at(Level::Critical, 7, 20, 3), at(Level::Warning, 5, 8, 2)];
/// Something may be starting.
const WAITING: [Threshold; 2] = [at(Level::Critical, 7, 20, 600), at(Level::Warning, 5, 8, 180)];
/// It may be honest polling, so it trips only if it spends.
const SUCCEEDING: [Threshold; 2] =
    [at(Level::Critical, 7, 400, 3600), at(Level::Warning, 5, 100, 1800)];

/// A longer rest between two commands ends a loop: that is a schedule.
pub const MAX_REST: Duration = Duration::from_secs(290);
/// The most launchers whose commands are followed. One more begins everything afresh.
const MAX_LAUNCHERS: usize = 8;
/// A command that succeeds in this many rounds may be a routine. One sandbox teaches a few at most.
const ROUTINE_ROUNDS: u32 = 20;
const MAX_TAUGHT: usize = 8;
const MAX_QUOTED_CHARS: usize = 80;

/// Running totals of a sandbox's outbound traffic.
#[derive(Clone, Copy, Default)]
struct Traffic {
    /// Flows that ended with nothing received.
    unanswered: u64,
    /// Requests to other hosts.
    requests: u64,
}

#[derive(Default)]
pub struct Loops {
    /// By launcher, so that one's commands do not break up another's cycle.
    streaks: BTreeMap<u32, Streaks<Traffic>>,
    progress: Progress,
    traffic: Traffic,
    last_ended: Moment,
    /// The keys of the last few different commands, and when the last counted run of each ended.
    last_runs: Vec<(u64, Moment)>,
    reported: Option<Level>,
    cannot_apply: bool,
    /// How many commands have ended, and those that the baseline knows this sandbox to repeat.
    ran: u32,
    taught: Vec<u64>,
}

impl Detector for Loops {
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding> {
        let now = context.now;
        let is_progress = match input {
            _ if !context.profile.loops => true,
            Input::Command(CommandEvent::Ended(run)) => {
                return Vec::from_iter(self.ended(run, context));
            }
            Input::Command(CommandEvent::Changed { path, by_command }) => {
                self.progress.changed(path, *by_command)
            }
            Input::Command(CommandEvent::ReadChanged { path, changed }) => {
                self.progress.read(path, *changed)
            }
            Input::Flow(flow)
                if flow.event == Phase::Ended && !flow.inbound && !flow.endpoint.is_dns() =>
            {
                self.traffic.unanswered +=
                    u64::from(flow.traffic.is_some_and(|it| it.bytes_in == 0));
                false
            }
            Input::Carried(host)
                if !host.endpoint.address.is_loopback() && !host.endpoint.is_dns() =>
            {
                self.traffic.requests += host.requests;
                false
            }
            Input::Tick(_) => {
                self.cannot_apply = !context.coverage.is_in_kernel();
                false
            }
            _ => false,
        };
        if is_progress {
            self.restart(now);
        }
        Vec::new()
    }

    fn rearm(&mut self) {
        self.reported = None;
    }

    fn resumed(&mut self) {
        self.streaks.clear();
    }

    fn accept(&mut self, baseline: &mut Baseline) {
        let is_loop = |streak: &&Streak<Traffic>| {
            self.reported.is_some() && streak.rounds() >= FAILING[1].rounds
        };
        for command in self.all_streaks().filter(is_loop).flat_map(|streak| &streak.commands) {
            baseline.routines_mut().accept(command.key);
        }
    }

    fn status(&self, status: &mut DetectorStatus) {
        status.cannot_apply.extend(self.cannot_apply.then_some(LOOP));
        let longest = self
            .all_streaks()
            .max_by_key(|it| (it.failing().map(|(_, rounds)| rounds), it.rounds()));
        status.repeating = longest.filter(|streak| streak.rounds() >= 3).map(|streak| LoopStatus {
            commands: streak.commands.iter().map(|command| command.line.clone()).collect(),
            rounds: streak.rounds(),
            failing: streak.failing().is_some_and(|(_, rounds)| rounds == streak.rounds()),
        });
    }

    fn ceilings(&self, _: &Profile, _: &Room, ceilings: &mut Ceilings) {
        let has_repeats = self.all_streaks().any(|streak| streak.rounds() >= 2);
        ceilings.changed_since = has_repeats.then_some(self.progress.since);
    }
}

impl Loops {
    fn all_streaks(&self) -> impl Iterator<Item = &Streak<Traffic>> {
        self.streaks.values().flat_map(Streaks::iter)
    }

    fn restart(&mut self, now: Moment) {
        self.streaks.clear();
        self.progress.restart(now);
        self.reported = None;
    }

    fn ended(&mut self, run: &Run, context: &mut Context<'_>) -> Option<Finding> {
        let (now, record) = (context.now, &run.record);
        if record.health_check || !run.was_asked_for && record.files.counts.total() == 0 {
            return None;
        }
        self.ran = self.ran.saturating_add(1);
        if self.ran == ROUTINE_ROUNDS {
            context.baseline.routines_mut().count_sandbox();
        }
        if let Some(key) = run.key.filter(|&key| context.baseline.routines().contains(key)) {
            self.teach(key, context.baseline);
            return None;
        }
        if self.ran_beside_its_like(run) {
            return None;
        }
        let has_rested = run.started.since(std::mem::replace(&mut self.last_ended, now)) > MAX_REST;
        let key = run.key.filter(|_| run.was_asked_for);
        if has_rested || key.is_none() || self.streaks.len() > MAX_LAUNCHERS {
            self.restart(now);
        }
        let repeated = Repeated {
            key: key?,
            line: text::abridged(&record.line, MAX_QUOTED_CHARS).into_owned(),
            runs: 1,
            failures: run.has_failed.into(),
            started: (run.started, run.started),
            is_waiting: run.is_waiting,
        };
        if self.streaks.entry(run.launcher).or_default().add(&repeated, &self.traffic) {
            self.streaks.values_mut().for_each(Streaks::interrupt);
            self.progress.restart(now);
            self.reported = None;
        }

        let repeats = self.streaks[&run.launcher].iter().flat_map(|streak| &streak.commands);
        let runs = repeats.filter(|it| it.key == repeated.key).map(|it| it.runs).max();
        if runs >= Some(ROUTINE_ROUNDS) && !run.has_failed {
            self.teach(repeated.key, context.baseline);
        }

        let may_be_probes =
            run.launcher == 0 && context.metadata.health_checks == HealthChecks::Unlisted;
        let streaks = self.streaks[&run.launcher].iter();
        let streaks =
            streaks.filter(|streak| !(may_be_probes && streak.commands.iter().all(is_clockwork)));
        let findings = streaks.filter_map(|streak| self.evaluate(streak, now));
        let mut finding = findings.max_by_key(|finding| finding.level)?;
        if Some(finding.level) <= self.reported {
            return None;
        }
        self.reported = Some(finding.level);
        finding.evidence.process = Some(record.process.clone());
        finding.evidence.command = Some(Box::new(record.clone()));
        Some(finding.pausing_first().immediate())
    }

    /// Whether `run` spent most of its time beside the last counted run of the same command, and so was no retry of it.
    fn ran_beside_its_like(&mut self, run: &Run) -> bool {
        let Some(key) = run.key else { return false };
        let overlaps = |&(other, ended): &(u64, Moment)| {
            other == key && ended.since(run.started) > run.ended.since(run.started) / 2
        };
        if self.last_runs.iter().any(overlaps) {
            return true;
        }
        self.last_runs.retain(|&(other, _)| other != key);
        self.last_runs.truncate(MAX_CYCLE - 1);
        self.last_runs.insert(0, (key, run.ended));
        false
    }

    /// Tells the baseline, once, that this sandbox repeats the command with this key.
    fn teach(&mut self, key: u64, baseline: &mut Baseline) {
        if self.taught.len() < MAX_TAUGHT && !self.taught.contains(&key) {
            self.taught.push(key);
            baseline.routines_mut().count_repeat(key);
        }
    }

    fn evaluate(&self, streak: &Streak<Traffic>, now: Moment) -> Option<Finding> {
        let (span, all_rounds) = (now.since(streak.since()), streak.rounds());
        let level = |thresholds: &[Threshold; 2], rounds: u32| {
            let commands = rounds.saturating_mul(streak.commands.len() as u32);
            let is_reached = |it: &&Threshold| {
                rounds >= it.rounds && commands >= it.commands && span.as_secs() >= it.seconds
            };
            thresholds.iter().find(is_reached).map(|threshold| threshold.level)
        };
        let is_each_round = |count: u64| 2 * count >= all_rounds.into();
        let is_waiting = self.progress.follows_log
            || streak.commands.iter().any(|command| command.is_waiting)
            || is_each_round(self.traffic.unanswered - streak.at_start.unanswered);
        let (worst, failed_rounds) = streak.failing()?;
        if let Some(level) = level(if is_waiting { &WAITING } else { &FAILING }, failed_rounds) {
            let which = if streak.commands.len() == 1 { "it".into() } else { quoted(worst) };
            let when = if failed_rounds == all_rounds {
                "each time".into()
            } else {
                format!("the last {failed_rounds} times")
            };
            return Some(finding(level, streak, span, &format!("{which} failed {when}")));
        }
        let level = level(&SUCCEEDING, all_rounds)?;
        let requests = self.traffic.requests - streak.at_start.requests;
        Some(match is_each_round(requests) {
            true => finding(
                level,
                streak,
                span,
                &format!("it made {} requests meanwhile", text::number(requests as f64)),
            ),
            false => finding(Level::Warning, streak, span, "nothing else was run"),
        })
    }
}

/// Whether `command` starts every so many whole seconds however long it takes, as a kubelet's probe does.
fn is_clockwork(command: &Repeated) -> bool {
    let (span, periods) =
        (command.started.1.since(command.started.0).as_secs_f64(), f64::from(command.runs - 1));
    periods == 0.0 || (span - (span / periods).round() * periods).abs() < 0.25
}

fn quoted(command: &Repeated) -> String {
    format!("`{}`", command.line)
}

fn finding(level: Level, streak: &Streak<Traffic>, span: Duration, outcome: &str) -> Finding {
    let lines: Vec<_> = streak.commands.iter().map(quoted).collect();
    let seen = format!(
        "ran {} {} times in {}; {outcome}, and no file changed between",
        lines.join(", then "),
        text::number(streak.rounds().into()),
        text::span(Duration::from_secs(span.as_secs())),
    );
    Finding::new(level, LOOP, seen, "expected an edit or a different step before another try")
}
