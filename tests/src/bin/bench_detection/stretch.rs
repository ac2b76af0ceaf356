//! Makes hours and days out of seconds that were really recorded.

use std::ops::Range;
use std::time::Duration;

use sidecar_core::model::{
    Event, HostTraffic, Moment, Observation, Resources, Sample, Signal, Subject,
};

use crate::tracks::Track;

/// One sample, whose CPU and disk figures are its own and not totals, with the flows begun in it and what flows carried.
#[derive(Clone)]
pub struct Second {
    sample: Sample,
    flows: Vec<Event>,
    carried: Vec<HostTraffic>,
}

impl Second {
    pub fn has_request(&self) -> bool {
        self.sample.counts.get(&Signal::Requests).is_some_and(|&count| count > 0)
    }

    /// The same without the sampler's jitter, so that a day has 86,400 of them.
    pub fn lasting_one_second(mut self) -> Self {
        self.sample.span = Duration::from_secs(1);
        self
    }

    /// The same with `factor` times the work, in the same memory and tasks.
    pub fn times(&self, factor: f64) -> Self {
        let scale = |amount: u64| (amount as f64 * factor).round() as u64;
        let mut sample = self.sample.clone();
        sample.counts.values_mut().for_each(|count| *count = scale(*count));
        sample.calls.iter_mut().for_each(|(_, count)| *count = scale((*count).into()) as u32);
        sample.resources.cpu = sample.resources.cpu.map(|cpu| cpu.mul_f64(factor));
        sample.resources.disk_written = sample.resources.disk_written.map(scale);
        let mut carried = self.carried.clone();
        for host in &mut carried {
            [&mut host.requests, &mut host.bytes_out, &mut host.bytes_in]
                .into_iter()
                .for_each(|amount| *amount = scale(*amount));
        }
        let flows = self.flows.iter().cycle().take(scale(self.flows.len() as u64) as usize);
        Self { sample, flows: flows.cloned().collect(), carried }
    }
}

/// The samples of `track` that end within `period`.
pub fn seconds(track: &Track, period: Range<Moment>) -> Vec<Second> {
    let (mut seconds, mut flows, mut before) = (Vec::new(), Vec::new(), Resources::default());
    let mut carried = Vec::new();
    for (_, time, observation) in &track.seen {
        match observation {
            Observation::Did { event, .. }
                if matches!(event.subject, Subject::Destination { .. }) =>
            {
                flows.push(event.clone());
            }
            Observation::Carried(hosts) => carried.extend_from_slice(hosts),
            Observation::Sampled(sample) => {
                let carried = std::mem::take(&mut carried);
                let (mut sample, flows) = (*sample.clone(), std::mem::take(&mut flows));
                let before = std::mem::replace(&mut before, sample.resources);
                let own = &mut sample.resources;
                let growth = |now: Option<u64>, then: Option<u64>| Some(now?.saturating_sub(then?));
                own.cpu = own.cpu.zip(before.cpu).map(|(now, then)| now.saturating_sub(then));
                own.disk_read = growth(own.disk_read, before.disk_read);
                own.disk_written = growth(own.disk_written, before.disk_written);
                seconds.extend(period.contains(time).then_some(Second { sample, flows, carried }));
            }
            _ => {}
        }
    }
    seconds
}

/// The `real` lines up to their last sample before `cut`, and then the seconds of `more`.
pub fn carry_on(
    real: impl Iterator<Item = (Moment, Observation)>,
    cut: Moment,
    more: impl Iterator<Item = Second>,
) -> impl Iterator<Item = (Moment, Observation)> {
    let real: Vec<_> = real.take_while(|(time, _)| *time < cut).collect();
    let last = real.iter().rev().find_map(|(time, observation)| match observation {
        Observation::Sampled(sample) => Some((*time, sample.resources)),
        _ => None,
    });
    let (mut now, mut totals) = last.unwrap_or((cut, Resources::default()));
    let more = more.flat_map(move |Second { mut sample, flows, carried }| {
        let own = sample.resources;
        let sum = |total: Option<u64>, more: Option<u64>| Some(total? + more.unwrap_or(0));
        totals = Resources {
            cpu: totals.cpu.map(|total| total + own.cpu.unwrap_or(Duration::ZERO)),
            disk_read: sum(totals.disk_read, own.disk_read),
            disk_written: sum(totals.disk_written, own.disk_written),
            ..own
        };
        (sample.resources, now) = (totals, now + sample.span);
        let (time, flows) =
            (now, flows.into_iter().map(|event| Observation::Did { event, evaluated: true }));
        let carried = (!carried.is_empty()).then_some(Observation::Carried(carried));
        flows
            .chain(carried)
            .chain([Observation::Sampled(sample.into())])
            .map(move |seen| (time, seen))
    });
    real.into_iter().chain(more)
}
