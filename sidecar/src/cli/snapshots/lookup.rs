//! Finds the sandbox that a user names, in the store of snapshots.

use std::path::Path;
use std::time::Duration;

use super::daemons::Daemons;
use crate::cli::Usage;
use crate::cli::common::{print_error, warn};
use crate::output::journal::read::{Filter, Query, Record, Which};
use crate::sandbox::Hierarchy;
use crate::snapshot::{Catalog, state_dirs};

const POLL: Duration = Duration::from_millis(25);
/// After how many polls the wait is explained.
const QUIET_POLLS: u32 = 40;

/// The store, and the id of the sandbox that `text` names, once the store has all that the daemon knows of it.
pub fn settled(
    text: &str,
    state_dir: &Path,
    hierarchy: &Hierarchy,
) -> anyhow::Result<(Catalog, String, Daemons)> {
    // This fails first, and more clearly, for a user who is not root.
    Catalog::open(state_dir)?;
    let (mut polls, mut logged) = (0, None);
    loop {
        let (daemons, catalog) = (Daemons::ask(state_dir, hierarchy)?, Catalog::open(state_dir)?);
        // The last sandbox of a name may have no snapshot, and an earlier one's would undo good work.
        let logged = logged.get_or_insert_with(|| last_started(text, state_dir));
        let live = daemons.writers.iter().map(|(_, it)| it).find(|it| it.name == text);
        let stored = catalog.as_ref().map(|it| it.identify(text)).transpose().map_err(Usage)?;
        let stored = stored.flatten().map(String::from);
        let id = live.map(|it| it.id.clone()).or(logged.clone()).or(stored.clone());
        if !daemons.unsettled.iter().any(|busy| id.as_ref().is_none_or(|id| id == busy)) {
            catalog.iter().flat_map(|it| &it.damage).for_each(|damage| warn(damage));
            return match (catalog.zip(id).filter(|(it, id)| it.of(id).next().is_some()), stored) {
                (Some((catalog, id)), _) => Ok((catalog, id, daemons)),
                (None, Some(earlier)) => Err(Usage(format!(
                    "the last sandbox called {text:?} has no snapshot; an earlier one has, and its id is {earlier:.12}"
                ))
                .into()),
                (None, None) => Err(no_snapshot(text, state_dir).into()),
            };
        }
        polls += 1;
        if polls == QUIET_POLLS {
            print_error("sidecar: waiting for the daemon, which is still going through the files");
        }
        std::thread::sleep(POLL);
    }
}

/// The id of the last sandbox that any of the logs has under `name`.
fn last_started(name: &str, state_dir: &Path) -> Option<String> {
    let (sandbox, kinds) = (Some(Which::Name(name.into())), vec!["sandbox".into()]);
    let filter = Filter { sandbox, kinds, ..Filter::default() };
    let records = state_dirs(state_dir).into_iter().flat_map(|it| readable(&it, filter.clone()));
    let starts = records.filter(|record| record.text("event") == Some("started"));
    Some(starts.max_by_key(|record| record.time)?.sandbox?.id)
}

/// The records that pass `filter`, as far as the log can be read.
pub fn readable(state_dir: &Path, filter: Filter) -> impl Iterator<Item = Record> + use<> {
    let mut query = Query::new(state_dir, filter).ok();
    std::iter::from_fn(move || query.as_mut()?.next_record().ok()?)
}

pub fn no_snapshot(text: &str, state_dir: &Path) -> Usage {
    Usage(format!(
        "{} has no snapshot of a sandbox with the name or id {text:?}: its profile lacks `snapshot = true`, or the \
         snapshot failed or was pruned; `sidecar snapshot --list` shows what there is",
        state_dir.display()
    ))
}
