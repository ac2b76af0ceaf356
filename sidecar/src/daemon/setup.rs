//! Builds a daemon. `watch`, `run`, `demo` and `doctor` all start theirs here.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use serde_json::json;
use sidecar_core::model::Moment;
use sidecar_core::pipeline::Pipeline;
use sidecar_core::policy::Rulebook;
use tokio::sync::mpsc;

use super::Daemon;
use super::health::Health;
use super::reload::Reloads;
use super::schedule::Schedule;
use super::takeover::Takeover;
use crate::api::control;
use crate::enforce::{Actions, Enforcer};
use crate::engine::Engine;
use crate::engine::docker::Docker;
use crate::enrol::{Enrolment, Finder};
use crate::gateway::settings::Settings;
use crate::kernel::{self, OwnershipLock, Pinning, Pins, Probes};
use crate::output::journal::Journal;
use crate::output::{self, Metrics, Observer, Outputs, StateWriter};
use crate::recording::Target;
use crate::registry::Registry;
use crate::sandbox::{self, Hierarchy};
use crate::source::{Gateway, SourceSetup, Sources};
use crate::store::notes::Notes;
use crate::store::{Access, Lock};
use crate::watcher::{Replies, Snapshots, Undos, Watcher};

/// Checks what a daemon needs of the host, before anything is made or loaded.
pub fn check_host() -> anyhow::Result<Hierarchy> {
    kernel::check_host()?;
    Ok(Hierarchy::find()?)
}

/// What a daemon watches, and how.
pub struct Setup {
    hierarchy: Hierarchy,
    lock: Lock,
    rulebook: Arc<Rulebook>,
    observer: Observer,
    dry_run: bool,
    docker: Option<Docker>,
    service: Option<Service>,
}

/// What a daemon that serves the host has, and one that a command starts for itself does not.
///
/// A service also discovers the engines' containers, pins its probes, and takes over from the previous one.
pub struct Service {
    /// The file that `reload` reads.
    pub config_file: Option<PathBuf>,
    /// The address that serves metrics and health checks.
    pub listen: SocketAddr,
    /// Where every observation is also written.
    pub recording: Option<Target>,
}

impl Setup {
    /// A daemon on the locked state folder, which watches only what it is given. Its probes end with this process.
    pub fn new(hierarchy: Hierarchy, lock: Lock, rulebook: Rulebook, observer: Observer) -> Self {
        let rulebook = Arc::new(rulebook);
        Self { hierarchy, lock, rulebook, observer, dry_run: false, docker: None, service: None }
    }

    /// Sets whether denials and pauses are only reported.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Sets the engine to use, unless a service's config names engines.
    pub fn docker(self, docker: Option<Docker>) -> Self {
        Self { docker, ..self }
    }

    /// Makes it a service.
    pub fn service(self, service: Service) -> Self {
        Self { service: Some(service), ..self }
    }

    /// Loads the probes, and starts to watch. If it fails, only the probes of an earlier daemon stay in force.
    pub async fn start(self) -> anyhow::Result<Daemon> {
        let mut drawbacks = Vec::new();
        let (pins, ownership) = match self.service {
            Some(_) => take_host(self.lock.state_dir(), &mut drawbacks)?,
            None => Default::default(),
        };
        let is_first = pins.as_ref().is_some_and(|pins| !pins.has_probes());
        let (mut daemon, damage) = match self.build(pins.as_ref(), ownership, &mut drawbacks).await
        {
            Ok(built) => built,
            Err(error) => {
                let _ = pins.filter(|_| is_first).map(Pins::remove);
                return Err(error);
            }
        };
        let Daemon { watcher, enrolment, takeover, .. } = &mut daemon;
        announce_start(watcher);
        drawbacks.into_iter().for_each(|drawback| watcher.outputs.log_drawback(drawback));
        damage.into_iter().for_each(|problem| watcher.outputs.log_gap("state", None, problem));
        takeover.begin(pins, watcher, enrolment);
        watcher.enforcer.tick(kernel::now(), false);
        watcher.enforcer.commit();
        enrolment.find_cgroups(watcher);
        watcher.apply_effects();
        Ok(daemon)
    }

    /// Also returns the files of the state folder that could not be read.
    async fn build(
        self,
        pins: Option<&Pins>,
        ownership: OwnershipLock,
        drawbacks: &mut Vec<String>,
    ) -> anyhow::Result<(Daemon, Vec<String>)> {
        let Self { hierarchy, lock, rulebook, observer, dry_run, docker, service } = self;
        let (config, is_service, ownership) =
            (&rulebook.config, service.is_some(), Rc::new(ownership));
        let (access, no_group) = Access::of(&config.log, lock.state_dir(), is_service);
        drawbacks.extend(no_group.into_iter().chain(lock.restrict(access)));
        sandbox::raise_file_limit();

        let ((caller, calls), metrics) = (mpsc::channel(control::MAX_CALLS), Metrics::new());
        let listen = match &service {
            Some(it) => Some(output::serve(it.listen, caller.clone(), metrics.clone()).await?),
            None => None,
        };
        let (server, socket) = control::Server::bind(lock.state_dir(), caller)
            .context("cannot make the control socket")?;
        let named = config.engines.iter().filter(|_| is_service);
        let mut engines =
            named.map(|one| Engine::new(one, &hierarchy)).collect::<Result<Vec<_>, _>>()?;
        engines.extend(docker.filter(|_| engines.is_empty()).map(Engine::Docker));
        let others = Sources::open_others(&SourceSetup {
            service: is_service.then_some(&config.daemon),
            hierarchy: &hierarchy,
            ownership: &ownership,
        })?;
        let mut gateway = Gateway::new(dry_run, ownership.clone());
        gateway.configure(Settings::gather(config, lock.state_dir())?);
        let journal = Journal::open_locked(&lock, &config.log)?;
        let (state, saved) = StateWriter::start(&lock, socket)?;

        let open_cgroup = |path: &Path| hierarchy.attach_point(path).ok();
        let pinning = pins.map(|pins| Pinning { pins, open_cgroup: &open_cgroup });
        let (probes, rings) = Probes::load(&config.daemon, pinning)?;
        let (sources, is_takeover) =
            (Sources::new(&probes, rings, gateway, others), probes.carry_on);
        let last_beat = Moment(probes.tables.control.last_beat.get());
        let notes = pins.map(|pins| Notes::open(pins.path())).unwrap_or_default();
        let enforcer =
            Enforcer::new(probes, notes, ownership, hierarchy.clone(), rulebook.clone(), dry_run)?;
        kernel::release_memory();
        for engine in engines.iter().filter(|_| is_takeover) {
            engine.look_back(kernel::now().since(last_beat));
        }

        let finder = Finder::start(&hierarchy, &rulebook, engines.clone(), is_service)?;
        let mut watcher = Watcher {
            registry: Registry::new(engines.clone()),
            sources,
            pipeline: Pipeline::new(rulebook.clone(), saved.baselines, saved.contained, dry_run),
            enforcer,
            actions: Actions::new(engines),
            snapshots: Snapshots::new(lock.state_dir(), config),
            undos: Undos::default(),
            outputs: Outputs::start(&lock, journal, &config.sinks, metrics, observer, state),
            replies: Replies::default(),
            lacks_descriptors: false,
            has_been_ready: false,
            hierarchy,
            rulebook: rulebook.clone(),
        };
        let (config_file, recording) =
            service.map(|it| (it.config_file, it.recording)).unwrap_or_default();
        if let Some(target) = recording {
            let has_selectors = !rulebook.selection.is_empty();
            watcher.outputs.start_recording(target, watcher.pipeline.baselines(), has_selectors)?;
            watcher.enforcer.send_every_file(true);
        }
        let lasting = pins.filter(|pins| !pins.may_not_last()).map(|pins| pins.path().into());
        let daemon = Daemon {
            watcher,
            enrolment: Enrolment::new(finder, is_takeover),
            takeover: Takeover::default(),
            schedule: Schedule::new(),
            reloads: Reloads::new(config_file, rulebook.selection.clone(), lock.state_dir().into()),
            health: Health::new(listen, lasting),
            calls,
            is_asked_to_unload: false,
            _server: server,
            _lock: lock,
        };
        Ok((daemon, saved.problems))
    }
}

/// Opens a service's folder of pins and the host's ownership lock. It can do without either, with `drawbacks`.
fn take_host(
    state_dir: &Path,
    drawbacks: &mut Vec<String>,
) -> anyhow::Result<(Option<Pins>, OwnershipLock)> {
    let pins = Pins::open(state_dir)?;
    let pins =
        pins.map_err(|why| drawbacks.push(format!("the rules end with the daemon: {why}"))).ok();
    if pins.as_ref().is_some_and(Pins::may_not_last) {
        drawbacks.push(
            "the rules end with the daemon's mount namespace; mount a BPF filesystem at the host's /sys/fs/bpf, and share that"
                .into(),
        );
    }
    let ownership = OwnershipLock::open().unwrap_or_else(|error| {
        drawbacks.push(format!(
            "another daemon could enforce on the same sandboxes: cannot write to /run/sidecar: {error}"
        ));
        OwnershipLock::default()
    });
    Ok((pins, ownership))
}

fn announce_start(watcher: &mut Watcher) {
    let (probes, dry_run) = (watcher.enforcer.probes(), watcher.enforcer.is_dry_run());
    let (version, tier) = (env!("CARGO_PKG_VERSION"), probes.tier);
    let why = probes.without_lsm.as_ref().map_or(String::new(), |why| format!(" ({why})"));
    let how = if dry_run { ", as a dry run" } else { "" };
    let message = format!("sidecar {version} started on the {tier} tier{why}{how}");
    let details =
        json!({ "version": version, "tier": tier, "dry_run": dry_run, "pid": std::process::id() });
    watcher.outputs.log_daemon("start", message, details);
}
