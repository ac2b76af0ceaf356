//! `sidecar audit`.

use std::process::Command;

use serde_json::Value;
use sidecar_tests::{Engine, Output, Run, Scratch, sidecar};

pub fn audit(host: &str, arguments: &[&str]) -> Output {
    Command::new(sidecar()).env_clear().env("DOCKER_HOST", host).arg("audit").args(arguments).run()
}

fn texts(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().into()).collect()
}

/// Makes a container, without starting it, and gives what the audit finds.
fn findings(engine: &Engine, flags: &str) -> Value {
    let command: Vec<_> = ["create"]
        .into_iter()
        .chain(flags.split_whitespace())
        .chain([Engine::IMAGE, "true"])
        .collect();
    let id = engine.docker(&command).success();
    let output = audit(&engine.host(), &[&id[..12], "--json"]);
    let findings = output.json()["sandboxes"][0]["findings"].clone();
    output.expect_code(i32::from(findings[0].is_object()));
    findings
}

#[test]
fn the_flags_that_it_names_mend_a_plain_container() {
    let engine = Engine::start();
    let found = findings(&engine, "");
    let lacking =
        ["capabilities", "network", "read_only_root", "memory_limit", "cpu_limit", "pid_limit"];
    assert_eq!(texts(&found, "check"), lacking);
    let flags: Vec<_> =
        texts(&found, "fix").iter().map(|fix| fix.split(',').next().unwrap().to_owned()).collect();
    assert_eq!(findings(&engine, &flags.join(" ")), serde_json::json!([]));
}

#[test]
fn each_opening_in_a_hardened_container_is_found() {
    let engine = Engine::start();
    let folder = engine.files().write("shared/file", "").replace("/file", "");
    engine.docker(&["network", "create", "--internal", "inner"]).success();
    engine
        .docker(&[
            "volume",
            "create",
            "-o",
            "type=none",
            "-o",
            "o=bind",
            "-o",
            &format!("device={folder}"),
            "disguised",
        ])
        .success();
    engine.container("online").idle();
    for (flags, expected) in [
        ("--network inner --cap-add chown -v /data", ""),
        ("--network host", "network"),
        ("--network container:online", "network"),
        ("--privileged", "privileged capabilities seccomp"),
        ("--security-opt seccomp=unconfined", "seccomp"),
        ("--cap-add sys_admin", "capabilities"),
        ("--pid host", "host_namespace"),
        ("--pids-limit -1", "pid_limit"),
        (&format!("-v {folder}:/in:ro"), ""),
        (&format!("-v {folder}:/out"), "writable_host_mount"),
        ("-v disguised:/out", "writable_host_mount"),
        (&format!("-v {}:/s:ro", engine.socket()), "engine_socket"),
    ] {
        let network = if flags.contains("--network") { "" } else { "--network none" };
        let all =
            format!("--cap-drop all --read-only -m 64m --cpus 1 --pids-limit 9 {network} {flags}");
        assert_eq!(texts(&findings(&engine, &all), "check").join(" "), expected, "{flags}");
    }
}

#[test]
fn it_covers_the_running_containers_that_would_be_watched() {
    let engine = Engine::start();
    let host = engine.host();
    assert_eq!(audit(&host, &[]).success(), "No running container to audit.");
    engine.container("db").label("tier", "data").idle();
    engine.container("agent-1").idle();
    engine.container("agent-done").run(&["true"]).success();
    let config = engine
        .files()
        .write("sidecar.toml", "[[profile]]\nname = 'a'\nmatch = { names = ['agent-*'] }\n");
    let names = |flags: &[&str]| {
        texts(&audit(&host, &[flags, &["--json"]].concat()).json()["sandboxes"], "name")
    };
    assert_eq!(names(&[]), ["agent-1", "db"]);
    assert_eq!(names(&["--config", &config]), ["agent-1"]);
    assert_eq!(names(&["--label", "tier=data"]), ["db"]);

    let text = audit(&host, &["db"]).expect_code(1).stdout;
    assert!(
        text.starts_with("db (sidecar-test:latest): 4 to mend\n")
            && text.contains("fix: --cpus 1\n"),
        "{text}"
    );
    assert!(
        audit(&host, &["nobody"])
            .expect_code(2)
            .stderr
            .contains("no container has the name or id \"nobody\"")
    );
}

#[test]
fn an_absent_engine_is_an_error_and_not_a_clean_audit() {
    let scratch = Scratch::new();
    let output = audit(&format!("unix://{}", scratch.join("none.sock")), &[]).expect_code(1);
    assert!(
        output.stderr.contains("none.sock: there is no such socket; start Docker"),
        "{output:?}"
    );
}
