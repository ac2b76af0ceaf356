//! Pinned probes on every kernel, and from one tier to the other.

use serde_json::json;
use sidecar_tests::*;

#[test]
fn denials_outlive_a_daemon_and_the_next_takes_over_on_its_own_tier() {
    let cgroup = TestCgroup::new("pinned");
    let config = |tier: &str| {
        format!(
            "daemon.tier = '{tier}'\n[[profile]]\nname = 'pinned'\nmatch = {{ cgroups = ['{}'] }}\ndefault_rules = false\n\
             rule = [{{ name = 'vault', open = '**/vault', deny = true }}, {{ name = 'out', connect = '*', deny = true }}]",
            cgroup.relative_path()
        )
    };
    let key = cgroup.files().write("vault", "secret");
    let mut daemon = Daemon::new().config(&config("auto")).start();
    let lsm = daemon.run(&["status", "--json"]).json()["tier"] == "lsm";
    assert!(lsm || !crate::must_have_lsm());
    daemon.crash();
    cgroup.run(&["read", &key]).expect_code(if lsm { libc::EPERM } else { Output::KILLED });
    cgroup.run(&["tcp", "127.0.0.2:9"]).expect_code(libc::EPERM);

    daemon.write_config(&config("portable"));
    daemon.restart();
    daemon.wait_for_record(
        json!({"rule": "vault", "enforcement": if lsm { "refused" } else { "killed" }}),
    );
    cgroup.run(&["syscall", "getppid", "500", "+", "read", &key]).expect_code(Output::KILLED);
    cgroup.run(&["tcp", "127.0.0.2:9"]).expect_code(libc::EPERM);
    wait_until("each call to be counted once", || {
        daemon.run(&["status", "--json"]).json()["sandboxes"][0]["syscalls"]["getppid"] == 500
    });
    daemon.crash();
    daemon.run(&["unload"]).success();
    assert_eq!(cgroup.run(&["read", &key]).success(), "secret");
}
