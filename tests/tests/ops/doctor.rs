//! `sidecar doctor`, on a sound host and on one with faults of the test's making.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use sidecar_tests::*;

use crate::check;

#[test]
fn beside_a_daemon_it_tries_every_hook_and_leaves_nothing() {
    let cgroup = TestCgroup::new("agent");
    let config = format!(
        "daemon.tier = 'portable'\n[[profile]]\nname = 'coder'\nmatch.cgroups = '{}'
         rule = [{{ name = 'keys', open = '/keys/**', deny = true }}, {{ name = 'out', connect = '*', deny = true }}]",
        cgroup.relative_path()
    );
    let daemon = Daemon::new().config(&config).start();
    let temporary = Scratch::new();
    let mut doctor = daemon.command(&["doctor", "--json"]);
    let mut doctor = doctor.env_remove("SIDECAR_CONFIG").env("TMPDIR", temporary.path()).start();
    let printed = doctor.wait().expect_code(0);
    assert!(!printed.stderr.contains("do not retry"), "{}", printed.stderr);
    let report = printed.json();

    for name in [
        "config",
        "daemon",
        "probes",
        "exec",
        "open",
        "connect",
        "deny-connect",
        "pause",
        "resume",
        "kill",
    ] {
        assert_eq!(check(&report, name)["verdict"], "ok", "{report:#}");
    }
    assert!(check(&report, "deny-open")["detail"].as_str().unwrap().contains("by killing"));
    assert_eq!(report["answered_by_killing"], json!(["coder/keys"]));
    assert_eq!(check(&report, "engine")["verdict"], "note");

    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    assert!(!cgroup_root().join(format!("sidecar/doctor.{}.0", doctor.pid())).exists());
    assert_eq!(daemon.run(&["status", "--ready"]).success(), "ready");
    assert!(daemon.records(json!({"kind": "alert"})).is_empty());
}

#[test]
fn each_fault_is_named_with_its_mend() {
    let daemon = Daemon::new().config("[[profile]]\nname = 'coder'\nlimits.memmory = '1g'");
    fs::create_dir(daemon.state_dir()).unwrap();
    fs::set_permissions(daemon.state_dir(), Permissions::from_mode(0o777)).unwrap();
    let doctor = daemon.command(&[]);
    let variables = doctor.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut powerless = daemon.files().command("setpriv");
    powerless.arg("--bounding-set=-bpf,-sys_admin").arg(sidecar()).arg("doctor").envs(variables);

    let report = powerless.run().expect_code(1).stdout;
    for (name, mend) in [
        ("kernel", "run it with sudo"),
        ("config", "did you mean \"memory\"?"),
        ("state", "chmod o-w"),
        ("engine", "start Docker, or set DOCKER_HOST"),
    ] {
        let next =
            report.lines().skip_while(|line| !line.starts_with(&format!("FAILED   {name}"))).nth(1);
        assert!(next.is_some_and(|line| line.contains(mend)), "{name} in:\n{report}");
    }
    assert!(
        report.contains("untried  probes") && report.ends_with("4 checks failed.\n"),
        "{report}"
    );
    assert_eq!(fs::read_dir(daemon.state_dir()).unwrap().count(), 0);
}
