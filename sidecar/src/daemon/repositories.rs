//! Treats a git repository in which a sandbox reads a `.env` file as one of its work folders.
//!
//! Agents clone where they like and search by absolute path, and the kernel cannot tell that from a sweep of the host.
//! Only one repository is added a minute, so a sweep over many still trips by its third file.

use std::path::Path;
use std::time::Duration;

use sidecar_core::model::{CgroupId, Event, Moment, Observation};
use sidecar_core::policy;

use super::Daemon;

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

impl Daemon {
    pub(super) fn look_for_repository(
        &mut self,
        cgroup: CgroupId,
        now: Moment,
        event: &Event,
    ) -> Option<()> {
        let (path, watched) = (event.env_file()?, self.watched.get_mut(&cgroup)?);
        let in_work = watched
            .metadata
            .work_folder
            .as_ref()
            .is_some_and(|work| work != "/" && path.starts_with(work));
        if in_work
            || watched.metadata.is_in_repository(path)
            || now < watched.repositories.next_take
        {
            return None;
        }
        let (second, searches) = (now.0 / 1_000_000_000, &mut watched.repositories.searches);
        *searches = (second, if searches.0 == second { searches.1 + 1 } else { 1 });
        let inside = watched.cgroup.as_ref().filter(|_| searches.1 <= MAX_SEARCHES)?;
        let mut folders: Vec<&Path> =
            path.ancestors().skip(1).filter(|folder| may_be_work(folder)).collect();
        folders.reverse();
        let found = inside.first_holding(event.process.as_ref()?.pid, &folders, ".git")?;

        watched.repositories.next_take = now + TAKE_EVERY;
        let known = &mut watched.metadata.repositories;
        known.insert(0, found.to_str()?.into());
        known.truncate(MAX_REPOSITORIES);
        policy::place(&watched.slot.config, &watched.metadata);
        let placed = Observation::Placed(watched.metadata.clone());
        self.observe(now, cgroup, placed);
        Some(())
    }
}
