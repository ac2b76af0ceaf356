//! Reloads the config. The new rules are compiled in the background, and take effect between two events.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use sidecar_core::config::{Config, ConfigError, DaemonSettings, Selection};
use sidecar_core::policy::Rulebook;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::api::control::Reply;
use crate::enrol::{Enrolment, cgroup_engine};
use crate::gateway::settings::Settings;
use crate::watcher::Watcher;

/// How long the file must stay unchanged, and the most times to wait for that.
const SETTLING: Duration = Duration::from_millis(50);
const MAX_READS: usize = 20;

/// Reads a file that an editor may be writing. Half of it could be a good config that drops every rule.
fn load_settled(file: &Path) -> Result<Config, ConfigError> {
    let stamp = || file.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
    let refusal = |what, fix| ConfigError::new(&file.display().to_string(), 0, what, fix);
    for _ in 0..MAX_READS {
        let (before, config) = (stamp(), Config::load(file));
        std::thread::sleep(SETTLING);
        match stamp() {
            after if after != before => {}
            Some((0, _)) => {
                return Err(refusal("it is empty", "to mean that, put a comment in it"));
            }
            _ => return config,
        }
    }
    Err(refusal("it keeps changing", "reload once it has been written"))
}

/// Who asked for a reload, and where the answer goes.
type Asker = (String, Option<oneshot::Sender<Reply>>);

/// The new rules, and what the gateway needs of the files that they name.
type Compiled = anyhow::Result<(Arc<Rulebook>, Option<Settings>)>;

pub struct Reloads {
    file: Option<PathBuf>,
    selection: Selection,
    state_dir: PathBuf,
    under_way: Option<(JoinHandle<Compiled>, Vec<Asker>)>,
    /// Requests that arrived after the file was read. They get another reload, so that the last edit wins.
    next: Vec<Asker>,
}

impl Reloads {
    pub fn new(file: Option<PathBuf>, selection: Selection, state_dir: PathBuf) -> Self {
        Self { file, selection, state_dir, under_way: None, next: Vec::new() }
    }

    /// Reads the config again, on behalf of `by`.
    pub fn begin(&mut self, by: String, reply: Option<oneshot::Sender<Reply>>) {
        // Signals can come faster than reloads, and nobody waits for their answers.
        self.next.retain(|(_, reply)| reply.is_some());
        self.next.push((by, reply));
        self.compile_next();
    }

    fn compile_next(&mut self) {
        if self.under_way.is_some() || self.next.is_empty() {
            return;
        }
        let (file, selection) = (self.file.clone(), self.selection.clone());
        let state_dir = self.state_dir.clone();
        let compiling = tokio::task::spawn_blocking(move || {
            let config = file.as_deref().map_or_else(|| Ok(Config::default()), load_settled)?;
            let rulebook = Arc::new(Rulebook::new(config, selection)?);
            let gateway = Settings::gather(&rulebook.config, &state_dir)?;
            Ok((rulebook, gateway))
        });
        self.under_way = Some((compiling, std::mem::take(&mut self.next)));
    }

    /// Waits for the reload under way, if there is one. Dropping the future loses nothing.
    pub async fn compiled(&mut self) -> Option<(Compiled, Vec<Asker>)> {
        let result = (&mut self.under_way.as_mut()?.0).await;
        let failed =
            |error| Err(ConfigError::new("the config", 0, "could not be compiled", error).into());
        Some((result.unwrap_or_else(failed), self.under_way.take()?.1))
    }

    pub fn finish(
        &mut self,
        (compiled, askers): (Compiled, Vec<Asker>),
        watcher: &mut Watcher,
        enrolment: &mut Enrolment,
    ) {
        let result = compiled.and_then(|it| switch(it, watcher, enrolment));
        let by = askers.iter().map(|(by, _)| by.as_str()).collect::<Vec<_>>().join(", ");
        let (outcome, message, reply) = match result {
            Ok(warnings) => {
                let message = format!("reloaded the config {}", watcher.rulebook.config.file);
                ("done", message, Reply::Reloaded(warnings))
            }
            Err(error) => {
                let message = format!("{error:#}; the old config stays in force");
                ("failed", message.clone(), Reply::Invalid(message))
            }
        };
        watcher.outputs.log_daemon("reload", message, json!({ "outcome": outcome, "by": by }));
        for waiting in askers.into_iter().filter_map(|(_, waiting)| waiting) {
            let _ = waiting.send(reply.clone());
        }
        self.compile_next();
    }
}

/// Puts `rulebook` in force, and gives its warnings.
fn switch(
    (rulebook, gateway): (Arc<Rulebook>, Option<Settings>),
    watcher: &mut Watcher,
    enrolment: &mut Enrolment,
) -> anyhow::Result<Vec<String>> {
    let cgroups = cgroup_engine(&watcher.hierarchy, &rulebook)?;
    watcher.enforcer.prepare(&rulebook, &watcher.registry)?;
    enrolment.catch_up(watcher);
    let warnings = warnings(&watcher.rulebook.config, &rulebook.config);
    watcher.sources.gateway().configure(gateway);
    watcher.switch_to(rulebook);
    enrolment.reload(watcher, cgroups);
    Ok(warnings)
}

/// The warnings of the `new` config, and the changes in it that a reload cannot make.
fn warnings(old: &Config, new: &Config) -> Vec<String> {
    let daemon = DaemonSettings { keep_enforcing: new.daemon.keep_enforcing, ..old.daemon.clone() };
    let tables = [
        ("daemon", daemon != new.daemon),
        ("log", old.log != new.log),
        ("[engine]", old.engines != new.engines),
    ];
    let fixed = tables.into_iter().filter(|&(_, has_changed)| has_changed).map(|(table, _)| {
        format!("changes to [{table}] take effect when the daemon is next started")
    });
    new.warnings.iter().map(ToString::to_string).chain(fixed).collect()
}
