//! Commands in the log: their room in it, and how `log show` tells of them.

use serde_json::{Value, json};
use sidecar::output::journal::Verdict;
use sidecar_core::model::Entry;

use crate::support::*;

/// A command that failed and deleted `deleted`, with the fields of `more` in place of its own.
fn command(number: u64, line: &str, deleted: &[String], more: Value) -> Value {
    let mut command = json!({
        "kind": "command", "number": number, "line": line, "exit_code": 1, "duration": 2.5, "execs": 1, "connects": 0,
        "process": { "pid": 800 + number, "exe": "/bin/sh", "argv": ["sh", "-c", line] },
        "files": {
            "created": [], "changed": [], "deleted": deleted,
            "counts": { "created": 0, "changed": 0, "deleted": deleted.len() },
        },
    });
    command.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    command
}

fn trip(command: Value) -> Value {
    json!({ "kind": "alert", "level": "critical", "rule": "wipe", "count": 1, "message": "It wiped.", "command": command })
}

fn paths(count: usize, length: usize) -> Vec<String> {
    (0..count).map(|number| format!("/{number:0length$}")).collect()
}

#[test]
fn the_timeline_leads_with_the_trip_and_a_storm_takes_six_lines() {
    let log = Log::new("");
    let killed = json!({ "exit_code": null, "signal": 9 });
    let running = json!({ "exit_code": null, "running": true });
    let story = [
        command(1, "./storm\x1b[2J", &[], killed),
        command(2, "make clean", &paths(1, 1), json!({})),
        trip(command(3, "rm -rf /", &paths(50, 1), running)),
    ];
    let entries = (0..3000).map(|_| exec("a", "x")).chain(story.map(|body| entry("a", body)));
    log.write(
        entries.map(|entry| Entry { time: "2020-01-05T10:00:00Z".parse().unwrap(), ..entry }),
    );

    let shown = log.run(&["show"]).stdout;
    let lines: Vec<_> = shown.lines().map(|line| line.trim_start_matches("10:00:00.000")).collect();
    let lead = [
        "a tripped on wipe at 2020-01-05 10:00:00 (record 3002), by the command",
        "  #3 running for 2.5s: rm -rf / [deleted /0, /1, /2 and 47 more]",
    ];
    let end = [
        "         a             exec      … 2,995 more (cat ×2,995); --kind exec lists them",
        r"   3000  a             command   #1 SIGKILL after 2.5s: ./storm\u{1b}[2J",
        "   3001  a             command   #2 exit 1 after 2.5s: make clean [deleted /0]",
        "   3002  a             CRITICAL  It wiped.",
        "         a               by      #3 running for 2.5s: rm -rf / [deleted /0, /1, /2 and 47 more]",
    ];
    assert_eq!((&lines[..2], &lines[8..]), (&lead[..], &end[..]));
    for (filter, count) in [("--json", 3003), ("--kind=exec", 3001), ("--kind=command", 3)] {
        assert_eq!(log.run(&["show", filter]).stdout.lines().count(), count, "{filter}");
    }
}

#[test]
fn a_simple_command_takes_one_line_and_only_the_last_opens_before_an_alert_are_shown() {
    let log = Log::new("");
    let process = json!({ "pid": 1, "exe": "/bin/sh", "argv": [] });
    let open = |path| {
        entry("a", json!({ "kind": "open", "process": process, "path": path, "resolved": true }))
    };
    let first = [exec("a", "x"), exec("a", "y"), entry("a", command(12, "cat x", &[], json!({})))];
    log.write(
        first
            .into_iter()
            .chain(paths(40, 2).into_iter().map(open))
            .chain([alert("a", "warning", 1)]),
    );

    let shown = log.run(&["show"]).stdout;
    let lines: Vec<_> = shown.lines().skip(1).collect();
    let expected =
        ["cat y", "#12 exit 1", "… 35 more", "/35", "/36", "/37", "/38", "/39", "WARNING"];
    assert_eq!(lines.len(), expected.len(), "{shown}");
    assert!(lines.iter().zip(expected).all(|(line, text)| line.contains(text)), "{shown}");
}

#[test]
fn commands_outlast_an_exec_storm_and_an_ended_one_outlasts_a_storm_of_commands() {
    let log = Log::new("sandbox_budget = '128k'");
    let wipe = |number| entry("a", command(number, "rm", &paths(100, 60), json!({})));
    let check = entry("a", command(0, "true", &[], json!({ "health_check": true })));
    let storm = (0..2000).flat_map(|_| [exec("a", "x"), check.clone()]);
    let ended = entry("a", command(999, "rm", &paths(100, 60), json!({ "ended_for": "wipe" })));
    log.write(storm.chain((1..200).map(wipe)).chain([ended]));

    let mut kept = log.records("command");
    kept.retain(|command| command["health_check"] != true);
    let listed = |command: &Value| command["files"]["deleted"].as_array().unwrap().len();
    assert!((20..100).contains(&kept.len()), "{}", kept.len());
    assert_eq!((listed(&kept[0]), &kept[0]["files"]["counts"]["deleted"]), (10, &json!(100)));
    let last = kept.last().unwrap();
    assert_eq!((&last["number"], listed(last)), (&json!(999), 100));

    let bundle = log.run(&["export", "a"]).stdout;
    assert!(bundle.contains("ended_for"));
    std::fs::write(log.path("bundle"), bundle).unwrap();
    assert_eq!(log.run(&["verify", "bundle", "--key", "keys/log.pub"]).code, 0);
}

#[test]
fn no_command_is_too_long_for_its_record_or_its_alert() {
    let (log, long) = (Log::new(""), "\x01".repeat(4096));
    let many = vec![long.clone(); 20];
    let process = json!({ "pid": 1, "exe": long, "argv": many });
    let mut huge = command(1, &long.repeat(16), &many, json!({ "cwd": long, "process": process }));
    (huge["files"]["created"], huge["files"]["changed"]) = (json!(many), json!(many));
    let mut alert = trip(huge.clone());
    (alert["process"], alert["paths"]) = (process, json!(many));
    log.write([entry("a", huge), entry("a", alert)]);

    assert_eq!((log.records("gap").len(), log.verify().verdict), (0, Verdict::Intact));
    assert_eq!(log.records("command")[0]["files"]["counts"]["deleted"], 20);
    assert_eq!(log.records("alert")[0]["command"]["process"]["argv_shortened"], true);
}
