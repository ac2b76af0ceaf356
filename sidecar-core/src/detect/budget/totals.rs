//! The limits on amounts that only grow: CPU time, bytes written, bytes sent and age.

use std::time::Duration;

use super::measure::Total;
use super::{Breach, LimitStatus};
use crate::model::{Resources, Signal, Tick, text};

#[derive(Debug, Default)]
pub struct Totals {
    pub cpu: Total,
    pub written: Total,
    pub sent: Total,
    pub age: Total,
}

impl Totals {
    pub fn with_age(age: Duration) -> Self {
        let mut totals = Self::default();
        totals.age.note(None, Some(age.as_secs_f64()));
        totals
    }

    pub fn note(&mut self, tick: &Tick, resources: &Resources) {
        let seconds = tick.span.as_secs_f64();
        let step = |signal| tick.readings[signal].map(|rate| rate * seconds);
        self.cpu.note(resources.cpu.map(|cpu| cpu.as_secs_f64()), step(Signal::Cpu));
        self.written
            .note(resources.disk_written.map(|bytes| bytes as f64), step(Signal::DiskWritten));
        self.sent.note(None, step(Signal::BytesOut).map(f64::round));
        self.age.note(None, Some(seconds));
    }

    pub fn cpu_time(&self, most: Duration) -> LimitStatus {
        evaluate(&self.cpu, most.as_secs_f64(), "CPU time", seconds, |used| {
            format!("used {used} of CPU time")
        })
    }

    pub fn disk_written(&self, most: u64) -> LimitStatus {
        evaluate(&self.written, most as f64, "disk writes", text::bytes, |used| {
            format!("wrote {used} to disk")
        })
    }

    pub fn bytes_sent(&self, most: u64) -> LimitStatus {
        evaluate(&self.sent, most as f64, "its traffic", text::bytes, |used| format!("sent {used}"))
    }

    pub fn lifetime(&self, most: Duration) -> LimitStatus {
        evaluate(&self.age, most.as_secs_f64(), "time", seconds, |used| format!("ran for {used}"))
    }

    /// The breach when the probes report too many bytes sent. `most` is `None` if a reload has since removed the limit.
    pub fn bytes_passed(&mut self, most: Option<u64>) -> Breach {
        let most = most.map_or(self.sent.used(), |most| most as f64);
        self.sent.exhaust(most);
        let most = text::bytes(most);
        Breach::of_limit(format!("tried to send more than {most}"), &most)
    }
}

fn seconds(seconds: f64) -> String {
    text::span(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn evaluate(
    total: &Total,
    most: f64,
    figure: &'static str,
    show: fn(f64) -> String,
    seen: fn(String) -> String,
) -> LimitStatus {
    if total.used() <= most {
        return total.added.or_verdict(figure).err().unwrap_or(LimitStatus::Clear);
    }
    let (used, most) = (show(total.used()), show(most));
    LimitStatus::Past(Breach::of_limit(
        seen(if used == most { format!("just over {used}") } else { used }),
        &most,
    ))
}
