//! Plain cgroups as sandboxes, with no engine but the kernel.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use sidecar_core::model::{Description, EngineKind, Means, Moment, RunState, text};
use tokio::sync::{Notify, mpsc};

use super::sender::{EventSender, run_until_closed};
use super::{About, Discovery, EngineEvent, Executor, NameFiles, Reply, Wanted};
use crate::sandbox::{self, Cgroup, Hierarchy, Pattern};

const LIST_EVERY: Duration = Duration::from_secs(2);

/// Describes the cgroup at `path` from the v2 root. The same path always gets the same id.
pub fn describe(path: &Path) -> Description {
    Description {
        engine: EngineKind::Cgroup,
        id: format!("{:x}", Sha256::digest(path.as_os_str().as_bytes())),
        name: text::from_bytes(path.file_name().unwrap_or_default().as_bytes()),
        cgroup: Some(path.into()),
        ..Description::default()
    }
}

/// Finds the cgroups that match patterns. Sends no state or detail events, since those are read from the cgroup.
#[derive(Clone)]
pub struct Cgroups {
    hierarchy: Hierarchy,
    patterns: Arc<[Pattern]>,
    refresh: Arc<Notify>,
}

impl Cgroups {
    /// Each pattern is a path or a glob, as [`Pattern`] reads it.
    pub fn new(
        hierarchy: &Hierarchy,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, sandbox::Error> {
        let patterns =
            patterns.into_iter().map(|pattern| Pattern::new(hierarchy, pattern.as_ref()));
        let patterns = patterns.collect::<Result<_, _>>()?;
        Ok(Self { hierarchy: hierarchy.clone(), patterns, refresh: Arc::default() })
    }

    /// Whether any pattern matches a path from the v2 root.
    pub fn matches(&self, path: &Path) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(path))
    }

    /// The outermost cgroups that match now, sorted.
    pub fn list(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for found in self.patterns.iter().map(|pattern| self.hierarchy.glob(pattern)) {
            if found.cut_short {
                tracing::warn!(
                    "a pattern spans too many cgroups to search, so some may be unwatched"
                );
            }
            paths.extend(found.paths);
        }
        sandbox::sort_paths(&mut paths);
        paths.dedup_by(|later, kept| later.starts_with(kept));
        paths
    }

    async fn watch(self, mut events: EventSender) {
        let name = format!("cgroups at {}", self.hierarchy.mount_point().display());
        events.send(EngineEvent::Up(About { name, parents: Vec::new() })).await;
        let mut known = Vec::new();
        loop {
            let now = self.list();
            for gone in missing_from(&now, &known) {
                events.send(EngineEvent::Removed { id: describe(gone).id }).await;
            }
            for new in missing_from(&known, &now) {
                events.send(EngineEvent::Known(describe(new))).await;
            }
            events.send(EngineEvent::Listed).await;
            known = now;
            let _ = tokio::time::timeout(LIST_EVERY, self.refresh.notified()).await;
        }
    }
}

/// Those of `paths` that `others` lacks.
fn missing_from<'a>(others: &[PathBuf], paths: &'a [PathBuf]) -> Vec<&'a PathBuf> {
    if others == paths {
        return Vec::new();
    }
    let others: HashSet<_> = others.iter().map(|path| path.as_os_str()).collect();
    paths.iter().filter(|path| !others.contains(path.as_os_str())).collect()
}

impl Discovery for Cgroups {
    fn run(&self, events: mpsc::Sender<EngineEvent>, _: Wanted) -> BoxFuture<'static, ()> {
        run_until_closed(events, |events| self.clone().watch(events))
    }

    fn refresh(&self) {
        self.refresh.notify_one();
    }

    fn name_files(&self, _: &str, _: Option<Moment>) -> NameFiles {
        NameFiles::of_host()
    }
}

/// A cgroup is its own executor, whatever id it is given.
impl Executor for Cgroup {
    fn means(&self) -> Means {
        Means::Cgroup
    }

    fn pause(&self, _: &str) -> Reply<()> {
        when_polled(self, Cgroup::freeze)
    }

    fn resume(&self, _: &str) -> Reply<()> {
        when_polled(self, Cgroup::thaw)
    }

    fn kill(&self, _: &str) -> Reply<()> {
        when_polled(self, Cgroup::kill)
    }

    fn state(&self, _: &str) -> Reply<RunState> {
        when_polled(self, |cgroup| Ok(cgroup.state()))
    }
}

fn when_polled<T: 'static>(
    cgroup: &Cgroup,
    act: fn(&Cgroup) -> Result<T, sandbox::Error>,
) -> Reply<T> {
    let cgroup = cgroup.clone();
    Box::pin(async move { Ok(act(&cgroup)?) })
}
