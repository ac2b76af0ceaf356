//! Starts a daemon of its own, and has real processes in a fresh cgroup try each hook.

use std::cell::RefCell;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sidecar_core::breaker::Order;
use sidecar_core::config::{Config, Selection, TierChoice};
use sidecar_core::model::{
    Action, Body, CgroupId, Description, Enforcement, Entry, Outcome, RunState, Signal, text,
};
use sidecar_core::policy::Rulebook;
use tokio::process::Child;

use super::{Check, Report};
use crate::cli::signals::{INTERRUPTS, Signals};
use crate::daemon::{Daemon, Setup};
use crate::engine::cgroup::describe;
use crate::kernel::{self, Tier};
use crate::sandbox::{Caps, FreshCgroup, Hierarchy};
use crate::store::Lock;

/// How long one step waits for what it should see.
const STEP_TIMEOUT: Duration = Duration::from_secs(15);
const WATCHED: &str = "sidecar-doctor-watched";
const DENIED: &str = "sidecar-doctor-denied";
const NOT_SEEN: &str = "run `SIDECAR_LOG=debug sidecar watch` for the probes' own account, and report it with `uname -r`";

type Records = Rc<RefCell<Vec<Body>>>;

/// What the trial's processes may touch: two files, and two ports on loopback.
struct Props {
    folder: tempfile::TempDir,
    allowed: TcpListener,
    denied: TcpListener,
}

struct Trial<'a> {
    daemon: &'a mut Daemon,
    props: &'a Props,
    records: Records,
    cgroup: FreshCgroup,
    id: CgroupId,
}

/// Adds the trial's checks to `report`. It fails only if it is interrupted.
pub async fn run(hierarchy: Hierarchy, tier: TierChoice, report: &mut Report) -> Result<()> {
    let mut interrupts = Signals::listen(&INTERRUPTS)?;
    let records = Records::default();
    let started = async {
        let props = Props::new()?;
        let daemon = props.setup(&hierarchy, tier, records.clone())?.start().await?;
        anyhow::Ok((props, daemon))
    };
    let (props, mut daemon) = match started.await {
        Ok(started) => started,
        Err(error) => {
            report.checks.push(Check::failed("probes", format!("{error:#}")));
            return Ok(());
        }
    };
    let ended = tokio::select! {
        () = try_all(&mut daemon, &hierarchy, &props, records, report) => Ok(()),
        _ = interrupts.next() => Err(anyhow!("the doctor was interrupted")),
    };
    if let Err(error) = daemon.stop().await {
        report.checks.push(Check::failed("log", format!("{error:#}")));
    }
    ended
}

impl Props {
    fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("sidecar-doctor-").tempdir().map_err(|error| {
            anyhow!("cannot make a folder for the trial: {error}; set TMPDIR to one that can be written")
        })?;
        [WATCHED, DENIED]
            .iter()
            .try_for_each(|name| std::fs::write(folder.path().join(name), ""))?;
        let listen = || {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(|error| {
                anyhow!("cannot listen on loopback: {error}; run `ip link set lo up`")
            })
        };
        Ok(Self { folder, allowed: listen()?, denied: listen()? })
    }

    fn setup(&self, hierarchy: &Hierarchy, tier: TierChoice, records: Records) -> Result<Setup> {
        let denied = self.denied.local_addr()?;
        let config = format!(
            "daemon = {{ tier = '{tier}', max_sandboxes = 64 }}
             log = {{ reserve = '1MiB' }}
             [[profile]]
             name = 'doctor'
             match = {{}}
             default_rules = false
             rule = [
                 {{ name = 'open', open = '{WATCHED}', level = 'critical' }},
                 {{ name = 'deny-open', open = '{DENIED}', deny = true }},
                 {{ name = 'deny-connect', connect = '{denied}', deny = true }},
             ]"
        );
        let rulebook = Rulebook::new(Config::parse(&config, "doctor")?, Selection::default())?;
        let lock = Lock::take(&self.folder.path().join("state"))?;
        let observer = Box::new(move |entry: &Entry| records.borrow_mut().push(entry.body.clone()));
        Ok(Setup::new(hierarchy.clone(), lock, rulebook, observer))
    }

    fn file(&self, name: &str) -> String {
        self.folder.path().join(name).to_string_lossy().into()
    }
}

async fn try_all(
    daemon: &mut Daemon,
    hierarchy: &Hierarchy,
    props: &Props,
    records: Records,
    report: &mut Report,
) {
    let mut add = |name, result: Result<Check>| {
        report
            .checks
            .push(result.unwrap_or_else(|error| Check::failed(name, format!("{error:#}"))));
    };
    let ready =
        tokio::time::timeout(STEP_TIMEOUT, daemon.run_until(|daemon| daemon.problems().is_empty()))
            .await;
    let tier = daemon.status().tier;
    report.tier = Some(tier);
    if ready.is_err() {
        return add(
            "probes",
            Err(anyhow!("they load, but {}; {NOT_SEEN}", daemon.problems().join(", and "))),
        );
    }
    add("probes", Ok(Check::ok("probes", format!("they load on the {tier} tier, and answer"))));
    let mut trial = match Trial::begin(daemon, hierarchy, props, records) {
        Ok(trial) => trial,
        Err(error) => return add("sandbox", Err(error)),
    };
    let worker = match trial.spawn("work", &props.file(WATCHED)) {
        Ok(worker) => worker,
        Err(error) => return add("sandbox", Err(error)),
    };
    add("exec", trial.exec(&worker).await);
    add("connect", trial.connect().await);
    add("listen", trial.listen().await);
    add("deny-connect", trial.deny_connect().await);
    add("deny-open", trial.deny_open(tier).await);
    add("signals", trial.signals().await);
    let opener = trial.spawn("open", &props.file(WATCHED));
    add("open", trial.open(&opener).await);
    add("pause", trial.pause().await);
    add("resume", trial.resume(opener).await);
    add("kill", trial.kill(worker).await);
}

impl<'a> Trial<'a> {
    fn begin(
        daemon: &'a mut Daemon,
        hierarchy: &Hierarchy,
        props: &'a Props,
        records: Records,
    ) -> Result<Self> {
        let cgroup =
            FreshCgroup::create(hierarchy, "doctor", Caps::default()).map_err(|error| {
                anyhow!(
                    "{error}; the doctor needs CAP_DAC_OVERRIDE, and room below the root cgroup"
                )
            })?;
        let description = Description { name: "doctor".into(), ..describe(cgroup.cgroup().path()) };
        let id = daemon.find(description);
        let id = id.with_context(|| {
            format!("cannot watch a new cgroup: {}", daemon.problems().join(", "))
        })?;
        Ok(Self { daemon, props, records, cgroup, id })
    }

    fn spawn(&self, act: &str, target: &str) -> Result<Child> {
        let mut command = std::process::Command::new("/proc/self/exe");
        // A denied act gets a notice on its standard error, which would read as if it were meant for the user.
        command.args(["doctor", "--act", act, target]).stdin(Stdio::null()).stderr(Stdio::null());
        kernel::enter_before_exec(&mut command, self.cgroup.entry_files()?);
        tokio::process::Command::from(command)
            .spawn()
            .context("cannot start a process in a new cgroup")
    }

    async fn end_of(&mut self, mut child: Child) -> Result<ExitStatus> {
        let ended = self.daemon.until(tokio::time::timeout(STEP_TIMEOUT, child.wait())).await;
        Ok(ended.map_err(|_| anyhow!("the trial's process did not end; {NOT_SEEN}"))??)
    }

    async fn act(&mut self, act: &str, target: &str) -> Result<ExitStatus> {
        self.end_of(self.spawn(act, target)?).await
    }

    /// Waits for `look` to find something.
    async fn see<T>(&mut self, what: &str, look: impl Fn(&Self) -> Option<T>) -> Result<T> {
        let deadline = kernel::now() + STEP_TIMEOUT;
        while kernel::now() < deadline {
            match look(self) {
                Some(found) => return Ok(found),
                None => self.daemon.step().await,
            }
        }
        bail!("{what} was not seen within {}; {NOT_SEEN}", text::span(STEP_TIMEOUT))
    }

    async fn record<T>(&mut self, what: &str, pick: impl Fn(&Body) -> Option<T>) -> Result<T> {
        self.see(what, |trial| trial.records.borrow().iter().find_map(&pick)).await
    }

    /// What the kernel did about the hit on `rule`.
    async fn hit(&mut self, what: &str, rule: &str) -> Result<Option<Enforcement>> {
        self.record(what, |body| match body {
            Body::Alert(alert) if alert.cause.name() == rule => Some(alert.evidence.enforcement),
            _ => None,
        })
        .await
    }

    /// The time that `action` took.
    async fn response(&mut self, action: Action) -> Result<String> {
        let pick = |body: &Body| match body {
            Body::Response(response) if response.action == action => Some(response.clone()),
            _ => None,
        };
        let response = self.record(&format!("the {action}"), pick).await?;
        ensure!(response.outcome == Outcome::Done, "{}", response.describe("the trial's cgroup"));
        Ok(text::span(Duration::from_secs_f64(response.duration)))
    }

    fn order(&mut self, action: Action) {
        self.daemon.order(self.id, Order::own(action, "the doctor's trial", None, kernel::now()));
    }

    async fn exec(&mut self, worker: &Child) -> Result<Check> {
        let is_its =
            |body: &Body| matches!(body, Body::Exec(exec) if Some(exec.process.pid) == worker.id());
        self.record("a program's start", |body| is_its(body).then_some(())).await?;
        Ok(Check::ok("exec", "a program that started in a new cgroup was seen"))
    }

    async fn connect(&mut self) -> Result<Check> {
        let address = self.props.allowed.local_addr()?;
        let ended = self.act("connect", &address.to_string()).await?;
        ensure!(
            ended.success(),
            "an allowed connect to {address} failed ({ended}); see whether a firewall covers loopback"
        );
        let is_its = |body: &Body| matches!(body, Body::Connect(flow) if flow.endpoint.port == address.port());
        self.record("a connection", |body| is_its(body).then_some(())).await?;
        Ok(Check::ok("connect", "a connection was seen, with its address"))
    }

    async fn listen(&mut self) -> Result<Check> {
        self.act("listen", "127.0.0.1:0").await?;
        self.record("a listener", |body| matches!(body, Body::Listen(_)).then_some(())).await?;
        Ok(Check::ok("listen", "a listener was seen"))
    }

    async fn deny_connect(&mut self) -> Result<Check> {
        let ended = self.act("connect", &self.props.denied.local_addr()?.to_string()).await?;
        ensure!(
            ended.code() == Some(libc::EPERM),
            "a denied connect was not refused ({ended}); {NOT_SEEN}"
        );
        Ok(Check::ok("deny-connect", "a denied connect was refused"))
    }

    async fn deny_open(&mut self, tier: Tier) -> Result<Check> {
        const NAME: &str = "deny-open";
        let ended = self.act("open", &self.props.file(DENIED)).await?;
        if tier == Tier::Lsm && matches!(ended.code(), Some(libc::EPERM | libc::EACCES)) {
            return Ok(Check::ok(
                NAME,
                "a denied open was refused; only a denied syscall is answered by killing",
            ));
        }
        ensure!(
            ended.signal() == Some(libc::SIGKILL),
            "a denied open was not stopped ({ended}); {NOT_SEEN}"
        );
        let why = self.daemon.without_lsm().unwrap_or_default();
        Ok(Check::note(
            NAME,
            format!(
                "a denied open, write, delete, exec or syscall is answered by killing its process, since {why}; \
             file acts and execs are refused on a kernel that runs BPF LSM programs, \
             which needs \"bpf\" in its lsm= list and, on arm64, Linux 6.4"
            ),
        ))
    }

    async fn signals(&mut self) -> Result<Check> {
        let counted = |trial: &Self| {
            let signals = trial.daemon.status_of(trial.id)?.signals;
            (signals.get(&Signal::Syscalls)?.value > 0.0).then_some(signals)
        };
        let signals = self.see("a count of syscalls", counted).await?;
        let expected = Signal::ALL.iter().filter(|signal| !signal.needs_gateway());
        let absent = expected.clone().filter(|signal| !signals.contains_key(signal));
        let absent: Vec<&str> = absent.map(|signal| signal.name()).collect();
        Ok(match absent.is_empty() {
            true => Check::ok("signals", format!("all {} are measured", expected.count())),
            false => Check::note(
                "signals",
                format!(
                    "{} cannot be measured, so limits on them cannot be held; turn on the memory, pids and io controllers",
                    absent.join(", ")
                ),
            ),
        })
    }

    async fn open(&mut self, opener: &Result<Child>) -> Result<Check> {
        opener.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        self.hit("the open of a watched file", "open").await?;
        Ok(Check::ok("open", "the open of a watched file raised a critical alert"))
    }

    async fn pause(&mut self) -> Result<Check> {
        let time = self.response(Action::Pause).await?;
        ensure!(
            self.cgroup.cgroup().state() == RunState::Paused,
            "the kernel does not show the cgroup as frozen"
        );
        Ok(Check::ok("pause", format!("that alert froze the cgroup in {time}")))
    }

    async fn resume(&mut self, opener: Result<Child>) -> Result<Check> {
        self.order(Action::Resume);
        self.response(Action::Resume).await?;
        let ended = self.end_of(opener?).await?;
        ensure!(ended.success(), "the held process did not run on ({ended}); {NOT_SEEN}");
        Ok(Check::ok("resume", "the held process ran on"))
    }

    async fn kill(&mut self, worker: Child) -> Result<Check> {
        self.order(Action::Kill);
        let time = self.response(Action::Kill).await?;
        self.end_of(worker).await?;
        Ok(Check::ok("kill", format!("the cgroup's processes ended in {time}")))
    }
}
