//! A second process that kills a run's command if the run itself is killed, since its probes end with it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Context;

use crate::sandbox::{Hierarchy, container_id};

/// How often, and how far apart, the cgroup is looked for. An engine may still be starting the container.
const TRIES: u32 = 25;
const PAUSE: Duration = Duration::from_millis(200);

/// The running watchdog. Dropping it ends it, and leaves the sandbox alone.
pub struct Watchdog(Child);

impl Watchdog {
    /// Starts one for `sandbox`, which is a cgroup's path or a container's id.
    pub fn start(sandbox: &Path) -> anyhow::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("sidecar").args(["run", "--watchdog"]).arg(sandbox).env_clear();
        // In a process group of its own, it outlives a signal to the run's.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        command.spawn().map(Self).context("cannot start the run's watchdog")
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Waits for standard input to end, as it does with the run, and then kills all that is in `sandbox`.
pub fn watchdog(sandbox: &Path) -> anyhow::Result<()> {
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    let hierarchy = Hierarchy::find()?;
    let is_it = |path: &Path| {
        path == sandbox || container_id(path).is_some_and(|id| sandbox == Path::new(id))
    };
    for _ in 0..TRIES {
        hierarchy.with_paths(is_it).iter().for_each(|cgroup| drop(cgroup.kill()));
        std::thread::sleep(PAUSE);
    }
    crate::sandbox::FreshCgroup::remove_abandoned(&hierarchy);
    Ok(())
}
