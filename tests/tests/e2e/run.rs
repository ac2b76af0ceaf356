//! `sidecar run` and `sidecar demo`.

use serde_json::json;
use sidecar_tests::*;

const STRICT: &str = "[[profile]]\nname = 'strict'\nrule = [{ name = 'alarm', open = '/etc/passwd', level = 'critical' }]";

#[test]
fn a_run_passes_on_its_commands_status_or_125_if_it_was_contained() {
    let (daemon, workload) = (Daemon::new().config(STRICT), workload().display().to_string());
    let run = |words: &[&str]| daemon.run(&[&["run"], words].concat());
    assert_eq!(
        run(&["--", "sh", "-c", "echo out; echo err >&2; exit 7"]).expect_code(7).stdout,
        "out\n"
    );
    assert!(run(&["--", "/no/such/program"]).expect_code(127).stderr.contains("/no/such/program"));
    assert!(
        run(&["--profile", "strcit", "--", "true"])
            .expect_code(2)
            .stderr
            .contains("the config has strict")
    );

    let contained = run(&[
        "--profile",
        "strict",
        "--json",
        "--",
        &workload,
        "print",
        "before",
        "+",
        "read",
        "/etc/passwd",
    ])
    .expect_code(125)
    .json();
    assert!(
        contains(&contained, &json!({"exit_code": 125, "stopped": "alarm", "stdout": "before\n"})),
        "{contained}"
    );
    assert_eq!(
        run(&["--timeout", "300ms", "--json", "--", &workload, "sleep", "600"])
            .expect_code(125)
            .json()["stopped"],
        "timeout"
    );
    assert!(run(&["--dry-run", "--", &workload, "read", "/etc/passwd"]).success().contains("root"));
    assert_eq!(daemon.records(json!({"kind": "sandbox", "event": "ended"})).len(), 5);
    daemon.run(&["log", "verify"]).success();

    let sink = format!(
        "[[sink]]\nkind = 'webhook'\nurl = 'http://127.0.0.1:{}'\nsecret_env = 'HOOK_KEY'",
        free_port()
    );
    let daemon =
        Daemon::new().config(&sink).env("HOOK_KEY", "a-signing-secret").env("OTHER", "kept");
    assert_eq!(daemon.run(&["run", "--", "sh", "-c", "echo $HOOK_KEY$OTHER"]).success(), "kept");
}

#[test]
fn a_run_in_an_image_is_locked_down_limited_and_always_removed() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(STRICT);
    let run = |flags: &[&str], command: &[&str]| {
        daemon
            .run(&[&["run", "--json", "--image", Engine::IMAGE], flags, &["--"], command].concat())
    };

    let script = "ls /sys/class/net; touch /file 2>&1; echo kept > /work/file; cat /work/file; echo err >&2; exit 3";
    let ending = run(&[], &["sh", "-c", script]).expect_code(3).json();
    assert!(
        contains(&ending, &json!({"exit_code": 3, "stderr": "err\n"}))
            && ending["stopped"].is_null(),
        "{ending}"
    );
    let stdout = ending["stdout"].as_str().unwrap();
    assert!(
        !stdout.contains("eth0")
            && stdout.contains("Read-only file system")
            && stdout.ends_with("kept\n"),
        "{stdout}"
    );

    let contained = run(&["--profile", "strict"], &["cat", "/etc/passwd"]).expect_code(125).json();
    assert!(contains(&contained, &json!({"stopped": "alarm", "stdout": ""})), "{contained}");
    assert_eq!(
        run(&["--timeout", "2s"], &["sleep", "600"]).expect_code(125).json()["stopped"],
        "timeout"
    );
    let greedy = run(&["--memory", "32m"], &["workload", "allocate", "200000000"]).json();
    assert!(
        greedy["exit_code"] != 0
            && greedy["stopped"].as_str().is_some_and(|cause| cause.ends_with("memory")),
        "{greedy}"
    );

    let mut interrupted = daemon
        .command(&[
            "run",
            "--image",
            Engine::IMAGE,
            "--",
            "workload",
            "print",
            "up",
            "+",
            "sleep",
            "600",
        ])
        .start();
    interrupted.wait_for_line("up");
    interrupted.signal(libc::SIGTERM);
    assert_ne!(interrupted.wait().code, 0);
    let missing = run(&[], &["no-such-program"]).expect_code(127).json();
    assert!(missing["stderr"].as_str().unwrap().contains("no-such-program"), "{missing}");
    run(&[], &["/etc/passwd"]).expect_code(126);
    assert!(
        daemon
            .run(&["run", "--image", "absent", "--", "true"])
            .expect_code(1)
            .stderr
            .contains("absent")
    );
    assert_eq!(engine.docker(&["ps", "--all", "--quiet"]).success(), "");
}

#[test]
fn the_demo_shows_a_baseline_a_warning_a_trip_an_undo_and_a_verified_log() {
    let daemon = Daemon::new();
    let shown = daemon.run(&["demo"]).success();
    let mut rest = shown.as_str();
    for step in [
        "learning",
        "usually",
        "WARNING",
        "agent-3",
        "CRITICAL",
        "paused agent-4",
        "PAUSED",
        "resumed agent-4",
        "0 files are left",
        "all 120 files are back",
        "intact",
    ] {
        rest = &rest
            [rest.find(step).unwrap_or_else(|| panic!("no {step:?} in its place in:\n{shown}"))..];
    }
    assert_eq!(daemon.records(json!({"action": "pause"})).len(), 1);
    for cgroup in shown.lines().filter_map(|line| line.split_once(" runs in ")) {
        assert!(
            !std::path::Path::new(&format!("{}{}", cgroup_root().display(), cgroup.1)).exists()
        );
    }
}
