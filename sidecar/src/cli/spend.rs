//! The tables of spend in `sidecar status`.

use std::io::{self, Write};

use sidecar_core::model::text::number;
use sidecar_core::model::{MAX_MODELS, ModelTally, SpendTally};
use sidecar_core::pipeline::SandboxStatus;

use super::table;
use crate::output::requests::{HEADINGS, figures};

/// Writes a row for each sandbox that has used the gateway, and one for each model that they have called.
pub fn write(out: &mut impl Write, sandboxes: &[SandboxStatus]) -> io::Result<()> {
    let tallies = sandboxes.iter().filter_map(|one| Some((&one.sandbox.name, one.spend.as_ref()?)));
    let mut all = SpendTally::default();
    tallies.clone().for_each(|(_, spend)| all.merge(spend));
    all.keep_largest(MAX_MODELS);
    let [calls, sent, received, cost, estimated] = HEADINGS;
    if all.requests > 0 {
        let row = |(name, spend): (&String, &SpendTally)| {
            let [requests, refused, secrets] =
                [spend.requests, spend.refused, spend.with_secrets].map(|it| number(it as f64));
            let [calls, sent, received, cost, estimated] = figures(&spend.total);
            [name.clone(), requests, refused, secrets, calls, sent, received, cost, estimated]
        };
        let head = [
            "SANDBOX",
            "REQUESTS",
            "REFUSED",
            "WITH SECRETS",
            calls,
            sent,
            received,
            cost,
            estimated,
        ];
        writeln!(out)?;
        table::write(out, head, tallies.map(row))?;
    }
    if !all.models.is_empty() {
        let row = |(name, tally): (&str, &ModelTally)| {
            let [calls, sent, received, cost, estimated] = figures(tally);
            [name.into(), calls, sent, received, cost, estimated]
        };
        let head = ["MODEL", calls, sent, received, cost, estimated];
        writeln!(out)?;
        table::write(out, head, all.ranked().into_iter().map(row))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shown(spends: &[Value]) -> String {
        let sandbox = |spend: &Value| {
            let status = json!({
                "id": "1", "name": "a", "image": "", "profile": "p", "state": "running", "breaker": "closed",
                "contained": false, "coverage": {}, "alerts": {}, "totals": {}, "syscalls": {}, "signals": {},
                "spend": spend,
            });
            serde_json::from_value(status).unwrap()
        };
        let mut out = Vec::new();
        write(&mut out, &spends.iter().map(sandbox).collect::<Vec<_>>()).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn spend_is_shown_by_sandbox_and_by_model_and_not_at_all_without_a_gateway() {
        assert_eq!(shown(&[Value::Null]), "");
        let spend = json!({
            "requests": 5, "refused": 1, "calls": 2, "tokens_in": 1500, "tokens_out": 500, "cost": 0.25,
            "unpriced_calls": 1, "estimated_calls": 1, "estimated_tokens": 500,
            "models": {
                "big": { "calls": 1, "tokens_in": 1000, "tokens_out": 500, "cost": 0.25 },
                "\x1b[2J": { "calls": 1, "tokens_in": 500, "unpriced_calls": 1, "estimated_calls": 1, "estimated_tokens": 500 },
            },
        });
        let expected = r"
SANDBOX  REQUESTS  REFUSED  WITH SECRETS  CALLS  TOKENS IN  TOKENS OUT  COST     ESTIMATED
a        5         1        0             2      1,500      500         0.2500+  25%
a        5         1        0             2      1,500      500         0.2500+  25%

MODEL      CALLS  TOKENS IN  TOKENS OUT  COST    ESTIMATED
big        2      2,000      1,000       0.5000  0%
\u{1b}[2J  2      1,000      0           -       100%
";
        assert_eq!(shown(&[spend.clone(), Value::Null, spend]), expected);
    }
}
