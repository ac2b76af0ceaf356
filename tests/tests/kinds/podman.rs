//! The real Podman, through its Docker-compatible service.

use std::any::Any;
use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};
use sidecar::sandbox::Hierarchy;
use sidecar_core::model::RunState;
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, conform, status_of, whole};
use crate::session::Session;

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

fn table(socket: &str) -> String {
    format!("[[engine]]\nkind = 'podman'\nsocket = '{socket}'\n")
}

fn config(socket: &str) -> String {
    format!(
        "{}[[profile]]\nname = 'agent'\nmatch = {{ images = 'localhost/agent' }}\n{LIMITS}",
        table(socket)
    )
}

fn start_agent(mut run: Command, name: &str, shared: &Scratch) -> Box<dyn Any> {
    run.args(["--detach", "--volume", &format!("{}:/shared", shared.join("")), "agent"]);
    Box::new(run.args(["sh", "-c", AGENT, &format!("/shared/{name}")]).run().success())
}

fn is_paused(mut client: Command, name: &str) -> Option<bool> {
    Some(client.args(["inspect", "--format={{.State.Paused}}", name]).run().success() == "true")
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
        table(&self.socket())
    }

    /// `podman run`, with its limits.
    pub fn run(&self, name: &str) -> Command {
        self.run_on("none", name)
    }

    fn run_on(&self, network: &str, name: &str) -> Command {
        let (parent, mut run) = (self.host.cgroup("podman"), client(&self.host));
        run.args([
            "run",
            "--name",
            name,
            "--cgroup-parent",
            &parent,
            "--network",
            network,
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
        config(&self.socket())
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        start_agent(self.run(name), name, shared)
    }

    fn is_paused(&self, name: &str) -> Option<bool> {
        is_paused(client(&self.host), name)
    }
}

#[test]
fn podman_conforms() {
    conform(&Podman::new(), whole());
}

/// A user's own Podman, started by its socket unit, with crun and systemd's scopes.
struct Rootless(Session);

impl Kind for Rootless {
    fn config(&self) -> String {
        config(&self.0.files().join("run/podman/podman.sock"))
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        // The session has the limits, and hands no controller down.
        let run = ["podman", "run", "--name", name, "--network=none", "--pids-limit=0"];
        start_agent(self.0.command(&run), name, shared)
    }

    fn is_paused(&self, name: &str) -> Option<bool> {
        is_paused(self.0.command(&["podman"]), name)
    }
}

#[test]
fn rootless_podman_conforms_and_denies_from_the_first_instruction() {
    let (session, host) = (Session::start(), PrivateHost::new());
    session.command(&["podman", "import", &host.image_files(), "agent"]).run().success();
    session.command(&["systemctl", "--user", "start", "podman.socket"]).run().success();
    let rootless = Rootless(session);
    let mut daemon = conform(&rootless, whole());

    let rule = "\nrule = [{ name = 'discard', connect = '*:9', deny = true }]";
    daemon.write_config(&(rootless.config() + rule));
    let podman = |words: &str| rootless.0.command(&words.split(' ').collect::<Vec<_>>()).run();
    podman(
        "podman create --name caller --network=none --pids-limit=0 agent workload tcp 127.0.0.1:9",
    )
    .success();
    // A start can overtake the news of a container, so the daemon is given time to list it.
    daemon.restart();
    podman("podman start --attach caller").expect_code(libc::EPERM);
    assert_eq!(daemon.records(json!({"rule": "host-escape"})), [] as [Value; 0]);
}

#[test]
fn no_rule_is_applied_to_the_runsc_that_podman_runs() {
    let podman = Podman::new();
    let rule = "\nrule = [{ name = 'runtimes-own', syscall = ['ptrace', 'mount', 'seccomp'], deny = true }]";
    let daemon = Daemon::new().config(&(podman.config() + rule)).start();
    let mut run = podman.run("boxed");
    run.args([
        "--runtime=runsc",
        "--runtime-flag=network=none",
        "--detach",
        "agent",
        "sleep",
        "900",
    ]);
    run.run().success();
    assert_eq!(status_of(&daemon, "boxed")["shortfalls"]["runtimes-own"], "cannot_apply");
    daemon.run(&["pause", "boxed"]).success();
    assert_eq!(podman.is_paused("boxed"), Some(true));
    daemon.run(&["kill", "boxed"]).success();
    assert_eq!(daemon.records(json!({"rule": "runtimes-own"})), [] as [Value; 0]);
}

#[test]
fn podmans_containers_are_denied_their_first_act_by_any_name_of_their_image() {
    let podman = Podman::new();
    let run = |words: &[&str]| client(&podman.host).args(words).run().success();
    run(&["tag", "agent", "alias"]);
    let [id, digest] = ["{{.Id}}", "localhost/alias@{{.Digest}}"]
        .map(|format| run(&["image", "inspect", "--format", format, "agent"]));
    let rule = "\nrule = [{ name = 'secret', open = '/etc/passwd', deny = true }]";
    let daemon = Daemon::new().config(&(podman.config() + rule)).start();
    for (number, image) in ["agent", "alias", &id, &digest].repeat(2).into_iter().enumerate() {
        let mut read = podman.run(&format!("reader-{number}"));
        let output = read.args([image, "workload", "read", "/etc/passwd"]).run();
        assert!(output.code != 0 && !output.stdout.contains("root"), "{output:?}");
    }
    let ulimits = ["nofile", "nproc"].map(|name| json!({"Name": name, "Soft": 1024, "Hard": 1024}));
    let host = json!({
        "NetworkMode": "none", "Memory": 512 << 20, "PidsLimit": 512, "Ulimits": ulimits,
        "CgroupParent": podman.host.cgroup("podman"),
    });
    let body = json!({"Image": id, "Cmd": ["workload", "read", "/etc/passwd"], "HostConfig": host});
    for number in 0..12 {
        let post = |path: &str, body: &str| Engine::post(&podman.socket(), path, body);
        post(&format!("/containers/create?name=api-{number}"), &body.to_string());
        post(&format!("/containers/api-{number}/start"), "");
    }
    let hits = daemon.wait_for_records(20, json!({"rule": "secret"}));
    assert!(hits.iter().all(|hit| hit["enforcement"] != "reported"), "{hits:#?}");
}

/// Stands in for Podman 5, which fills the files after the runtime's `create`. This one is made slow to do so, and to
/// report a start.
const LATE_RUNC: &str = r#"#!/bin/sh
for id; do :; done
case " $* " in
*" create "*)
    folder=$(echo "${0%/*}"/runroot/*-containers/"$id"/userdata)
    files=$(find "$folder" -name resolv.conf -o -name hosts)
    for file in $files; do cp "$file" "$file.filled"; : >"$file"; done
    /usr/sbin/runc "$@" && sleep 0.2 || exit
    for file in $files; do cat "$file.filled" >"$file"; done
    echo 127.0.0.8 given.test >>"$folder/hosts" ;;
*" start "*) /usr/sbin/runc "$@" && sleep 0.2 ;;
*) exec /usr/sbin/runc "$@" ;;
esac
"#;

#[test]
fn name_files_are_read_once_podman_has_filled_them_and_never_once_the_workload_has() {
    let podman = Podman::new();
    let script = LATE_RUNC.replace("/usr/sbin/runc", installed("runc").to_str().unwrap());
    let runtime = podman.host.files().write("late-runc", script);
    podman.host.shell(&format!("chmod +x {runtime}"));
    let _resolver = podman.host.resolver("127.0.0.54", &["--host-record=api.test,127.0.0.7"]);
    let server = podman.host.command(workload()).args(["listen-tcp", "0.0.0.0:80"]).start();
    server.wait_for_line("listening on");

    for (name, network, keys) in [
        ("denied", "host", "deny = true"),
        ("critical", "host", "level = 'critical'"),
        ("offline", "none", "deny = true"),
        ("unheld", "none", "level = 'warning'"),
    ] {
        let rule =
            format!("\nrule = [{{ name = 'egress', connect = '*', except = '*.test', {keys} }}]");
        let config =
            podman.config().replace("images = 'localhost/agent'", &format!("names = '{name}*'"));
        let daemon = Daemon::new().config(&(config + &rule)).start();
        let (mut run, mut honest) = (podman.run_on(network, name), "try reach given.test:80");
        if network == "host" {
            run.arg("--dns=127.0.0.54");
            honest = "reach api.test:80 + reach given.test:80";
        }
        let script = format!(
            "echo 127.0.0.9 own.test >>/etc/hosts; workload {honest} && sleep 0.6 && workload try reach own.test:80"
        );
        run.args(["--runtime", &runtime, "--detach", "agent", "sh", "-c", &script]).run().success();
        daemon.wait_for_record(json!({"rule": "egress", "address": "127.0.0.9", "domain": null}));
        let mut hits = daemon.records(json!({"kind": "alert", "rule": "egress"}));
        // A file that an unheld workload has changed before the daemon comes to it is not believed at all.
        hits.retain(|hit| name != "unheld" && hit["address"] != "127.0.0.9");
        assert_eq!(hits, [] as [Value; 0]);
    }
}

#[test]
fn a_container_that_joins_anothers_network_as_in_a_pod_has_that_ones_resolver() {
    let podman = Podman::new();
    let _resolver = podman.host.resolver("127.0.0.54", &["--host-record=api.test,127.0.0.7"]);
    let server = podman.host.command(workload()).args(["listen-tcp", "0.0.0.0:80"]).start();
    server.wait_for_line("listening on");
    let config = podman.config().replace("images = 'localhost/agent'", "names = 'member'");
    let rule = "\nrule = [{ name = 'egress', connect = '*', except = '*.test', deny = true }]";
    let daemon = Daemon::new().config(&(config + rule)).start();

    let mut owner = podman.run_on("host", "owner");
    owner
        .args(["--dns=127.0.0.54", "--detach", "agent", "workload", "sleep", "900"])
        .run()
        .success();
    let steps = "agent workload reach api.test:80 + try tcp 127.0.0.9:80";
    podman.run_on("container:owner", "member").args(steps.split(' ')).run().success();
    let first = daemon.wait_for_record(json!({"kind": "alert", "rule": "egress"}));
    assert_eq!(first["address"], "127.0.0.9");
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
