//! Configs as text, and what they read as.

mod defaults;
mod errors;
mod files;
mod gateway;
mod patterns;
mod selection;
mod sinks;
mod values;

use std::time::Duration;

use super::*;

const HEAD: &str = "[[profile]]\nname = 'p'\n";
/// What a rule's own keys follow, on line 5.
const RULE_HEAD: &str = "[[profile]]\nname = 'p'\n[[profile.rule]]\nname = 'r'\n";

fn config(text: &str) -> Config {
    Config::parse(text, "t.toml").unwrap_or_else(|error| panic!("{error}"))
}

fn error(text: &str) -> String {
    Config::parse(text, "t.toml").map(|_| text).unwrap_err().to_string()
}

fn profile(keys: &str) -> Arc<Profile> {
    config(&format!("{HEAD}{keys}")).profiles.remove(0)
}

fn rule(keys: &str) -> Rule {
    config(&format!("{RULE_HEAD}{keys}")).profiles[0].rules[0].clone()
}

fn covers(patterns: &[PathPattern], path: &str) -> bool {
    patterns.iter().any(|pattern| {
        let glob = globset::GlobBuilder::new(&pattern.0).literal_separator(true).build();
        glob.unwrap().compile_matcher().is_match(path)
    })
}

fn paths(rule: &Rule) -> &Patterns<PathPattern> {
    let Target::Paths(paths) = &rule.target else { panic!("{} is not a file rule", rule.name) };
    paths
}
