//! The wiring: probes and engines feed the pipeline, and its effects go to the kernel, the executors and the journal.
//!
//! One thread does all of it and never waits for a disk or an engine. [`Daemon::step`] takes one turn.

mod chores;
mod console;
pub mod control;
mod effects;
mod engines;
mod enrol;
mod health;
mod orders;
mod recording;
mod reload;
mod repositories;
mod requests;
mod timers;
mod traffic;
mod translate;
mod watched;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
pub use console::{Console, headline, narrate};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
pub use health::{Status, Unwatched};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Interval, MissedTickBehavior};

use crate::config::ConfigError;
use crate::detect::learned::{BaselineKey, Models};
use crate::engine::docker::Docker;
use crate::export::{self, Metrics, Sinks};
use crate::journal::Journal;
use crate::kernel::{self, Probes, SandboxSlot};
use crate::model::{CgroupId, EngineKind, Entry, Moment, Report};
use crate::pipeline::Pipeline;
use crate::policy::Rulebook;
use crate::recording::Recorder;
use crate::sandbox::{self, Hierarchy};
use crate::store::{self, Lock};

/// How often the events that wake nobody are taken in.
const BEAT: Duration = Duration::from_millis(100);
/// How long a stop waits for the actions under way.
const TIME_TO_STOP: Duration = Duration::from_millis(700);
/// How long into a stop the sinks may still send, and the least time that they get.
const TIME_TO_SEND: Duration = Duration::from_millis(800);
const LEAST_TIME_TO_SEND: Duration = Duration::from_millis(200);

/// What a daemon watches, and how.
pub struct Options {
    /// Its state folder.
    pub state_dir: PathBuf,
    /// The lock on that folder.
    pub lock: Lock,
    /// The file that `reload` reads.
    pub config_file: Option<PathBuf>,
    /// Its rules.
    pub rulebook: Rulebook,
    /// Whether it only says what it would deny and pause.
    pub dry_run: bool,
    /// Where it serves metrics and health checks.
    pub listen: Option<SocketAddr>,
    /// The engine that pauses and kills its containers.
    pub docker: Option<Docker>,
    /// Whether it asks that engine for its containers. If not, it watches those that are introduced to it.
    pub discover: bool,
    /// Is shown each record on its way to the journal.
    pub witness: Box<dyn FnMut(&Entry)>,
}

/// The result of work that went on beside the daemon's turns.
enum Done {
    Acted(CgroupId, Report),
    Compiled(Result<Box<Rulebook>, ConfigError>),
    /// Nothing, if the training panicked.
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
    metrics: Metrics,
    sinks: Sinks,
    witness: Box<dyn FnMut(&Entry)>,
    engines: engines::Engines,
    watched: HashMap<CgroupId, watched::Watched>,
    provisional: HashMap<CgroupId, enrol::Provisional>,
    peers: traffic::Peers,
    /// Slots that a probe may still be running on, and since when.
    cooling: VecDeque<(Moment, SandboxSlot)>,
    health: health::Health,
    timers: timers::Timers,
    reloads: reload::Reloads,
    chores: chores::Chores,
    tasks: FuturesUnordered<LocalBoxFuture<'static, Done>>,
    calls: mpsc::Receiver<control::Call>,
    replies: HashMap<u64, oneshot::Sender<control::Reply>>,
    last_request: u64,
    beat: Interval,
    /// Whether the rings held more than the last turn took.
    backlog: bool,
    probes: Probes,
    _server: control::Server,
    _lock: Lock,
}

/// Checks what a daemon needs of the host, before anything is made or loaded.
pub fn check_host() -> anyhow::Result<Hierarchy> {
    kernel::check_host()?;
    Ok(Hierarchy::find()?)
}

impl Daemon {
    /// Loads the probes and starts to watch. If it fails, nothing is left loaded.
    pub async fn start(hierarchy: Hierarchy, options: Options) -> anyhow::Result<Self> {
        Self::start_recording(hierarchy, options, None).await
    }

    /// The same, and if there is a file, records into it all that the pipeline is told.
    pub async fn start_recording(
        hierarchy: Hierarchy,
        options: Options,
        recording: Option<std::fs::File>,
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
            witness,
        } = options;
        let rulebook = Arc::new(rulebook);
        sandbox::raise_file_limit();
        let (caller, calls) = mpsc::channel(control::MOST_CALLS);
        let metrics = Metrics::new();
        let listen = match listen {
            Some(address) => Some(export::serve(address, caller.clone(), metrics.clone()).await?),
            None => None,
        };
        let server =
            control::Server::bind(&state_dir, caller).context("cannot make the control socket")?;
        let mut probes = Probes::load(&rulebook.config.daemon)?;
        probes.tables.install(0, &rulebook)?;
        kernel::release_memory();

        let loaded = store::baselines::load_all(&state_dir)?;
        let contained = store::breakers::load(&state_dir);
        let problems: Vec<String> = loaded
            .problems
            .iter()
            .map(ToString::to_string)
            .chain(contained.clone().err())
            .collect();
        let contained = contained.unwrap_or_default();
        let mut beat = tokio::time::interval(BEAT);
        beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let journal = Journal::open(&state_dir, &rulebook.config.log)?;
        let mut daemon = Self {
            sinks: Sinks::start(&state_dir, &journal, &rulebook.config.sinks),
            journal,
            pipeline: Pipeline::new(
                rulebook.clone(),
                loaded.baselines.into_iter().collect(),
                contained.clone(),
                dry_run,
            ),
            engines: engines::Engines::start(&hierarchy, &rulebook, docker, discover)?,
            chores: chores::Chores::start(contained)?,
            health: health::Health::new(listen),
            timers: timers::Timers::new(kernel::now()),
            reloads: reload::Reloads::new(config_file),
            state_dir,
            dry_run,
            hierarchy,
            rulebook,
            generation: 0,
            recorder: None,
            metrics,
            witness,
            watched: HashMap::new(),
            provisional: HashMap::new(),
            peers: traffic::Peers::new(),
            cooling: VecDeque::new(),
            tasks: FuturesUnordered::new(),
            calls,
            replies: HashMap::new(),
            last_request: 0,
            beat,
            backlog: false,
            probes,
            _server: server,
            _lock: lock,
        };
        recording.map(|file| daemon.record_to(file)).transpose()?;
        daemon.announce_start();
        problems.into_iter().for_each(|problem| daemon.record_gap("state", None, problem));
        Ok(daemon)
    }

    /// Waits for something to do, and does it. Dropping the future loses nothing.
    pub async fn step(&mut self) {
        // Events come a batch at a time, and the branches are polled in random order, so a flood starves nothing.
        tokio::select! {
            Some(done) = self.tasks.next() => match done {
                Done::Acted(cgroup, report) => self.pipeline.finish(kernel::now(), cgroup, report),
                Done::Compiled(result) => self.finish_reload(result),
                Done::Trained(key, Some(models)) => self.pipeline.baselines().get_mut(&key).install(models),
                Done::Trained(key, None) => tracing::error!("the training for the baseline {key} failed"),
            },
            Some(event) = self.engines.docker_events.recv() => self.hear(EngineKind::Docker, event),
            Some(event) = self.engines.cgroup_events.recv() => self.hear(EngineKind::Cgroup, event),
            Some(call) = self.calls.recv() => self.answer(call),
            () = self.probes.rings.urgent() => self.take_events(),
            () = tokio::task::yield_now(), if self.backlog => self.take_events(),
            _ = self.beat.tick() => {
                self.keep_time();
                self.tell_sinks();
            }
        }
        self.apply_effects();
    }

    /// Takes turns until `work` is done.
    pub async fn until<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                () = self.step() => {}
            }
        }
    }

    /// Takes turns until `done` holds.
    pub async fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        while !done(self) {
            self.step().await;
        }
    }

    /// Takes in what the sandboxes have done so far, and sees the actions that follow from it through.
    pub async fn settle(&mut self) {
        self.catch_up();
        self.run_until(|daemon| !daemon.watched.keys().any(|&cgroup| daemon.is_busy(cgroup))).await;
    }

    /// Finishes the actions under way, saves what has been learned, seals the log and unloads the probes.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        let began = Instant::now();
        let _ = tokio::time::timeout(TIME_TO_STOP, self.settle()).await;
        self.wind_down();
        self.end_recording();
        self.save_baselines();
        self.announce_stop();
        self.chores.finish();
        let closed = self.journal.close();
        self.sinks.finish((began + TIME_TO_SEND).max(Instant::now() + LEAST_TIME_TO_SEND));
        Ok(closed?)
    }
}
