//! The wiring: probes and engines feed the pipeline, and its effects go to the kernel, the executors and the journal.
//!
//! One thread does all of it and never waits for a disk or an engine. [`Daemon::step`] takes one turn.

mod background_writer;
mod console;
mod dormant;
mod effects;
mod engines;
mod enrol;
mod guest_kernel;
mod health;
mod index;
mod inherit;
mod links;
mod monitor;
mod outputs;
mod provisional;
mod recording;
mod reload;
mod repositories;
mod requests;
mod sandbox_config;
mod saver;
mod shutdown;
mod timers;
mod traces;
mod traffic;
mod translate;
mod unload;
mod unpause;
mod watched;

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use console::{Console, headline, narrate};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sidecar_core::config::ConfigError;
use sidecar_core::detect::learned::{BaselineKey, Models};
use sidecar_core::model::{CgroupId, Entry, Moment, Report};
use sidecar_core::pipeline::Pipeline;
use sidecar_core::policy::Rulebook;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};
pub use unload::{Unloaded, unload};

use crate::api::control;
use crate::engine::Engine;
use crate::engine::docker::Docker;
use crate::kernel::{self, OwnershipLock, Pinning, Pins, Probes, SandboxSlot};
use crate::output::journal::Journal;
use crate::output::{self, Metrics, Sinks};
use crate::recording::Recorder;
use crate::sandbox::{self, Hierarchy};
use crate::store::notes::Notes;
use crate::store::{self, Access, Lock};

/// How often the events that trigger no wake-up are read.
const BEAT: Duration = Duration::from_millis(100);
/// A sandbox this near its `cpu_time` limit could exceed it and exit between two samples.
const NEAR_CPU_LIMIT: Duration = Duration::from_secs(64);

/// What a daemon watches, and how.
pub struct Options {
    /// The state folder.
    pub state_dir: PathBuf,
    /// The lock on the state folder.
    pub lock: Lock,
    /// The file that `reload` reads.
    pub config_file: Option<PathBuf>,
    /// The compiled rules.
    pub rulebook: Rulebook,
    /// Whether denials and pauses are only reported.
    pub dry_run: bool,
    /// The address that serves metrics and health checks.
    pub listen: Option<SocketAddr>,
    /// The engine that pauses and kills its containers, unless the config names engines.
    pub docker: Option<Docker>,
    /// Whether to discover the engine's containers. If not, only those passed to `Daemon::introduce` are watched.
    pub discover: bool,
    /// Called with each record on its way to the journal.
    pub observer: Box<dyn FnMut(&Entry)>,
}

/// The result of a background task.
enum Done {
    Acted(CgroupId, Report),
    /// The resume or kill of a dormant sandbox.
    Freed(String, sidecar_core::breaker::Order, Option<Report>),
    /// A sandbox's processes have been given a v2 cgroup.
    Gathered(String),
    /// runsc was asked for a sandbox's trace, and may have refused.
    AskedForTrace(CgroupId, Result<(), String>),
    Compiled(Result<Box<Rulebook>, ConfigError>),
    /// A baseline's trained models, or `None` if the training panicked.
    Trained(BaselineKey, Option<Models>),
}

/// A running daemon.
pub struct Daemon {
    state_dir: PathBuf,
    dry_run: bool,
    hierarchy: Hierarchy,
    rulebook: Arc<Rulebook>,
    /// Which of the kernel's two sets of policies is in use.
    generation: u32,
    pipeline: Pipeline,
    journal: Journal,
    recorder: Option<Recorder>,
    /// The recording's state, which is kept after it ends.
    recording: Option<recording::Progress>,
    metrics: Metrics,
    sinks: Sinks,
    observer: Box<dyn FnMut(&Entry)>,
    engines: engines::Engines,
    traces: traces::Traces,
    watched: HashMap<CgroupId, watched::Watched>,
    index: index::SandboxIndex,
    provisional: HashMap<CgroupId, provisional::Provisional>,
    peers: traffic::Peers,
    /// The DNS lookups that the previous daemon saved, each kept until its sandbox is watched.
    saved_names: HashMap<CgroupId, store::names::Lookups>,
    /// Freed slots that a probe may still be using, and when each was freed.
    slots_in_grace: VecDeque<(Moment, SandboxSlot)>,
    health: health::Health,
    timers: timers::Timers,
    reloads: reload::Reloads,
    background_writer: background_writer::BackgroundWriter,
    tasks: FuturesUnordered<LocalBoxFuture<'static, Done>>,
    calls: mpsc::Receiver<control::Call>,
    replies: HashMap<u64, oneshot::Sender<control::Reply>>,
    last_request: u64,
    beat: Interval,
    /// Whether the rings still held events after the last read.
    backlog: bool,
    probes: Probes,
    /// What keeps the probes alive without this process.
    pins: Option<Pins>,
    notes: Notes,
    ownership: OwnershipLock,
    /// The dormant sandboxes that are being resumed or killed, and must be remembered until the outcome is logged.
    freeing: HashSet<String>,
    is_asked_to_unload: bool,
    /// Why the state folder could not be given the readers that the config asks for, until that is logged.
    access_warnings: Vec<String>,
    _server: control::Server,
    _lock: Lock,
}

/// Checks what a daemon needs of the host, before anything is made or loaded.
pub fn check_host() -> anyhow::Result<Hierarchy> {
    kernel::check_host()?;
    Ok(Hierarchy::find()?)
}

impl Daemon {
    /// Loads probes that end with this process, and starts to watch. If it fails, nothing is left loaded.
    pub async fn start(hierarchy: Hierarchy, options: Options) -> anyhow::Result<Self> {
        let mut daemon = Self::assemble(hierarchy, options, None).await?;
        daemon.begin(Vec::new());
        Ok(daemon)
    }

    /// Like [`Self::start`], but pins the probes and takes over from the previous daemon's, which stay in force on
    /// failure.
    ///
    /// With `recording`, every observation that the pipeline gets is also written there.
    pub async fn start_lasting(
        hierarchy: Hierarchy,
        options: Options,
        recording: Option<crate::recording::Target>,
    ) -> anyhow::Result<Self> {
        let pins = Pins::open(&options.state_dir)?;
        let mut drawbacks = Vec::new();
        let pins =
            pins.map_err(|why| drawbacks.push(format!("the rules end with the daemon: {why}")));
        let is_first = pins.as_ref().is_ok_and(|pins| !pins.has_probes());
        let started = async {
            let mut daemon = Self::assemble(hierarchy, options, pins.as_ref().ok()).await?;
            recording.map(|target| daemon.record_to(target)).transpose()?;
            anyhow::Ok(daemon)
        };
        let mut daemon = match started.await {
            Ok(daemon) => daemon,
            Err(error) => {
                let _ = pins.ok().filter(|_| is_first).map(Pins::remove);
                return Err(error);
            }
        };
        daemon.pins = pins.ok();
        if daemon.pins.as_ref().is_some_and(Pins::may_not_last) {
            drawbacks.push(
                "the rules end with the daemon's mount namespace; mount a BPF filesystem at the host's /sys/fs/bpf, and share that"
                    .into(),
            );
        } else {
            daemon.health.pins = daemon.pins.as_ref().map(|pins| pins.path().into());
        }
        daemon.ownership = OwnershipLock::open().unwrap_or_else(|error| {
            drawbacks.push(format!(
                "another daemon could enforce on the same sandboxes: cannot write to /run/sidecar: {error}"
            ));
            OwnershipLock::default()
        });
        daemon.begin(drawbacks);
        Ok(daemon)
    }

    fn begin(&mut self, drawbacks: Vec<String>) {
        self.announce_start();
        for drawback in drawbacks.into_iter().chain(std::mem::take(&mut self.access_warnings)) {
            self.record_own("setup", drawback, serde_json::json!({ "outcome": "failed" }));
        }
        for problem in std::mem::take(&mut self.health.damaged_state) {
            self.record_gap("state", None, problem);
        }
        self.inherit();
        self.probes.tables.control.last_beat.set(kernel::now().0);
        self.probes.tables.control.generation.set(self.generation);
        self.engines.cgroups.list().iter().for_each(|path| self.find_cgroup(path));
        self.apply_effects();
    }

    async fn assemble(
        hierarchy: Hierarchy,
        options: Options,
        pins: Option<&Pins>,
    ) -> anyhow::Result<Self> {
        let Options {
            state_dir,
            lock,
            config_file,
            rulebook,
            dry_run,
            listen,
            docker,
            discover,
            observer,
        } = options;
        let rulebook = Arc::new(rulebook);
        let (access, no_group) = Access::of(&rulebook.config.log, &state_dir, discover);
        let access_warnings = no_group.into_iter().chain(lock.restrict(access)).collect();
        sandbox::raise_file_limit();
        let (caller, calls) = mpsc::channel(control::MAX_CALLS);
        let metrics = Metrics::new();
        let listen = match listen {
            Some(address) => Some(output::serve(address, caller.clone(), metrics.clone()).await?),
            None => None,
        };
        let (server, socket) =
            control::Server::bind(&state_dir, caller).context("cannot make the control socket")?;
        let loaded = store::baselines::load_all(&state_dir)?;
        let contained = store::breakers::load(&state_dir);
        let saved_names = store::names::load(&state_dir);
        let problems: Vec<String> = loaded
            .problems
            .iter()
            .map(ToString::to_string)
            .chain(contained.clone().err())
            .chain(saved_names.as_ref().err().cloned())
            .collect();
        let contained = contained.unwrap_or_default();
        let mut beat = tokio::time::interval(BEAT);
        beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let named = rulebook.config.engines.iter().filter(|_| discover);
        let mut engines =
            named.map(|one| Engine::new(one, &hierarchy)).collect::<Result<Vec<_>, _>>()?;
        engines.extend(docker.filter(|_| engines.is_empty()).map(Engine::Docker));
        let traces =
            traces::Traces::start(Some(&rulebook.config.daemon).filter(|_| discover), &hierarchy)?;
        let journal = Journal::open_locked(&lock, &rulebook.config.log)?;

        let open_cgroup = |path: &std::path::Path| hierarchy.attach_point(path).ok();
        let pinning = pins.map(|pins| Pinning { pins, open_cgroup: &open_cgroup });
        let mut probes = Probes::load(&rulebook.config.daemon, pinning)?;
        let notes = pins.map(|pins| Notes::open(pins.path())).unwrap_or_default();
        let generation =
            if probes.carry_on { inherit::spare_generation(&mut probes.tables) } else { 0 };
        inherit::install(&mut probes.tables, &notes, generation, &rulebook)?;
        kernel::release_memory();
        let absence = kernel::now().since(Moment(probes.tables.control.last_beat.get()));
        for engine in engines.iter().filter(|_| probes.carry_on) {
            if let Engine::Docker(docker) = engine {
                docker.look_back(absence);
            }
        }
        Ok(Self {
            sinks: Sinks::start(&state_dir, &journal, &rulebook.config.sinks),
            journal,
            pipeline: Pipeline::new(
                rulebook.clone(),
                loaded.baselines.into_iter().collect(),
                contained.clone(),
                dry_run,
            ),
            engines: engines::Engines::start(&hierarchy, &rulebook, engines, discover)?,
            traces,
            background_writer: background_writer::BackgroundWriter::start(
                &lock, socket, contained,
            )?,
            health: health::Health::new(listen, problems),
            timers: timers::Timers::new(kernel::now()),
            reloads: reload::Reloads::new(config_file),
            state_dir,
            dry_run,
            hierarchy,
            rulebook,
            generation,
            recorder: None,
            recording: None,
            metrics,
            observer,
            watched: HashMap::new(),
            index: index::SandboxIndex::default(),
            provisional: HashMap::new(),
            peers: traffic::Peers::new(),
            saved_names: saved_names.into_iter().flatten().map(|one| (one.cgroup, one)).collect(),
            slots_in_grace: VecDeque::new(),
            tasks: FuturesUnordered::new(),
            calls,
            replies: HashMap::new(),
            last_request: 0,
            beat,
            backlog: false,
            probes,
            pins: None,
            notes,
            ownership: OwnershipLock::default(),
            freeing: HashSet::new(),
            is_asked_to_unload: false,
            access_warnings,
            _server: server,
            _lock: lock,
        })
    }

    /// Whether `sidecar unload` is waiting for the daemon to stop.
    pub fn is_asked_to_unload(&self) -> bool {
        self.is_asked_to_unload
    }

    /// Runs one turn of the event loop. Dropping the future loses nothing, and a panic ends only this turn.
    pub async fn step(&mut self) {
        let _ = AssertUnwindSafe(self.turn()).catch_unwind().await;
    }

    async fn turn(&mut self) {
        // Events come a batch at a time, and the branches are polled in random order, so a flood starves nothing.
        tokio::select! {
            Some(done) = self.tasks.next() => match done {
                Done::Acted(cgroup, report) => self.finish_acting(cgroup, report),
                Done::Freed(id, order, report) => self.finish_freeing(&id, order, report),
                Done::Gathered(id) => self.find_placed(&id),
                Done::AskedForTrace(cgroup, answer) => self.finish_asking(cgroup, answer),
                Done::Compiled(result) => self.finish_reload(result),
                Done::Trained(key, Some(models)) => self.pipeline.baselines().get_mut(&key).install(models),
                Done::Trained(key, None) => tracing::error!("the training for the baseline {key} failed"),
            },
            (engine, event) = self.engines.links.next() => self.handle_engine_event(engine, event),
            Some(event) = self.engines.cgroup_events.recv() => self.handle_cgroup_event(event),
            Some(news) = self.traces.news.recv() => self.take_traces(Some(news)),
            Some(call) = self.calls.recv() => {
                self.publish_outputs();
                self.answer(call);
            }
            () = self.probes.rings.urgent() => self.take_events(),
            () = tokio::task::yield_now(), if self.backlog => self.take_events(),
            () = tokio::task::yield_now(), if !self.timers.due.is_empty() => self.sample_some(),
            _ = self.beat.tick() => {
                self.poll_cpu();
                self.keep_time();
                self.report_exposures();
                self.update_sinks();
            }
        }
        self.apply_effects();
        self.report_open_flows();
    }

    /// Reads the CPU time of the sandboxes that are near their limit, as their cgroups may be gone by the next sample.
    fn poll_cpu(&mut self) {
        for watched in self.watched.values_mut() {
            if let (Some(limit), Some(sampler)) =
                (watched.profile.limits.cpu_time, &mut watched.sampler)
            {
                sampler.poll_cpu(limit.saturating_sub(NEAR_CPU_LIMIT));
            }
        }
    }

    /// Runs the event loop until `work` is done.
    pub async fn until<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                () = self.step() => {}
            }
        }
    }

    /// Runs the event loop until `done` returns true.
    pub async fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        while !done(self) {
            self.step().await;
        }
    }

    /// Processes the events so far, and waits for the resulting actions to finish.
    pub async fn settle(&mut self) {
        self.poll_cpu();
        self.catch_up();
        self.run_until(|daemon| !daemon.watched.keys().any(|&cgroup| daemon.is_busy(cgroup))).await;
    }
}
