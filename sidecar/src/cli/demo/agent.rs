//! The demo's sample agent: a real process that opens a file, as often as it is told to.

use std::io::{BufRead, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Context;
use sidecar_core::model::{CgroupId, Description};

use crate::daemon::Daemon;
use crate::engine::cgroup::describe;
use crate::kernel;
use crate::sandbox::{self, Caps, FreshCgroup, Hierarchy};

/// An agent ends by itself after this long, whatever becomes of the demo.
const LIFETIME: Duration = Duration::from_secs(90);
const BEATS_A_SECOND: u32 = 50;

/// Opens `file` as many times a second as the last line of standard input says, until that ends.
pub fn work(file: &Path) -> anyhow::Result<()> {
    let (sender, rates) = mpsc::channel();
    std::thread::spawn(move || {
        std::io::stdin()
            .lock()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line.parse().unwrap_or(0)))
    });
    let (began, mut rate) = (Instant::now(), 0u32);
    let mut next = began;
    while began.elapsed() < LIFETIME {
        match rates.recv_timeout(next.saturating_duration_since(Instant::now())) {
            Ok(new) => rate = new,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                next = Instant::now().max(next + Duration::from_secs(1) / BEATS_A_SECOND);
                (0..rate / BEATS_A_SECOND).try_for_each(|_| std::fs::File::open(file).map(drop))?;
            }
        }
    }
    Ok(())
}

/// A sample agent in a cgroup of its own. Dropping it ends it.
pub struct Agent {
    pub name: String,
    pub id: CgroupId,
    pub cgroup: FreshCgroup,
    child: Child,
}

impl Agent {
    pub fn start(
        daemon: &mut Daemon,
        hierarchy: &Hierarchy,
        name: String,
        file: &Path,
    ) -> anyhow::Result<Self> {
        let cgroup = match FreshCgroup::create(
            hierarchy,
            &name,
            Caps { memory: Some(128 << 20), tasks: Some(16) },
        ) {
            Err(sandbox::Error::NoController(_)) => {
                FreshCgroup::create(hierarchy, &name, Caps::default())
            }
            made => made,
        }?;
        let description = Description { name: name.clone(), ..describe(cgroup.cgroup().path()) };
        let id = daemon
            .find(description)
            .with_context(|| format!("cannot watch {name}: {}", daemon.problems().join("; ")))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["demo", "--agent"]).arg(file).stdin(Stdio::piped());
        kernel::enter_before_exec(&mut command, cgroup.entry_files()?);
        Ok(Self {
            name,
            id,
            cgroup,
            child: command.spawn().context("cannot start a sample agent")?,
        })
    }

    pub fn set_rate(&mut self, opens: u32) -> anyhow::Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().context("the agent has no input")?, "{opens}")?)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.cgroup.cgroup().kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}
