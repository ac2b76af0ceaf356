//! Walks a parsed file and checks each table, keeping the line of everything for errors.

mod engine;
pub mod file;
mod gateway;
mod limits;
mod patterns;
mod profile;
mod rule;
mod secret;
mod sink;
mod snapshot;
mod syntax;
mod value;

use std::sync::Arc;

use self::value::{Source, Value};
use super::error::Problem;
use super::{Config, DaemonSettings, bounds, lint, listen_address};

type Result<T> = std::result::Result<T, Problem>;

/// A kind of table, and the keys that it takes.
pub(super) struct Section {
    pub header: &'static str,
    pub keys: &'static [&'static str],
}

const TOP: Section = Section {
    header: "the top of the file",
    keys: &["profile", "log", "snapshots", "daemon", "sink", "engine"],
};
const DAEMON: Section = Section {
    header: "[daemon]",
    keys: &[
        "listen",
        "max_sandboxes",
        "metrics_sandboxes",
        "tier",
        "keep_enforcing",
        "gvisor_socket",
        "gvisor_command",
    ],
};
/// Every section, so that the error for a misplaced key can say where it belongs.
pub(super) const SECTIONS: [&Section; 13] = [
    &profile::PROFILE,
    &rule::RULE,
    &limits::LIMITS,
    &profile::MATCH,
    &DAEMON,
    &sink::SINK,
    &engine::ENGINE,
    &gateway::GATEWAY,
    &secret::SECRET,
    &gateway::RATE,
    &snapshot::SNAPSHOT,
    &snapshot::STORE,
    &TOP,
];

/// Reads a whole config.
pub(super) fn config(text: &str, file_name: &str) -> Result<Config> {
    file::check_size(text.len())?;
    let text = file::tidy(text);
    let source = Source::new(&text);
    let document = syntax::parse(&source)?;
    let top = source.root(&document).table(&TOP)?;

    let mut config =
        Config { file: file_name.to_owned(), text: text.as_str().into(), ..Config::default() };
    config.log = top.read("log", Value::deserialize)?.unwrap_or_default();
    config.snapshots = top.read("snapshots", snapshot::store)?.unwrap_or_default();
    config.daemon = top.read("daemon", daemon)?.unwrap_or_default();
    config.engines = top.read("engine", engine::engines)?.unwrap_or_default();
    config.sinks = top.read("sink", sink::sinks)?.unwrap_or_default();
    let profiles = top.read("profile", |value| value.tables("profile"))?.unwrap_or_default();
    let keys = profiles.iter().flat_map(|profile| profile.entries()).flatten();
    let names = keys.filter(|entry| entry.key == "name").flat_map(Value::text);
    source.profile_names.replace(names.collect());
    for value in profiles {
        if config.profiles.len() == bounds::PROFILES {
            let most = bounds::PROFILES;
            return Err(value.problem(format!(
                "the file passes the limit of {most} profiles; merge those that are alike"
            )));
        }
        let profile = profile::profile(value)?;
        if let Some(first) = config.profile(&profile.name) {
            return Err(duplicate(value, &profile.name, first.line));
        }
        config.profiles.push(Arc::new(profile));
    }

    let mut warnings = source.warnings.take();
    if top.is_empty() {
        warnings.push(Problem::new(
            0,
            "the file sets nothing, so it acts like no config; add a [[profile]]",
        ));
    }
    warnings.extend(lint::warnings(&config.profiles));
    warnings.sort_by_key(|warning| warning.line);
    config.warnings = warnings.into_iter().map(|warning| warning.in_file(file_name)).collect();
    Ok(config)
}

fn daemon(value: Value<'_>) -> Result<DaemonSettings> {
    let (table, usual) = (value.table(&DAEMON)?, DaemonSettings::default());
    let most = table.read("max_sandboxes", |value| value.number(1..=bounds::SANDBOXES as u64))?;
    let listed =
        table.read("metrics_sandboxes", |value| value.number(0..=bounds::SANDBOXES as u64))?;
    Ok(DaemonSettings {
        listen: table
            .read("listen", |value| value.parse_with(listen_address))?
            .unwrap_or(usual.listen),
        max_sandboxes: most.map_or(usual.max_sandboxes, |most| most as usize),
        metrics_sandboxes: listed.map_or(usual.metrics_sandboxes, |most| most as usize),
        tier: table.choice("tier", super::TierChoice::ALL)?.unwrap_or(usual.tier),
        keep_enforcing: table.read("keep_enforcing", Value::flag)?.unwrap_or_default(),
        gvisor_socket: table.read("gvisor_socket", engine::socket)?,
        gvisor_command: table
            .read("gvisor_command", |value| engine::gvisor_command(value, &table))?
            .unwrap_or_default(),
    })
}

/// The name of a profile or a rule.
fn name(table: &value::Table<'_>, owner: Value<'_>) -> Result<String> {
    let kind = owner.key;
    let missing = || owner.problem(format!("this {kind} has no name; add name = \"my-{kind}\""));
    let value = table.get("name").ok_or_else(missing)?;
    let name = value.text()?;
    let is_accent = |c| matches!(c, '\u{300}'..='\u{36f}');
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || is_accent(c) || "-_. :".contains(c));
    if name.is_empty() || name.len() > bounds::NAME_BYTES || !is_plain || name.starts_with('.') {
        let (name, most) = (super::error::quoted(&name), bounds::NAME_BYTES);
        return Err(value.problem(format!(
            "{name} cannot be a {kind}'s name; use up to {most} letters, digits, - and _"
        )));
    }
    Ok(name)
}

fn duplicate(second: Value<'_>, name: &str, first_line: usize) -> Problem {
    second.problem(format!(
        "the {} on line {first_line} is also called {name:?}; rename one of them",
        second.key
    ))
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
