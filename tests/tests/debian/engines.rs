//! The guest's own engines, as Debian sets them up.

use std::fs;
use std::sync::LazyLock;

use sidecar_tests::*;

use crate::machine::{root, start_resolver, user};

/// The test image, under the name that the manual uses.
pub const IMAGE: &str = "busybox";

/// An engine that has [`IMAGE`]. Dropping it removes its containers.
pub struct SystemEngine {
    client: &'static str,
    socket: &'static str,
    shell: fn(&str) -> Output,
}

impl SystemEngine {
    pub fn docker() -> Self {
        Self { client: "docker", socket: "/run/docker.sock", shell: root }.with_image()
    }

    pub fn podman() -> Self {
        root("systemctl start podman.socket").success();
        Self { client: "podman", socket: "/run/podman/podman.sock", shell: root }.with_image()
    }

    pub fn rootless_podman() -> Self {
        // pasta copies the host's default route. This one leads nowhere.
        root(
            "[ -e /sys/class/net/uplink ] && exit
            ip link add uplink up type dummy
            ip address add 10.8.0.2/24 dev uplink
            ip route add default via 10.8.0.1",
        )
        .success();
        root("loginctl enable-linger user; systemctl start user@1000").success();
        user("systemctl --user start podman.socket").success();
        let socket = "/run/user/1000/podman/podman.sock";
        Self { client: "podman", socket, shell: user }.with_image()
    }

    fn with_image(self) -> Self {
        static FILES: LazyLock<(PrivateHost, String)> = LazyLock::new(|| {
            let host = PrivateHost::new();
            let files = host.image_files();
            (host, files)
        });
        start_resolver();
        if self.ask(&format!("image inspect {IMAGE}")).code != 0 {
            self.ask(&format!("import {} {IMAGE}", FILES.1)).success();
        }
        self
    }

    /// Its part of a config.
    pub fn table(&self) -> String {
        format!("[[engine]]\nkind = '{}'\nsocket = '{}'\n", self.client, self.socket)
    }

    /// Runs its client with `words`, which a shell reads.
    #[track_caller]
    pub fn ask(&self, words: &str) -> Output {
        (self.shell)(&format!("{} {words}", self.client))
    }

    /// Runs the container `name`, with limits. `words` are more flags, the image and a command.
    #[track_caller]
    pub fn run(&self, name: &str, words: &str) -> Output {
        let limits = "--memory=512m --pids-limit=512 --stop-timeout=0";
        self.ask(&format!("run --name={name} --pull=never {limits} {words}"))
    }

    /// `running`, `paused`, `exited` and so on.
    ///
    /// An emulated engine can be so slow that the freezer steps in. On cgroup v2 the engine's own pause then fails,
    /// and it calls the container running. So one that the kernel has frozen counts as paused too.
    #[track_caller]
    pub fn state(&self, name: &str) -> String {
        let state = self.ask(&format!("inspect {name}")).expect_code(0).json()[0]["State"].take();
        let is_frozen = || {
            let cgroup = fs::read_to_string(format!("/proc/{}/cgroup", state["Pid"])).ok()?;
            let events =
                format!("/sys/fs/cgroup{}/cgroup.events", cgroup.trim().strip_prefix("0::")?);
            Some(fs::read_to_string(events).ok()?.contains("frozen 1"))
        };
        if is_frozen() == Some(true) { "paused" } else { state["Status"].as_str().unwrap() }.into()
    }

    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) {
        wait_until(&format!("{name} to be {state}"), || self.state(name) == state);
    }
}

impl Drop for SystemEngine {
    fn drop(&mut self) {
        self.ask(&format!("ps --all --quiet | xargs -r {} rm --force", self.client));
    }
}
