//! Runs one command under a daemon of its own, which ends with it.

mod container;
mod output;
mod process;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use output::Capture;
use rustix::process::Signal;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::breaker::{Order, Position};
use crate::config::{Config, ConfigError, Match, Profile, Selection};
use crate::daemon::{self, Daemon, Options};
use crate::engine::docker::{Docker, Plan};
use crate::kernel;
use crate::model::{
    Action, AlertRecord, Body, Description, EngineKind, Entry, Level, OnCritical, Outcome,
};
use crate::pipeline::Pardon;
use crate::policy::Rulebook;
use crate::sandbox::Caps;
use crate::store::{Lock, LockError};

/// The exit status of a command that was contained.
const CONTAINED: u8 = 125;
/// The most runs that can share a state folder at once.
const MOST_RUNS: usize = 256;
/// The most alerts that a result lists. The log has them all.
const MOST_ALERTS: usize = 100;
/// How long a command has to end by itself after it has been passed a signal.
const TIME_TO_END: Duration = Duration::from_secs(3);

/// Where a command runs.
pub enum Place {
    /// In a fresh cgroup on the host.
    Cgroup {
        /// The program and its arguments.
        command: Vec<String>,
        /// What the kernel holds it to.
        caps: Caps,
    },
    /// In a throw-away container.
    Container(Plan),
}

/// A command to run.
pub struct Job {
    /// Where, and what.
    pub place: Place,
    /// The profile to run it under.
    pub profile: Option<String>,
    /// After how long it is killed.
    pub timeout: Option<Duration>,
    /// Whether nothing is denied or stopped.
    pub dry_run: bool,
    /// Whether its output goes into the result, and not to this process's own.
    pub capture: bool,
}

/// How a run ended.
#[derive(Debug, Default, Serialize)]
pub struct Ending {
    /// The command's exit status, or 125 if it was contained or ran out of time.
    pub exit_code: u8,
    /// What stopped it: a rule, a limit, a signal's name, `timeout`, `memory` or `person`.
    pub stopped: Option<String>,
    /// The same in a sentence.
    pub reason: Option<String>,
    /// The start of its standard output.
    pub stdout: String,
    /// The start of its standard error.
    pub stderr: String,
    /// Whether either went on past what is kept.
    pub truncated: bool,
    /// The seconds for which it ran.
    pub duration: f64,
    /// Its warnings and critical alerts.
    pub alerts: Vec<AlertRecord>,
    /// The state folder that has its log.
    pub state_dir: PathBuf,
}

/// A command that has started.
struct Started {
    id: String,
    /// Ends with the command, giving its exit status and whether it ran out of memory.
    exit: LocalBoxFuture<'static, anyhow::Result<(u8, bool)>>,
    /// Removes its cgroup or container.
    remove: LocalBoxFuture<'static, anyhow::Result<()>>,
}

/// Runs `job` to its end. `warn` is given what the user should know meanwhile.
pub async fn run(
    job: Job,
    config: Config,
    state_dir: &Path,
    warn: fn(&str),
) -> anyhow::Result<Ending> {
    let rulebook = rulebook_for(&job, config)?;
    let hierarchy = daemon::check_host()?;
    let (own_dir, lock) = free_folder(state_dir)?;
    if own_dir != state_dir {
        warn(&format!(
            "{} is in use, so this run's log is in {}",
            state_dir.display(),
            own_dir.display()
        ));
    }
    let ending = Rc::new(RefCell::new(Ending { state_dir: own_dir.clone(), ..Ending::default() }));
    let docker = matches!(job.place, Place::Container(_)).then(Docker::from_env);
    let witness = Box::new(witness(ending.clone(), !job.capture));
    let options = Options {
        state_dir: own_dir,
        lock,
        config_file: None,
        rulebook,
        dry_run: job.dry_run,
        listen: None,
        docker: docker.clone(),
        discover: false,
        witness,
    };
    let mut interrupts = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ];
    let mut daemon = Daemon::start(hierarchy.clone(), options).await?;

    let capture = job.capture.then(Capture::default);
    let (signals, to_pass) = mpsc::channel(4);
    let began = kernel::now();
    let started = match (&job.place, docker) {
        (Place::Cgroup { command, caps }, _) => process::start(
            &mut daemon,
            &hierarchy,
            command,
            *caps,
            job.profile.is_none(),
            capture.clone(),
            to_pass,
        ),
        (Place::Container(plan), docker) => {
            container::start(
                &mut daemon,
                &docker.unwrap_or_else(Docker::from_env),
                plan,
                capture.clone(),
                to_pass,
                warn,
            )
            .await
        }
    };
    let result = async {
        let Started { id, exit, remove } = started?;
        let (mut exit, mut deadline) =
            (pin!(exit), job.timeout.map(|timeout| (kernel::now() + timeout, true)));
        let exited = loop {
            let [interrupt, terminate, hangup] = &mut interrupts;
            let passed = tokio::select! {
                exited = &mut exit => break exited,
                () = daemon.step() => None,
                _ = interrupt.recv() => Some(Signal::INT),
                _ = terminate.recv() => Some(Signal::TERM),
                _ = hangup.recv() => Some(Signal::HUP),
            };
            if passed.is_some_and(|passed| signals.try_send(passed).is_ok()) {
                deadline = deadline.into_iter().chain([(kernel::now() + TIME_TO_END, false)]).min();
            }
            match deadline.take_if(|(time, _)| kernel::now() >= *time) {
                Some((_, true)) => {
                    let reason = format!(
                        "the command was still running after its time limit of {}",
                        crate::model::text::span(job.timeout.unwrap_or_default())
                    );
                    ending.borrow_mut().stop("timeout", &reason);
                    end(&mut daemon, &id, &reason, &signals);
                }
                Some((_, false)) => end(
                    &mut daemon,
                    &id,
                    "the command did not end on the signal that it was passed",
                    &signals,
                ),
                None => end_if_contained(&mut daemon, &id, &signals),
            }
        };
        ending.borrow_mut().duration = kernel::now().since(began).as_secs_f64();
        daemon.settle().await;
        end_if_contained(&mut daemon, &id, &signals);
        daemon.settle().await;
        daemon.until(remove).await.and(exited)
    };
    let result = result.await;
    daemon.stop().await?;

    let (status, out_of_memory) = result?;
    let mut ending = ending.take();
    ending.exit_code = if ending.stopped.is_some() { CONTAINED } else { status };
    if out_of_memory && status != 0 {
        ending.stop("memory", "the kernel killed a process at the container's memory limit");
    }
    if let Some(capture) = capture {
        (ending.stdout, ending.stderr, ending.truncated) = capture.take();
    } else if let Some(reason) = ending
        .reason
        .as_ref()
        .filter(|_| matches!(ending.stopped.as_deref(), Some("timeout" | "memory")))
    {
        warn(reason);
    }
    Ok(ending)
}

impl Ending {
    fn stop(&mut self, cause: &str, reason: &str) {
        if self.stopped.is_none() {
            (self.stopped, self.reason) = (Some(cause.into()), Some(reason.into()));
        }
    }
}

/// Kills the sandbox. The signal serves in a dry run, and while the sandbox is not yet under watch.
fn end(daemon: &mut Daemon, id: &str, reason: &str, signals: &mpsc::Sender<Signal>) {
    if let Some(cgroup) = daemon.cgroup_of(id) {
        daemon.order(
            cgroup,
            Order::own(Action::Kill, reason, None, kernel::now()),
            Pardon::default(),
        );
    }
    let _ = signals.try_send(Signal::KILL);
}

/// Nobody is there to resume a run, so one that has tripped its breaker is over. One that a person paused waits.
fn end_if_contained(daemon: &mut Daemon, id: &str, signals: &mpsc::Sender<Signal>) {
    let breaker = daemon.cgroup_of(id).and_then(|cgroup| daemon.breaker(cgroup));
    if breaker.is_some_and(|breaker| {
        breaker.position() == Position::Open
            && !breaker.is_busy()
            && breaker.trip().is_some_and(|trip| trip.cause.is_some())
    }) {
        end(daemon, id, "a run ends when its sandbox is contained", signals);
    }
}

fn witness(ending: Rc<RefCell<Ending>>, prints: bool) -> impl FnMut(&Entry) {
    let mut last_critical = String::new();
    move |entry| {
        let mut ending = ending.borrow_mut();
        match &entry.body {
            Body::Alert(alert) if alert.level > Level::Info => {
                if alert.level == Level::Critical && last_critical.is_empty() {
                    last_critical = alert.cause.name().into();
                }
                if ending.alerts.len() < MOST_ALERTS {
                    ending.alerts.push((**alert).clone());
                }
            }
            Body::Response(response) if response.outcome != Outcome::DryRun => {
                let reason =
                    response.reason.clone().unwrap_or_else(|| format!("{} killed it", response.by));
                if response.answers.is_some() {
                    ending.stop(&last_critical, &reason);
                } else if response.action == Action::Kill && response.by != "sidecar" {
                    ending.stop("person", &reason);
                }
                return;
            }
            _ => {}
        }
        if let Some((level, line)) =
            daemon::headline(entry).filter(|&(level, _)| prints && level > Level::Info)
        {
            eprintln!("sidecar: {level}: {line}");
        }
    }
}

/// A rulebook with one profile, which takes whatever the daemon is introduced to.
fn rulebook_for(job: &Job, mut config: Config) -> Result<Rulebook, ConfigError> {
    let (engine, image) = match &job.place {
        Place::Cgroup { .. } => (EngineKind::Cgroup, String::new()),
        Place::Container(plan) => (EngineKind::Docker, plan.image.clone()),
    };
    let (id, name, labels, cgroup) = Default::default();
    let like_it = Description { engine, id, name, image, labels, cgroup, ..Description::default() };
    let selection = Selection { names: "*".parse().into_iter().collect(), ..Selection::default() };
    let chosen = match &job.profile {
        Some(name) => config.profile(name).cloned(),
        // A config that was named is meant to apply, though a run has no name for its `match` to hold for.
        None => match (
            selection.profile_for(&config, &like_it).filter(|found| found.line > 0),
            &config.profiles[..],
        ) {
            (Some(found), _) => Some(found),
            (None, [] | [_]) => config.profiles.first().cloned(),
            (None, _) => {
                return Err(ConfigError::new(
                    &config.file,
                    0,
                    "no profile matches this run",
                    "choose one with --profile",
                ));
            }
        },
    };
    let profile = chosen
        .map_or_else(|| Profile::built_in("default", OnCritical::Pause), Arc::unwrap_or_clone);
    config.profiles = vec![Arc::new(Profile { matching: Some(Match::default()), ..profile })];
    // The probes give every new container a slot until it is dismissed, so one is not enough.
    config.daemon.max_sandboxes = 64;
    Rulebook::new(config, selection)
}

/// The state folder, or if a daemon or another run has that, the first free one inside it.
fn free_folder(state_dir: &Path) -> Result<(PathBuf, Lock), LockError> {
    let folders = [state_dir.into()]
        .into_iter()
        .chain((1..MOST_RUNS).map(|number| state_dir.join("runs").join(number.to_string())));
    let mut tries = folders.map(|folder: PathBuf| Lock::take(&folder).map(|lock| (folder, lock)));
    tries
        .find(|tried| !matches!(tried, Err(LockError::Held(_))))
        .unwrap_or_else(|| Err(LockError::Held(state_dir.into())))
}
