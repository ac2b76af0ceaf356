//! The rollout's steps on a host with several profiles: observe, suggest, replay.

use serde_json::{Value, json};
use sidecar_tests::{Daemon, Engine, contains, wait_until};

const CONFIG: &str = "
[[profile]]
name = 'coder'
match = { names = ['agent-*'] }
baseline.warmup = '1s'

[[profile]]
name = 'browser'
match = { labels = { role = 'browser' } }
baseline.warmup = '1s'

[[profile]]
name = 'job'
baseline.warmup = '1s'
";

#[test]
fn a_suggestion_takes_only_its_own_sandboxes_and_a_replay_can_be_narrowed_to_them() {
    let (engine, daemon) = (Engine::start(), Daemon::new());
    let (config, recording) = (daemon.write_config(CONFIG), daemon.files().join("work.rec"));
    let flags = ["--config", &config, "--dry-run", "--record", &recording];
    let mut daemon = daemon.engine(&engine).args(&flags).start();
    let mut ids = Vec::new();
    for (name, (key, value), work) in [
        ("agent-1", ("role", "none"), "/bin/sort /etc/group"),
        ("agent-2", ("role", "none"), "/bin/sort /etc/group"),
        ("chromium", ("role", "browser"), "/bin/workload create /page"),
        ("nightly", ("sidecar.profile", "job"), "/bin/workload32 read /etc/group"),
    ] {
        let script = format!("{work}; /bin/sleep 1");
        engine.container(name).label(key, value).run(&["sh", "-c", &script]).success();
        let ended = daemon.wait_for_record(json!({"event": "ended", "sandbox": {"name": name}}));
        ids.push(ended["sandbox"]["id"].as_str().unwrap()[..12].to_owned());
    }
    // With no --config, it is the running daemon's that is kept.
    wait_until("the baseline to be saved", || {
        daemon.run(&["suggest", "--profile", "coder"]).stdout.contains("agent-*")
    });
    daemon.stop().expect_code(0);

    let replay = |config: &str, flags: &[&str]| {
        let config = daemon.files().write("tried.toml", config);
        daemon.run(&[&["replay", &recording, "--json", "--config", &config], flags].concat())
    };
    let records = |config: &str, flags: &[&str]| -> Vec<Value> {
        replay(config, flags).success().lines().map(|line| line.parse().unwrap()).collect()
    };
    let assert_summary = |config: &str, flags: &[&str], expected: Value| {
        let records = records(config, flags);
        assert!(contains(records.last().unwrap(), &expected), "{flags:?}: {config}\n{records:#?}");
    };
    for (profile, count) in [("coder", 2), ("browser", 1), ("job", 1)] {
        let words = ["suggest", "--config", &config, "--profile", profile, "--deny"];
        let suggested = daemon.run(&words).success();
        let profiles = json!({profile: count, "default": 4 - count});
        assert_summary(
            &suggested,
            &[],
            json!({"denials": 0, "sandboxes": 4, "profiles": profiles}),
        );
        let narrowed = json!({"denials": 0, "sandboxes": count, "filtered_out": 4 - count});
        assert_summary(&suggested, &["--profile", profile], narrowed);
    }

    let strict = "[[profile]]\nname = 'all'\nmatch = {}\nrule = [{ name = 'r', open = '/etc/group', deny = true, level = 'warning' }]";
    let named = |flags: &[&str]| {
        let records = records(strict, flags);
        let mut names: Vec<_> =
            records.iter().filter_map(|one| one["sandbox"]["name"].as_str()).collect();
        names.dedup();
        (names.join(" "), records.last().unwrap()["denials"].as_u64().unwrap())
    };
    assert_eq!(named(&[]), ("agent-1 agent-2 nightly".into(), 3));
    assert_eq!(named(&["--sandbox", "agent-*"]), ("agent-1 agent-2".into(), 2));
    assert_eq!(
        named(&["--sandbox", &ids[1], "--sandbox", "nightly"]),
        ("agent-2 nightly".into(), 2)
    );
    assert_eq!(named(&["--sandbox", "chromium", "--profile", "all"]), (String::new(), 0));
    let refusal = replay(strict, &["--profile", "coder"]).expect_code(2).stderr;
    assert!(refusal.contains("none of the recording's 4 sandboxes"), "{refusal}");
}
