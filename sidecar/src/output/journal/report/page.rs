//! Everything that `templates/page.html` shows.

use askama::Template;
use jiff::Timestamp;
use sidecar_core::model::text::{abridged, number};

use super::changes::ChangesSection;
use super::chart::{Chart, LEFT, RIGHT};
use super::commands::{self, CommandCells};
use super::events::{self, GroupCells, RecordCells};
use super::incident::{Incident, alert_in};
use super::processes::{self, ProcessCells};
use super::spend::SpendSection;
use super::summary::{self, Card, Trip};
use super::table::Table;
use crate::output::journal::read::Subject;
use crate::output::journal::verify::{Verdict, Verification};

#[derive(Template)]
#[template(path = "page.html")]
pub struct Page<'a> {
    title: String,
    time: String,
    facts: Vec<(&'static str, String)>,
    namesakes: usize,
    trip: Option<Trip>,
    pruned_before: Option<String>,
    cards: [Card; 4],
    commands: Table<CommandCells>,
    changes: Option<ChangesSection>,
    chart: Option<Chart>,
    timeline: Table<RecordCells>,
    processes: Table<ProcessCells>,
    files: Table<GroupCells>,
    lookups: Table<GroupCells>,
    spend: Option<SpendSection>,
    requests: Table<GroupCells>,
    flows: Table<GroupCells>,
    gaps: Table<RecordCells>,
    verification: &'a Verification,
    verdict_tone: &'static str,
    now: String,
    record_count: String,
}

impl<'a> Page<'a> {
    pub fn new(
        subject: &Subject,
        incident: &Incident,
        changes: Option<ChangesSection>,
        verification: &'a Verification,
    ) -> Self {
        let sandbox = &subject.sandbox;
        let alert = incident.trip.as_ref().and_then(alert_in);
        let evidence = alert.as_ref().map(|alert| alert.evidence.clone()).unwrap_or_default();
        let facts = [("image", &sandbox.image), ("profile", &sandbox.profile), ("id", &sandbox.id)];
        let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
        Self {
            title: format!("{} {}", abridged(&sandbox.name, 80), summary::outcome(incident)),
            time: utc(incident.zero()),
            facts: facts.map(|(name, value)| (name, abridged(value, 200).into())).collect(),
            namesakes: subject.namesakes,
            trip: incident.trip.as_ref().map(|record| Trip::new(record, &evidence)),
            pruned_before: incident.pruned_before.map(utc),
            cards: summary::cards(incident, alert.as_ref(), verification),
            commands: commands::table(incident),
            changes,
            chart: Chart::find(incident, alert.as_ref()),
            timeline: events::timeline(incident),
            processes: processes::tree(incident, evidence.process.as_ref().map(|it| it.pid)),
            files: events::files(incident, &evidence),
            lookups: events::lookups(incident, &evidence),
            spend: incident.spend.section(),
            requests: events::requests(incident),
            flows: events::flows(incident, &evidence),
            gaps: events::gaps(incident),
            verification,
            verdict_tone: summary::tone(verification.verdict),
            now: utc(Timestamp::now()),
            record_count: number(incident.records as f64),
        }
    }
}

fn utc(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}
