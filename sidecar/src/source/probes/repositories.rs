//! Treats a git repository in which a sandbox reads a `.env` file as one of its work folders.
//!
//! Agents clone where they like and search by absolute path, and the kernel cannot tell that from a sweep of the host.
//! Only one repository is added a minute, so a sweep over many still trips by its third file.

use std::path::Path;
use std::time::Duration;

use sidecar_core::model::{Event, Metadata, Moment};

use crate::registry::Sandbox;

const TAKE_EVERY: Duration = Duration::from_secs(60);
/// The most repositories for one sandbox. The newest are kept.
const MAX_REPOSITORIES: usize = 4;
/// The most files whose repository is looked for in one second.
const MAX_SEARCHES: u32 = 16;
const SYSTEM_FOLDERS: [&str; 8] =
    ["/etc", "/home", "/mnt", "/opt", "/root", "/srv", "/usr", "/var"];

#[derive(Default)]
pub struct Repositories {
    next_take: Moment,
    /// The second in which the last search ran, and the number of searches in that second.
    searches: (u64, u32),
}

/// A home or system folder may be under git, but that does not make it a work folder.
fn may_be_work(folder: &Path) -> bool {
    folder.parent().is_some_and(|parent| parent != "/home")
        && !SYSTEM_FOLDERS.iter().any(|system| folder == *system)
}

impl Repositories {
    /// The sandbox's new metadata, if `event` reads a `.env` file in a repository that is to be added.
    pub fn look_for(&mut self, sandbox: &Sandbox, now: Moment, event: &Event) -> Option<Metadata> {
        let (path, known) = (event.env_file()?, &sandbox.metadata);
        let in_work =
            known.work_folder.as_ref().is_some_and(|work| work != "/" && path.starts_with(work));
        if in_work || known.is_in_repository(path) || now < self.next_take {
            return None;
        }
        let second = now.0 / 1_000_000_000;
        self.searches = (second, if self.searches.0 == second { self.searches.1 + 1 } else { 1 });
        let cgroup = sandbox.cgroup.as_ref().filter(|_| self.searches.1 <= MAX_SEARCHES)?;
        let mut folders: Vec<&Path> =
            path.ancestors().skip(1).filter(|folder| may_be_work(folder)).collect();
        folders.reverse();
        let found = cgroup.first_holding(event.process.as_ref()?.pid, &folders, ".git")?;

        self.next_take = now + TAKE_EVERY;
        let mut metadata = known.clone();
        metadata.repositories.insert(0, found.to_str()?.into());
        metadata.repositories.truncate(MAX_REPOSITORIES);
        Some(metadata)
    }
}
