//! Requests and spend in words, as the log, the report, `top`, `status` and `run` show them.
//!
//! The text holds a sandbox's own, so it is not yet safe to print.

use sidecar_core::model::text::{abridged, bytes, counted, number};
use sidecar_core::model::{Kinds, ModelTally, Request, RequestRecord, SpendTally};

use super::commands::seconds;

const MAX_PATH_CHARS: usize = 200;
const MAX_NAME_CHARS: usize = 100;
/// The most kinds of secret that a sentence names.
const MAX_KINDS: usize = 5;
/// The headings of [`figures`].
pub const HEADINGS: [&str; 5] = ["CALLS", "TOKENS IN", "TOKENS OUT", "COST", "ESTIMATED"];

/// The request in one line. What the gateway made of it comes first, where the sandbox's text cannot imitate it.
pub fn sentence(record: &RequestRecord) -> String {
    let mut verdict = vec![format!("{} in {}", status(record), seconds(record.duration))];
    verdict.extend(findings(record));
    let command = record.command.map(|number| format!("#{number} ")).unwrap_or_default();
    let mut text = format!("{command}{}: {}", verdict.join(", "), target(&record.request));
    if let Some(peer) = &record.request.peer {
        text += &format!(", sandbox {peer}");
    }
    match record.model_call() {
        Some(usage) => {
            let (model, tally) = (abridged(&usage.model, MAX_NAME_CHARS), ModelTally::from(usage));
            let estimated = if usage.estimated { " (estimated)" } else { "" };
            format!("{text}; {model}, {}{estimated}", tokens_and_cost(&tally))
        }
        None => {
            let [sent, received] = [record.bytes_out, record.bytes_in].map(|it| bytes(it as f64));
            format!("{text}; sent {sent}, received {received}")
        }
    }
}

/// Such as `200`, `403 refused (rule)` or `200 aborted`.
pub fn status(record: &RequestRecord) -> String {
    let words = [
        record.status.map(|status| status.to_string()),
        record.refused.map(|fault| format!("refused ({fault})")),
        record.aborted.then(|| "aborted".into()),
    ];
    let words: Vec<_> = words.into_iter().flatten().collect();
    if words.is_empty() { "no answer".into() } else { words.join(" ") }
}

/// Such as `GET example.com/a`. The usual ports are left out.
pub fn target(Request { method, domain, port, path, .. }: &Request) -> String {
    let port = if matches!(port, 80 | 443) { String::new() } else { format!(":{port}") };
    let [method, domain] = [method, domain].map(|text| abridged(text, MAX_NAME_CHARS));
    format!("{method} {domain}{port}{}", abridged(path, MAX_PATH_CHARS))
}

/// What was found in the request and its answer, and what became of it.
pub fn findings(record: &RequestRecord) -> Vec<String> {
    let left = record.found.iter().filter_map(|(kind, &count)| {
        let left = count.saturating_sub(record.redacted.get(kind).copied().unwrap_or(0));
        (left > 0).then(|| (kind.clone(), left))
    });
    let left: Kinds = left.collect();
    let verb = if record.refused.is_some() { "held" } else { "let through" };
    [
        ("redacted", &record.redacted, ""),
        (verb, &left, ""),
        ("took", &record.filtered, " out of the answer"),
    ]
    .into_iter()
    .filter(|(_, found, _)| !found.is_empty())
    .map(|(verb, found, end)| format!("{verb} {}{end}", kinds(found)))
    .collect()
}

fn kinds(found: &Kinds) -> String {
    let named = found.iter().take(MAX_KINDS).map(|(kind, &count)| match count {
        1 => abridged(kind, MAX_NAME_CHARS).into(),
        _ => format!("{} ×{}", abridged(kind, MAX_NAME_CHARS), number(count as f64)),
    });
    let more = (found.len() > MAX_KINDS).then(|| format!("{} more", found.len() - MAX_KINDS));
    named.chain(more).collect::<Vec<_>>().join(" and ")
}

/// Such as `12 requests (1 refused); 9 calls to models, 8,000 tokens in and 300 out, cost 0.0230`.
pub fn totals(spend: &SpendTally) -> String {
    let flagged = [(spend.refused, "refused"), (spend.with_secrets, "with secrets")];
    let flagged = flagged.iter().filter(|(count, _)| *count > 0);
    let flagged: Vec<_> =
        flagged.map(|&(count, what)| format!("{} {what}", number(count as f64))).collect();
    let mut text = counted(spend.requests, "request", "requests");
    if !flagged.is_empty() {
        text += &format!(" ({})", flagged.join(", "));
    }
    let total = &spend.total;
    if total.calls > 0 {
        let calls = counted(total.calls, "call to a model", "calls to models");
        text += &format!("; {calls}, {}", tokens_and_cost(total));
    }
    if total.estimated_calls > 0 {
        text += &format!(" ({} estimated)", estimated_share(total));
    }
    text
}

/// The cells under [`HEADINGS`].
pub fn figures(tally: &ModelTally) -> [String; 5] {
    let [calls, sent, received] =
        [tally.calls, tally.tokens_in, tally.tokens_out].map(|count| number(count as f64));
    [calls, sent, received, cost(tally).unwrap_or("-".into()), estimated_share(tally)]
}

/// The cost, in the prices' currency. A `+` says that further calls have no price.
pub fn cost(tally: &ModelTally) -> Option<String> {
    let amount = match tally.cost? {
        cost if cost >= 1000.0 => number(cost),
        cost if cost >= 1.0 || cost == 0.0 => format!("{cost:.2}"),
        cost if cost >= 0.0001 => format!("{cost:.4}"),
        _ => "<0.0001".into(),
    };
    Some(if tally.unpriced_calls > 0 { amount + "+" } else { amount })
}

fn tokens_and_cost(tally: &ModelTally) -> String {
    let cost = cost(tally).map(|cost| format!(", cost {cost}")).unwrap_or_default();
    let sent = counted(tally.tokens_in, "token", "tokens");
    format!("{sent} in and {} out{cost}", number(tally.tokens_out as f64))
}

/// The share of the tokens that are of estimated calls. It is rounded up, so that only none reads as `0%`.
fn estimated_share(tally: &ModelTally) -> String {
    let share = 100.0 * tally.estimated_tokens as f64 / tally.tokens().max(1) as f64;
    format!("{}%", share.ceil().max(f64::from(tally.estimated_calls > 0)))
}
