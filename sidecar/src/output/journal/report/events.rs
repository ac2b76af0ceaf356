//! The rows of the timeline, and of the tables of gaps, files, lookups, requests and flows.

use std::collections::HashMap;
use std::hash::Hash;

use jiff::Timestamp;
use sidecar_core::model::text::{abridged, bytes, number};
use sidecar_core::model::{Body, Evidence, Phase, Process, Traffic};

use super::incident::{Incident, Sample};
use super::table::{Item, Table, chosen};
use crate::output::requests::{findings, status, target};

/// One record.
pub struct RecordCells {
    pub tag: String,
    /// The tag's CSS class.
    pub class: &'static str,
    pub text: String,
    pub seq: u64,
}

/// A group of equal events.
pub struct GroupCells {
    /// The path, name or endpoint that they share.
    pub target: String,
    pub tags: Vec<&'static str>,
    pub note: String,
    pub program: String,
    pub count: String,
}

impl GroupCells {
    fn new(target: String, process: Option<&Process>, count: usize) -> Self {
        let program = abridged(process.map_or("", |process| &process.exe), 200).into();
        Self { target, tags: Vec::new(), note: String::new(), program, count: number(count as f64) }
    }
}

pub fn timeline(incident: &Incident) -> Table<RecordCells> {
    let mut items = Vec::new();
    for record in incident.timeline.records() {
        let (tag, class) = match (record.level(), record.kind.as_str()) {
            (Some(level), _) => (level.name(), level.name()),
            (None, "response") => ("response", "response"),
            (None, kind) => (kind, ""),
        };
        let text = abridged(&record.summary(), 2000).into();
        let cells = RecordCells { tag: tag.into(), class, text, seq: record.seq };
        items.push(Item {
            time: record.time,
            cells,
            marked: incident.trip.as_ref() == Some(record),
        });
    }
    Table::new(incident, &incident.timeline, items)
}

pub fn gaps(incident: &Incident) -> Table<RecordCells> {
    let mut items = Vec::new();
    for record in incident.gaps.records() {
        let tag = record.text("lost").unwrap_or_default().into();
        let scope = if record.sandbox.is_none() { "On the whole host: " } else { "" };
        let text = format!("{scope}{}", abridged(&record.summary(), 2000));
        let cells = RecordCells { tag, class: "warning", text, seq: record.seq };
        items.push(Item { time: record.time, cells, marked: false });
    }
    Table::new(incident, &incident.gaps, items)
}

pub fn files(incident: &Incident, evidence: &Evidence) -> Table<GroupCells> {
    let key = |body: &Body| match body {
        Body::Open(open) => Some((open.file.path.clone(), open.write, open.process.exe.clone())),
        _ => None,
    };
    let mut items = Vec::new();
    for (time, opens) in grouped(incident, &incident.opens, key) {
        let Some(Body::Open(open)) = opens.last() else { continue };
        let path = abridged(&open.file.path, 600).into();
        let mut cells = GroupCells::new(path, Some(&open.process), opens.len());
        cells.tags = chosen([
            (open.write, "for writing"),
            (open.file.shortened, "shortened"),
            (!open.file.resolved, "unresolved"),
        ]);
        let marked = evidence.file.as_ref().is_some_and(|file| file.path == open.file.path);
        items.push(Item { time, cells, marked });
    }
    Table::new(incident, &incident.opens, items)
}

pub fn lookups(incident: &Incident, evidence: &Evidence) -> Table<GroupCells> {
    let key = |body: &Body| match body {
        Body::Dns(lookup) => Some((lookup.resolver.domain.clone(), lookup.enforcement)),
        _ => None,
    };
    let mut items = Vec::new();
    for (time, lookups) in grouped(incident, &incident.lookups, key) {
        let Some(Body::Dns(lookup)) = lookups.last() else { continue };
        let mut answers: Vec<String> = lookup.answers.iter().map(ToString::to_string).collect();
        answers.extend(lookup.enforcement.map(|enforcement| enforcement.to_string()));
        let name = lookup.resolver.domain.as_deref().unwrap_or_default();
        let mut cells = GroupCells::new(name.into(), lookup.process.as_ref(), lookups.len());
        cells.note = abridged(&answers.join(", "), 200).into();
        let marked =
            evidence.endpoint.as_ref().is_some_and(|it| it.domain.as_deref() == Some(name));
        items.push(Item { time, cells, marked });
    }
    Table::new(incident, &incident.lookups, items)
}

pub fn requests(incident: &Incident) -> Table<GroupCells> {
    let key = |body: &Body| match body {
        Body::Request(record) => Some((target(&record.request), status(record), findings(record))),
        _ => None,
    };
    let mut items = Vec::new();
    for (time, requests) in grouped(incident, &incident.requests, key) {
        let Some(Body::Request(last)) = requests.last() else { continue };
        let mut cells =
            GroupCells::new(target(&last.request), last.process.as_ref(), requests.len());
        cells.tags =
            chosen([(last.refused.is_some(), "refused"), (last.held_secrets(), "secrets")]);
        cells.note = [vec![status(last)], findings(last)].concat().join(", ");
        items.push(Item { time, cells, marked: false });
    }
    Table::new(incident, &incident.requests, items)
}

pub fn flows(incident: &Incident, evidence: &Evidence) -> Table<GroupCells> {
    let key = |body: &Body| match body {
        // An inbound flow's remote port is ephemeral.
        Body::Connect(flow) if flow.inbound => {
            Some(format!("from {} ({})", flow.endpoint.address, flow.endpoint.protocol))
        }
        Body::Connect(flow) => Some(format!("to {}", flow.endpoint)),
        Body::Listen(listen) => Some(format!("listens on {}", listen.endpoint)),
        _ => None,
    };
    let mut items = Vec::new();
    for (time, bodies) in grouped(incident, &incident.flows, key) {
        let Some(target) = bodies.last().and_then(key) else { continue };
        let (mut started, mut process, mut marked) = (0, None, false);
        // Each record of a flow that was open at a trip has all its amounts so far, so only the last counts.
        let (mut ended, mut open) = (Vec::new(), HashMap::new());
        for body in &bodies {
            let (endpoint, actor, phase, traffic) = match body {
                Body::Connect(flow) => {
                    (&flow.endpoint, flow.process.as_ref(), flow.event, flow.traffic)
                }
                Body::Listen(listen) => {
                    (&listen.endpoint, Some(&listen.process), Phase::Started, None)
                }
                _ => continue,
            };
            match (phase, traffic) {
                (Phase::Started, None) => started += 1,
                (Phase::Started, Some(so_far)) => {
                    let known = open.entry((so_far.socket, endpoint.port)).or_insert(so_far);
                    *known = if so_far.duration >= known.duration { so_far } else { *known };
                }
                (Phase::Ended, traffic) => {
                    let traffic = traffic.unwrap_or_default();
                    open.remove(&(traffic.socket, endpoint.port));
                    ended.push(traffic);
                }
            }
            process = actor.or(process);
            marked |= evidence
                .endpoint
                .as_ref()
                .is_some_and(|far| (far.address, far.port) == (endpoint.address, endpoint.port));
        }
        let flows: Vec<_> = ended.iter().chain(open.values()).collect();
        let mut cells = GroupCells::new(target, process, usize::max(started, flows.len()));
        cells.note = amounts(&flows, open.len());
        items.push(Item { time, cells, marked });
    }
    Table::new(incident, &incident.flows, items)
}

/// What `flows` carried, of which `open` had not ended.
fn amounts(flows: &[&Traffic], open: usize) -> String {
    if flows.is_empty() {
        return String::new();
    }
    let sum = |amount: fn(&Traffic) -> u64| flows.iter().map(|flow| amount(flow) as f64).sum();
    let (sent, received) = (bytes(sum(|flow| flow.bytes_out)), bytes(sum(|flow| flow.bytes_in)));
    let mut text = format!("sent {sent}, received {received}");
    let requests: f64 = sum(|flow| flow.requests);
    if requests > 1.0 {
        text += &format!(", in {} requests", number(requests));
    }
    if open > 0 {
        text += &format!("; {} still open", number(open as f64));
    }
    text
}

/// Groups equal events on each side of the trip, in the order of their last occurrence.
fn grouped<K: Hash + Eq>(
    incident: &Incident,
    sample: &Sample,
    key: impl Fn(&Body) -> Option<K>,
) -> Vec<(Timestamp, Vec<Body>)> {
    let mut groups = HashMap::<_, (Timestamp, u64, Vec<Body>)>::new();
    for record in sample.records() {
        let Some((key, body)) = record.body().and_then(|body| Some((key(&body)?, body))) else {
            continue;
        };
        let group = groups.entry((key, record.time > incident.zero())).or_default();
        (group.0, group.1) = (record.time, record.seq);
        group.2.push(body);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|&(time, seq, _)| (time, seq));
    groups.into_iter().map(|(time, _, bodies)| (time, bodies)).collect()
}
