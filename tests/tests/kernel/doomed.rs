//! The notice for a denial that kills, and that waiting for it weakens nothing.

use std::os::unix::process::CommandExt;

use serde_json::json;
use sidecar_tests::*;

use crate::sandboxes;

/// Runs `script` with the workload as `$0`, and returns all that it printed to its one pipe.
fn piped(cgroup: &TestCgroup, script: &str) -> String {
    let mut shell = cgroup.command("/bin/sh");
    shell.args(["-c", &format!("{{ {script}; }} 2>&1 | cat")]).arg(workload());
    shell.process_group(0).run().success()
}

#[test]
fn a_killed_process_is_told_why_and_its_parent_sees_no_stop() {
    for sandbox in sandboxes("watched", "told") {
        let key = sandbox.file("vault/secrets/key");
        let job = |steps: &str| {
            let output = piped(&sandbox.cgroup, &format!("$0 job $0 {steps}"));
            let (told, status) = output.split_once('\n').unwrap_or(("", &output));
            assert_eq!(status.trim(), "job: status 9", "{output}");
            told.to_owned()
        };
        let told = job("print --force");
        assert!(told.starts_with("sidecar: ") && told.contains("\"lines\""), "{told}");
        assert!(told.contains("tried to run `"), "{told}");
        if !sandbox.refuses {
            let told = job(&format!("read {key}"));
            assert!(
                told.contains(&format!("(rule \"secrets\"): it tried to read {key}")),
                "{told}"
            );
            sandbox.hits(1, json!({"rule": "secrets", "enforcement": "killed"}));
        }
    }
}

#[test]
fn a_parent_that_waits_for_one_of_two_children_sees_that_ones_end() {
    for sandbox in sandboxes("watched", "siblings") {
        let output = piped(&sandbox.cgroup, "$0 job-by-waitid $0 print --force");
        let killed = format!("job: code {}, status {}", libc::CLD_KILLED, libc::SIGKILL);
        assert!(output.starts_with("sidecar: ") && output.trim().ends_with(&killed), "{output}");
    }
}

#[test]
fn a_doomed_process_that_is_continued_makes_no_further_syscall() {
    for sandbox in sandboxes("watched", "continued") {
        // The workload's next syscall after the denied one writes to its standard output.
        let script = "while :; do kill -CONT 0; done &
            for _ in $(seq 20); do \"$0\" syscall sched_getscheduler 1; echo $?; done; kill $!";
        let output = piped(&sandbox.cgroup, script);
        assert_eq!(output.lines().filter(|&line| line == "137").count(), 20, "{output}");
        assert!(!output.contains("syscall: 1 made"), "{output}");
    }
}

#[test]
fn a_process_is_killed_at_once_while_the_daemon_is_stopped_or_dead() {
    let cgroup = TestCgroup::new("untold");
    let config = format!(
        "[[profile]]\nname = 'untold'\nmatch.cgroups = ['{}']\n\
         rule = [{{ name = 'lines', command = 'workload print*', deny = true }}]",
        cgroup.relative_path()
    );
    let mut daemon = Daemon::new().config(&config).start();
    let is_told = || {
        let output = piped(&cgroup, "$0 print; echo $?");
        assert!(output.trim().ends_with("137"), "{output}");
        output.starts_with("sidecar: ")
    };
    wait_until("a notice", is_told);

    daemon.signal(libc::SIGSTOP);
    let stat = format!("/proc/{}/stat", daemon.pid());
    wait_until("the daemon to stop", || std::fs::read_to_string(&stat).unwrap().contains(") T "));
    assert!(!is_told());
    daemon.signal(libc::SIGCONT);
    wait_until("a notice", is_told);

    daemon.crash();
    assert!(!is_told());
    daemon.run(&["unload"]).success();
}
