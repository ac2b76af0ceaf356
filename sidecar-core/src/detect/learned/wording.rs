//! Puts what the detectors found into the phrases of an alert.

use std::time::Duration;

use super::destinations::Excess;
use super::models::ModelScore;
use super::novelty::Thing;
use super::pattern::{PatternScore, ROW_SECONDS};
use super::rates::Departure;
use crate::config::Algorithm;
use crate::model::text::{abridged, bytes, number, span};
use crate::model::{Cause, Evidence, Finding, Level, Signal};

/// The time units for wording a rate. The shortest one in which the rate is at least 1 is used.
const PERIODS: [(f64, &str); 4] =
    [(1.0, "a second"), (60.0, "a minute"), (3600.0, "an hour"), (86_400.0, "a day")];

/// Formats values of one signal, all in the same unit of time.
struct SignalFormat {
    signal: Signal,
    period: (f64, &'static str),
}

impl SignalFormat {
    fn new(signal: Signal, value: f64) -> Self {
        let timeless = signal.is_gauge() || signal == Signal::Cpu || value == 0.0;
        let period = PERIODS.into_iter().find(|(seconds, _)| timeless || value * seconds >= 1.0);
        Self { signal, period: period.unwrap_or(PERIODS[3]) }
    }

    /// Such as `made 1,200 opens a second`.
    fn did(&self, value: f64) -> String {
        let (amount, per) = (self.amount(value), self.period.1);
        match self.signal {
            Signal::BytesIn => format!("received {amount} {per}"),
            Signal::BytesOut => format!("sent {amount} {per}"),
            Signal::DiskRead => format!("read {amount} {per} from disk"),
            Signal::DiskWritten => format!("wrote {amount} {per} to disk"),
            Signal::Tokens => format!("spent {amount} tokens {per}"),
            Signal::Cpu => format!("used {}", self.signal.describe(value)),
            Signal::Memory | Signal::Tasks => format!("held {}", self.signal.describe(value)),
            _ => {
                let told = self.signal.describe(value * self.period.0);
                format!("made {}", told.replace(PERIODS[0].1, per))
            }
        }
    }

    fn amount(&self, value: f64) -> String {
        amount(self.signal, value * self.period.0)
    }

    fn usually(&self, value: f64) -> String {
        if value == 0.0 { "none".to_owned() } else { format!("about {}", self.amount(value)) }
    }
}

/// A value of the signal with no words, such as `1.5 GiB` or `40%`.
pub fn amount(signal: Signal, value: f64) -> String {
    match signal {
        _ if signal.is_bytes() => bytes(value),
        Signal::Cpu => format!("{}%", number(value * 100.0)),
        _ => number(value),
    }
}

fn lasting(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds.round()).unwrap_or(Duration::MAX))
}

pub fn departure(departure: &Departure) -> Finding {
    let &Departure { level, value, mean, threshold, score, seconds, .. } = departure;
    let signal = Signal::ALL[departure.column];
    let detector = if departure.window == 0 { Algorithm::ZScore } else { Algorithm::MovingAverage };
    let format = SignalFormat::new(signal, value);
    let most = if mean == 0.0 { "or at most" } else { "and at most" };
    let detector = detector.to_string();
    let cause = Cause::Signal { signal, detector, value, expected: mean, score };
    let seen = format!("{} for {}", format.did(value), lasting(seconds));
    let expected =
        format!("expected {}, {most} {}", format.usually(mean), format.amount(threshold));
    Finding { seconds, ..Finding::new(level, cause, seen, expected).immediate() }
}

/// The finding for too much traffic to one destination, or for a sweep.
pub fn excess(excess: Excess) -> Finding {
    let Excess { level, signal, value, seconds, mean, threshold, score, endpoint, process } =
        excess;
    let format = SignalFormat::new(signal, value);
    let (mut seen, expected);
    let mut rates = (value, mean);
    if signal == Signal::Destinations {
        let tried = number(value.round());
        seen = format!("tried {tried} destinations in {} and got no answer", lasting(seconds));
        seen.extend(endpoint.iter().map(|last| format!(", the last being {last}")));
        expected = format!("expected at most {}", number(threshold.round()));
        rates = (value / seconds, mean / seconds);
    } else {
        seen = format!("{} for {}", format.did(value), lasting(seconds));
        let way = if signal == Signal::Tokens { "at" } else { "to" };
        seen.extend(endpoint.iter().map(|to| format!(" {way} {to}")));
        let most = if mean == 0.0 { "or at most" } else { "and at most" };
        expected =
            format!("expected {}, {most} {}", format.usually(mean), format.amount(threshold));
    }
    seen.extend(process.iter().map(crate::wording::with_program));
    let detector = Algorithm::MovingAverage.to_string();
    let cause = Cause::Signal { signal, detector, value: rates.0, expected: rates.1, score };
    let evidence = Evidence { endpoint, process, ..Evidence::default() };
    Finding { seconds, evidence, ..Finding::new(level, cause, seen, expected).immediate() }
}

pub fn broken_pattern(result: &PatternScore, level: Level) -> Finding {
    let &PatternScore { value, level_before, score, .. } = result;
    let signal = Signal::ALL[result.column];
    let format = SignalFormat::new(signal, value);
    let detector = Algorithm::Pattern.to_string();
    let cause = Cause::Signal { signal, detector, value, expected: level_before, score };
    let seen = format!(
        "{} for {}, unlike anything in its own past",
        format.did(value),
        lasting(ROW_SECONDS)
    );
    let expected = format!("expected {}, as in the last hour", format.usually(level_before));
    Finding { seconds: ROW_SECONDS, ..Finding::new(level, cause, seen, expected).immediate() }
}

/// The finding of a trained model, which names each signal behind its score.
pub fn unusual_mix(
    scored: &ModelScore,
    values: &[f64],
    usual: impl Fn(usize) -> f64,
    seconds: u32,
) -> Finding {
    let (mut seen, mut expected) = (Vec::new(), Vec::new());
    for &(column, _) in scored.columns.iter().filter(|(column, _)| !values[*column].is_nan()) {
        let format = SignalFormat::new(Signal::ALL[column], values[column]);
        seen.push(format.did(values[column]));
        expected.push(format.usually(usual(column)));
    }
    let (column, score) = scored.columns[0];
    let cause = Cause::Signal {
        signal: Signal::ALL[column],
        detector: scored.detector.to_string(),
        value: values[column],
        expected: usual(column),
        score,
    };
    let seconds = seconds.into();
    let seen =
        format!("{} for {}, a mix unlike its baseline's", seen.join(" and "), lasting(seconds));
    let expected = format!("expected {}", expected.join(" and "));
    Finding { seconds, ..Finding::new(Level::Warning, cause, seen, expected).immediate() }
}

/// The finding for a thing that is new to a baseline. The caller knows the process, and adds it.
pub fn novelty(thing: Thing<'_>) -> Finding {
    let short = |text| abridged(text, 200);
    let (seen, expected) = match thing {
        Thing::Program(path) => (format!("ran {}", short(path)), "programs that it has run"),
        Thing::Syscall(call) => (format!("called {}", call.name()), "syscalls that it has made"),
        Thing::Read(path) => (format!("read {}", short(path)), "folders that it has read"),
        Thing::Written(path) => {
            (format!("wrote {}", short(path)), "folders that it has written to")
        }
        Thing::Deleted(path) => {
            (format!("deleted {}", short(path)), "folders that it has deleted from")
        }
        Thing::Destination(to) => (format!("reached {to}"), "destinations that it has reached"),
        Thing::Name(name) => (format!("looked up {}", short(name)), "names that it has looked up"),
        Thing::Listener(on) => (format!("listened on {on}"), "ports that it has listened on"),
    };
    let mut evidence = Evidence::default();
    match thing {
        Thing::Syscall(call) => evidence.syscall = Some(call.name().to_owned()),
        Thing::Destination(endpoint) | Thing::Listener(endpoint) => {
            evidence.endpoint = Some(endpoint.clone());
        }
        _ => {}
    }
    let cause = format!("novelty.{}", thing.normalised().0);
    let seen = format!("{seen}, which is new to its baseline");
    let finding = Finding::new(Level::Info, &*cause, seen, format!("expected {expected} before"));
    Finding { evidence, ..finding.immediate() }
}
