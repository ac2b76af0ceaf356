//! Continues the processes that the probes have stopped, as if they had never been stopped.

use std::sync::mpsc;
use std::time::Duration;

use rustix::process::Signal;

use super::Cgroup;
use crate::kernel::rewind::{self, Waiter};

/// How long the caller waits for parents' `wait` calls to be restarted. That takes microseconds,
/// unless they are frozen.
const REWIND_TIMEOUT: Duration = Duration::from_millis(100);

impl Cgroup {
    /// Continues every stopped process in the cgroup.
    pub fn continue_all(&self) {
        self.continue_each(self.pids(), &[]);
    }

    /// Continues those of `pids` that are in the cgroup. A parent that saw its child stop is made to repeat its `wait`.
    pub fn continue_each(&self, pids: Vec<u32>, waits: &[Waiter]) {
        let members = pids.iter().filter(|&&pid| self.holds(pid));
        let waiters: Vec<Waiter> = members.flat_map(|&pid| rewind::waiters(pid, waits)).collect();
        if waiters.is_empty() {
            return self.signal_to_continue(&pids);
        }
        let (cgroup, its_pids, (done, finished)) =
            (self.clone(), pids.clone(), mpsc::channel::<()>());
        let work = move || {
            for waiter in waiters {
                if let Err(error) = rewind::wait_again(waiter) {
                    let (waiter, path) = (waiter.thread, cgroup.path().display());
                    tracing::warn!(
                        "process {waiter} in {path} takes its held child for a stopped job: {error}"
                    );
                }
            }
            cgroup.signal_to_continue(&its_pids);
            drop(done);
        };
        match std::thread::Builder::new().name("rewind".into()).spawn(work) {
            Ok(_) => _ = finished.recv_timeout(REWIND_TIMEOUT),
            Err(_) => self.signal_to_continue(&pids),
        }
    }

    fn signal_to_continue(&self, pids: &[u32]) {
        pids.iter().for_each(|&pid| drop(self.signal(pid, Signal::CONT)));
    }
}
