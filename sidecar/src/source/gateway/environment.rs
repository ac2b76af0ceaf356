//! The secrets in the environments of a sandbox's processes.
//!
//! A process can make the reading of its memory wait, so only its own sandbox's dialling threads come here.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sidecar_core::model::CgroupId;
use sidecar_scan::Known;

use super::link::Orders;
use crate::gateway::messages::Order;
use crate::sandbox::Cgroup;

/// The most secrets of one sandbox. The first half are kept for good, so that made-up ones cannot push them out.
const MAX_SECRETS: usize = 512;
/// How many processes are remembered to have been read.
const MAX_READ: usize = 64;

pub struct Environment {
    cgroup: Option<Cgroup>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    secrets: Vec<Known>,
    read: VecDeque<(u32, String)>,
    /// The generation of the gateway that knows all the secrets.
    told: Option<u64>,
}

impl Environment {
    pub fn new(cgroup: Option<Cgroup>) -> Self {
        Self { cgroup, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the secrets of the process `pid`, which runs `program`, and of its ancestors in the sandbox.
    pub fn read(&self, pid: u32, program: &str) {
        let (mut state, process) = (self.state(), (pid, program.to_owned()));
        let Some(cgroup) = self.cgroup.as_ref().filter(|_| !state.read.contains(&process)) else {
            return;
        };
        state.read.truncate(MAX_READ - 1);
        state.read.push_front(process);
        for environment in cgroup.environments(pid) {
            for secret in sidecar_scan::secrets_in_environment(&environment) {
                if !state.secrets.iter().any(|known| known.value == secret.value) {
                    if state.secrets.len() == MAX_SECRETS {
                        state.secrets.remove(MAX_SECRETS / 2);
                    }
                    state.secrets.push(secret);
                    state.told = None;
                }
            }
        }
    }

    /// Tells the gateway the secrets, unless it knows them.
    pub fn tell(&self, id: CgroupId, orders: &Orders) {
        let mut state = self.state();
        if state.told.replace(orders.generation) != Some(orders.generation) {
            let plain = |Known { kind, value }| (kind, value);
            orders.send(Order::Learn(id, state.secrets.iter().cloned().map(plain).collect()));
        }
    }
}
