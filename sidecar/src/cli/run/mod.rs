//! Runs one command under a daemon of its own, which ends with it.

mod capture;
pub(super) mod command;
mod container;
mod output;
mod process;
mod user;
mod watchdog;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use capture::Capture;
pub use capture::Stream;
use futures_util::future::LocalBoxFuture;
pub use output::Output;
use rustix::process::Signal;
use serde::Serialize;
use sidecar_core::breaker::{Order, Position};
use sidecar_core::config::{Config, ConfigError, Match, Profile, Selection};
use sidecar_core::model::{
    Action, AlertRecord, Body, Description, EngineKind, Entry, Level, OnCritical, Outcome, Phase,
    SnapshotRecord, SpendTally,
};
use sidecar_core::policy::Rulebook;
use tokio::sync::mpsc;
pub use user::User;
pub use watchdog::watchdog;

use crate::cli::signals::{INTERRUPTS, Signals};
use crate::cli::trust::{HostTrust, NO_HOST_ROOTS, Trust};
use crate::daemon::{self, Daemon, Setup};
use crate::engine::docker::{Docker, Plan};
use crate::kernel;
use crate::output::requests;
use crate::sandbox::Caps;
use crate::store::{Lock, LockError};

/// The exit status of a command that was contained.
const CONTAINED: u8 = 125;
/// The most runs that can share a state folder at once.
const MAX_RUNS: usize = 256;
/// The most alerts that a result lists. The log has them all.
const MAX_ALERTS: usize = 100;
/// How long a command has to end by itself after it has been passed a signal.
const TIME_TO_END: Duration = Duration::from_secs(3);

/// Where a command runs.
pub enum Target {
    /// In a fresh cgroup on the host.
    Cgroup(Program),
    /// In a throw-away container.
    Container(Plan),
}

impl Target {
    fn trust_gateway(&mut self, state_dir: &Path, output: &Output) -> anyhow::Result<()> {
        let trust = Trust::open(state_dir)?;
        if !trust.has_host_roots() {
            output.warn(NO_HOST_ROOTS);
        }
        match self {
            Self::Cgroup(program) => {
                program.trust = Some(trust.for_host(|name| std::env::var_os(name))?);
            }
            Self::Container(plan) => trust.add_to(plan)?,
        }
        Ok(())
    }
}

/// A command on the host.
pub struct Program {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The resource caps that the kernel enforces.
    pub caps: Caps,
    /// Whom it runs as, if not this process's user.
    pub user: Option<User>,
    /// What has it trust the gateway. [`run`] sets it.
    pub trust: Option<HostTrust>,
}

/// A command to run.
pub struct Job {
    /// What to run, and where.
    pub place: Target,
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
    /// The command's exit status, or 125 if it was contained, passed a limit or ran out of time.
    pub exit_code: u8,
    /// What stopped it: a rule, a limit, a signal's name, `timeout`, `memory` or `person`.
    pub stopped: Option<String>,
    /// What stopped the command, as a sentence.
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
    /// Its requests through the gateway, if it made any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spend: Option<Box<SpendTally>>,
    /// The name that `diff`, `undo` and the log know it by.
    pub sandbox: Option<String>,
    /// Its latest snapshot, if it has one or should have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Box<SnapshotRecord>>,
    /// The state folder that has its log.
    pub state_dir: PathBuf,
    /// The first limit that the command exceeded, and that alert's message.
    #[serde(skip)]
    passed_limit: Option<(String, String)>,
}

/// A command that has started.
struct Started {
    id: String,
    /// Ends with the command, giving its exit status and whether it ran out of memory.
    exit: LocalBoxFuture<'static, anyhow::Result<(u8, bool)>>,
    /// Removes its cgroup or container.
    remove: LocalBoxFuture<'static, anyhow::Result<()>>,
}

/// Where a command's output goes.
#[derive(Clone)]
enum Destination {
    /// Into the result.
    Captured(Capture),
    /// To this process's own streams.
    Shown(Rc<Output>),
}

impl Destination {
    fn write(&self, stream: Stream, bytes: Vec<u8>) {
        match self {
            Self::Captured(capture) => capture.add(stream, &bytes),
            Self::Shown(output) => output.write(stream, bytes),
        }
    }
}

/// Runs `job` to its end. What is queued in `output` may then still wait for its reader.
pub async fn run(
    mut job: Job,
    config: Config,
    state_dir: &Path,
    output: &Rc<Output>,
) -> anyhow::Result<Ending> {
    // The rulebook keeps one profile, and the others have secrets too.
    let secrets: Vec<String> = config.secret_variables().map(Into::into).collect();
    let rulebook = rulebook_for(&job, config)?;
    let observes = |profile: &Arc<Profile>| profile.on_critical == OnCritical::None;
    let enforces = !job.dry_run && !rulebook.config.profiles.iter().any(observes);
    let hierarchy = daemon::check_host()?;
    let (own_dir, lock) = free_folder(state_dir)?;
    if own_dir != state_dir {
        output.warn(&format!(
            "{} is in use, so this run's log is in {}",
            state_dir.display(),
            own_dir.display()
        ));
    }
    let inspects = |profile: &Arc<Profile>| {
        profile.gateway.as_ref().is_some_and(|gateway| !gateway.inspect.is_empty())
    };
    if rulebook.config.profiles.iter().any(inspects) {
        job.place.trust_gateway(state_dir, output)?;
    }
    let ending = Rc::new(RefCell::new(Ending { state_dir: own_dir, ..Ending::default() }));
    let docker = matches!(job.place, Target::Container(_)).then(Docker::from_env);
    let observer = Box::new(observer(ending.clone(), output.clone(), !job.capture));
    let setup = Setup::new(hierarchy.clone(), lock, rulebook, observer);
    let mut interrupts = Signals::listen(&INTERRUPTS)?;
    let mut daemon = setup.dry_run(job.dry_run).docker(docker.clone()).start().await?;

    let destination = match job.capture {
        true => Destination::Captured(Capture::default()),
        false => Destination::Shown(output.clone()),
    };
    let (signals, to_pass) = mpsc::channel(4);
    let started = match &job.place {
        Target::Cgroup(program) => {
            async {
                let prepared =
                    process::prepare(&mut daemon, &hierarchy, program, job.profile.is_none())?;
                tokio::select! {
                    () = daemon.run_until(|daemon| !daemon.holds_start(&prepared.1)) => {}
                    _ = interrupts.next() => anyhow::bail!("interrupted while its folder was being saved"),
                }
                process::start(prepared, program, &secrets, destination.clone(), to_pass)
            }
            .await
        }
        Target::Container(plan) => {
            let docker = docker.unwrap_or_else(Docker::from_env);
            container::start(&mut daemon, &docker, plan, destination.clone(), to_pass, output).await
        }
    };
    let (mut began, mut was_interrupted) = (kernel::now(), false);
    let result = async {
        let Started { id, exit, remove } = started?;
        let (mut exit, mut deadline) =
            (pin!(exit), job.timeout.map(|timeout| (kernel::now() + timeout, true)));
        let exited = loop {
            let passed = tokio::select! {
                exited = &mut exit => break exited,
                () = daemon.step() => None,
                signal = interrupts.next() => Some(signal),
            };
            was_interrupted |= passed.is_some();
            if daemon.holds_start(&id) && !was_interrupted {
                began = kernel::now();
                deadline = job.timeout.map(|timeout| (began + timeout, true));
            }
            if passed.is_some_and(|passed| signals.try_send(passed).is_ok()) {
                deadline = deadline.into_iter().chain([(kernel::now() + TIME_TO_END, false)]).min();
            }
            let due = deadline.take_if(|(time, _)| kernel::now() >= *time);
            if due.is_some() {
                output.stop_pacing();
            }
            match due {
                Some((_, true)) => {
                    let reason = format!(
                        "the command was still running after its time limit of {}",
                        sidecar_core::model::text::span(job.timeout.unwrap_or_default())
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
        let removed = daemon.until(remove).await;
        daemon.settle().await;
        tokio::select! {
            () = daemon.run_until(|daemon| !daemon.is_saving()) => {}
            _ = interrupts.next() => {}
        }
        removed.and(exited)
    };
    let result = result.await;
    daemon.stop().await?;

    let (status, out_of_memory) = result?;
    let mut ending = ending.take();
    // The status does not depend on whether a sample fell between passing a limit and the end.
    if let Some((limit, reason)) = ending.passed_limit.take().filter(|_| enforces) {
        ending.stop(&limit, &reason);
    }
    ending.exit_code = if ending.stopped.is_some() { CONTAINED } else { status };
    if out_of_memory && status != 0 {
        ending.stop("memory", "the kernel killed a process at the container's memory limit");
    }
    // A command that ended by itself has the rest of its time for its output to be read, as under a pager.
    if ending.stopped.is_none() && !was_interrupted {
        let left = job.timeout.map(|timeout| timeout.saturating_sub(kernel::now().since(began)));
        output.wait_until(left.and_then(|left| Instant::now().checked_add(left)));
    }
    if let Destination::Captured(capture) = destination {
        (ending.stdout, ending.stderr, ending.truncated) = capture.take();
    } else if let Some(reason) = ending
        .reason
        .as_ref()
        .filter(|_| matches!(ending.stopped.as_deref(), Some("timeout" | "memory")))
    {
        output.warn(reason);
    }
    if let Some(spend) = ending.spend.as_ref().filter(|_| !job.capture) {
        output.message(&format!("sidecar: the run made {}", requests::totals(spend)));
    }
    let is_saved = ending.snapshot.as_ref().is_some_and(|snapshot| snapshot.id.is_some());
    if let Some(name) = ending.sandbox.as_ref().filter(|_| is_saved && !job.capture) {
        output.message(&format!(
            "sidecar: `sidecar diff {name}` shows what it changed, and `sidecar undo {name}` puts that back"
        ));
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
        daemon.order(cgroup, Order::own(Action::Kill, reason, None, kernel::now()));
    }
    let _ = signals.try_send(Signal::KILL);
}

/// Kills a run whose breaker has tripped, since nobody is there to resume it. A manually paused run is left to wait.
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

fn observer(ending: Rc<RefCell<Ending>>, output: Rc<Output>, prints: bool) -> impl FnMut(&Entry) {
    let mut last_critical = String::new();
    move |entry| {
        let mut ending = ending.borrow_mut();
        match &entry.body {
            Body::Alert(alert) if alert.level > Level::Info => {
                if alert.level == Level::Critical && last_critical.is_empty() {
                    last_critical = alert.cause.name().into();
                }
                if alert.level == Level::Critical && alert.cause.name().starts_with("limit.") {
                    let passed = || (alert.cause.name().into(), alert.message.clone());
                    ending.passed_limit.get_or_insert_with(passed);
                }
                if ending.alerts.len() < MAX_ALERTS {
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
                if ending.stopped.is_some() {
                    output.stop_pacing();
                }
                return;
            }
            Body::Snapshot(snapshot) => ending.snapshot = Some(snapshot.clone()),
            Body::Sandbox(sandbox) if sandbox.event == Phase::Started => {
                ending.sandbox = entry.sandbox.as_ref().map(|sandbox| sandbox.name.clone());
            }
            Body::Sandbox(sandbox) => {
                ending.spend.clone_from(&sandbox.spend);
                output.stop_pacing();
            }
            _ => {}
        }
        if let Some((level, line)) =
            crate::output::headline(entry).filter(|&(level, _)| prints && level > Level::Info)
        {
            output.message(&format!("sidecar: {level}: {line}"));
        }
    }
}

/// A rulebook with one profile, which matches any sandbox that is introduced to the daemon.
fn rulebook_for(job: &Job, mut config: Config) -> Result<Rulebook, ConfigError> {
    let (engine, image) = match &job.place {
        Target::Cgroup(_) => (EngineKind::Cgroup, String::new()),
        Target::Container(plan) => (EngineKind::Docker, plan.image.clone()),
    };
    let like_it = Description { engine, image, ..Description::default() };
    let selection = Selection { all: true, ..Selection::default() };
    let chosen = match &job.profile {
        Some(name) => config.profile(name).cloned(),
        // A config that the user gave is meant to apply, though a run has no name for its `match` to test.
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
        .chain((1..MAX_RUNS).map(|number| state_dir.join("runs").join(number.to_string())));
    let mut tries = folders.map(|folder: PathBuf| Lock::take(&folder).map(|lock| (folder, lock)));
    tries
        .find(|tried| !matches!(tried, Err(LockError::Held(_))))
        .unwrap_or_else(|| Err(LockError::Held(state_dir.into())))
}
