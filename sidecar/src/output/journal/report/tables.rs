//! The report's tables: the story, files, lookups, flows and gaps.

use std::collections::HashMap;
use std::hash::Hash;

use jiff::Timestamp;
use sidecar_core::model::text::{abridged, bytes, number, span};
use sidecar_core::model::{Body, Evidence, Phase, Process, Traffic};

use super::html::{Html, html};
use super::incident::{Incident, Sample};
use crate::output::journal::read::Record;

/// How many rows are shown before the trip, and how many after. The rest are collapsed.
const BEFORE: usize = 10;
const AFTER: usize = 5;

pub struct Row {
    pub time: Timestamp,
    pub cells: Html,
    /// Whether this is the event that caused the trip.
    pub marked: bool,
}

/// A titled table, whose rows begin with their time relative to the trip.
pub fn section(
    title: &str,
    incident: &Incident,
    sample: &Sample,
    head: Html,
    rows: Vec<Row>,
    if_empty: &str,
) -> Html {
    if rows.is_empty() {
        return html!(r#"<section class="empty"><h2>{}</h2><p>{}</p></section>"#, title, if_empty);
    }
    let zero = incident.zero();
    let trip = rows.iter().rposition(|row| row.time <= zero).map_or(0, |last| last + 1);
    let near = trip.saturating_sub(BEFORE)..trip + AFTER;
    let folded = |place: usize| !near.contains(&place) && !rows[place].marked && place > 1;
    let body = rows.iter().enumerate().map(|(place, row)| {
        let class = if row.marked {
            "marked"
        } else if folded(place) {
            "folded"
        } else {
            ""
        };
        let skipped = place > 0 && folded(place - 1) && !folded(place);
        html!(
            "<tr class=\"{}{}\"><td class=\"when\" title=\"{}\">{}</td>{}</tr>\n",
            class,
            if skipped { " skipped" } else { "" },
            row.time,
            offset(row.time, zero),
            row.cells
        )
    });
    let hidden = (0..rows.len()).filter(|&place| folded(place)).count();
    let unfold = (hidden > 0).then(|| {
        html!(r#"<label><input type="checkbox"> Show {} more</label>"#, number(hidden as f64))
    });
    let kept = sample.records().len();
    let mut count = format!(
        "{} record{}",
        number(sample.total as f64),
        if sample.total == 1 { "" } else { "s" }
    );
    if kept < sample.total {
        count += &format!(
            ", of which the first and those nearest the trip are here ({})",
            number(kept as f64)
        );
    }
    html!(
        r#"<section><h2>{}<span class="aside">{}</span>{}</h2><table><tr><th class="when">When</th>{}</tr>{}</table></section>"#,
        title,
        count,
        unfold.unwrap_or_default(),
        head,
        body.collect::<Html>()
    )
}

fn offset(time: Timestamp, zero: Timestamp) -> String {
    let apart = time.duration_since(zero);
    if apart.is_zero() {
        return "0".into();
    }
    format!("{}{}", if apart.is_negative() { '−' } else { '+' }, span(apart.unsigned_abs()))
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

fn actor(process: Option<&Process>) -> Html {
    html!(
        r#"<td class="aside wide">{}</td>"#,
        abridged(process.map_or("", |process| &process.exe), 200)
    )
}

fn count(count: usize) -> Html {
    html!(r#"<td class="number">{}</td>"#, number(count as f64))
}

pub fn story(incident: &Incident) -> Html {
    let row = |record: &&Record| {
        let tag = record.level().map_or(record.kind.as_str(), |level| level.name());
        let class = if record.level().is_some() || tag == "response" { tag } else { "" };
        let cells = html!(
            r#"<td class="kind"><span class="tag {}">{}</span></td><td>{}</td><td class="number">{}</td>"#,
            class,
            tag,
            abridged(&record.summary(), 2000),
            record.seq
        );
        Row { time: record.time, cells, marked: incident.trip.as_ref() == Some(record) }
    };
    let head = html!(r#"<th class="kind">Kind</th><th>What</th><th class="number">Record</th>"#);
    let rows = incident.story.records().iter().map(row).collect();
    section("Timeline", incident, &incident.story, head, rows, "No alert or response was logged.")
}

pub fn files(incident: &Incident, evidence: &Evidence) -> Html {
    let key = |body: &Body| match body {
        Body::Open(open) => Some((open.file.path.clone(), open.write, open.process.exe.clone())),
        _ => None,
    };
    let rows = grouped(incident, &incident.opens, key).into_iter().filter_map(|(time, opens)| {
        let Some(Body::Open(open)) = opens.last() else { return None };
        let flags = [
            (open.write, "for writing"),
            (open.file.shortened, "shortened"),
            (!open.file.resolved, "unresolved"),
        ];
        let tags = flags
            .iter()
            .filter(|(set, _)| *set)
            .map(|(_, tag)| html!(r#" <span class="tag">{}</span>"#, tag));
        let path = abridged(&open.file.path, 600);
        let cells = html!(
            "<td><code>{}</code>{}</td>{}{}",
            path,
            tags.collect::<Html>(),
            actor(Some(&open.process)),
            count(opens.len())
        );
        Some(Row {
            time,
            cells,
            marked: evidence.file.as_ref().is_some_and(|file| file.path == open.file.path),
        })
    });
    let head =
        html!(r#"<th>Path</th><th class="wide">Program</th><th class="number">Records</th>"#);
    section(
        "Files",
        incident,
        &incident.opens,
        head,
        rows.collect(),
        "No open was logged. Opens are counted, and only those shortly before an alert are kept.",
    )
}

pub fn lookups(incident: &Incident, evidence: &Evidence) -> Html {
    let key = |body: &Body| match body {
        Body::Dns(lookup) => Some((lookup.resolver.domain.clone(), lookup.enforcement)),
        _ => None,
    };
    let rows =
        grouped(incident, &incident.lookups, key).into_iter().filter_map(|(time, lookups)| {
            let Some(Body::Dns(lookup)) = lookups.last() else { return None };
            let mut answers: Vec<String> = lookup.answers.iter().map(ToString::to_string).collect();
            answers.extend(lookup.enforcement.map(|enforcement| enforcement.to_string()));
            let name = lookup.resolver.domain.as_deref().unwrap_or_default();
            let answers = abridged(&answers.join(", "), 200).into_owned();
            let cells = html!(
                r#"<td><code>{}</code> <span class="aside">{}</span></td>{}{}"#,
                name,
                answers,
                actor(lookup.process.as_ref()),
                count(lookups.len())
            );
            Some(Row {
                time,
                cells,
                marked: evidence
                    .endpoint
                    .as_ref()
                    .is_some_and(|far| far.domain.as_deref() == Some(name)),
            })
        });
    let head = html!(
        r#"<th>Name and answer</th><th class="wide">Program</th><th class="number">Lookups</th>"#
    );
    section("Lookups", incident, &incident.lookups, head, rows.collect(), "No lookup was logged.")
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

pub fn flows(incident: &Incident, evidence: &Evidence) -> Html {
    let key = |body: &Body| match body {
        // An inbound flow's remote port is ephemeral.
        Body::Connect(flow) if flow.inbound => {
            Some(format!("from {} ({})", flow.endpoint.address, flow.endpoint.protocol))
        }
        Body::Connect(flow) => Some(format!("to {}", flow.endpoint)),
        Body::Listen(listen) => Some(format!("listens on {}", listen.endpoint)),
        _ => None,
    };
    let rows = grouped(incident, &incident.flows, key).into_iter().filter_map(|(time, bodies)| {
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
        let traffic = amounts(&flows, open.len());
        let cells = html!(
            r#"<td><code>{}</code> <span class="aside">{}</span></td>{}{}"#,
            key(bodies.last()?)?,
            traffic,
            actor(process),
            count(usize::max(started, flows.len()))
        );
        Some(Row { time, cells, marked })
    });
    let head =
        html!(r#"<th>Far end</th><th class="wide">Program</th><th class="number">Flows</th>"#);
    section("Flows", incident, &incident.flows, head, rows.collect(), "No flow was logged.")
}

pub fn gaps(incident: &Incident) -> Html {
    let row = |record: &&Record| {
        let cells = html!(
            r#"<td class="kind"><span class="tag warning">{}</span></td><td>{}{}</td><td class="number">{}</td>"#,
            record.text("lost").unwrap_or_default(),
            if record.sandbox.is_none() { "On the whole host: " } else { "" },
            abridged(&record.summary(), 2000),
            record.seq
        );
        Row { time: record.time, cells, marked: false }
    };
    let head = html!(r#"<th class="kind">Lost</th><th>Why</th><th class="number">Record</th>"#);
    let rows = incident.gaps.records().iter().map(row).collect();
    section(
        "Gaps",
        incident,
        &incident.gaps,
        head,
        rows,
        "No gap was logged while this sandbox ran.",
    )
}
