//! Shows the whole product at work on sample sandboxes. Every figure that it prints is measured as it runs.

mod agent;
pub(super) mod command;
mod screen;
mod wipe;

use std::cell::RefCell;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use agent::Agent;
pub use agent::work;
use anyhow::{Context, bail, ensure};
use screen::Screen;
pub use screen::Style;
use sidecar_core::breaker::Order;
use sidecar_core::config::{Config, Selection};
use sidecar_core::model::{Action, Body, Entry, Level, RunState};
use sidecar_core::policy::Rulebook;
pub use wipe::empty;

use crate::cli::signals::{INTERRUPTS, Signals};
use crate::daemon::{self, Daemon, Setup};
use crate::kernel;
use crate::output::journal::{self, Verdict};
use crate::sandbox::Hierarchy;
use crate::store::Lock;

const CONFIG: &str = "[[profile]]\nname = 'demo'\nmatch = { names = 'agent-*' }\nbaseline = { warmup = '24s' }\n\
    [[profile]]\nname = 'coder'\nmatch = { names = 'coder' }\nsnapshot = true";
const AGENTS: usize = 4;
/// Opens a second.
const USUAL: u32 = 50;
const HURRIED: u32 = 300;
const FLAT_OUT: u32 = 200_000;
/// The most seconds that one scene waits for what it is to show.
const SCENE_TIMEOUT: u32 = 15;

struct Stage {
    daemon: Daemon,
    agents: Vec<Agent>,
    screen: Screen,
    /// The records that have not been shown yet.
    news: Rc<RefCell<Vec<Entry>>>,
}

/// Runs the demo. Its log stays in `state_dir`, or in a new temporary folder.
pub async fn run(state_dir: Option<PathBuf>, style: Style) -> anyhow::Result<()> {
    let hierarchy = daemon::check_host()?;
    let state_dir = state_dir.map_or_else(temporary_folder, Ok)?;
    let news = Rc::new(RefCell::new(Vec::new()));
    let heard = news.clone();
    let observer = Box::new(move |entry: &Entry| heard.borrow_mut().push(entry.clone()));
    let rulebook = Rulebook::new(Config::parse(CONFIG, "demo")?, Selection::default())?;
    let setup = Setup::new(hierarchy.clone(), Lock::take(&state_dir)?, rulebook, observer);
    let mut interrupts = Signals::listen(&INTERRUPTS)?;
    let daemon = setup.start().await?;
    let mut stage = Stage { daemon, agents: Vec::new(), screen: Screen(style), news };
    let played = tokio::select! {
        played = async {
            stage.play(&hierarchy, state_dir.join("notes.txt")).await?;
            stage.agents.clear();
            stage.wipe(&hierarchy, &state_dir).await
        } => played,
        _ = interrupts.next() => Err(anyhow::anyhow!("the demo was interrupted")),
    };
    let Stage { daemon, agents, screen, .. } = stage;
    drop(agents);
    played.and(daemon.stop().await)?;

    screen.scene("7. All of it is in a hash-chained, signed log. Verifying it:")?;
    let verification = journal::verify(&state_dir)?;
    screen.verification(&verification)?;
    ensure!(verification.verdict != Verdict::Tampered, "the demo's own log does not verify");
    screen.scene("Next:")?;
    screen.line(&format!(
        "sudo sidecar log show --state-dir {}   # read this log",
        state_dir.display()
    ))?;
    Ok(screen.line(
        "sudo sidecar watch --name 'agent-*' --dry-run   # watch real containers, stopping nothing",
    )?)
}

fn temporary_folder() -> anyhow::Result<PathBuf> {
    let folder =
        std::env::temp_dir().join(format!("sidecar-demo-{:06x}", fastrand::u32(..1 << 24)));
    std::fs::DirBuilder::new()
        .mode(0o755)
        .create(&folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

impl Stage {
    async fn play(&mut self, hierarchy: &Hierarchy, file: PathBuf) -> anyhow::Result<()> {
        std::fs::write(&file, "The demo's agents open this file.\n")?;
        self.screen.scene(&format!("1. {AGENTS} sample agents start: real processes, each in a cgroup of its own, watched by eBPF probes."))?;
        for number in 1..=AGENTS {
            let mut agent =
                Agent::start(&mut self.daemon, hierarchy, format!("agent-{number}"), &file)?;
            agent.set_rate(USUAL)?;
            self.screen.line(&format!(
                "{} runs in {}",
                agent.name,
                agent.cgroup.cgroup().path().display()
            ))?;
            self.agents.push(agent);
        }

        self.screen.scene("2. There is no rule about what they do. sidecar learns their baseline, here in opens a second.")?;
        self.watch("a warm baseline", |stage, _| {
            stage
                .daemon
                .status()
                .baselines
                .iter()
                .any(|baseline| baseline.profile == "demo" && baseline.warm)
        })
        .await?;

        self.screen.scene(&format!("3. agent-3 speeds up to {HURRIED} opens a second. That is clearly off, but not out of control."))?;
        self.agents[2].set_rate(HURRIED)?;
        let warns = |entry: &Entry| matches!(&entry.body, Body::Alert(alert) if alert.level >= Level::Warning);
        self.watch("a warning", |_, news| news.iter().any(warns)).await?;
        self.agents[2].set_rate(USUAL)?;

        self.screen.scene("4. agent-3 calms down, and agent-4 gets stuck in a loop.")?;
        self.agents[3].set_rate(FLAT_OUT)?;
        let runaway = self.agents[3].id;
        let is_frozen =
            move |stage: &Self| stage.agents[3].cgroup.cgroup().state() == RunState::Paused;
        self.watch("a pause", |stage, _| {
            is_frozen(stage)
                && stage.daemon.breaker(runaway).is_some_and(|breaker| breaker.contains())
        })
        .await?;
        self.watch("a second", |_, _| true).await?;

        self.screen.scene(
            "5. Its neighbours ran on. With the loop mended, `sidecar resume agent-4` frees it.",
        )?;
        self.agents[3].set_rate(USUAL)?;
        let order = Order {
            by: "the demo".into(),
            ..Order::own(Action::Resume, "the loop is mended", None, kernel::now())
        };
        self.daemon.order(runaway, order);
        self.watch("a resume", |stage, _| !is_frozen(stage)).await?;
        self.watch("a second", |_, _| true).await
    }

    /// Shows the agents second by second, until `done` holds for the stage and that second's records.
    async fn watch(
        &mut self,
        what: &str,
        done: impl Fn(&Self, &[Entry]) -> bool,
    ) -> anyhow::Result<()> {
        for _ in 0..SCENE_TIMEOUT {
            self.daemon.until(tokio::time::sleep(Duration::from_secs(1))).await;
            let news = self.news.take();
            news.iter().try_for_each(|entry| self.screen.record(entry))?;
            self.screen
                .rates(self.agents.iter().filter_map(|agent| self.daemon.status_of(agent.id)))?;
            if done(self, &news) {
                return Ok(());
            }
        }
        bail!(
            "the demo waited {SCENE_TIMEOUT} s for {what}; this host may be too busy to show a steady baseline"
        )
    }
}
