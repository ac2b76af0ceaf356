//! The image, started with the manual's own command.

use sidecar_tests::*;

use crate::engines::{IMAGE, SystemEngine};
use crate::machine::{brought, root};
use crate::unit::purge;

const PAGE: &str = include_str!("../../../docs/first-steps/install.md");

#[test]
fn with_bpf_and_perfmon_in_place_of_sys_admin_it_pauses_a_container() {
    purge();
    let docker = SystemEngine::docker();
    docker.ask(&format!("load --input {}", brought("image.tar"))).success();
    let command = &PAGE[PAGE.find("docker run -d --name sidecar").unwrap()..];
    let command = command.split_once("\ndocker exec").unwrap().0;
    root(&command.replace("SYS_ADMIN", "BPF --cap-add PERFMON")).success();
    wait_until("the daemon to be ready", || docker.ask("logs sidecar").stderr.contains("ready"));

    docker.run("agent-1", &format!("--detach {IMAGE} workload sleep 900")).success();
    wait_until("it to be watched", || docker.ask("exec sidecar sidecar status agent-1").code == 0);
    let status = docker.ask("exec sidecar sidecar status --json agent-1").json();
    assert_eq!(status["sandboxes"][0]["coverage"]["files"], "refused", "{status}");
    for (action, state) in [("pause", "paused"), ("resume", "running")] {
        docker.ask(&format!("exec sidecar sidecar {action} agent-1")).success();
        assert_eq!(docker.state("agent-1"), state);
    }
    docker.ask("stop sidecar").success();
    assert_eq!(root("find /sys/fs/bpf -type f -path '*/sidecar/*'").success(), "");
}
