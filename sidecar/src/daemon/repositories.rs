//! Takes a git repository in which a sandbox reads a `.env` file as one of its work folders.
//!
//! Agents clone where they like and search by absolute path, and the kernel cannot tell that from a sweep of the host.
//! Only one repository is taken in a minute, so a sweep over many still trips by its third file.

use std::path::Path;
use std::time::Duration;

use super::Daemon;
use super::watched::Watched;
use crate::config::{Rule, Scope};
use crate::model::{CgroupId, Deed, Moment, Observation, Subject, Touch};
use crate::policy;

const TAKE_EVERY: Duration = Duration::from_secs(60);
/// The newest are kept.
const MOST_REPOSITORIES: usize = 4;
/// The most files whose repository is looked for in one second.
const MOST_SEARCHES: u32 = 16;
const SYSTEM_FOLDERS: [&str; 8] =
    ["/etc", "/home", "/mnt", "/opt", "/root", "/srv", "/usr", "/var"];

#[derive(Default)]
pub struct Repositories {
    next_take: Moment,
    /// The second of the last search, and how many it has had.
    searches: (u64, u32),
}

fn env_file(deed: &Deed) -> Option<&Path> {
    let Subject::File { touch: Touch::Read | Touch::Update, file, .. } = &deed.subject else {
        return None;
    };
    file.path.rsplit('/').next()?.starts_with(".env").then(|| Path::new(&file.path))
}

/// A home or a system folder may be under git, and is no work folder for that.
fn may_be_work(folder: &Path) -> bool {
    folder.parent().is_some_and(|parent| parent != "/home")
        && !SYSTEM_FOLDERS.iter().any(|system| folder == *system)
}

impl Watched {
    fn is_in_repository(&self, path: &Path) -> bool {
        self.surroundings.repositories.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether `rule` would not have acted on `deed`, had the probes known of the file's repository.
    pub fn excuses(&self, rule: &Rule, deed: &Deed) -> bool {
        rule.scope == Scope::OutsideWork
            && !rule.deny
            && env_file(deed).is_some_and(|path| self.is_in_repository(path))
    }
}

impl Daemon {
    pub(super) fn look_for_repository(
        &mut self,
        cgroup: CgroupId,
        now: Moment,
        deed: &Deed,
    ) -> Option<()> {
        let (path, watched) = (env_file(deed)?, self.watched.get_mut(&cgroup)?);
        let in_work = watched
            .surroundings
            .work_folder
            .as_ref()
            .is_some_and(|work| work != "/" && path.starts_with(work));
        if in_work || watched.is_in_repository(path) || now < watched.repositories.next_take {
            return None;
        }
        let (second, searches) = (now.0 / 1_000_000_000, &mut watched.repositories.searches);
        *searches = (second, if searches.0 == second { searches.1 + 1 } else { 1 });
        let inside = watched.cgroup.as_ref().filter(|_| searches.1 <= MOST_SEARCHES)?;
        let mut folders: Vec<&Path> =
            path.ancestors().skip(1).filter(|folder| may_be_work(folder)).collect();
        folders.reverse();
        let found = inside.first_holding(deed.process.as_ref()?.pid, &folders, ".git")?;

        watched.repositories.next_take = now + TAKE_EVERY;
        let known = &mut watched.surroundings.repositories;
        known.insert(0, found.to_str()?.into());
        known.truncate(MOST_REPOSITORIES);
        policy::place(&watched.slot.orders, &watched.surroundings);
        let placed = Observation::Placed(watched.surroundings.clone());
        self.observe(now, cgroup, placed);
        Some(())
    }
}
