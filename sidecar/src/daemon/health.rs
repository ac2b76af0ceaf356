//! Readiness checks and the status report.

mod recovery;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;
use sidecar_core::model::text::{printable, sandboxes};
use sidecar_core::model::{CgroupId, Description, Moment, RunState};
use sidecar_core::pipeline::SandboxStatus;

use super::Daemon;
use super::links::{Link, LinkState};
use crate::api::{Status, Unmatched, Unwatched};
use crate::kernel::{self, RawEvent};

/// How long the probes may go without answering the canary, which is sent each second.
const CANARY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Health {
    pub unwatched: BTreeMap<String, Unwatched>,
    pub listen: Option<SocketAddr>,
    canary: Option<Moment>,
    /// The running containers that had no cgroup at the last search, and since when.
    without_cgroup: BTreeMap<String, Moment>,
    /// Whether too few file descriptors were free at the last check.
    pub lacks_descriptors: bool,
    /// Set if a search for sandboxes missed some for a temporary reason, and must be repeated.
    pub must_search: bool,
    /// The files of the state folder that could not be read, until that is logged.
    pub damaged_state: Vec<String>,
    /// The first panic. After one, the daemon is no longer ready.
    panic: Option<String>,
    /// Where the probes are pinned, if that outlasts this process.
    pub pins: Option<std::path::PathBuf>,
    pub has_been_ready: bool,
    /// Whether the last readiness message on the console was "no longer ready".
    has_lapsed: bool,
}

impl Health {
    pub fn new(listen: Option<SocketAddr>, damaged_state: Vec<String>) -> Self {
        Self {
            unwatched: BTreeMap::new(),
            listen,
            canary: None,
            without_cgroup: BTreeMap::new(),
            lacks_descriptors: false,
            must_search: false,
            damaged_state,
            panic: None,
            pins: None,
            has_been_ready: false,
            has_lapsed: false,
        }
    }

    /// Handles the probes' canary event, which counts only if they resolved this program's path.
    pub fn handle_canary(&mut self, event: &RawEvent) {
        let own = std::fs::read_link("/proc/self/exe").unwrap_or_default();
        let name = |path: &std::path::Path| {
            path.file_name()
                .map(|name| name.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
        };
        if name(&own).is_some() && name(&own) == name(event.path()) {
            self.canary = Some(event.time());
        }
    }
}

impl Daemon {
    /// What keeps the daemon from being ready.
    pub fn problems(&self) -> Vec<String> {
        let deaf = self.health.canary.is_none_or(|time| kernel::now().since(time) > CANARY_TIMEOUT);
        let engine = |link: &Link| match &link.state {
            LinkState::Unused | LinkState::Up { listed: true, .. } => None,
            LinkState::Down(_) if !self.needs_engine() => None,
            LinkState::Down(why) => Some(why.clone()),
            LinkState::Connecting | LinkState::Up { .. } => Some(format!(
                "the engine has not yet listed its sandboxes at {}",
                link.engine.address()
            )),
        };
        let unwatched = self.health.unwatched.values().next().map(|first| {
            format!(
                "it cannot watch {}, such as {}: {}",
                sandboxes(self.health.unwatched.len()),
                first.name,
                first.reason
            )
        });
        let probes = deaf.then(|| "the probes have not answered the canary".to_owned());
        let panic = self.health.panic.as_ref().map(|panic| format!("{panic}; restart the daemon"));
        let descriptors = self.health.lacks_descriptors.then(|| recovery::NO_DESCRIPTORS.into());
        [probes, panic, descriptors]
            .into_iter()
            .chain(self.engines.links.all.iter().map(engine))
            .chain([
                unwatched,
                self.trace_problem(),
                self.journal.stats().error,
                self.background_writer.failure(),
            ])
            .flatten()
            .collect()
    }

    /// The status report.
    pub fn status(&self) -> Status {
        let mut sandboxes = self.pipeline.status(kernel::now());
        sandboxes.sort_by(|one, other| one.sandbox.name.cmp(&other.sandbox.name));
        Status { unmatched: self.unmatched(), ..self.status_with(sandboxes) }
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        let known = self.engines.containers.values();
        let running = known.filter(|one| one.removed.is_none() && one.state != RunState::Stopped);
        // A profile can match a container by cgroup, which its description alone does not show.
        let left = running.map(|one| &one.description).filter(|one| {
            self.rulebook.profile_for(one).is_none()
                && self.cgroup_of(&one.id).is_none()
                && !self.health.unwatched.contains_key(&one.id)
        });
        let named = |Description { id, name, image, .. }| Unmatched { id, name, image };
        let mut all: Vec<_> = left.cloned().map(named).collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    /// Answers a waiting metrics scrape with a snapshot.
    pub(super) fn answer_scrape(&self) {
        let own = || (self.status_with(Vec::new()), self.journal.stats(), self.probes.run_times());
        self.metrics.answer(&self.pipeline, &self.rulebook.config, kernel::now(), own);
    }

    fn status_with(&self, sandboxes: Vec<SandboxStatus>) -> Status {
        let (now, problems) = (kernel::now(), self.problems());
        let engines = self.engines.links.status();
        let connected: Vec<_> = engines.iter().filter_map(|engine| engine.name.clone()).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            ready: problems.is_empty(),
            problems,
            tier: self.probes.tier,
            dry_run: self.dry_run,
            engine: (!connected.is_empty()).then(|| connected.join(" and ")),
            engines,
            pins: self.health.pins.clone(),
            config: std::path::absolute(&self.rulebook.config.file).ok(),
            listen: self.health.listen,
            sandboxes,
            unwatched: self.health.unwatched.values().cloned().collect(),
            unmatched: Vec::new(),
            baselines: self.pipeline.baseline_status(now),
            sinks: self.sinks.status(),
            warnings: self.warnings(),
        }
    }

    /// Tells the sinks which breakers are open. A plain cgroup that does not run has been removed.
    pub(super) fn update_sinks(&mut self) {
        let dormant = self.pipeline.dormant();
        let live = self.pipeline.contained().skip(dormant.len());
        let stopped = dormant.iter().filter(|contained| !contained.sandbox.image.is_empty());
        self.sinks.set_contained(stopped.cloned().chain(live));
    }

    /// The status of the sandbox in `cgroup`.
    pub fn status_of(&self, cgroup: CgroupId) -> Option<SandboxStatus> {
        self.pipeline.status_of(cgroup, kernel::now())
    }

    /// Why the probes are on the portable tier.
    pub fn without_lsm(&self) -> Option<&str> {
        self.probes.without_lsm.as_deref()
    }

    /// The config in force.
    pub fn config(&self) -> &sidecar_core::config::Config {
        &self.rulebook.config
    }

    /// The breaker of the sandbox in `cgroup`.
    pub fn breaker(&self, cgroup: CgroupId) -> Option<&sidecar_core::breaker::Breaker> {
        self.pipeline.breaker(cgroup)
    }

    /// Lists a matching sandbox as unwatched, and logs that once.
    pub(super) fn leave_unwatched(
        &mut self,
        sandbox: &Description,
        reason: String,
    ) -> Option<CgroupId> {
        let unwatched = Unwatched {
            id: sandbox.id.clone(),
            name: sandbox.name.clone(),
            reason: reason.clone(),
            cgroup: sandbox.cgroup.clone(),
        };
        if self.health.unwatched.insert(sandbox.id.clone(), unwatched).is_none() {
            self.record_gap(
                "sandbox",
                Some(1),
                format!("{} is not watched: {reason}", sandbox.name),
            );
        }
        None
    }

    /// Logs the events that the probes lost, and searches for any cgroups that were missed.
    pub(super) fn check_losses(&mut self) {
        self.recover();
        let control = &self.probes.tables.control;
        let (missed, lost) = (control.missed.take(), control.lost_changes.take());
        for (count, what) in [
            (missed, "events were not checked against the rules, as too many probes ran at once"),
            (lost, "cgroups were made or removed while the ring was full"),
        ] {
            if count > 0 {
                self.record_gap("events", Some(count), what.into());
            }
        }
        if missed + lost > 0 {
            self.find_containers();
            self.dismiss_orphans();
        }
    }

    /// Logs the panics of any thread.
    pub(super) fn check_panics(&mut self) {
        for panic in crate::panics::take() {
            let message = format!("{panic}; this is a bug in sidecar, and containment goes on");
            self.health.panic.get_or_insert(panic);
            self.record_gap("task", Some(1), message);
        }
    }

    pub(super) fn announce_start(&mut self) {
        let (version, tier, dry_run) = (env!("CARGO_PKG_VERSION"), self.probes.tier, self.dry_run);
        let why = self.probes.without_lsm.as_ref().map_or(String::new(), |why| format!(" ({why})"));
        let message = format!(
            "sidecar {version} started on the {tier} tier{why}{}",
            if dry_run { ", as a dry run" } else { "" }
        );
        self.record_own("start", message, json!({ "version": version, "tier": tier, "dry_run": dry_run, "pid": std::process::id() }));
    }

    /// Logs when the daemon stops being ready, and when it is ready again.
    pub(super) fn announce_lapse(&mut self) {
        let problems = self.problems();
        let has_lapsed = self.health.has_been_ready && !problems.is_empty();
        match (std::mem::replace(&mut self.health.has_lapsed, has_lapsed), has_lapsed) {
            (false, true) => tracing::warn!("no longer ready: {}", printable(&problems.join("; "))),
            (true, false) => tracing::info!("ready again"),
            _ => {}
        }
    }

    pub(super) fn announce_readiness(&mut self) {
        if !self.health.has_been_ready && self.problems().is_empty() {
            self.health.has_been_ready = true;
            let metrics = self
                .health
                .listen
                .map_or(String::new(), |address| format!("; metrics at http://{address}/metrics"));
            tracing::info!("ready, and watching {}{metrics}", sandboxes(self.watched.len()));
        }
    }
}
