//! sidecar's secrets stay from the command, and the command's from the log.

use serde_json::json;
use sidecar_tests::{Daemon, Engine, free_port};

#[test]
fn no_secret_that_the_config_names_reaches_the_command() {
    let url = format!("http://127.0.0.1:{}", free_port());
    let config = format!(
        "log.archive.url = '{url}/bucket'\n\
         [[sink]]\nkind = 'webhook'\nurl = '{url}'\nsecret_env = 'HOOK_KEY'\n\
         [[profile]]\nname = 'used'\n\
         [[profile]]\nname = 'other'\nexecutor = {{ url = '{url}', secret_env = 'PAUSE_KEY' }}"
    );
    let names = [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "HOOK_KEY",
        "PAUSE_KEY",
        "SUDO_COMMAND",
    ];
    let secretive =
        |daemon| names.iter().fold(daemon, |daemon: Daemon, name| daemon.env(name, "dummy-secret"));
    let daemon = secretive(Daemon::new().config(&config)).env("AGENT_KEY", "its-own");
    let given = daemon.run(&["run", "--profile", "used", "--", "env"]).success();
    assert!(!given.contains("dummy-secret") && given.contains("AGENT_KEY=its-own"), "{given}");

    // With no archive, the keys are the command's own.
    let daemon = secretive(Daemon::new());
    assert_eq!(
        daemon.run(&["run", "--", "printenv", "AWS_SECRET_ACCESS_KEY"]).success(),
        "dummy-secret"
    );
}

#[test]
fn secrets_that_a_container_pipes_or_writes_are_not_logged() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine);
    let script = "cd /work; echo 'machine a.test login me password hunter2' > .netrc
        echo db.test:5432:app:me:hunter2 > .pgpass
        cat > pod.yaml <<EOF\n- name: DB_PASSWORD\n  value: hunter2\nEOF
        echo '<password>hunter2</password>' > settings.xml
        echo hunter2 | docker login --password-stdin; echo me:hunter2 | chpasswd; cat pod.yaml";
    let printed =
        daemon.run(&["run", "--image", Engine::IMAGE, "--", "sh", "-c", script]).success();
    assert!(printed.contains("hunter2"));
    let exec = daemon.wait_for_record(json!({"kind": "exec"})).to_string();
    assert!(exec.contains(json!(script.replace("hunter2", "***")).to_string().as_str()), "{exec}");
    assert!(!daemon.log_lines().concat().contains("hunter2"));
}
