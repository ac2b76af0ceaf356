//! Readiness and the status report.

use std::net::SocketAddr;
use std::path::PathBuf;

use sidecar_core::model::Description;
use sidecar_core::model::text::{printable, sandboxes};

use crate::api::{Status, Unmatched};
use crate::enrol::Enrolment;
use crate::kernel;
use crate::watcher::{NO_DESCRIPTORS, Watcher};

pub struct Health {
    /// Where metrics are served. Only a service has an address.
    listen: Option<SocketAddr>,
    /// Where the probes are pinned, if that outlasts this process.
    pins: Option<PathBuf>,
    /// The first panic. After one, the daemon is no longer ready.
    panic: Option<String>,
    /// Whether the last readiness message on the console was "no longer ready".
    has_lapsed: bool,
}

/// The running containers that no profile matches.
fn unmatched(Watcher { registry, rulebook, .. }: &Watcher) -> Vec<Unmatched> {
    let running = registry.containers().present().filter(|one| one.runs());
    // A profile can match a container by cgroup, which its description alone does not show.
    let left = running.map(|one| &one.description).filter(|one| {
        rulebook.profile_for(one).is_none()
            && registry.cgroup_of(&one.id).is_none()
            && !registry.unwatched().contains_key(&one.id)
    });
    let named = |Description { id, name, image, .. }| Unmatched { id, name, image };
    let mut all: Vec<_> = left.cloned().map(named).collect();
    all.sort_by(|one, other| one.name.cmp(&other.name));
    all
}

impl Health {
    pub fn new(listen: Option<SocketAddr>, pins: Option<PathBuf>) -> Self {
        Self { listen, pins, panic: None, has_lapsed: false }
    }

    pub fn is_service(&self) -> bool {
        self.listen.is_some()
    }

    /// What keeps the daemon from being ready.
    pub fn problems(&self, watcher: &Watcher, enrolment: &Enrolment) -> Vec<String> {
        let sources = watcher.sources.each();
        let mut problems: Vec<_> = sources.filter_map(|it| it.problem(&watcher.registry)).collect();
        problems.extend(self.panic.as_ref().map(|panic| format!("{panic}; restart the daemon")));
        problems.extend(watcher.lacks_descriptors.then(|| NO_DESCRIPTORS.into()));
        problems.extend(enrolment.finder().problems());
        let unwatched = watcher.registry.unwatched();
        problems.extend(unwatched.values().next().map(|first| {
            let count = sandboxes(unwatched.len());
            format!("it cannot watch {count}, such as {}: {}", first.name, first.reason)
        }));
        problems.extend(watcher.outputs.problems());
        problems
    }

    pub fn status(&self, watcher: &Watcher, enrolment: &Enrolment) -> Status {
        let mut sandboxes = watcher.pipeline.status(kernel::now());
        sandboxes.sort_by(|one, other| one.sandbox.name.cmp(&other.sandbox.name));
        Status { sandboxes, unmatched: unmatched(watcher), ..self.summary(watcher, enrolment) }
    }

    /// The status report, without its lists of watched and unmatched sandboxes.
    fn summary(&self, watcher: &Watcher, enrolment: &Enrolment) -> Status {
        let (problems, engines) =
            (self.problems(watcher, enrolment), enrolment.finder().links().status());
        let connected: Vec<_> = engines.iter().filter_map(|engine| engine.name.clone()).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            ready: problems.is_empty(),
            problems,
            tier: watcher.enforcer.probes().tier,
            dry_run: watcher.enforcer.is_dry_run(),
            engine: (!connected.is_empty()).then(|| connected.join(" and ")),
            engines,
            gateway: watcher.sources.gateway_status(),
            pins: self.pins.clone(),
            config: std::path::absolute(&watcher.rulebook.config.file).ok(),
            listen: self.listen,
            sandboxes: Vec::new(),
            unwatched: watcher.registry.unwatched().values().cloned().collect(),
            unmatched: Vec::new(),
            baselines: watcher.pipeline.baseline_status(kernel::now()),
            sinks: watcher.outputs.sink_status(),
            warnings: watcher.outputs.warnings(),
        }
    }

    /// Answers a metrics scrape, if one waits.
    pub fn answer_scrape(&self, watcher: &Watcher, enrolment: &Enrolment) {
        let own = || (self.summary(watcher, enrolment), watcher.enforcer.probes().run_times());
        watcher.outputs.answer_scrape(&watcher.pipeline, &watcher.rulebook.config, own);
    }

    /// Logs the panics of any thread.
    pub fn check_panics(&mut self, watcher: &mut Watcher) {
        for panic in crate::panics::take() {
            let message = format!("{panic}; this is a bug in sidecar, and containment goes on");
            self.panic.get_or_insert(panic);
            watcher.outputs.log_gap("task", Some(1), message);
        }
    }

    /// Says on the console when the daemon is first ready.
    pub fn announce_readiness(&self, watcher: &mut Watcher, enrolment: &Enrolment) {
        if !watcher.has_been_ready && self.problems(watcher, enrolment).is_empty() {
            watcher.has_been_ready = true;
            let metrics =
                self.listen.map(|address| format!("; metrics at http://{address}/metrics"));
            let count = sandboxes(watcher.registry.sandboxes().len());
            tracing::info!("ready, and watching {count}{}", metrics.unwrap_or_default());
        }
    }

    /// Says on the console when the daemon stops being ready, and when it is ready again.
    pub fn announce_lapse(&mut self, watcher: &Watcher, enrolment: &Enrolment) {
        let problems = self.problems(watcher, enrolment);
        let has_lapsed = watcher.has_been_ready && !problems.is_empty();
        match (std::mem::replace(&mut self.has_lapsed, has_lapsed), has_lapsed) {
            (false, true) => tracing::warn!("no longer ready: {}", printable(&problems.join("; "))),
            (true, false) => tracing::info!("ready again"),
            _ => {}
        }
    }
}
