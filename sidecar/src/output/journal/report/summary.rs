//! The top of the report: what became of the sandbox, why, and how far the log can be trusted.

use sidecar_core::model::text::{abridged, number};
use sidecar_core::model::{Action, AlertRecord, Cause, Evidence, Level, Outcome, ResponseRecord};

use super::incident::Incident;
use crate::output::commands::seconds;
use crate::output::journal::read::{Record, command_line};
use crate::output::journal::verify::{Verdict, Verification};

/// What became of the sandbox, as words that follow its name.
pub fn outcome(incident: &Incident) -> String {
    let past = |action| match action {
        Action::Pause => "paused",
        Action::Resume => "resumed",
        Action::Kill => "killed",
        Action::EndCommand => "made to end a command",
    };
    let responses = &incident.responses;
    let done = responses.iter().filter(|response| response.outcome == Outcome::Done);
    let mut done: Vec<_> = done.map(|response| past(response.action)).collect();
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

/// The alert that the report is about.
pub struct Trip {
    pub level: Level,
    pub summary: String,
    /// Names and values.
    pub evidence: Vec<(&'static str, String)>,
}

impl Trip {
    pub fn new(record: &Record, evidence: &Evidence) -> Self {
        let Evidence { process, file, endpoint, syscall, enforcement, .. } = evidence;
        let facts = [
            ("Command", record.command().map(|command| command.line)),
            (
                "Process",
                process.as_ref().map(|it| format!("{} (pid {})", command_line(it), it.pid)),
            ),
            ("File", file.as_ref().map(|file| file.path.clone())),
            ("Far end", endpoint.as_ref().map(ToString::to_string)),
            ("Syscall", syscall.clone()),
            ("In the kernel", enforcement.as_ref().map(ToString::to_string)),
        ];
        let known =
            |(name, value): (_, Option<String>)| Some((name, abridged(&value?, 2000).into()));
        Self {
            level: record.level().unwrap_or(Level::Info),
            summary: abridged(&record.summary(), 2000).into(),
            evidence: facts.into_iter().filter_map(known).collect(),
        }
    }
}

/// One figure in a box.
pub struct Card {
    pub label: &'static str,
    /// The value's CSS class.
    pub tone: &'static str,
    pub value: String,
    pub note: String,
}

pub fn cards(
    incident: &Incident,
    alert: Option<&AlertRecord>,
    verification: &Verification,
) -> [Card; 4] {
    let log = Card {
        label: "Log",
        tone: tone(verification.verdict),
        value: verification.verdict.to_string(),
        note: verification.headline(),
    };
    [cause_card(alert), response_card(&incident.responses), gaps_card(incident), log]
}

/// A verdict's CSS class.
pub fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Intact | Verdict::Pruned => "good",
        Verdict::Unsealed | Verdict::Torn => "doubt",
        Verdict::Tampered => "bad",
    }
}

fn cause_card(alert: Option<&AlertRecord>) -> Card {
    let (value, note) = match alert.map(|alert| &alert.cause) {
        Some(&Cause::Signal { signal, value, expected, .. }) => {
            (signal.describe(value), format!("usually {}", signal.describe(expected)))
        }
        Some(Cause::Rule { rule }) => (abridged(rule, 80).into(), "a rule or a limit".into()),
        None => ("none".into(), String::new()),
    };
    Card { label: "Cause", tone: "", value, note }
}

fn response_card(responses: &[ResponseRecord]) -> Card {
    let label = "Response";
    let done = responses.iter().find(|response| response.outcome == Outcome::Done);
    let Some(response) = done.or(responses.last()) else {
        return Card {
            label,
            tone: "",
            value: "none".into(),
            note: "nothing was done to it".into(),
        };
    };
    let took = seconds(response.duration);
    let (tone, value) = match response.outcome {
        Outcome::Done => ("", format!("{} in {took}", response.action)),
        Outcome::Failed => ("bad", format!("{} failed", response.action)),
        Outcome::DryRun => ("doubt", format!("{}, dry run", response.action)),
    };
    let means = response.means.map(|means| format!(", through the {means}")).unwrap_or_default();
    Card { label, tone, value, note: format!("by {}{means}", response.by) }
}

fn gaps_card(incident: &Incident) -> Card {
    let (tone, value, note) = match incident.gaps.total {
        0 if incident.pruned_before.is_some() => {
            ("doubt", "pruned".into(), "its early records are gone")
        }
        0 => ("good", "none".into(), "no loss was logged"),
        count => ("doubt", number(count as f64), "not all was seen or kept"),
    };
    Card { label: "Gaps", tone, value, note: note.into() }
}
