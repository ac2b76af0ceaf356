//! The undos under way. A sandbox that went on during one could swap the files that it is putting back.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// Each undo's process, and the ids of the paused sandboxes that can write where it does.
#[derive(Default)]
pub struct Undos(Vec<(u32, OwnedFd, Vec<String>)>);

fn has_exited(process: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

impl Undos {
    /// Keeps the sandboxes `paused` from being resumed until the process `pid` says otherwise, or exits.
    pub fn set(&mut self, pid: u32, paused: Vec<String>) {
        self.0.retain(|(other, process, _)| *other != pid && !has_exited(process));
        let process = Pid::from_raw(pid.cast_signed()).filter(|_| !paused.is_empty());
        let process = process.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        self.0.extend(process.map(|process| (pid, process, paused)));
    }

    /// Whether an undo needs the sandbox `id` to stay paused.
    pub fn need(&self, id: &str) -> bool {
        self.0
            .iter()
            .any(|(_, process, paused)| paused.iter().any(|it| it == id) && !has_exited(process))
    }
}
