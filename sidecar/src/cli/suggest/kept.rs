//! What a suggestion keeps of the profile that its baseline was learned under.

use sidecar_core::config::{Config, PROFILE_LABEL};
use toml::{Table, Value};

use super::profile::{is_learned, quoted};

/// A profile as TOML.
pub struct Kept {
    /// Its header and its keys, such as `match` and `limits`.
    pub keys: String,
    /// The profile's rules, except those from an earlier suggestion.
    pub rules: String,
}

impl Kept {
    /// The profile `name` of `config`, or an empty one of that name. `has_neighbours` is set if
    /// other profiles are in use.
    pub fn of(config: &Config, name: &str, has_neighbours: bool) -> Self {
        let mut table = as_written(config, name).unwrap_or_default();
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
        Self {
            keys: format!(
                "{comment}[[profile]]\nname = {}\n{matching}{}",
                quoted(name),
                lines(&table)
            ),
            rules: own.map(|rule| format!("\n[[profile.rule]]\n{}", lines(rule))).collect(),
        }
    }
}

fn as_written(config: &Config, name: &str) -> Option<Table> {
    let place = config.profiles.iter().position(|profile| profile.name == name)?;
    let document: Table = config.text.parse().ok()?;
    document.get("profile")?.get(place)?.as_table().cloned()
}

/// A line for each key, with the name first.
fn lines(table: &Table) -> String {
    let (name, rest): (Vec<_>, Vec<_>) = table.iter().partition(|(key, _)| *key == "name");
    name.into_iter().chain(rest).map(|(key, value)| format!("{key} = {value}\n")).collect()
}
