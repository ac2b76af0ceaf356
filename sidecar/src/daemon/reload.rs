//! Reloads the config. The new rules are compiled in the background, and take effect between two events.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use sidecar_core::config::{Config, ConfigError, DaemonSettings};
use sidecar_core::model::Level;
use sidecar_core::policy::Rulebook;
use tokio::sync::oneshot;

use super::engines::cgroup_engine;
use super::{Daemon, Done, inherit};
use crate::api::control::Reply;
use crate::kernel;

/// How long the file must stay unchanged, and the most times to wait for that.
const SETTLING: (Duration, usize) = (Duration::from_millis(50), 20);

/// Reads a file that an editor may be writing. Half of it could be a good config that drops every rule.
fn load_settled(file: &Path) -> Result<Config, ConfigError> {
    let stamp = || file.metadata().and_then(|file| Ok((file.len(), file.modified()?))).ok();
    let refusal = |what, fix| ConfigError::new(&file.display().to_string(), 0, what, fix);
    for _ in 0..SETTLING.1 {
        let (before, config) = (stamp(), Config::load(file));
        std::thread::sleep(SETTLING.0);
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

pub struct Reloads {
    file: Option<PathBuf>,
    under_way: Vec<Asker>,
    /// Requests that arrived after the file was read. They get another reload, so that the last edit wins.
    next: Vec<Asker>,
}

impl Reloads {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self { file, under_way: Vec::new(), next: Vec::new() }
    }
}

impl Daemon {
    /// Reads the config again, on behalf of `by`.
    pub fn begin_reload(&mut self, by: String, reply: Option<oneshot::Sender<Reply>>) {
        // Signals can come faster than reloads, and nobody waits for their answers.
        self.reloads.next.retain(|(_, reply)| reply.is_some());
        self.reloads.next.push((by, reply));
        self.compile_next();
    }

    fn compile_next(&mut self) {
        if !self.reloads.under_way.is_empty() || self.reloads.next.is_empty() {
            return;
        }
        self.reloads.under_way = std::mem::take(&mut self.reloads.next);
        let (file, selection) = (self.reloads.file.clone(), self.rulebook.selection.clone());
        let compile = move || {
            Rulebook::new(
                file.as_deref().map_or_else(|| Ok(Config::default()), load_settled)?,
                selection,
            )
            .map(Box::new)
        };
        let failed = |error| Err(ConfigError::new("the config", 0, "could not be compiled", error));
        self.tasks.push(
            tokio::task::spawn_blocking(compile)
                .map(move |result| Done::Compiled(result.unwrap_or_else(failed)))
                .boxed_local(),
        );
    }

    pub(super) fn finish_reload(&mut self, compiled: Result<Box<Rulebook>, ConfigError>) {
        let result = compiled
            .map_err(anyhow::Error::from)
            .and_then(|rulebook| self.switch_to(Arc::from(rulebook)));
        let askers = std::mem::take(&mut self.reloads.under_way);
        let by = askers.iter().map(|(by, _)| by.as_str()).collect::<Vec<_>>().join(", ");
        let (outcome, message, reply) = match result {
            Ok(warnings) => (
                "done",
                format!("reloaded the config {}", self.rulebook.config.file),
                Reply::Reloaded(warnings),
            ),
            Err(error) => {
                let message = format!("{error:#}; the old config stays in force");
                ("failed", message.clone(), Reply::Invalid(message))
            }
        };
        self.record_own("reload", message, json!({ "outcome": outcome, "by": by }));
        for waiting in askers.into_iter().filter_map(|(_, waiting)| waiting) {
            let _ = waiting.send(reply.clone());
        }
        self.compile_next();
    }

    /// Puts `rulebook` in force, and gives its warnings.
    fn switch_to(&mut self, rulebook: Arc<Rulebook>) -> anyhow::Result<Vec<String>> {
        let cgroups = cgroup_engine(&self.hierarchy, &rulebook)?;
        inherit::install(&mut self.probes.tables, &self.notes, 1 - self.generation, &rulebook)?;
        self.announce_policies(&rulebook);
        let (old, new) = (&self.rulebook.config, &rulebook.config);
        let fixed = [
            (
                "daemon",
                DaemonSettings { keep_enforcing: new.daemon.keep_enforcing, ..old.daemon.clone() }
                    != new.daemon,
            ),
            ("log", old.log != new.log),
            ("[engine]", old.engines != new.engines),
        ]
        .into_iter()
        .filter(|&(_, changed)| changed);
        let fixed = fixed.map(|(table, _)| {
            format!("changes to [{table}] take effect when the daemon is next started")
        });
        let warnings = new.warnings.iter().map(ToString::to_string).chain(fixed).collect();

        let (now, watched) = (kernel::now(), self.watched.keys().copied().collect::<Vec<_>>());
        watched.iter().for_each(|&cgroup| self.take_unsent_hits(cgroup, Level::Critical, now));
        self.generation = 1 - self.generation;
        self.engines.reload(&rulebook, cgroups);
        self.pipeline.reload(now, rulebook.clone());
        self.sinks.reload(&rulebook.config.sinks);
        self.rulebook = rulebook;
        watched.into_iter().for_each(|cgroup| self.rematch(cgroup));
        for id in self.engines.containers.keys().cloned().collect::<Vec<_>>() {
            self.expect(&id);
        }
        for id in self.engines.pending.keys().cloned().collect::<Vec<_>>() {
            self.review_pending(&id);
        }
        self.probes.tables.control.generation.set(self.generation);
        self.health.unwatched.clear();
        self.find_containers();
        self.engines.cgroups.list().iter().for_each(|path| self.find_cgroup(path));
        Ok(warnings)
    }
}
