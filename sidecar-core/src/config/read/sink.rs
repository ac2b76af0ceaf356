//! Reads the `[[sink]]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use super::secret::source;
use super::value::{Table, Value};
use super::{Result, Section, duplicate, is_identifier};
use crate::config::error::quoted;
use crate::config::units::Span;
use crate::config::{SinkKind, SinkLogin, SinkSettings, SinkUrl, WebhookFormat, bounds, sink_url};
use crate::model::Level;

pub(super) const SINK: Section = Section {
    header: "[[sink]]",
    keys: &[
        "kind",
        "name",
        "url",
        "url_file",
        "url_env",
        "level",
        "format",
        "ca_file",
        "token_file",
        "token_env",
        "username",
        "password_file",
        "password_env",
        "headers_file",
        "headers_env",
        "secret_file",
        "secret_env",
        "labels",
        "group_for",
        "checkpoint_every",
    ],
};
/// Keys that people try, and whose values must not be in a config.
const SECRETS: [&str; 4] = ["token", "password", "headers", "secret"];
/// The labels that tell one alert from another.
const OWN_LABELS: [&str; 8] =
    ["alertname", "severity", "sandbox", "sandbox_id", "profile", "image", "rule", "about"];
const MINUTE: Duration = Duration::from_secs(60);

pub(super) fn sinks(list: Value<'_>) -> Result<Vec<SinkSettings>> {
    let mut sinks: Vec<(SinkSettings, usize)> = Vec::new();
    for value in list.tables("sink")? {
        if sinks.len() == bounds::SINKS {
            let most = bounds::SINKS;
            return Err(value.problem(format!(
                "the file passes the limit of {most} sinks; let Alertmanager or a collector fan out"
            )));
        }
        let line_of =
            |name: &str| sinks.iter().find(|(other, _)| other.name == name).map(|&(_, line)| line);
        let sink = sink(value, |name| line_of(name).is_some())?;
        if let Some(first) = line_of(&sink.name) {
            return Err(duplicate(value, &sink.name, first));
        }
        sinks.push((sink, value.line()));
    }
    Ok(sinks.into_iter().map(|(sink, _)| sink).collect())
}

fn sink(value: Value<'_>, is_taken: impl Fn(&str) -> bool) -> Result<SinkSettings> {
    if let Some(inline) =
        value.entries().into_iter().flatten().find(|one| SECRETS.contains(&one.key))
    {
        let key = inline.key;
        return Err(inline.problem(format!(
            "{key} would put a secret in the config; name a file with {key}_file, or a variable with {key}_env"
        )));
    }
    let table = value.table(&SINK)?;
    let kind = table.choice("kind", SinkKind::ALL)?.ok_or_else(|| {
        value.problem("this sink has no kind; add kind = \"alertmanager\", \"webhook\" or \"otlp\"")
    })?;
    let unfit: &[&str] = match kind {
        SinkKind::Webhook => &[],
        SinkKind::Otlp => &["format", "secret_file", "secret_env"],
        SinkKind::Alertmanager => &["format", "secret_file", "secret_env", "group_for"],
    };
    if let Some(stray) = unfit.iter().find_map(|key| table.get(key)) {
        return Err(stray.problem(format!("an {kind} sink takes no {}; remove it", stray.key)));
    }
    let name = match table.get("name") {
        Some(_) => super::name(&table, value)?,
        None if is_taken(kind.name()) => {
            value.warn(format!(
                "this {kind} sink is known only by its place among the others, and so is what it has been sent; give each a name"
            ));
            let mut names = (2..).map(|number| format!("{kind}-{number}"));
            names.find(|name| !is_taken(name)).unwrap_or_default()
        }
        None => kind.to_string(),
    };
    let format = table.choice("format", WebhookFormat::ALL)?;
    let mut sink = SinkSettings {
        name,
        kind,
        url: url(&table, value)?,
        level: table.choice("level", Level::ALL)?.unwrap_or(Level::Warning),
        format: format.unwrap_or(WebhookFormat::Json),
        ca_file: table.read("ca_file", Value::text)?.map(Into::into),
        login: login(&table, value)?,
        headers: source(&table, "headers")?,
        secret: source(&table, "secret")?,
        labels: table.read("labels", labels)?.unwrap_or_default(),
        group_for: table.read("group_for", span)?.unwrap_or(if kind == SinkKind::Webhook {
            MINUTE / 2
        } else {
            Duration::ZERO
        }),
        checkpoint_every: None,
    };
    sink.checkpoint_every = match table.read("checkpoint_every", span)? {
        Some(every) => Some(every).filter(|every| !every.is_zero()),
        None => (!sink.is_for_people()).then_some(MINUTE),
    };
    if kind == SinkKind::Webhook && !sink.is_for_people() && sink.secret.is_none() {
        value.warn(
            "this webhook is not signed, so anyone could forge it; add secret_file or secret_env"
                .into(),
        );
    }
    Ok(sink)
}

/// A span of up to a week, which is zero for `off`.
fn span(value: Value<'_>) -> Result<Duration> {
    if value.flag().is_ok_and(|on| !on) {
        return Ok(Duration::ZERO);
    }
    let Span(span) = value.parse()?;
    if span > 7 * 24 * 60 * MINUTE {
        return Err(value.problem(format!(
            "{} is longer than a week; shorten it, or write \"off\"",
            value.key
        )));
    }
    Ok(span)
}

fn url(table: &Table<'_>, owner: Value<'_>) -> Result<SinkUrl> {
    match (table.get("url"), source(table, "url")?) {
        (Some(value), None) => {
            let url = value.parse_with(sink_url)?;
            if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
                return Err(value.problem(
                    "the URL holds a password; use username with password_file, or move the URL to url_file",
                ));
            }
            Ok(SinkUrl::Plain(url))
        }
        (None, Some(source)) => Ok(SinkUrl::Secret(source)),
        (Some(value), Some(_)) => {
            Err(value.problem("this sink has two URLs; keep one of url, url_file and url_env"))
        }
        (None, None) => Err(owner.problem("this sink has no URL; add url, url_file or url_env")),
    }
}

fn login(table: &Table<'_>, owner: Value<'_>) -> Result<Option<SinkLogin>> {
    let username = table.read("username", Value::text)?;
    match (source(table, "token")?, username, source(table, "password")?) {
        (None, None, None) => Ok(None),
        (Some(token), None, None) => Ok(Some(SinkLogin::Token(token))),
        (None, Some(username), Some(password)) => Ok(Some(SinkLogin::Basic(username, password))),
        (Some(_), ..) => Err(owner.problem("this sink has a token and a user; keep one of them")),
        (None, Some(_), None) => Err(owner.problem(
            "this sink has a username and no password; add password_file or password_env",
        )),
        (None, None, Some(_)) => {
            Err(owner.problem("this sink has a password and no user; add username"))
        }
    }
}

fn labels(value: Value<'_>) -> Result<BTreeMap<String, String>> {
    let entries = value.entries().filter(|entries| entries.len() <= bounds::SINK_LABELS);
    let entries = entries.ok_or_else(|| {
        let most = bounds::SINK_LABELS;
        value.problem(format!(
            "labels must be a table of up to {most}; write it like {{ cluster = \"eu-1\" }}"
        ))
    })?;
    let label = |entry: Value<'_>| {
        let (name, text) = (quoted(entry.key), entry.text()?);
        if !is_identifier(entry.key) {
            Err(entry
                .problem(format!("{name} cannot be a label's name; use letters, digits and _")))
        } else if OWN_LABELS.contains(&entry.key) {
            Err(entry.problem(format!("sidecar sets the label {name} itself; choose another name")))
        } else if text.is_empty() || text.len() > bounds::PHRASE_BYTES {
            let most = bounds::PHRASE_BYTES;
            Err(entry.problem(format!(
                "the label {name} is empty or too long; give it 1 to {most} bytes"
            )))
        } else {
            Ok((entry.key.to_owned(), text))
        }
    };
    entries.into_iter().map(label).collect()
}
