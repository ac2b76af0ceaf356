//! What a suggestion keeps of the profile that its baseline was learned under.

use sidecar_core::config::{Config, PROFILE_LABEL};
use toml::{Table, Value};

use super::profile::{is_learned, quoted};

/// A config as TOML, in two parts that the learned rules go between.
pub struct Kept {
    /// The profiles before it, then its header, its keys, and its rules but for those from an earlier suggestion.
    pub start: String,
    /// The profiles after it.
    pub end: String,
}

impl Kept {
    /// The profile `name` of `config`, or an empty one of that name. `has_neighbours` is set if
    /// other profiles are in use.
    pub fn of(config: &Config, name: &str, has_neighbours: bool) -> Self {
        let (profiles, place) =
            (as_written(config), config.profiles.iter().position(|it| it.name == name));
        let mut table = place.and_then(|place| profiles.get(place)).cloned().unwrap_or_default();
        table.remove("name");
        let (comment, matching) = match table.remove("match") {
            Some(matching) => ("", format!("match = {matching}\n")),
            // Alone in a file, a profile without a match is given every sandbox of a replay.
            None if has_neighbours && name != "default" => (
                "# It takes containers by their label. Remove the `match` to have it take those that `watch`'s flags select too.\n",
                format!(
                    "match = {{ labels = [{}] }}\n",
                    quoted(&format!("{PROFILE_LABEL}={name}"))
                ),
            ),
            None => (
                "# With no `match`, it takes containers that name it in their sidecar.profile label, or that `watch`'s flags select.\n",
                String::new(),
            ),
        };
        let rules = table.remove("rule");
        let rules = rules.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_table);
        let own =
            rules.filter(|rule| !rule.get("name").and_then(Value::as_str).is_some_and(is_learned));
        let rules: String =
            own.map(|rule| format!("\n[[profile.rule]]\n{}", lines(rule))).collect();
        let (name, keys) = (quoted(name), lines(&table));
        let own = format!("{comment}[[profile]]\nname = {name}\n{matching}{keys}{rules}");
        // A profile that names another with `@NAME` is not valid alone. The others then stay, in their order.
        let Some(place) = place.filter(|_| Config::parse(&own, "").is_err()) else {
            return Self { start: own, end: String::new() };
        };
        let others = profiles.iter().map(|table| format!("[[profile]]\n{}", lines(table)));
        let before: String = others.clone().take(place).map(|text| text + "\n").collect();
        Self {
            start: before + &own,
            end: others.skip(place + 1).map(|text| format!("\n{text}")).collect(),
        }
    }
}

fn as_written(config: &Config) -> Vec<Table> {
    let mut document: Table = config.text.parse().unwrap_or_default();
    document.remove("profile").and_then(|profiles| profiles.try_into().ok()).unwrap_or_default()
}

/// A line for each key, with the name first.
fn lines(table: &Table) -> String {
    let (name, rest): (Vec<_>, Vec<_>) = table.iter().partition(|(key, _)| *key == "name");
    name.into_iter().chain(rest).map(|(key, value)| format!("{key} = {value}\n")).collect()
}
