//! The real Podman, through its Docker-compatible service.

use std::any::Any;
use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use sidecar::model::RunState;
use sidecar::sandbox::Hierarchy;
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, conform, whole};

pub struct Podman {
    pub service: Process,
    host: PrivateHost,
}

fn client(host: &PrivateHost) -> Command {
    let mut podman = host.command("podman");
    for folder in ["root", "runroot", "tmpdir", "network-config-dir"] {
        podman.arg(format!("--{folder}={}", host.files().join(folder)));
    }
    podman.args(["--cgroup-manager=cgroupfs", "--events-backend=file", "--runtime=runc"]);
    podman
}

impl Podman {
    pub fn new() -> Self {
        let host = PrivateHost::new();
        client(&host).args(["import", &host.image_files(), "agent"]).run().success();
        let socket = host.files().join("podman.sock");
        let service = client(&host)
            .args(["system", "service", "--time=0", &format!("unix://{socket}")])
            .start();
        wait_until("Podman to listen", || UnixStream::connect(&socket).is_ok());
        Self { service, host }
    }

    pub fn socket(&self) -> String {
        self.host.files().join("podman.sock")
    }

    pub fn table(&self) -> String {
        format!("[[engine]]\nkind = 'podman'\nsocket = '{}'\n", self.socket())
    }

    /// `podman run`, below the cgroups in which a rootless container would lie.
    pub fn run(&self, name: &str) -> Command {
        let parent = self.host.cgroup("user.slice/user-1000.slice/user@1000.service/podman");
        let mut run = client(&self.host);
        run.args([
            "run",
            "--name",
            name,
            "--cgroup-parent",
            &parent,
            "--network=none",
            "--pull=never",
        ]);
        run.args([
            "--memory=512m",
            "--pids-limit=512",
            "--ulimit=nofile=1024",
            "--ulimit=nproc=4096",
        ]);
        run
    }
}

impl Kind for Podman {
    fn config(&self) -> String {
        format!(
            "{}[[profile]]\nname = 'agent'\nmatch = {{ images = 'localhost/agent' }}\n{LIMITS}",
            self.table()
        )
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        let mut run = self.run(name);
        run.args(["--detach", "--volume", &format!("{}:/shared", shared.join("")), "agent"]);
        Box::new(run.args(["sh", "-c", AGENT, &format!("/shared/{name}")]).run().success())
    }

    fn is_paused(&self, name: &str) -> Option<bool> {
        Some(
            client(&self.host)
                .args(["inspect", "--format={{.State.Paused}}", name])
                .run()
                .success()
                == "true",
        )
    }
}

#[test]
fn podman_conforms() {
    conform(&Podman::new(), whole());
}

#[test]
fn a_scope_whose_child_crun_has_frozen_is_paused() {
    let (scope, hierarchy) = (TestCgroup::new("libpod-a.scope"), Hierarchy::find().unwrap());
    let (cgroup, child) =
        (hierarchy.open(scope.path()).unwrap(), format!("{}/container", scope.path()));
    fs::create_dir(&child).unwrap();
    let [inside, beside] = [(); 2].map(|()| scope.start(&["sleep", "900"]));
    fs::write(format!("{child}/cgroup.procs"), inside.pid().to_string()).unwrap();
    fs::write(format!("{child}/cgroup.freeze"), "1").unwrap();
    wait_until("the child to freeze", || {
        scope.read("container/cgroup.events").contains("frozen 1")
    });
    assert_eq!(cgroup.state(), RunState::Running);
    drop(beside);
    assert_eq!(cgroup.state(), RunState::Paused);
    cgroup.thaw().unwrap();
    assert_eq!(cgroup.state(), RunState::Running);
}
