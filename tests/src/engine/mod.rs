//! A private Docker engine, which shares no network, mount, cgroup or containerd with the host's.

mod container;
pub(crate) mod image;
mod network;
mod proxy;

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{io, thread};

pub use self::container::{Container, Plan};
pub use self::network::PacketCounter;
pub(crate) use self::network::start_dnsmasq;
pub use self::proxy::{Fault, FaultProxy};
use crate::programs::installed;
use crate::wait::wait_timeout;
use crate::{Output, Process, Response, Run, Scratch, http, sys, wait_until};

/// A running dockerd that holds [`Engine::IMAGE`]. Dropping it ends its containers.
pub struct Engine {
    dockerd: Option<Process>,
    runtimes: serde_json::Value,
    network: File,
    mounts: File,
    // Last, so that the engine's mounts are let go before its folder is removed.
    scratch: Scratch,
}

impl Engine {
    /// The test image: busybox, `workload` and `workload32` in `/bin`, and `/etc/passwd`.
    pub const IMAGE: &str = "sidecar-test:latest";

    /// Starts one, and waits until it can run containers.
    #[track_caller]
    pub fn start() -> Self {
        Self::with_runtimes(serde_json::json!({}))
    }

    /// The same with more `runtimes`, as `daemon.json` lists them.
    #[track_caller]
    pub fn with_runtimes(runtimes: serde_json::Value) -> Self {
        let scratch = Scratch::new();
        let (network, mounts) = thread::spawn(make_namespaces)
            .join()
            .expect("making namespaces cannot panic")
            .expect("making the engine's namespaces");
        let mut engine = Self { scratch, dockerd: None, runtimes, network, mounts };
        engine.prepare_network();
        engine.restart();
        engine.import(Self::IMAGE, &image::assemble(&engine.scratch));
        engine
    }

    /// Stops dockerd. Its containers run on, as under `--live-restore`.
    #[track_caller]
    pub fn stop(&mut self) {
        if let Some(mut dockerd) = self.dockerd.take() {
            dockerd.signal(libc::SIGTERM);
            dockerd.wait();
        }
    }

    /// Stops dockerd if it runs, and starts it again.
    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        let config = serde_json::json!({
            "hosts": [self.host()],
            "data-root": self.scratch.join("data"),
            "exec-root": self.scratch.join("exec"),
            "pidfile": self.scratch.join("pid"),
            "cgroup-parent": self.cgroup_parent("containers"),
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "runtimes": self.runtimes,
            "live-restore": true,
            "log-level": "warn",
            "bip": format!("{}/16", Self::GATEWAY),
            "dns": [Self::GATEWAY],
            "ipv6": true,
            "fixed-cidr-v6": network::SUBNET_V6,
        });
        let config = self.scratch.write("daemon.json", config.to_string());
        let mut dockerd = self.command(installed("dockerd"));
        sys::start_in_namespace(&mut dockerd, &self.mounts);
        let mut dockerd = dockerd.args(["--config-file", &config]).start();
        wait_until("dockerd to answer", || {
            assert!(dockerd.is_running(), "dockerd ended:\n{}", dockerd.stderr());
            get(&self.socket(), "/_ping").is_ok_and(|response| response.status == 200)
        });
        self.dockerd = Some(dockerd);
    }

    /// The path of its socket.
    pub fn socket(&self) -> String {
        self.scratch.join("docker.sock")
    }

    /// Its `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}", self.socket())
    }

    /// A value for `--cgroup-parent` that is cleaned up with the engine. The default is the one
    /// named `containers`.
    pub fn cgroup_parent(&self, name: &str) -> String {
        self.scratch.cgroup(name)
    }

    /// A folder for the test's files, such as volumes, which goes when the engine does.
    pub fn files(&self) -> &Scratch {
        &self.scratch
    }

    /// The Docker client, pointed at this engine.
    pub fn client(&self) -> Command {
        client(&self.socket())
    }

    /// Runs `docker ARGUMENTS` to its end.
    #[track_caller]
    pub fn docker(&self, arguments: &[&str]) -> Output {
        self.client().args(arguments).run()
    }

    /// Makes the image `name` from the folder `root`.
    #[track_caller]
    pub fn import(&self, name: &str, root: &Path) {
        let archive = tempfile::NamedTempFile::new_in(self.scratch.path()).expect("making a file");
        Command::new("tar")
            .arg("-cf")
            .arg(archive.path())
            .arg("-C")
            .arg(root)
            .arg(".")
            .run()
            .success();
        self.client().arg("import").arg(archive.path()).arg(name).run().success();
    }

    /// Begins to describe the container `name`.
    pub fn container(&self, name: &str) -> Plan {
        Plan::new(self.socket(), name)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Some(dockerd) = self.dockerd.as_ref().filter(|_| thread::panicking()) {
            let errors = dockerd.stderr();
            let lines: Vec<_> =
                errors.lines().filter(|line| line.contains("level=error")).collect();
            eprintln!("---- dockerd's errors\n{}", lines.join("\n"));
        }
    }
}

fn client(socket: &str) -> Command {
    let mut docker = Command::new(installed("docker"));
    docker.stdin(Stdio::null()).env_clear().env("DOCKER_HOST", format!("unix://{socket}"));
    // The user's own config could name another engine.
    docker.env("DOCKER_CONFIG", format!("{socket}.config"));
    docker
}

fn get(socket: &str, path: &str) -> io::Result<Response> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(wait_timeout()))?;
    http::get(stream, "docker", path)
}

/// Moves the calling thread into new namespaces, and returns what keeps them alive.
pub(crate) fn make_namespaces() -> io::Result<(File, File)> {
    sys::unshare_network_and_mounts()?;
    // dockerd adopts any containerd that it finds in /run, and writes a key to /etc/docker.
    sys::mount_tmpfs(c"/run")?;
    if fs::exists("/etc/docker")? {
        sys::mount_tmpfs(c"/etc/docker")?;
    }
    Ok((File::open("/proc/thread-self/ns/net")?, File::open("/proc/thread-self/ns/mnt")?))
}
