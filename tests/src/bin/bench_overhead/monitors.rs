//! What can watch the benchmark's container.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use sidecar_tests::*;

/// Counts every syscall and prints every open, of the cgroup whose id is its argument.
const SCRIPT: &str = r#"
tracepoint:raw_syscalls:sys_enter /cgroup == $1/ { @calls[args->id] = count(); }
tracepoint:syscalls:sys_enter_open, tracepoint:syscalls:sys_enter_openat /cgroup == $1/ { printf("%d %s\n", pid, str(args->filename)); }
interval:ms:100 { if (@told == 0) { @told = 1; system("touch %s", str($2)); } }
"#;

pub const NAMES: [&str; 4] = ["unwatched", "empty hook", "sidecar", "bpftrace"];
pub const SIDECAR: usize = 2;

pub enum Monitor {
    None,
    Hook { _link: OwnedFd },
    Sidecar(Box<Daemon>),
    Bpftrace(Process),
}

impl Monitor {
    /// Starts the one called `NAMES[number]`, or the `other` build in place of the last, and waits until it watches.
    pub fn start(
        number: usize,
        other: Option<&Path>,
        engine: &Engine,
        container: &Container,
    ) -> Result<Self> {
        let watch =
            |daemon: Daemon| daemon.engine(engine).args(&["--name", &container.name]).start();
        Ok(match (number, other) {
            (0, _) => Self::None,
            (1, _) => Self::Hook { _link: bpf::empty_hook()? },
            (SIDECAR, _) => Self::Sidecar(watch(Daemon::new()).into()),
            (_, Some(other)) => Self::Sidecar(watch(Daemon::of(other.into())).into()),
            (_, None) => {
                let parent = engine.cgroup_parent("containers");
                let cgroup = format!("{}{parent}/{}", cgroup_root().display(), container.id);
                let (id, mark) =
                    (std::fs::metadata(cgroup)?.ino(), engine.files().join("attached"));
                let script = engine.files().write("script.bt", SCRIPT);
                let line = format!(
                    "mount -t tracefs none /sys/kernel/tracing; exec bpftrace --unsafe {script} {id} {mark} >/dev/null"
                );
                let mut tracer =
                    engine.files().command("unshare").args(["--mount", "sh", "-c", &line]).start();
                wait_until("bpftrace to attach", || {
                    assert!(tracer.is_running(), "bpftrace ended: {}", tracer.stderr());
                    std::fs::remove_file(&mark).is_ok()
                });
                Self::Bpftrace(tracer)
            }
        })
    }

    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::None | Self::Hook { .. } => None,
            Self::Sidecar(daemon) => Some(daemon.pid()),
            Self::Bpftrace(tracer) => Some(tracer.pid()),
        }
    }

    pub fn cpu_time(&self) -> Duration {
        self.pid().map_or(Duration::ZERO, crate::cpu_time)
    }

    /// What sidecar has counted, once its next sample is in.
    pub fn counted(&self) -> Option<Value> {
        let Self::Sidecar(daemon) = self else { return None };
        std::thread::sleep(Duration::from_millis(1200));
        Some(daemon.run(&["status", "--json"]).json()["sandboxes"][0].take())
    }

    /// Stops it, and waits until its programs have gone.
    pub fn stop(self) {
        let programs = self.pid().map(|pid| bpf::held_by(pid, "prog_id")).unwrap_or_default();
        drop(self);
        wait_until("the programs to go", || !programs.keys().any(|&id| bpf::is_loaded(id)));
    }
}
