//! What happens in a sandbox's last second, and to the last of a run's output.

use serde_json::json;
use sidecar_tests::*;

fn limited(rest: &str) -> String {
    format!("[[profile]]\nname = 'agents'\nmatch = {{ names = ['agent*'] }}\n{rest}")
}

#[test]
fn what_a_container_writes_in_its_last_second_is_counted_and_alerts() {
    let engine = Engine::start();
    let text = limited("limits = { disk_written = '10MB' }");
    let daemon = Daemon::new().engine(&engine).config(&text).start();
    for (name, mebibytes, alerts) in [("agent-small", 2, 0), ("agent-big", 12, 1)] {
        let count = format!("count={mebibytes}");
        let _container =
            engine.container(name).start(&["dd", "if=/dev/zero", "of=/tmp/big", "bs=1M", &count]);
        let ended =
            daemon.wait_for_record(crate::of(name, json!({"kind": "sandbox", "event": "ended"})));
        assert!(ended["totals"]["disk_written"].as_u64() >= Some(mebibytes << 20), "{ended}");
        let pattern = json!({"rule": "limit.disk_written", "level": "critical"});
        assert_eq!(daemon.records(crate::of(name, pattern)).len(), alerts);
    }
}

#[test]
fn a_run_that_passes_a_limit_as_it_ends_exits_as_a_contained_one_does() {
    let files = Scratch::new();
    let write = format!("dd if=/dev/zero of={} bs=1M count=12 conv=fsync", files.join("big"));
    let spin = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done";
    for (limit, most, script) in [("disk_written", "10MB", &*write), ("cpu_time", "10ms", spin)] {
        let daemon = Daemon::new().config(&limited(&format!("limits = {{ {limit} = '{most}' }}")));
        let rule = format!("limit.{limit}");
        let result =
            daemon.run(&["run", "--json", "--", "sh", "-c", script]).expect_code(125).json();
        assert_eq!(result["stopped"], *rule, "{result}");
        let result = daemon.run(&["run", "--json", "--dry-run", "--", "sh", "-c", script]);
        let result = result.expect_code(0).json();
        assert!(result["alerts"].to_string().contains(&rule), "{result}");
    }
}

#[test]
fn a_run_whose_output_cannot_be_written_says_so_and_fails() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine);
    for words in [&["--image", Engine::IMAGE][..], &["--json"]] {
        let mut run = daemon.command(&[&["run"], words, &["--", "echo", "hello"]].concat());
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = run.stdout(full).stderr(std::process::Stdio::piped()).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("output was lost"), "{output:?}");
    }
}
