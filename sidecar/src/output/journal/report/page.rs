//! Lays the report out: the answer first, and the evidence below.

use std::time::Duration;

use jiff::Timestamp;
use sidecar_core::model::text::{abridged, number, span};
use sidecar_core::model::{Action, AlertRecord, Body, Cause, Level, Outcome, ResponseRecord};

use super::html::{Html, html};
use super::incident::Incident;
use super::{chart, processes, tables};
use crate::output::journal::read::{Record, Subject, command_line};
use crate::output::journal::verify::{Verdict, Verification};

pub fn render(subject: &Subject, incident: &Incident, verification: &Verification) -> String {
    let alert = incident.trip.as_ref().and_then(alert_in);
    let evidence = alert.as_ref().map(|alert| alert.evidence.clone()).unwrap_or_default();
    let responses = incident.responses.iter().filter_map(|record| match record.body()? {
        Body::Response(response) => Some(response),
        _ => None,
    });
    let responses: Vec<ResponseRecord> = responses.collect();
    let title = format!("{} {}", abridged(&subject.sandbox.name, 80), fate(incident, &responses));
    let tampered = (verification.verdict == Verdict::Tampered).then(|| {
        html!(r#"<p class="alarm">The log has been tampered with: {}. What follows may be false.</p>"#, verification.headline())
    });
    let pruned = incident.pruned_before.map(|begins| {
        html!(
            r#"<div class="why warning"><p>Retention has pruned the log before {}, and this sandbox's start is not in what is left. What it did earlier is missing from this page; the archive has it, if there is one.</p></div>"#,
            utc(begins)
        )
    });
    let parts = [
        heading(&title, subject, incident),
        tampered.unwrap_or_default(),
        why(incident, alert.as_ref()),
        pruned.unwrap_or_default(),
        cards(incident, alert.as_ref(), &responses, verification),
        signal(incident, alert.as_ref()),
        tables::story(incident),
        processes::render(incident, evidence.process.as_ref().map(|process| process.pid)),
        tables::files(incident, &evidence),
        tables::lookups(incident, &evidence),
        tables::flows(incident, &evidence),
        tables::gaps(incident),
        proof(verification),
    ];
    html!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title><style>{}</style></head>
<body><main>{}<footer>Made by sidecar {} at {} from {} of the log's records. This page is not signed:
<code>sidecar log export</code> makes a bundle that is.</footer></main></body></html>
"#,
        title,
        Html::trusted(include_str!("style.css").into()),
        parts.into_iter().collect::<Html>(),
        env!("CARGO_PKG_VERSION"),
        utc(Timestamp::now()),
        number(incident.records as f64),
    )
    .into_string()
}

fn alert_in(record: &Record) -> Option<AlertRecord> {
    match record.body()? {
        Body::Alert(alert) => Some(*alert),
        _ => None,
    }
}

fn utc(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// What became of the sandbox, as words that follow its name.
fn fate(incident: &Incident, responses: &[ResponseRecord]) -> String {
    let past = |action| match action {
        Action::Pause => "paused",
        Action::Resume => "resumed",
        Action::Kill => "killed",
    };
    let mut done: Vec<_> = responses
        .iter()
        .filter(|response| response.outcome == Outcome::Done)
        .map(|response| past(response.action))
        .collect();
    done.dedup();
    match (done.as_slice(), responses.last(), incident.trip.as_ref().and_then(Record::level)) {
        ([only], ..) => format!("was {only}"),
        ([first, .., last], ..) => format!("was {first}, and later {last}"),
        (_, Some(tried), _) if tried.outcome == Outcome::DryRun => {
            format!("would have been {}", past(tried.action))
        }
        (_, Some(tried), _) => format!("could not be {}", past(tried.action)),
        (.., Some(Level::Critical)) => "raised a critical alert".into(),
        (.., Some(_)) => "did not trip".into(),
        (.., None) => "raised no alert".into(),
    }
}

fn heading(title: &str, subject: &Subject, incident: &Incident) -> Html {
    let sandbox = &subject.sandbox;
    let facts = [("image", &sandbox.image), ("profile", &sandbox.profile), ("id", &sandbox.id)];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let facts = facts
        .map(|(name, value)| html!("<span>{} <code>{}</code></span>", name, abridged(value, 200)));
    let namesakes = (subject.namesakes > 0).then(|| {
        html!("<span>other sandboxes of this name in the log: {}</span>", subject.namesakes)
    });
    html!(
        r#"<header><p class="over">Incident report · {}</p><h1>{}</h1><p class="facts">{}</p></header>"#,
        utc(incident.zero()),
        title,
        facts.chain(namesakes).collect::<Html>()
    )
}

fn why(incident: &Incident, alert: Option<&AlertRecord>) -> Html {
    let Some(trip) = &incident.trip else { return Html::default() };
    let facts = alert.map(|alert| {
        let evidence = &alert.evidence;
        [
            (
                "Process",
                evidence
                    .process
                    .as_ref()
                    .map(|process| format!("{} (pid {})", command_line(process), process.pid)),
            ),
            ("File", evidence.file.as_ref().map(|file| file.path.clone())),
            ("Far end", evidence.endpoint.as_ref().map(ToString::to_string)),
            ("Syscall", evidence.syscall.clone()),
            ("In the kernel", evidence.enforcement.map(|enforcement| enforcement.to_string())),
        ]
    });
    let facts = facts.into_iter().flatten().filter_map(|(name, value)| {
        Some(html!("<dt>{}</dt><dd><code>{}</code></dd>", name, abridged(&value?, 2000)))
    });
    let facts: Html = facts.collect();
    html!(
        r#"<div class="why {}"><p>{}</p>{}</div>"#,
        trip.level().unwrap_or(Level::Info),
        abridged(&trip.summary(), 2000),
        if facts.is_empty() { facts } else { html!("<dl>{}</dl>", facts) }
    )
}

fn cards(
    incident: &Incident,
    alert: Option<&AlertRecord>,
    responses: &[ResponseRecord],
    verification: &Verification,
) -> Html {
    let card = |label: &str, tone: &str, value: String, note: String| {
        html!(
            r#"<div><span class="over">{}</span><b class="{}">{}</b><span class="aside">{}</span></div>"#,
            label,
            tone,
            value,
            note
        )
    };
    let cause = match alert.map(|alert| &alert.cause) {
        Some(&Cause::Signal { signal, value, expected, .. }) => card(
            "Cause",
            "",
            signal.describe(value),
            format!("usually {}", signal.describe(expected)),
        ),
        Some(Cause::Rule { rule }) => {
            card("Cause", "", abridged(rule, 80).into(), "a rule or a limit".into())
        }
        None => card("Cause", "", "none".into(), String::new()),
    };
    let response = match responses
        .iter()
        .find(|response| response.outcome == Outcome::Done)
        .or(responses.last())
    {
        Some(response) => {
            let took = span(Duration::try_from_secs_f64(response.duration).unwrap_or_default());
            let (tone, value) = match response.outcome {
                Outcome::Done => ("", format!("{} in {took}", response.action)),
                Outcome::Failed => ("bad", format!("{} failed", response.action)),
                Outcome::DryRun => ("doubt", format!("{}, dry run", response.action)),
            };
            let means =
                response.means.map(|means| format!(", through the {means}")).unwrap_or_default();
            card("Response", tone, value, format!("by {}{means}", response.by))
        }
        None => card("Response", "", "none".into(), "nothing was done to it".into()),
    };
    let gaps = match incident.gaps.total {
        0 if incident.pruned_before.is_some() => {
            card("Gaps", "doubt", "pruned".into(), "its early records are gone".into())
        }
        0 => card("Gaps", "good", "none".into(), "no loss was logged".into()),
        count => card("Gaps", "doubt", number(count as f64), "not all was seen or kept".into()),
    };
    let log = card(
        "Log",
        tone(verification.verdict),
        verification.verdict.to_string(),
        verification.headline(),
    );
    html!(r#"<div class="cards">{}{}{}{}</div>"#, cause, response, gaps, log)
}

fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Intact | Verdict::Pruned => "good",
        Verdict::Unsealed | Verdict::Torn => "doubt",
        Verdict::Tampered => "bad",
    }
}

/// The signal behind the trip. If a rule tripped it, the last signal to have raised an alert before.
fn signal(incident: &Incident, trip: Option<&AlertRecord>) -> Html {
    let plot = |alert: &AlertRecord| match (&alert.cause, &alert.history) {
        (&Cause::Signal { signal, expected, .. }, Some(history)) => {
            Some(chart::render(signal, expected, history))
        }
        _ => None,
    };
    let earlier = || {
        let mut records = incident
            .story
            .records()
            .into_iter()
            .rev()
            .filter(|record| record.time <= incident.zero());
        records.find_map(|record| {
            Some((
                plot(&alert_in(record)?)?,
                format!("up to the earlier alert in record {}", record.seq),
            ))
        })
    };
    match trip.and_then(plot).map(|chart| (chart, String::new())).or_else(earlier) {
        Some((chart, note)) => html!(
            r#"<section><h2>Signal and baseline<span class="aside">{}</span></h2>{}</section>"#,
            note,
            chart
        ),
        None => Html::default(),
    }
}

fn proof(verification: &Verification) -> Html {
    let details: Html =
        verification.details().iter().map(|line| html!("<li>{}</li>", line)).collect();
    html!(
        r#"<section id="verification"><h2>Verification</h2><p><b class="{}">{}</b>: {}</p><ul>{}</ul></section>"#,
        tone(verification.verdict),
        verification.verdict,
        verification.headline(),
        details
    )
}
