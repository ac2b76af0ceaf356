//! Reads the `[[sink]]` tables.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Uri;
use serde::Deserialize;
use toml::Spanned;

use super::context::{Context, Fault, KEY, Result};
use super::scalar::{Flag, Word};
use super::table::{Section, Table, Tables};
use super::value::Value;
use crate::config::bounds::{PHRASE_BYTES, SINK_LABELS, SINKS};
use crate::config::error::quoted;
use crate::config::units::Span;
use crate::config::{
    SecretSource, SinkKind, SinkLogin, SinkSettings, SinkUrl, WebhookFormat, sink_url,
};
use crate::model::Level;

/// The labels that tell one alert from another.
const OWN_LABELS: [&str; 8] =
    ["alertname", "severity", "sandbox", "sandbox_id", "profile", "image", "rule", "about"];
const MINUTE: Duration = Duration::from_secs(60);

pub type List = Tables<Keys, SINKS>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    kind: Option<Word<SinkKind>>,
    name: Option<Value>,
    url: Option<Value>,
    url_file: Option<Value>,
    url_env: Option<Value>,
    level: Option<Word<Level>>,
    format: Option<Spanned<Word<WebhookFormat>>>,
    ca_file: Option<Value>,
    token_file: Option<Value>,
    token_env: Option<Value>,
    username: Option<Value>,
    password_file: Option<Value>,
    password_env: Option<Value>,
    headers_file: Option<Value>,
    headers_env: Option<Value>,
    secret_file: Option<Value>,
    secret_env: Option<Value>,
    labels: Option<Value>,
    group_for: Option<Value>,
    checkpoint_every: Option<Value>,
}

impl Section for Keys {
    const HEADER: &str = "[[sink]]";
}

pub fn sinks(list: &List, context: &mut Context<'_>) -> Result<Vec<SinkSettings>> {
    let tables = list.all(format!(
        "the file passes the limit of {SINKS} sinks; let Alertmanager or a collector fan out"
    ))?;
    let mut sinks: Vec<SinkSettings> = Vec::new();
    for table in tables {
        let mut sink = sink(table)?;
        let position = |name: &str| sinks.iter().position(|other| other.name == name);
        if let Some(first) = position(&sink.name) {
            if table.name.is_some() {
                return Err(table.duplicate(
                    "sink",
                    &sink.name,
                    context.line(tables[first].offset()),
                ));
            }
            let kind = sink.kind;
            context.warn(table.offset(), format!(
                "this {kind} sink is known only by its place among the others, and so is what it has been sent; give each a name"
            ));
            let mut names = (2..).map(|number| format!("{kind}-{number}"));
            sink.name = names.find(|name| position(name).is_none()).unwrap_or_default();
        }
        if sink.kind == SinkKind::Webhook && !sink.is_for_people() && sink.secret.is_none() {
            context.warn(
                table.offset(),
                "this webhook is not signed, so anyone could forge it; add secret_file or secret_env",
            );
        }
        sinks.push(sink);
    }
    Ok(sinks)
}

fn sink(table: &Table<Keys>) -> Result<SinkSettings> {
    let Some(Word(kind)) = table.kind else {
        return Err(table
            .fault("this sink has no kind; add kind = \"alertmanager\", \"webhook\" or \"otlp\""));
    };
    check_keys_apply(table, kind)?;
    let usual_group_for = if kind == SinkKind::Webhook { MINUTE / 2 } else { Duration::ZERO };
    let mut sink = SinkSettings {
        name: match &table.name {
            Some(name) => table.name("sink", Some(name))?,
            None => kind.to_string(),
        },
        kind,
        url: url(table)?,
        level: table.level.map_or(Level::Warning, |word| word.0),
        format: table.format.as_ref().map_or(WebhookFormat::Json, |word| word.get_ref().0),
        ca_file: table.ca_file.as_ref().map(Value::text).transpose()?.map(Into::into),
        login: login(table)?,
        headers: secret_source("headers", &table.headers_file, &table.headers_env)?,
        secret: secret_source("secret", &table.secret_file, &table.secret_env)?,
        labels: table.labels.as_ref().map(labels).transpose()?.unwrap_or_default(),
        group_for: table.group_for.as_ref().map_or(Ok(usual_group_for), interval)?,
        checkpoint_every: None,
    };
    sink.checkpoint_every = match &table.checkpoint_every {
        Some(every) => Some(interval(every)?).filter(|every| !every.is_zero()),
        None => (!sink.is_for_people()).then_some(MINUTE),
    };
    Ok(sink)
}

fn check_keys_apply(keys: &Keys, kind: SinkKind) -> Result<()> {
    let group_for = keys.group_for.as_ref().filter(|_| kind == SinkKind::Alertmanager);
    let limited = [
        ("format", keys.format.as_ref().map(|format| format.span().start)),
        ("secret_file", keys.secret_file.as_ref().map(Value::offset)),
        ("secret_env", keys.secret_env.as_ref().map(Value::offset)),
        ("group_for", group_for.map(Value::offset)),
    ];
    for (key, offset) in limited {
        if let Some(offset) = offset
            && kind != SinkKind::Webhook
        {
            return Err(Fault::new(offset, format!("an {kind} sink takes no {key}; remove it")));
        }
    }
    Ok(())
}

/// A span of up to a week, which is zero for `off`.
fn interval(value: &Value) -> Result<Duration> {
    if Flag::parse(value.text()?) == Some(false) {
        return Ok(Duration::ZERO);
    }
    let Span(span) = value.parse(str::parse)?;
    if span > 7 * 24 * 60 * MINUTE {
        return Err(
            value.fault(format!("{KEY} is longer than a week; shorten it, or write \"off\""))
        );
    }
    Ok(span)
}

fn url(table: &Table<Keys>) -> Result<SinkUrl> {
    match (&table.url, secret_source("url", &table.url_file, &table.url_env)?) {
        (Some(value), None) => {
            let url = value.parse(sink_url)?;
            if has_password(&url) {
                return Err(value.fault(
                    "the URL holds a password; use username with password_file, or move the URL to url_file",
                ));
            }
            Ok(SinkUrl::Plain(url))
        }
        (None, Some(source)) => Ok(SinkUrl::Secret(source)),
        (Some(value), Some(_)) => {
            Err(value.fault("this sink has two URLs; keep one of url, url_file and url_env"))
        }
        (None, None) => Err(table.fault("this sink has no URL; add url, url_file or url_env")),
    }
}

pub fn has_password(url: &Uri) -> bool {
    url.authority().is_some_and(|authority| authority.as_str().contains('@'))
}

fn login(table: &Table<Keys>) -> Result<Option<SinkLogin>> {
    let username = table.username.as_ref().map(Value::text).transpose()?;
    let token = secret_source("token", &table.token_file, &table.token_env)?;
    let password = secret_source("password", &table.password_file, &table.password_env)?;
    match (token, username, password) {
        (None, None, None) => Ok(None),
        (Some(token), None, None) => Ok(Some(SinkLogin::Token(token))),
        (None, Some(user), Some(password)) => Ok(Some(SinkLogin::Basic(user.into(), password))),
        (Some(_), ..) => Err(table.fault("this sink has a token and a user; keep one of them")),
        (None, Some(_), None) => Err(table
            .fault("this sink has a username and no password; add password_file or password_env")),
        (None, None, Some(_)) => {
            Err(table.fault("this sink has a password and no user; add username"))
        }
    }
}

/// Reads the keys `STEM_file` and `STEM_env`, of which one at most may be given.
pub fn secret_source(
    stem: &str,
    file: &Option<Value>,
    variable: &Option<Value>,
) -> Result<Option<SecretSource>> {
    match (file, variable) {
        (None, None) => Ok(None),
        (Some(file), None) => Ok(Some(SecretSource::File(file.text()?.into()))),
        (None, Some(variable)) => {
            let name = variable.text()?.trim_start_matches(['$', '{']).trim_end_matches('}');
            if !is_identifier(name) {
                // It may be the secret itself, so it is not quoted.
                return Err(variable.fault(format!(
                    "{stem}_env takes a variable's name; write it like \"SIDECAR_{}\"",
                    stem.to_uppercase()
                )));
            }
            Ok(Some(SecretSource::Variable(name.into())))
        }
        (Some(_), Some(second)) => Err(second
            .fault(format!("this table has both {stem}_file and {stem}_env; keep one of them"))),
    }
}

fn labels(table: &Value) -> Result<BTreeMap<String, String>> {
    let Some(entries) = table.entries().filter(|entries| entries.len() <= SINK_LABELS) else {
        return Err(table.fault(format!(
            "labels must be a table of up to {SINK_LABELS}; write it like {{ cluster = \"eu-1\" }}"
        )));
    };
    let label = |(key, value): &(String, Value)| {
        let (name, text) = (quoted(key), value.text()?);
        let message = if !is_identifier(key) {
            format!("{name} cannot be a label's name; use letters, digits and _")
        } else if OWN_LABELS.contains(&key.as_str()) {
            format!("sidecar sets the label {name} itself; choose another name")
        } else if text.is_empty() || text.len() > PHRASE_BYTES {
            format!("the label {name} is empty or too long; give it 1 to {PHRASE_BYTES} bytes")
        } else {
            return Ok((key.clone(), text.to_owned()));
        };
        Err(value.fault(message))
    };
    entries.iter().map(label).collect()
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
