//! The alert rules, through promtool.

use std::collections::BTreeSet;
use std::process::Command;

use sidecar_tests::Run;

use crate::support::{file, read};

fn promtool(verb: [&str; 2], name: &str) {
    let path = file("dashboards/prometheus").join(name);
    Command::new("promtool").args(verb).arg(path).run().success();
}

#[test]
fn promtool_takes_the_config_and_passes_the_rules_tests() {
    promtool(["check", "config"], "prometheus.yml");
    promtool(["test", "rules"], "alerts.test.yml");
}

#[test]
fn every_rule_is_tested_firing_and_quiet_and_has_a_runbook_entry() {
    let names = |path: &str, prefix: &str| -> BTreeSet<String> {
        let text = read(path);
        let rests = text.lines().filter_map(|line| line.trim().strip_prefix(prefix));
        rests.filter_map(|rest| Some(rest.split(',').next()?.to_owned())).collect()
    };
    let (rules, tests) =
        ("dashboards/prometheus/alerts.yml", "dashboards/prometheus/alerts.test.yml");
    let alerts = names(rules, "- alert: ");
    assert!(alerts.contains("SidecarDown"));
    assert_eq!(names(tests, "- alertname: "), alerts);
    assert_eq!(names(tests, "- { alertname: "), alerts);
    // The daemon's own alerts have their names in backticks.
    let mut entries = names("docs/guides/runbooks.md", "### ");
    entries.retain(|heading| !heading.starts_with('`'));
    assert_eq!(entries, alerts);
    let anchors = alerts.iter().map(|alert| alert.to_lowercase()).collect();
    assert_eq!(names(rules, "runbook: docs/guides/runbooks.md#"), anchors);
}
