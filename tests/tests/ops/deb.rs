//! The `.deb`, from its install to its purge.

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::machine::Machine;
use crate::packaged;

const RULES: &str = r#"
[[profile]]
name = "coder"
snapshot = true
gateway = { inspect = ["127.0.0.1:8080"] }
rule = [
    { name = "calls", request = "* 127.0.0.1/**", deny = true },
    { name = "users", open = "/etc/passwd", level = "critical" },
    { name = "groups", open = "/etc/group", deny = true },
]
"#;

fn wait_until_ready(machine: &Machine) {
    wait_until("the unit's daemon to be ready", || machine.run("sidecar status --ready").code == 0);
}

fn agent_status(machine: &Machine) -> Value {
    machine.run("sidecar status --json agent").expect_code(0).json()["sandboxes"][0].take()
}

#[test]
fn installed_it_pauses_a_container_from_its_hardened_unit_and_is_upgraded_and_purged() {
    let (engine, machine) = (Engine::start(), Machine::boot());
    let install = format!(
        "dpkg --no-triggers --force-unsafe-io --install {}",
        packaged(if cfg!(target_arch = "aarch64") { "arm64.deb" } else { "amd64.deb" })
    );
    let settings =
        format!("DOCKER_HOST={}\nSIDECAR_FLAGS=--listen 127.0.0.1:{}", engine.host(), free_port());
    machine.run(&format!("echo '{settings}' > /etc/default/sidecar; {install}")).success();
    wait_until_ready(&machine);

    let verified = machine
        .run("systemd-analyze verify /usr/lib/systemd/system/sidecar.service")
        .expect_code(0);
    assert!(!verified.stderr.contains("sidecar"), "{}", verified.stderr);
    let shipped = "test -L /etc/systemd/system/multi-user.target.wants/sidecar.service
        test -f /usr/share/sidecar/dashboards/fleet.json
        test -f /usr/share/sidecar/dashboards/spend.json
        zgrep -q accept /usr/share/man/man1/sidecar-resume.1.gz
        bash -ec '. /usr/share/bash-completion/completions/sidecar
            COMP_WORDS=(sidecar doc) COMP_CWORD=1; _sidecar sidecar doc sidecar; echo $COMPREPLY'";
    assert_eq!(machine.run(shipped).success(), "doctor");
    let pid = || machine.run("systemctl show --value --property MainPID sidecar").success();
    let first = pid();
    let process = std::fs::read_to_string(format!("/proc/{first}/status")).unwrap();
    for line in ["CapEff:\t000000c0002810e5", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(process.contains(line), "{line} in {process}");
    }
    assert!(std::fs::write(format!("/proc/{first}/root/etc/sidecar/new"), "").is_err());

    let show = |groups| format!("setpriv --reuid 65534 --regid 65534 {groups} sidecar log show");
    assert!(machine.run(&show("--groups sidecar")).success().contains("started"));
    assert!(machine.run(&show("--clear-groups")).expect_code(1).stderr.contains("group sidecar"));

    // As another user than root, the agent can be measured and let go only with the unit's capabilities.
    machine
        .run(&format!("echo '{RULES}' >> /etc/sidecar/sidecar.toml; systemctl reload sidecar"))
        .success();
    let agent =
        engine.container("agent").label("sidecar.profile", "coder").flags(&["--user", "65534"]);
    let work = engine.files().write("project/work", "mine");
    std::os::unix::fs::chown(engine.files().join("project"), Some(65534), None).unwrap();
    let agent = agent.volume(&engine.files().join("project"), "/work").start(&[
        "workload",
        "wait-for",
        "/tmp/go",
        "+",
        "read",
        "/etc/passwd",
        "+",
        "print",
        "ran on",
        "+",
        "sleep",
        "900",
    ]);
    wait_until("its disk I/O to be measured", || {
        agent_status(&machine)["signals"]["disk_written"].is_object()
    });
    agent.exec(&["workload", "get", "127.0.0.1:8080", "/", "+", "unlink", "/work/work"]);
    wait_until("a refused request", || {
        machine.run("sidecar log show --kind request").success().contains("403")
    });
    agent.exec(&["workload", "create", "/tmp/go"]);
    agent.wait_for_state("paused");
    wait_until("the pause to be checked", || agent_status(&machine)["contained"] == true);
    assert!(machine.run("sidecar undo agent --yes").success().contains("Restored 1 path"));
    assert_eq!(std::fs::read_to_string(work).unwrap(), "mine");

    machine.run(&install).success();
    assert_ne!(pid(), first);
    assert!(
        machine
            .run("sidecar log show --kind daemon")
            .success()
            .contains("the probes go on enforcing")
    );
    wait_until_ready(&machine);
    assert!(contains(&agent_status(&machine), &json!({"breaker": "open", "cause": "users"})));
    machine.run("sidecar resume agent").success();
    agent.wait_for_line("ran on");
    assert_ne!(agent.exec(&["workload", "read", "/etc/group"]).code, 0);

    let pinned = "find /sys/fs/bpf/sidecar -name SANDBOXES";
    assert_ne!(machine.run(pinned).success(), "");
    machine
        .run("sidecar pause agent; dpkg --no-triggers --force-unsafe-io --purge sidecar")
        .success();
    assert_eq!(agent.state(), "running");
    agent.exec(&["workload", "read", "/etc/group"]).success();
    let left = "find /etc/systemd/system /usr/bin -name 'sidecar*'; find /sys/fs/bpf/sidecar /etc/sidecar -type f 2>&- || true";
    assert_eq!(machine.run(left).success(), "");
    machine.run(&format!("{} log verify", sidecar().display())).success();
}
