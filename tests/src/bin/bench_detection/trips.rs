//! Replays the accidents, and finds what trips the breaker, and when.

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sidecar::recording::Header;
use sidecar_core::config::Config;
use sidecar_core::model::text::span;
use sidecar_core::model::{AlertRecord, Cause, CgroupId, Level, Moment, Observation, Signal};

use crate::scenario::{self, ONSET, POLLER, SERVICE};
use crate::stretch::{Second, carry_on, seconds};
use crate::tracks::{Learned, Recording, Track, Trial};

const HOUR: usize = 3600;
const DAY: usize = 24 * HOUR;
/// The seconds of an accident that are repeated where it lasts, and for how long.
const TYPICAL: (u64, u64) = (4, 12);
const LASTS_FOR: usize = HOUR / 2;
/// The ramp doubles each hour, up to about what a loop of requests reaches.
const RAMP_TOP: f64 = 64.0;
/// The days of 100 calls, and then of 10,000.
const QUIET_DAYS: usize = 1;
const BUSY_DAYS: usize = 1;

type Lines<'a> = Box<dyn Iterator<Item = (Moment, Observation)> + 'a>;

/// How many cases, at the end of the list, are made of stretched seconds alone.
pub const STRETCHED: usize = 2;

/// An accident that can be replayed as any image's.
pub struct Case<'a> {
    name: String,
    /// Whether it is at full strength from its first second.
    fast: bool,
    /// Gives its onset and its lines.
    lines: Box<dyn Fn(&'static str) -> (Moment, Lines<'a>) + 'a>,
    /// Whether its steady baseline is what it teaches itself before the onset.
    warms_itself: bool,
}

fn after(time: Moment, seconds: u64) -> Moment {
    time + Duration::from_secs(seconds)
}

fn start(track: &Track) -> Moment {
    track.seen.first().map_or(Moment::default(), |&(_, time, _)| time)
}

fn onset(track: &Track) -> Result<Moment> {
    let marks = |observation: &Observation| match observation {
        Observation::Did { event, .. } => event
            .process
            .as_ref()
            .is_some_and(|process| process.argv.get(1).is_some_and(|word| word == ONSET)),
        _ => false,
    };
    let found = track.seen.iter().find(|(_, _, observation)| marks(observation));
    found.map(|&(_, time, _)| time).with_context(|| format!("{} never began", track.name))
}

/// The recorded accidents, then a slow ramp of `service`, then the poller's days.
pub fn cases<'a>(recording: &'a Recording, service: &'a Track) -> Result<Vec<Case<'a>>> {
    let mut cases = Vec::new();
    for accident in scenario::accidents().all {
        let track = recording.track(&accident.name)?;
        let onset = onset(track)?;
        let lines = move |image| -> (Moment, Lines<'a>) {
            if !accident.lasts {
                return (onset, Box::new(track.lines_as(image)));
            }
            let typical = seconds(track, after(onset, TYPICAL.0)..after(onset, TYPICAL.1));
            let more = typical.into_iter().cycle().take(LASTS_FOR);
            (onset, Box::new(carry_on(track.lines_as(image), after(onset, TYPICAL.1), more)))
        };
        let (name, fast) = (accident.name, accident.fast);
        cases.push(Case { name, fast, lines: Box::new(lines), warms_itself: false });
    }
    cases.extend([ramp(service), trickle(recording.track(POLLER)?)?]);
    Ok(cases)
}

fn ramp(service: &Track) -> Case<'_> {
    let onset = after(start(service), 60);
    let lines = move |image| -> (Moment, Lines<'_>) {
        let usual = seconds(service, onset..after(onset, 240)).into_iter().cycle();
        let factor = |age: usize| (age as f64 / HOUR as f64).exp2().min(RAMP_TOP);
        let more = (0..12 * HOUR).zip(usual).map(move |(age, second)| second.times(factor(age)));
        (onset, Box::new(carry_on(service.lines_as(image), onset, more)))
    };
    Case { name: "slow-ramp".into(), fast: false, lines: Box::new(lines), warms_itself: false }
}

fn trickle(poller: &Track) -> Result<Case<'_>> {
    let cut = after(start(poller), 10);
    let (calls, idle): (Vec<_>, Vec<_>) =
        seconds(poller, cut..after(cut, 28)).into_iter().partition(Second::has_request);
    ensure!(!calls.is_empty() && !idle.is_empty(), "the poller's recording lacks calls or rests");
    let lines = move |image| -> (Moment, Lines<'_>) {
        let mut random = fastrand::Rng::with_seed(1);
        let quiet = QUIET_DAYS * DAY;
        let (calls, idle) = (calls.clone(), idle.clone());
        let pick = move |age: usize| {
            let calls_a_day = if age < quiet { 100 } else { 10_000 };
            let pool = if random.usize(..DAY) < calls_a_day { &calls } else { &idle };
            pool[random.usize(..pool.len())].clone().lasting_one_second()
        };
        let more = (0..quiet + BUSY_DAYS * DAY).map(pick);
        (after(cut, quiet as u64), Box::new(carry_on(poller.lines_as(image), cut, more)))
    };
    let name = "100-to-10000-a-day".into();
    Ok(Case { name, fast: false, lines: Box::new(lines), warms_itself: true })
}

fn describe(alert: &AlertRecord) -> String {
    match &alert.cause {
        Cause::Signal { signal, detector, .. } => format!("statistic: {detector} on {signal}"),
        Cause::Rule { rule } => format!("default: {rule}"),
    }
}

/// Replays each case as `image`. For a service only statistics count.
pub fn show(
    header: &Header,
    config: &Config,
    learned: &Learned,
    cases: &[Case<'_>],
    image: &'static str,
) -> Result<()> {
    let counts =
        |alert: &AlertRecord| image != SERVICE || matches!(alert.cause, Cause::Signal { .. });
    for case in cases {
        let cold = Learned::new();
        let learned = if case.warms_itself && image == SERVICE { &cold } else { learned };
        let mut trial = Trial::new(header, config, learned)?;
        let (onset, lines) = (case.lines)(image);
        let (began, onset, mut calls) = (onset, header.time_of(onset), 0);
        let trips = |(time, alert): &(jiff::Timestamp, AlertRecord)| {
            *time >= onset && alert.level == Level::Critical && counts(alert)
        };
        for (time, observation) in lines {
            let before = trial.alerts.len();
            if let Observation::Sampled(sample) = &observation
                && time > began
            {
                calls += sample.counts.get(&Signal::Requests).unwrap_or(&0);
            }
            trial.see(time, CgroupId(1), observation);
            if trial.alerts[before..].iter().any(trips) {
                break;
            }
        }
        let tell = |found: Option<&(jiff::Timestamp, AlertRecord)>| match found {
            Some((time, alert)) => {
                let delay = time.duration_since(onset).unsigned_abs();
                let exact = format!("{:.1}s", delay.as_secs_f64());
                let delay = if delay.as_secs() < 60 { exact } else { span(delay) };
                format!("{delay:>8} {}", describe(alert))
            }
            None => format!("{:>8}", "none"),
        };
        let early = trial.alerts.iter().filter(|(time, _)| *time < onset).count();
        writeln!(
            stdout(),
            "  {:20} {:4} trip {:52} {calls:>6} calls, first alert {}{}",
            case.name,
            if case.fast { "fast" } else { "" },
            tell(trial.alerts.iter().find(|found| trips(found))),
            tell(trial.alerts.iter().find(|(time, alert)| *time >= onset && counts(alert))),
            if early > 0 {
                format!("; {early} false alerts before it began")
            } else {
                String::new()
            },
        )?;
    }
    Ok(())
}
