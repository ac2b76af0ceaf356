//! Kernels and hosts that cannot be had here. Each test changes, for one process, what sets such a host apart.

use std::fs;
use std::process::Command;

use serde_json::json;
use sidecar_tests::*;

use crate::hosts::small_disk;
use crate::*;

const RHEL_9: &str = "5.14.0-570.12.1.el9_6.x86_64";
const BTF: &str = "/sys/kernel/btf/vmlinux";

/// `sidecar`, behind the `wrappers`, on a kernel that calls itself `release`.
fn sidecar_on(daemon: &Daemon, release: &str, wrappers: &[&str]) -> Command {
    let names = ["Linux", "host", release].map(|name| format!("{name:\0<65}")).concat();
    let names: String = names.bytes().map(|byte| format!("{byte:02x}")).collect();
    let (plain, mut command) = (daemon.command(&[]), daemon.files().command("env"));
    command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(wrappers).arg(installed("strace")).args(["-qq", "-o", "/dev/null", "-e"]);
    command.arg(format!("inject=uname:poke_exit=@arg1={names}")).arg(sidecar());
    command
}

#[test]
fn an_early_kernel_with_ebpf_backported_runs_the_probes() {
    let report = sidecar_on(&Daemon::new(), RHEL_9, &[]).args(["doctor", "--json"]).run().json();
    let checks = report["checks"].as_array().unwrap();
    let kernel = json!({"name": "kernel", "detail": format!("Linux {RHEL_9}, with BTF")});
    let passed =
        ["probes", "deny-connect", "pause"].map(|name| json!({"name": name, "verdict": "ok"}));
    for check in passed.iter().chain([&kernel]) {
        assert!(checks.iter().any(|one| contains(one, check)), "{check} in {report:#}");
    }
}

#[test]
fn an_early_kernel_without_it_is_refused_for_what_it_lacks() {
    let (daemon, mut types) = (Daemon::new(), fs::read(BTF).unwrap());
    let name = b"\0bpf_mem_alloc\0";
    if let Some(at) = types.windows(name.len()).position(|window| window == name) {
        types[at + 1] = b'x';
    }
    let script =
        format!(r#"mount --bind {} {BTF} && exec "$@""#, daemon.files().write("btf", types));
    let wrappers = ["unshare", "--mount", "sh", "-c", &script, "sh"];
    let refusal = sidecar_on(&daemon, "5.19.0", &wrappers).arg("watch").run().expect_code(1).stderr;
    assert!(refusal.contains("Linux 5.19.0 lacks bpf_mem_alloc,"), "{refusal}");
}

#[test]
fn a_nested_pid_namespace_is_refused_with_advice_that_can_help() {
    let daemon = Daemon::new();
    for (release, first_process, advice) in [
        ("6.6.87.2-microsoft-standard-WSL2", "systemd", "WSL runs each distribution"),
        ("5.15.167.4-microsoft-standard-WSL2", "sh", "WSL runs each distribution"),
        ("6.12.0", "systemd", "this machine is itself a container"),
        ("6.12.0", "sh", "--pid=host"),
    ] {
        let script = format!(r#"printf {first_process} >/proc/1/comm; "$@"; exit"#);
        let wrappers = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", &script, "sh"];
        let refusal =
            sidecar_on(&daemon, release, &wrappers).arg("watch").run().expect_code(1).stderr;
        assert!(refusal.contains(advice), "{refusal}");
        assert_eq!(refusal.contains("--pid=host"), advice == "--pid=host", "{refusal}");
    }
}

/// The kernel thread that journals the test's own disk stands in for KVM's, which newer kernels do not have.
#[test]
fn a_pause_is_done_and_holds_though_a_kernel_thread_keeps_the_cgroup_from_reading_frozen() {
    let (cgroup, files) = (TestCgroup::new("agent"), Scratch::new());
    let (holder, _) = small_disk(&files);
    let mounts = fs::read_to_string(format!("/proc/{}/mounts", holder.pid())).unwrap();
    let mount = mounts.lines().find(|line| line.contains(&files.join("disk"))).unwrap();
    let device = mount.split(' ').next().unwrap().trim_start_matches("/dev/");
    let thread = fs::read_to_string(format!("/sys/fs/ext4/{device}/journal_task")).unwrap();
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    let _spinner = cgroup.start(&["spin", "600"]);
    fs::write(format!("{}/cgroup.procs", cgroup.path()), thread).unwrap();
    // The thread ends with the disk, and until then the cgroup cannot be removed.
    let _holder = holder;

    let mut process = trip(&cgroup);
    let pause = daemon.wait_for_record(json!({"kind": "response", "action": "pause"}));
    assert!(pause["outcome"] == "done" && !cgroup.is_frozen(), "{pause}");
    let used = cgroup.read("cpu.stat");
    daemon.restart();
    assert_eq!(status(&daemon)["sandboxes"][0]["state"], "paused");
    assert_eq!(cgroup.read("cpu.stat").lines().nth(1), used.lines().nth(1));
    daemon.run(&["resume", "agent"]).success();
    assert_eq!(process.wait().success(), "went on");
    assert_eq!(status(&daemon)["sandboxes"][0]["state"], "running");
    assert_eq!(daemon.records(json!({"outcome": "failed"})), [] as [Value; 0]);
}
