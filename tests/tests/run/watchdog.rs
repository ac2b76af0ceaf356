//! Nothing runs on unwatched after a run is killed.

use std::path::Path;

use sidecar_tests::{Daemon, Engine, Run, cgroup_root, wait_until};

#[test]
fn all_that_a_command_started_ends_when_its_run_is_killed() {
    let daemon = Daemon::new();
    let script = "setsid sleep 100 & grep ^0:: /proc/self/cgroup; wait";
    let mut run = daemon.command(&["run", "--user", "nobody", "--", "sh", "-c", script]).start();
    let cgroup = run.wait_for_line("0::").replace("0::", &cgroup_root().to_string_lossy());
    assert!(Path::new(&cgroup).exists());
    run.signal(libc::SIGKILL);
    run.wait();
    wait_until("its cgroup to be emptied and removed", || !Path::new(&cgroup).exists());
}

#[test]
fn a_container_ends_when_its_run_is_killed() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine);
    let words = ["run", "--image", Engine::IMAGE, "--", "sh", "-c", "echo up; sleep 600"];
    let mut run = daemon.command(&words).start();
    run.wait_for_line("up");
    run.signal(libc::SIGKILL);
    wait_until("it to stop", || engine.docker(&["ps", "--quiet"]).success().is_empty());
}
