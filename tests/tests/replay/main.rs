//! `watch --record` against the real kernel, and `replay` of what it wrote.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use sidecar_tests::{Daemon, Engine, TestCgroup, contains, wait_until};

/// A daemon that records `cgroup`, and the recording's path.
fn record(cgroup: &TestCgroup, daemon: Daemon) -> (Daemon, String) {
    let file = daemon.files().join("work.rec");
    let daemon = daemon.args(&["--cgroup", cgroup.path(), "--record", &file]).start();
    daemon.wait_for_record(json!({"kind": "sandbox", "event": "started"}));
    (daemon, file)
}

fn with_rule(rule: &str) -> String {
    format!("[[profile]]\nname = 'default'\n[[profile.rule]]\nname = 'tried'\n{rule}")
}

fn replay(config: &str, file: &str) -> Vec<Value> {
    let reader = Daemon::new().config(config);
    let output = reader.run(&["replay", "--json", file]).success();
    assert!(!reader.state_dir().exists(), "a replay writes no state");
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn has(records: &[Value], pattern: &Value) -> bool {
    records.iter().any(|record| contains(record, pattern))
}

#[test]
fn a_rule_written_afterwards_sees_every_open_and_each_replay_says_the_same() {
    let cgroup = TestCgroup::new("agent");
    let secret = cgroup.files().write("secret", "text");
    let (mut daemon, file) = record(&cgroup, Daemon::new());
    cgroup.run(&["opens", &secret, "200"]).success();
    daemon.stop().expect_code(0);
    assert!(daemon.records(json!({"kind": "alert"})).is_empty());
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);

    let config =
        |count| with_rule(&format!("open = '{secret}'\nlevel = 'critical'\ncount = {count}"));
    let records = replay(&config(200), &file);
    assert!(has(&records, &json!({"kind": "alert", "rule": "tried", "path": secret})));
    assert!(has(&records, &json!({"kind": "response", "action": "pause"})));
    assert!(has(&records, &json!({"kind": "summary", "pauses": 1, "lost": 0, "complete": true})));
    assert_eq!(replay(&config(200), &file), records);
    assert!(has(&replay(&config(201), &file), &json!({"kind": "summary", "pauses": 0})));

    let text = Daemon::new().config(&config(1)).run(&["replay", &file]).success();
    assert!(text.contains("would have been paused") && text.contains("1 pause"), "{text}");
}

#[test]
fn the_recorded_config_replays_as_it_ran() {
    let cgroup = TestCgroup::new("agent");
    let secret = cgroup.files().write("secret", "text");
    let config = with_rule(&format!("open = '{secret}'\nlevel = 'warning'\ncount = 3"));
    let (mut daemon, file) = record(&cgroup, Daemon::new().config(&config));
    cgroup.run(&["opens", &secret, "7"]).success();
    daemon.stop().expect_code(0);

    let alert = json!({"kind": "alert", "rule": "tried"});
    let hits = |records: Vec<Value>| -> u64 {
        let alerts = records.iter().filter(|record| contains(record, &alert));
        alerts.filter_map(|alert| alert["count"].as_u64()).sum()
    };
    assert_eq!((hits(daemon.records(json!({}))), hits(replay(&config, &file))), (5, 5));
}

/// What each alert and response says, without the times and ids that differ between runs.
fn decisions(records: &[Value]) -> Vec<Value> {
    let fields = ["kind", "level", "rule", "signal", "path", "count", "message", "action"];
    let decided = records.iter().filter(|it| it["kind"] == "alert" || it["kind"] == "response");
    let mut all: Vec<_> = decided
        .map(|record| json!([record["sandbox"]["name"], fields.map(|field| &record[field])]))
        .collect();
    all.sort_by_key(Value::to_string);
    all
}

#[test]
fn a_live_run_and_its_replay_give_the_same_alerts_and_responses() {
    let config = "[[profile]]
        name = 'default'
        match = { names = 'agent-*' }
        limits = { tasks = 20 }
        rule = [
            { name = 'tool', exec = 'id', level = 'warning' },
            { name = 'port', connect = '127.0.0.1:9', level = 'warning' },
            { name = 'note', write = '/tmp/note', level = 'info' },
        ]";
    let (engine, daemon) = (Engine::start(), Daemon::new().config(config));
    let (file, tree) = (daemon.files().join("work.rec"), engine.files().join("tree"));
    for folder in ["project/.git", "project/a", "project/b", "one", "two", "three"] {
        fs::create_dir_all(format!("{tree}/{folder}")).unwrap();
        fs::write(format!("{tree}/{folder}/.env"), "KEY=1").unwrap();
    }
    let mut daemon = daemon.engine(&engine).args(&["--record", &file]).start();
    let agent = |name: &str, steps: &str| {
        let container = engine.container(name).volume(&tree, "/data").idle();
        engine.docker(&["exec", "--detach", &container.id, "sh", "-c", steps]).success();
        container
    };
    // These reads are no sweep, as they stay in one repository, which only user space can find out.
    let _searcher = agent(
        "agent-searcher",
        "workload read /data/project/.git/.env + sleep 1 + read /data/project/a/.env + read /data/project/b/.env
         /bin/id; workload try tcp 127.0.0.1:9 + create /tmp/note",
    );
    let sweep = "workload read /data/one/.env + read /data/two/.env + read /data/three/.env";
    let sweeper = agent("agent-sweeper", sweep);
    let forker = agent("agent-forker", "workload fork 40");
    for paused in [&sweeper, &forker] {
        daemon.wait_for_record(json!({"action": "pause", "sandbox": {"id": paused.id}}));
    }
    daemon.wait_for_record(json!({"rule": "note"}));
    daemon.stop().expect_code(0);

    let live = daemon.records(json!({}));
    for rule in ["tool", "port", "credential-in-work", "credential-sweep", "limit.tasks"] {
        assert!(live.iter().any(|it| it["rule"] == rule || it["signal"] == rule), "no {rule}");
    }
    assert!(!has(&live, &json!({"level": "critical", "sandbox": {"name": "agent-searcher"}})));
    let output = daemon.run(&["replay", "--json", "--level", "info", &file]).success();
    let replayed: Vec<Value> = output.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(decisions(&replayed), decisions(&live));
}

#[test]
fn what_was_recorded_before_a_crash_is_replayed() {
    let cgroup = TestCgroup::new("agent");
    let (mut daemon, file) = record(&cgroup, Daemon::new());
    cgroup.run(&["syscall", "getppid", "3"]).success();
    let (config, alert) = (with_rule("syscall = 'getppid'"), json!({"rule": "tried", "count": 3}));
    wait_until("the calls to be in the recording", || has(&replay(&config, &file), &alert));
    daemon.crash();

    let records = replay(&config, &file);
    assert!(has(&records, &alert) && has(&records, &json!({"complete": false})));
}

#[test]
fn a_recording_replaces_no_file_and_only_a_recording_is_replayed() {
    let daemon = Daemon::new();
    let file = daemon.files().write("notes", "kept");
    let refusal = daemon.run(&["watch", "--record", &file]).expect_code(2);
    assert!(refusal.stderr.contains("exists"), "{refusal:?}");
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
    let refusal = daemon.run(&["replay", &file]).expect_code(2);
    assert!(refusal.stderr.contains("is not a recording"), "{refusal:?}");
}

#[test]
fn each_start_adds_a_file_to_a_folder_and_a_replay_counts_what_would_be_denied() {
    let (cgroup, daemon) = (TestCgroup::new("agent"), Daemon::new());
    let (secret, folder) = (cgroup.files().write("secret", "text"), daemon.files().join("kept"));
    fs::create_dir(&folder).unwrap();
    let mut daemon = daemon.args(&["--cgroup", cgroup.path(), "--record", &folder]).start();
    daemon.restart();
    cgroup.run(&["opens", &secret, "3"]).success();
    daemon.stop().expect_code(0);
    let mut files: Vec<_> = fs::read_dir(&folder).unwrap().map(|one| one.unwrap().path()).collect();
    files.sort();
    let [_, last] = &files[..] else { panic!("{files:?}") };

    for (deny, denials) in [(true, 3), (false, 0)] {
        let config = with_rule(&format!("open = '{secret}'\nlevel = 'info'\ndeny = {deny}"));
        let records = replay(&config, last.to_str().unwrap());
        assert!(has(&records, &json!({"kind": "summary", "denials": denials})), "{records:#?}");
        assert_eq!(has(&records, &json!({"rule": "tried", "would_deny": true})), deny);
    }
}

#[test]
fn a_replay_counts_the_overwrites_that_the_probes_counted() {
    let cgroup = TestCgroup::new("agent");
    let files = cgroup.files();
    let [emptied, replaced] = ["emptied", "replaced"].map(|name| files.write(name, "text"));
    let [own, moved] = ["own", "moved"].map(|name| files.join(name));
    let (mut daemon, file) = record(&cgroup, Daemon::new());
    let steps = format!(
        "create {own} + create {own} + rename {own} {moved} + truncate {moved} + truncate {emptied} \
         + create {emptied} + read {replaced} + rename {moved} {replaced}"
    );
    cgroup.run(&steps.split(' ').collect::<Vec<_>>()).success();
    daemon.stop().expect_code(0);

    let overwrites = |records: &[Value]| {
        let alerts = records.iter().filter(|record| record["rule"] == "host-overwrite");
        alerts.filter_map(|alert| alert["count"].as_u64()).sum::<u64>()
    };
    let output = Daemon::new().run(&["replay", "--json", "--level", "info", &file]).success();
    let replayed: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!([overwrites(&daemon.records(json!({}))), overwrites(&replayed)], [2, 2]);
}
