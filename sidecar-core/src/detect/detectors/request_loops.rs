//! Finds a request, or a cycle of a few, that is sent over and over with nothing new between. It needs no baseline.

use std::time::Duration;

use super::loops::{LOOP, MAX_REST};
use crate::detect::detector::{Context, Detector};
use crate::detect::input::Input;
use crate::detect::learned::Baseline;
use crate::model::{Finding, Level, Moment, RequestRecord, Spend, text};
use crate::spend::Call;

/// The most different requests in a cycle.
const MAX_CYCLE: usize = 8;
/// For each level, the rounds of one request and the repeats in all that a loop must reach.
const FOR_MODELS: &[(Level, f64, f64)] =
    &[(Level::Critical, 6.0, 20.0), (Level::Warning, 4.0, 8.0)];
/// Other requests spend nothing that is known, and may be polling, so they never trip.
const FOR_OTHERS: &[(Level, f64, f64)] = &[(Level::Warning, 10.0, 50.0)];
/// What a parallel sample or a hasty retry counts for. Only a great many of those are a loop.
const SLIGHT: f64 = 0.125;
/// How late a record may come, so that a call only seems to overlap the one before.
const JITTER: Duration = Duration::from_millis(20);
/// The shortest wait that is a back-off. The OpenAI and Anthropic clients first wait at least 375 ms.
const BACK_OFF: Duration = Duration::from_millis(250);
/// A call to a model that is this small and this rare is a health check.
const PING_TOKENS: u64 = 200;
const PING_PERIOD: Duration = Duration::from_secs(4);
/// Any other request that comes this seldom is polling.
const POLL_PERIOD: Duration = Duration::from_millis(400);
const MAX_QUOTED_CHARS: usize = 120;

/// One request of a cycle.
struct Repeated {
    fingerprint: u32,
    first: Moment,
    last: Moment,
    times: u32,
    /// Those times, each by how much it looked like a loop's.
    rounds: f64,
}

/// The last few different requests, oldest first.
#[derive(Default)]
struct Cycle {
    requests: Vec<Repeated>,
    reported: Option<Level>,
}

impl Cycle {
    fn repeated(&self) -> impl Iterator<Item = &Repeated> {
        self.requests.iter().filter(|request| request.times > 1)
    }

    /// Counts a request, and returns its rounds.
    fn add(&mut self, fingerprint: u32, request: &RequestRecord, now: Moment) -> f64 {
        self.requests.retain(|known| now.since(known.last) <= MAX_REST + duration(request));
        let place = self.requests.iter().position(|known| known.fingerprint == fingerprint);
        let mut repeated = match place {
            Some(place) => self.requests.remove(place),
            None => {
                self.begin_again();
                Repeated { fingerprint, first: now, last: now, times: 0, rounds: 0.0 }
            }
        };
        let period = now.since(std::mem::replace(&mut repeated.last, now));
        repeated.rounds += if place.is_some() { weight(request, period) } else { 1.0 };
        repeated.times = repeated.times.saturating_add(1);
        let rounds = repeated.rounds;
        self.requests.push(repeated);
        rounds
    }

    /// A new request is progress.
    fn begin_again(&mut self) {
        self.requests.drain(..self.requests.len().saturating_sub(MAX_CYCLE - 1));
        for known in &mut self.requests {
            (known.first, known.times, known.rounds) = (known.last, 1, 1.0);
        }
        self.reported = None;
    }

    fn finding(&self, level: Level, request: &RequestRecord, now: Moment) -> Finding {
        let RequestRecord { request: asked, usage, .. } = request;
        let line = format!("{} {}{}", asked.method, asked.domain, asked.path);
        let line = text::abridged(&line, MAX_QUOTED_CHARS);
        let model = usage.as_ref().map_or(String::new(), |usage| format!(" for {}", usage.model));
        let times = text::number(self.repeated().map(|it| f64::from(it.times)).sum());
        let first = self.repeated().map(|it| it.first).min().unwrap_or(now);
        let span = text::span(now.since(first));
        let what = match self.repeated().count() {
            1 => "the same request".to_owned(),
            count => format!("the same {count} requests"),
        };
        let seen = format!("sent {what} {times} times in {span}, the last being `{line}`{model}");
        let mut finding = Finding::new(level, LOOP, seen, "expected a different request");
        finding.evidence.endpoint = Some(asked.endpoint());
        finding.evidence.process.clone_from(&request.process);
        finding.pausing_first().immediate()
    }
}

fn duration(request: &RequestRecord) -> Duration {
    Duration::try_from_secs_f64(request.duration.min(u32::MAX.into())).unwrap_or_default()
}

/// A call that fails has no usage, so it is known by its path.
fn is_for_model(RequestRecord { request, usage, status, .. }: &RequestRecord) -> bool {
    usage.is_some() || *status >= Some(400) && Call::of(&request.method, &request.path).is_some()
}

/// How much a repeat counts, which ended `period` after the one before.
fn weight(request: &RequestRecord, period: Duration) -> f64 {
    let duration = duration(request);
    let is_retry = matches!(request.status, Some(408 | 409 | 429 | 500..));
    let is_routine = match &request.usage {
        Some(usage) => Spend::from(usage).tokens <= PING_TOKENS && period >= duration + PING_PERIOD,
        None if is_retry => period >= duration + BACK_OFF,
        None if is_for_model(request) => period >= duration + PING_PERIOD,
        None => period >= POLL_PERIOD,
    };
    if is_routine {
        0.0
    } else if is_retry || period + JITTER < duration {
        SLIGHT
    } else {
        1.0
    }
}

/// Calls to models are followed apart, so that a log line sent between two of them does not pass for progress.
#[derive(Default)]
pub struct RequestLoops {
    models: Cycle,
    others: Cycle,
}

impl Detector for RequestLoops {
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding> {
        match input {
            Input::Request(request) if context.profile.loops => {
                Vec::from_iter(self.request(request, context))
            }
            _ => Vec::new(),
        }
    }

    fn rearm(&mut self) {
        (self.models.reported, self.others.reported) = (None, None);
    }

    fn resumed(&mut self) {
        *self = Self::default();
    }

    fn accept(&mut self, baseline: &mut Baseline) {
        for request in self.models.repeated().filter(|_| self.models.reported.is_some()) {
            baseline.routines_mut().accept(request.fingerprint.into());
        }
    }
}

impl RequestLoops {
    fn request(&mut self, request: &RequestRecord, context: &Context<'_>) -> Option<Finding> {
        let fingerprint = request.fingerprint?;
        let only_reads = matches!(&*request.request.method, "GET" | "HEAD" | "OPTIONS");
        if only_reads || context.baseline.routines().contains(fingerprint.into()) {
            return None;
        }
        let (cycle, thresholds) = match is_for_model(request) {
            true => (&mut self.models, FOR_MODELS),
            false => (&mut self.others, FOR_OTHERS),
        };
        let rounds = cycle.add(fingerprint, request, context.now);
        let repeats: f64 = cycle.repeated().map(|request| request.rounds).sum();
        let &(level, ..) =
            thresholds.iter().find(|least| rounds >= least.1 && repeats >= least.2)?;
        (Some(level) > cycle.reported).then(|| {
            cycle.reported = Some(level);
            cycle.finding(level, request, context.now)
        })
    }
}
