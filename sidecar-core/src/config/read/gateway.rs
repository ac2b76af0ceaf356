//! Reads the `[profile.gateway]` table, with its rates and prices.

use sidecar_scan::{Options, Personal, Rules};

use super::patterns::PatternReader;
use super::value::{Value, above_zero, at_most, span};
use super::{Result, Section};
use crate::config::error::quoted;
use crate::config::pattern::endpoint;
use crate::config::units::Size;
use crate::config::{EndpointPattern, GatewaySettings, OnSecret, Price, RequestRate, bounds};

pub const GATEWAY: Section = Section {
    header: "[profile.gateway]",
    keys: &[
        "inspect",
        "upstream_ca",
        "on_secret",
        "personal",
        "patterns",
        "public_variables",
        "filter_answers",
        "max_body",
        "rate",
        "prices",
    ],
};
pub const RATE: Section =
    Section { header: "[[profile.gateway.rate]]", keys: &["hosts", "requests", "per"] };
const PRICE: Section =
    Section { header: "{ input = 2.5, output = 10 }", keys: &["input", "output", "cached_input"] };
const PERSONAL: [(&str, Personal); 4] = [
    ("card", Personal::Card),
    ("iban", Personal::Iban),
    ("email", Personal::Email),
    ("phone", Personal::Phone),
];
const FILTERS: [&str; 3] = ["secrets", "stack_traces", "internal_addresses"];
const DEFAULT_MAX_BODY: u64 = 1 << 30;

pub fn gateway(value: Value<'_>) -> Result<GatewaySettings> {
    let table = value.table(&GATEWAY)?;
    let inspect = PatternReader::default().list(table.get("inspect"), endpoint::inspected)?;
    let max_body = table.read("max_body", |value| above_zero(value, value.parse::<Size>()?.0))?;
    Ok(GatewaySettings {
        upstream_ca: table.read("upstream_ca", Value::text)?.map(Into::into),
        on_secret: table.choice("on_secret", OnSecret::ALL)?.unwrap_or_default(),
        scan: Options {
            keys: true,
            personal: table.read("personal", personal)?.unwrap_or_default(),
            patterns: table.read("patterns", patterns)?.unwrap_or_default(),
            ..Options::default()
        },
        public_variables: table.read("public_variables", variables)?.unwrap_or_default(),
        filter_answers: table.read("filter_answers", filters)?.unwrap_or_default(),
        max_body: max_body.unwrap_or(DEFAULT_MAX_BODY),
        rates: table.read("rate", |list| rates(list, &inspect))?.unwrap_or_default(),
        prices: table.read("prices", prices)?.unwrap_or_default(),
        inspect,
    })
}

fn personal(list: Value<'_>) -> Result<Vec<Personal>> {
    let names = list.choices(&PERSONAL.map(|(name, _)| name))?;
    Ok(PERSONAL.iter().filter(|(name, _)| names.contains(name)).map(|&(_, kind)| kind).collect())
}

fn variables(list: Value<'_>) -> Result<Vec<String>> {
    let variable = |item: Value<'_>| match item.text()? {
        name if super::is_identifier(&name) => Ok(name),
        name => Err(item.problem(format!(
            "{} is not a variable's name; write it like \"BUILD_TAG\"",
            quoted(&name)
        ))),
    };
    at_most(bounds::MATCH_VALUES, list, list.items())?.into_iter().map(variable).collect()
}

fn filters(list: Value<'_>) -> Result<Options> {
    let names = list.choices(&FILTERS)?;
    let [keys, stack_traces, internal_addresses] = FILTERS.map(|name| names.contains(&name));
    Ok(Options { keys, stack_traces, internal_addresses, ..Options::default() })
}

fn patterns(value: Value<'_>) -> Result<Vec<(String, String)>> {
    let entries = value.entries().ok_or_else(|| {
        value.problem("each pattern needs a name; write patterns = { ticket = 'TICKET-[0-9]+' }")
    })?;
    at_most(bounds::SCAN_PATTERNS, value, entries)?.into_iter().map(pattern).collect()
}

fn pattern(entry: Value<'_>) -> Result<(String, String)> {
    let (name, regex) = (entry.key, entry.untrimmed_text()?);
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !(1..=bounds::NAME_BYTES).contains(&name.len()) || !is_plain {
        let (name, most) = (quoted(name), bounds::NAME_BYTES);
        return Err(entry.problem(format!(
            "{name} cannot be a pattern's name; use up to {most} letters, digits, - and _"
        )));
    }
    if !(1..=bounds::PATTERN_BYTES).contains(&regex.len()) {
        let most = bounds::PATTERN_BYTES;
        return Err(entry.problem(format!(
            "the pattern {name} is empty or too long; give it 1 to {most} bytes"
        )));
    }
    let pattern = (name.to_owned(), regex);
    Rules::new(&Options { patterns: vec![pattern.clone()], ..Options::default() })
        .map_err(|why| entry.problem(one_line(&why)))?;
    Ok(pattern)
}

/// A syntax error draws the pattern between its first line and its last.
fn one_line(error: &str) -> String {
    let what = match error.split_once("regex parse error:").zip(error.rsplit_once("error: ")) {
        Some(((start, _), (_, why))) => format!("{start}{why}"),
        None => error.to_owned(),
    };
    if what.contains("; ") { what } else { what + "; write it like 'TICKET-[0-9]{6}'" }
}

fn rates(list: Value<'_>, inspect: &[EndpointPattern]) -> Result<Vec<RequestRate>> {
    let tables = at_most(bounds::RATES, list, list.tables("profile.gateway.rate")?)?;
    tables.into_iter().map(|value| rate(value, inspect)).collect()
}

fn rate(value: Value<'_>, inspect: &[EndpointPattern]) -> Result<RequestRate> {
    let table = value.table(&RATE)?;
    let missing =
        |key, example| value.problem(format!("this rate has no {key}; add {key} = {example}"));
    let hosts = PatternReader::default().list(table.get("hosts"), endpoint::destinations)?;
    if hosts.is_empty() {
        return Err(missing("hosts", "[\"api.example.com\"], or [\"*\"] for each inspected host"));
    }
    if !hosts.iter().any(|host| host.overlaps_any(inspect)) {
        value.warn(
            "this rate never applies, since its hosts are not inspected; add them to inspect"
                .into(),
        );
    }
    let requests = table.read("requests", |value| value.number(1..=u32::MAX.into()))?;
    Ok(RequestRate {
        hosts,
        requests: requests.ok_or_else(|| missing("requests", "60"))? as u32,
        per: table.read("per", span)?.ok_or_else(|| missing("per", "\"1m\""))?,
    })
}

fn prices(value: Value<'_>) -> Result<Vec<Price>> {
    let entries = value.entries().ok_or_else(|| {
        value.problem(
            "prices must be a table of models; write [profile.gateway.prices], in single brackets",
        )
    })?;
    at_most(bounds::PRICES, value, entries)?.into_iter().map(price).collect()
}

fn price(entry: Value<'_>) -> Result<Price> {
    let model = quoted(entry.key);
    if !(1..=bounds::PHRASE_BYTES).contains(&entry.key.len()) {
        let most = bounds::PHRASE_BYTES;
        return Err(
            entry.problem(format!("{model} cannot be a model's name; give it 1 to {most} bytes"))
        );
    }
    // TOML reads `gpt-4.1 = { … }` as a table within a table.
    if let Some(inner) = entry.entries().into_iter().flatten().find(|it| it.entries().is_some()) {
        let whole = quoted(&format!("{}.{}", entry.key, inner.key));
        return Err(
            inner.problem(format!("a dot splits this model's name; write it in quotes: {whole}"))
        );
    }
    let table = entry.table(&PRICE)?;
    let required = |key| {
        table.read(key, amount)?.ok_or_else(|| {
            entry.problem(format!("{model} has no {key} price; write it like {}", PRICE.header))
        })
    };
    let input = required("input")?;
    Ok(Price {
        model: entry.key.to_owned(),
        input,
        cached_input: table.read("cached_input", amount)?.unwrap_or(input),
        output: required("output")?,
    })
}

fn amount(value: Value<'_>) -> Result<f64> {
    value.parse_with(|text| {
        text.parse().ok().filter(|amount| (0.0..=bounds::PRICE).contains(amount)).ok_or_else(|| {
            let (text, most) = (quoted(text), bounds::PRICE);
            format!("{text} is not a price; write what a million tokens cost, as a number from 0 to {most}")
        })
    })
}
