//! Gathers a report's contents, in bounded memory.

use std::collections::VecDeque;
use std::path::Path;

use jiff::Timestamp;
use sidecar_core::model::{AlertRecord, Body, Level, ResponseRecord};

use crate::output::journal::error::Error;
use crate::output::journal::read::{Filter, Query, Record, Subject};

/// The first and the last records of one kind up to the trip, and the first after it.
#[derive(Default)]
pub struct Sample {
    first: Vec<Record>,
    last: VecDeque<Record>,
    after: Vec<Record>,
    /// How many there were in all.
    pub total: usize,
}

impl Sample {
    const FIRST: usize = 200;
    const LAST: usize = 2000;
    const AFTER: usize = 200;

    fn add(&mut self, record: Record, trip: Option<Timestamp>) {
        self.total += 1;
        if trip.is_some_and(|trip| record.time > trip) {
            if self.after.len() < Self::AFTER {
                self.after.push(record);
            }
        } else if self.first.len() < Self::FIRST {
            self.first.push(record);
        } else {
            if self.last.len() == Self::LAST {
                self.last.pop_front();
            }
            self.last.push_back(record);
        }
    }

    /// The records that were kept, in order of time.
    pub fn records(&self) -> Vec<&Record> {
        let mut records: Vec<_> = self.first.iter().chain(&self.last).chain(&self.after).collect();
        records.sort_by_key(|record| record.time);
        records
    }
}

#[derive(Default)]
pub struct Incident {
    /// The alert that began the last containment, or else the worst alert.
    pub trip: Option<Record>,
    /// The responses from the trip on.
    pub responses: Vec<ResponseRecord>,
    /// Alerts, responses, and the sandbox's starts and ends.
    pub timeline: Sample,
    pub execs: Sample,
    pub opens: Sample,
    pub lookups: Sample,
    /// Flows and listeners.
    pub flows: Sample,
    pub gaps: Sample,
    /// The times of the first record and the last.
    pub period: (Timestamp, Timestamp),
    pub records: u64,
    /// Where the log begins, if retention has pruned the sandbox's early records.
    pub pruned_before: Option<Timestamp>,
}

impl Incident {
    pub fn gather(state_dir: &Path, subject: &Subject) -> Result<Self, Error> {
        let trip = find_trip(state_dir, subject)?;
        let (seq, time) =
            (trip.as_ref().map_or(0, |trip| trip.seq), trip.as_ref().map(|trip| trip.time));
        let mut incident =
            Self { trip, period: (Timestamp::MAX, Timestamp::MIN), ..Self::default() };
        let mut query = Query::new(state_dir, subject.filter())?;
        while let Some(record) = query.next_record()? {
            incident.records += 1;
            incident.period =
                (incident.period.0.min(record.time), incident.period.1.max(record.time));
            if record.kind == "response"
                && record.seq >= seq
                && incident.responses.len() < Sample::AFTER
                && let Some(Body::Response(response)) = record.body()
            {
                incident.responses.push(response);
            }
            let sample = match record.kind.as_str() {
                "exec" => &mut incident.execs,
                "open" => &mut incident.opens,
                "dns" => &mut incident.lookups,
                "connect" | "listen" => &mut incident.flows,
                "gap" => &mut incident.gaps,
                _ => &mut incident.timeline,
            };
            sample.add(record, time);
        }
        Subject::each_host_gap(state_dir, incident.period, |gap| incident.gaps.add(gap, time))?;
        Ok(incident)
    }

    /// The time that the page counts from.
    pub fn zero(&self) -> Timestamp {
        self.trip.as_ref().map_or(self.period.1, |trip| trip.time)
    }
}

pub fn alert_in(record: &Record) -> Option<AlertRecord> {
    match record.body()? {
        Body::Alert(alert) => Some(*alert),
        _ => None,
    }
}

fn find_trip(state_dir: &Path, subject: &Subject) -> Result<Option<Record>, Error> {
    let kinds = vec!["alert".into(), "response".into()];
    let mut query = Query::new(state_dir, Filter { kinds, ..subject.filter() })?;
    let (mut trip, mut contained) = (None::<Record>, false);
    while let Some(record) = query.next_record()? {
        match record.level() {
            None => contained &= record.text("action") != Some("resume"),
            Some(level) if !contained && trip.as_ref().and_then(Record::level) <= Some(level) => {
                (trip, contained) = (Some(record), level == Level::Critical);
            }
            Some(_) => {}
        }
    }
    Ok(trip)
}
