//! Reads the default rules, which are built into the program.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::context::{Context, Result};
use super::table::Table;
use super::{document, rule};
use crate::config::Rule;

static DEFAULTS: LazyLock<Vec<Rule>> =
    LazyLock::new(|| read().expect("a test reads the default rules"));

#[derive(Deserialize)]
struct Keys {
    like: BTreeMap<String, String>,
    rule: Vec<Table<rule::Keys>>,
}

impl Rule {
    /// The default rules.
    pub fn defaults() -> &'static [Self] {
        &DEFAULTS
    }
}

fn read() -> Result<Vec<Rule>> {
    let mut context = Context::new(include_str!("../default_rules.toml"));
    let keys: Keys = document::deserialize(toml::de::DeTable::parse(context.text())?)?;
    let mut rules: Vec<Rule> = Vec::new();
    for table in &keys.rule {
        let mut rule = Rule { is_default: true, line: 0, ..rule::rule(table, &mut context)? };
        let like = keys.like.get(&rule.name);
        if let Some(model) = rules.iter().find(|earlier| Some(&earlier.name) == like) {
            rule.target = model.target.clone();
            rule.unless_program = model.unless_program.clone();
        }
        rules.push(rule);
    }
    Ok(rules)
}
