//! How a sandbox is locked down: the checks, and the `docker run` flag that fixes each failure.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Bind;

/// Where engines and runtimes listen by default.
const ENGINE_SOCKETS: [&str; 4] = [
    "/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/podman/podman.sock",
    "/run/crio/crio.sock",
];
/// Capabilities that act only on the sandbox's own files, processes and ports.
const HARMLESS_CAPABILITIES: [&str; 12] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

sidecar_core::model::named! {
    /// One thing that an audit looks at, worst first.
    pub enum Check {
        /// The sandbox is not privileged.
        Privileged = "privileged",
        /// The sandbox cannot reach an engine's socket.
        EngineSocket = "engine_socket",
        /// The sandbox shares no namespace with the host.
        HostNamespace = "host_namespace",
        /// The sandbox cannot write to the host's files.
        HostMount = "writable_host_mount",
        /// Capabilities are dropped.
        Capabilities = "capabilities",
        /// Syscalls are filtered.
        Seccomp = "seccomp",
        /// The sandbox cannot reach outside networks.
        Network = "network",
        /// The root filesystem is read-only.
        ReadOnlyRoot = "read_only_root",
        /// Memory is limited.
        MemoryLimit = "memory_limit",
        /// CPU time is limited.
        CpuLimit = "cpu_limit",
        /// The number of processes is limited.
        PidLimit = "pid_limit",
    }
}

/// A check that a sandbox fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Weakness {
    /// The check that failed.
    pub check: Check,
    /// What is wrong.
    pub message: String,
    /// The change to `docker run` that fixes the weakness.
    pub fix: String,
}

/// What a sandbox can reach.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Network {
    /// Nothing, or internal networks only.
    #[default]
    Isolated,
    /// The outside, through these networks.
    Open(Vec<String>),
    /// All that the host can, from the host's own addresses.
    Host,
}

/// A sandbox's settings, as far as they confine it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lockdown {
    /// Whether its memory is limited.
    pub memory_limit: bool,
    /// Whether its CPU time is limited.
    pub cpu_limit: bool,
    /// Whether its number of processes is limited.
    pub pid_limit: bool,
    /// What it can reach.
    pub network: Network,
    /// Whether its root is read-only.
    pub read_only_root: bool,
    /// Whether its syscalls are filtered.
    pub seccomp: bool,
    /// Whether it drops all of the engine's default capabilities.
    pub drops_capabilities: bool,
    /// The capabilities that it adds, without `CAP_`.
    pub added_capabilities: Vec<String>,
    /// Whether it is privileged.
    pub privileged: bool,
    /// The namespaces, other than the network's, that it shares with the host.
    pub host_namespaces: Vec<&'static str>,
    /// The host paths that it has mounted.
    pub binds: Vec<Bind>,
    /// Those of their sources that have a complete snapshot.
    pub saved: Vec<PathBuf>,
    /// Where its own engine listens.
    pub engine_socket: Option<PathBuf>,
}

impl Lockdown {
    /// The checks that it fails, worst first.
    pub fn weaknesses(&self) -> Vec<Weakness> {
        let mut found = Vec::new();
        let mut add = |check, message: &str, fix: &str| {
            found.push(Weakness { check, message: message.into(), fix: fix.into() });
        };
        let unconfined = if self.privileged {
            "remove --privileged"
        } else {
            "remove --security-opt seccomp=unconfined, or add --security-opt seccomp=PROFILE.json"
        };
        let plain = [
            (
                !self.privileged,
                Check::Privileged,
                "it is privileged, which is as good as root on the host",
                "remove --privileged",
            ),
            (
                self.drops_capabilities,
                Check::Capabilities,
                "it has not dropped its capabilities",
                "--cap-drop ALL",
            ),
            (self.seccomp, Check::Seccomp, "no seccomp profile filters its syscalls", unconfined),
            (
                self.read_only_root,
                Check::ReadOnlyRoot,
                "its root filesystem is writable",
                "--read-only --tmpfs /tmp",
            ),
            (
                self.memory_limit,
                Check::MemoryLimit,
                "it has no memory limit",
                "--memory 2g --memory-swap 2g",
            ),
            (self.cpu_limit, Check::CpuLimit, "it has no CPU limit", "--cpus 1"),
            (self.pid_limit, Check::PidLimit, "it has no pid limit", "--pids-limit 512"),
        ];
        for (_, check, message, fix) in plain.into_iter().filter(|(passes, ..)| !passes) {
            add(check, message, fix);
        }
        for name in self
            .added_capabilities
            .iter()
            .filter(|name| !HARMLESS_CAPABILITIES.contains(&name.as_str()))
        {
            add(
                Check::Capabilities,
                &format!("it adds the capability {name}"),
                &format!("remove --cap-add {name}"),
            );
        }
        for name in &self.host_namespaces {
            add(
                Check::HostNamespace,
                &format!("it shares the host's {name} namespace"),
                &format!("remove --{name} host"),
            );
        }
        let isolate = "--network none, or a network made with `docker network create --internal`";
        match &self.network {
            Network::Isolated => {}
            Network::Open(names) => {
                add(
                    Check::Network,
                    &format!("it can reach the outside through {}", names.join(" and ")),
                    isolate,
                );
            }
            Network::Host => {
                add(Check::Network, "it shares the host's network, loopback included", isolate)
            }
        }
        for bind in &self.binds {
            let (source, at) = (bind.source.display(), &bind.destination);
            // A read-only mount does not stop anyone from connecting to a socket.
            if self.holds_engine_socket(&bind.source) {
                let message =
                    format!("it can command an engine, and so the host, through {source}");
                add(
                    Check::EngineSocket,
                    &message,
                    &format!("remove -v {}", word(&format!("{source}:{at}"))),
                );
            } else if bind.writable {
                let mut message = format!("it can write to the host's {source}");
                if !self.saved.contains(&bind.source) {
                    message += ", of which there is no snapshot, or no whole one (set `snapshot = true` in its profile)";
                }
                add(
                    Check::HostMount,
                    &message,
                    &format!("-v {}", word(&format!("{source}:{at}:ro"))),
                );
            }
        }
        found.sort_by_key(|weakness| weakness.check);
        found
    }

    fn holds_engine_socket(&self, source: &Path) -> bool {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let source = real(source);
        let usual = ENGINE_SOCKETS.map(Path::new);
        let mut sockets = usual.into_iter().chain(self.engine_socket.as_deref());
        usual.iter().any(|socket| socket.file_name() == source.file_name())
            || sockets.any(|socket| real(socket).starts_with(&source))
    }
}

/// Quotes text for a shell, since people paste fixes into one.
fn word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/:._-+,@".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_mount(source: &str, writable: bool) -> Option<Weakness> {
        let binds = vec![Bind { destination: "/m".into(), source: source.into(), writable }];
        let lockdown = Lockdown {
            binds,
            engine_socket: Some("/srv/engine/api".into()),
            ..Lockdown::default()
        };
        lockdown
            .weaknesses()
            .into_iter()
            .find(|it| matches!(it.check, Check::EngineSocket | Check::HostMount))
    }

    #[test]
    fn a_folder_that_holds_an_engines_socket_is_as_bad_as_the_socket() {
        for source in
            ["/", "/run", "/srv/engine", "/srv/engine/api", "/home/me/.docker/docker.sock"]
        {
            assert_eq!(of_mount(source, false).unwrap().check, Check::EngineSocket, "{source}");
        }
        assert_eq!(of_mount("/srv/eng", false), None);
    }

    #[test]
    fn a_fix_is_safe_to_paste() {
        assert_eq!(of_mount("/srv/a", true).unwrap().fix, "-v /srv/a:/m:ro");
        assert_eq!(of_mount("/srv/it's $(x)", true).unwrap().fix, r"-v '/srv/it'\''s $(x):/m:ro'");
    }
}
