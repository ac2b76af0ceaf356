//! Gathers a report's contents, in bounded memory.

use std::collections::VecDeque;
use std::path::Path;

use jiff::Timestamp;
use sidecar_core::model::{AlertRecord, Body, CommandRecord, ResponseRecord};

use super::spend::SpendByRun;
use crate::output::commands::shorten;
use crate::output::journal::error::Error;
use crate::output::journal::read::{Query, Record, Subject, last_trip};

/// The most paths in a list, and characters in a text, that are kept of a command that is not to blame.
const MAX_PATHS: usize = 20;
const MAX_CHARS: usize = 600;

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
    /// The command that the trip's alert blames, as the log last has it, and the time of that record.
    pub blamed: Option<(Timestamp, CommandRecord)>,
    pub commands: Sample,
    /// How many of the engine's health checks are left out of `commands`.
    pub health_checks: u64,
    pub execs: Sample,
    pub opens: Sample,
    pub lookups: Sample,
    /// Flows and listeners.
    pub flows: Sample,
    /// The requests that were refused or held secrets.
    pub requests: Sample,
    pub spend: SpendByRun,
    pub gaps: Sample,
    pub has_snapshot: bool,
    /// The times of the first record and the last.
    pub period: (Timestamp, Timestamp),
    pub records: u64,
    /// Where the log begins, if retention has pruned the sandbox's early records.
    pub pruned_before: Option<Timestamp>,
}

impl Incident {
    pub fn gather(state_dir: &Path, subject: &Subject) -> Result<Self, Error> {
        let trip = last_trip(state_dir, subject.filter())?;
        let blamed = trip.as_ref().and_then(|trip| Some((trip.time, trip.command()?)));
        let (seq, time) =
            (trip.as_ref().map_or(0, |trip| trip.seq), trip.as_ref().map(|trip| trip.time));
        let mut incident =
            Self { trip, blamed, period: (Timestamp::MAX, Timestamp::MIN), ..Self::default() };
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
                "command" => {
                    incident.add_command(record, time);
                    continue;
                }
                "request" => {
                    let Some(request) = record.request() else { continue };
                    incident.spend.add_request(&request);
                    if !request.is_flagged() {
                        continue;
                    }
                    &mut incident.requests
                }
                "sandbox" => {
                    incident.spend.add_life(&record);
                    &mut incident.timeline
                }
                "snapshot" => {
                    incident.has_snapshot = true;
                    &mut incident.timeline
                }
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

    fn add_command(&mut self, mut record: Record, trip: Option<Timestamp>) {
        let Some(mut command) = record.command() else { return };
        if let Some(blamed) = self.blamed.as_mut().filter(|(_, it)| is_same(it, &command)) {
            if blamed.1.running {
                *blamed = (record.time, command.clone());
            }
        } else if command.health_check {
            self.health_checks += 1;
            return;
        }
        shorten(&mut command, MAX_PATHS, MAX_CHARS);
        if let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(command) {
            record.fields = fields;
        }
        self.commands.add(record, trip);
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

/// Whether two records are of one run of a command. A sandbox that restarts uses the numbers again.
pub fn is_same(one: &CommandRecord, other: &CommandRecord) -> bool {
    (one.number, one.process.pid) == (other.number, other.process.pid)
}
