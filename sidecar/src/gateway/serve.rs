//! The gateway's process: it gives up its privileges, and then follows the daemon's orders.

use std::collections::HashMap;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::Context;
use sidecar_core::model::CgroupId;
use sidecar_scan::Known;

use super::inspection::Inspection;
use super::messages::{self, Order, Report};
use super::reporter::{self, Reporter};
use super::sandbox::Sandbox;
use super::{accept, connection::Connection};
use crate::kernel;

/// A user and group that Debian reserves and gives to nobody.
const UNPRIVILEGED: u32 = 65533;
const MAX_THREADS: usize = 4;

/// Serves the daemon that started this process, over its standard input and output, until the daemon has gone.
pub fn serve() -> anyhow::Result<()> {
    let orders = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    orders.peer_addr().context("only the daemon can start the gateway")?;
    if let Err(error) = follow_orders(&orders) {
        let report = serde_json::to_string(&Report::Failed(format!("{error:#}")))?;
        writeln!(std::io::stdout(), "{report}")?;
    }
    Ok(())
}

fn follow_orders(orders: &UnixStream) -> anyhow::Result<()> {
    let reports = UnixStream::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    // The kernel has named it `exe`, after the path by which it was started.
    rustix::thread::set_name(c"sidecar-gateway")?;
    // The daemon may be shielded from the out-of-memory killer. Sandboxes decide how much this process holds.
    let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    kernel::isolate(UNPRIVILEGED).context(
        "it cannot give up its privileges; the daemon needs CAP_SYS_ADMIN, CAP_SETUID and CAP_SETGID",
    )?;

    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(threads).thread_name("gateway").enable_all().build()?;
    let _entered = runtime.enter();
    let (reporter, queue) = tokio::sync::mpsc::unbounded_channel();
    reports.set_nonblocking(true)?;
    runtime.spawn(reporter::write_reports(queue, tokio::net::UnixStream::from_std(reports)?));

    let mut gateway = Gateway { reporter, inspections: HashMap::new(), sandboxes: HashMap::new() };
    while let Some((order, sockets)) = messages::receive(orders)? {
        gateway.follow(order, sockets)?;
    }
    Ok(())
}

struct Gateway {
    reporter: Reporter,
    inspections: HashMap<String, Arc<Inspection>>,
    sandboxes: HashMap<CgroupId, Arc<Sandbox>>,
}

impl Gateway {
    fn follow(&mut self, order: Order, sockets: Vec<OwnedFd>) -> anyhow::Result<()> {
        match order {
            Order::Configure(settings) => {
                self.inspections = Inspection::all(settings)?;
                self.sandboxes.values().for_each(|sandbox| self.update(sandbox));
                kernel::release_memory();
            }
            Order::Serve(id, terms) => {
                if let Some(inspection) = self.inspections.get(&terms.profile) {
                    let new = || Sandbox::new(id, inspection.clone(), self.reporter.clone()).into();
                    self.sandboxes.entry(id).or_insert_with(new);
                }
                if let Some(sandbox) = self.sandboxes.get(&id) {
                    sandbox.set_terms(terms);
                    self.update(sandbox);
                }
            }
            Order::Learn(id, secrets) => {
                let known = secrets.into_iter().map(|(kind, value)| Known { kind, value });
                if let Some(sandbox) = self.sandboxes.get(&id) {
                    sandbox.state().set_environment(known.collect());
                }
            }
            Order::Connect(id, dialled) => match self.sandboxes.get(&id) {
                Some(sandbox) => {
                    let connection = Arc::new(Connection::new(sandbox.clone(), *dialled));
                    tokio::spawn(accept::serve(connection, sockets));
                }
                None => drop(self.reporter.send((Report::Closed(id), None))),
            },
            Order::ResetCounts(id) => {
                self.sandboxes.get(&id).inspect(|sandbox| sandbox.state().rules.reset_counts());
            }
            Order::End(id) => {
                self.sandboxes.remove(&id).inspect(|sandbox| sandbox.end());
                if self.sandboxes.is_empty() {
                    kernel::release_memory();
                }
            }
        }
        Ok(())
    }

    /// Gives a sandbox its profile's settings. If that has lost its gateway, open connections keep the last ones.
    fn update(&self, sandbox: &Sandbox) {
        let mut state = sandbox.state();
        if let Some(inspection) = self.inspections.get(&state.terms.profile) {
            state.set_inspection(inspection);
        }
    }
}
