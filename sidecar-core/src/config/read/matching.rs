//! Reads a profile's `match`.

use std::str::FromStr;

use serde::Deserialize;

use super::context::{KEY, Result};
use super::table::Section;
use super::value::Value;
use crate::config::bounds::MATCH_VALUES;
use crate::config::{LabelGlob, Match};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    names: Option<Value>,
    images: Option<Value>,
    labels: Option<Value>,
    cgroups: Option<Value>,
    namespaces: Option<Value>,
}

impl Section for Keys {
    const HEADER: &str = "match = { … }";
}

pub fn matching(keys: &Keys) -> Result<Match> {
    Ok(Match {
        names: globs(&keys.names)?,
        images: globs(&keys.images)?,
        labels: labels(&keys.labels)?,
        namespaces: globs(&keys.namespaces)?,
        cgroups: globs(&keys.cgroups)?,
    })
}

fn globs<G: FromStr<Err = String>>(list: &Option<Value>) -> Result<Vec<G>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    check_count(list, list.items().len())?;
    let glob = |item: &Value| item.pattern()?.parse().map_err(|message| item.fault(message));
    list.items().iter().map(glob).collect()
}

fn labels(list: &Option<Value>) -> Result<Vec<LabelGlob>> {
    let Some(list) = list else { return Ok(Vec::new()) };
    let mut texts = Vec::new();
    gather_labels("", list, &mut texts)?;
    check_count(list, texts.len())?;
    texts.iter().map(|(item, text)| text.parse().map_err(|message| item.fault(message))).collect()
}

/// TOML reads `{ com.example.team = "a" }` as tables within tables, which are joined again here.
fn gather_labels<'a>(
    key: &str,
    value: &'a Value,
    texts: &mut Vec<(&'a Value, String)>,
) -> Result<()> {
    for item in value.items() {
        match item.entries() {
            _ if texts.len() > MATCH_VALUES => break,
            None if key.is_empty() => texts.push((item, item.pattern()?.to_owned())),
            None => texts.push((item, format!("{key}={}", item.text()?))),
            Some(entries) => {
                for (inner, value) in entries {
                    gather_labels(format!("{key}.{inner}").trim_start_matches('.'), value, texts)?;
                }
            }
        }
    }
    Ok(())
}

fn check_count(list: &Value, count: usize) -> Result<()> {
    match count {
        0 => Err(list.fault(format!(
            "{KEY} is empty, so nothing would match; give it a value, or leave the key out"
        ))),
        1..=MATCH_VALUES => Ok(()),
        _ => Err(list.fault(format!(
            "{KEY} passes the limit of {MATCH_VALUES} values; use fewer and wider ones"
        ))),
    }
}
