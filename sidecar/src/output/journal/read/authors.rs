//! Finds the command that created, changed or deleted a file.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use sidecar_core::model::CommandRecord;

use super::{Filter, Query, Which};
use crate::output::commands::{counts, lists};
use crate::output::journal::error::Error;

/// The most commands and paths that are remembered. Later ones are not looked at.
const MAX_COMMANDS: usize = 100_000;
const MAX_PATHS: usize = 500_000;
/// The place of `changed` in [`crate::output::commands::CHANGES`].
const CHANGED: usize = 1;

/// The command behind a change.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Author {
    /// Its line.
    pub line: String,
    /// Its number in the log.
    pub number: u64,
    /// Whether its record does not list the file, but no other command has unlisted changes of this kind.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
}

/// A command's number and first pid, which together tell it from those of another run or daemon.
type Key = (u64, u32);

struct Command {
    line: String,
    parent: Option<u64>,
    /// For each kind of change, whether it made some that it does not list.
    has_unlisted: [bool; 3],
}

/// What the log knows of who changed one sandbox's files.
#[derive(Default)]
pub struct Authors {
    commands: BTreeMap<Key, Command>,
    /// The last command to change each path, and the kind of that change.
    paths: HashMap<String, (Key, usize)>,
    /// For each kind of change, the only command with unlisted ones.
    only_unlisted: [Option<Key>; 3],
}

impl Authors {
    /// Reads the commands of the sandbox `id` that ended or raised an alert from `since` on.
    pub fn gather(state_dir: &Path, id: &str, since: Timestamp) -> Result<Self, Error> {
        let filter = Filter {
            sandbox: Some(Which::Id(id.into())),
            kinds: vec!["command".into(), "alert".into()],
            since: Some(since),
            ..Filter::default()
        };
        let (mut query, mut authors) = (Query::new(state_dir, filter)?, Self::default());
        while let Some(record) = query.next_record()?
            && authors.commands.len() < MAX_COMMANDS
            && authors.paths.len() < MAX_PATHS
        {
            record.command().into_iter().for_each(|command| authors.add(command));
        }
        authors.only_unlisted = std::array::from_fn(|kind| authors.find_only_unlisted(kind));
        Ok(authors)
    }

    fn add(&mut self, command: CommandRecord) {
        let (key, files) = ((command.number, command.process.pid), &command.files);
        for (kind, path) in
            (0..3).flat_map(|kind| lists(files)[kind].iter().map(move |it| (kind, it)))
        {
            // A launcher's record repeats the files of its commands, and comes after theirs.
            let earlier = self.paths.get(path).map(|&(earlier, _)| earlier);
            if !earlier.is_some_and(|it| self.launchers(it).any(|number| number == key.0)) {
                self.paths.insert(path.clone(), (key, kind));
            }
        }
        let has_unlisted = std::array::from_fn(|kind| {
            let (count, listed) = (counts(files.counts)[kind], lists(files)[kind].len() as u64);
            // An alert has only what the command had done by then.
            count > listed || command.running && count > 0
        });
        self.commands
            .insert(key, Command { line: command.line, parent: command.parent, has_unlisted });
    }

    /// The numbers of the commands above `key`, as far as the log has them.
    fn launchers(&self, key: Key) -> impl Iterator<Item = u64> {
        let parent = |&number: &u64| {
            let (_, command) = self.commands.range((number, 0)..=(number, u32::MAX)).next_back()?;
            command.parent.filter(|&parent| parent < number)
        };
        std::iter::successors(self.commands.get(&key).and_then(|it| it.parent), parent)
    }

    fn find_only_unlisted(&self, kind: usize) -> Option<Key> {
        let with_unlisted = self.commands.iter().filter(|(_, it)| it.has_unlisted[kind]);
        let mut keys: Vec<Key> = with_unlisted.map(|(&key, _)| key).collect();
        let launchers: BTreeSet<u64> = keys.iter().flat_map(|&key| self.launchers(key)).collect();
        keys.retain(|key| !launchers.contains(&key.0));
        keys.pop().filter(|_| keys.is_empty())
    }

    /// The author of a change to the sandbox's `path`, of the kind with this place in `CHANGES`.
    pub fn of(&self, path: &str, kind: usize) -> Option<Author> {
        // A folder that is renamed is listed, and what it holds is not.
        let folders = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
        let mut by_folder = folders.filter_map(|folder| self.paths.get(folder));
        let by_folder = by_folder.find(|&&(_, its)| its == kind && kind != CHANGED);
        let listed = self.paths.get(path).map(|&(key, _)| key);
        let key = listed.or(by_folder.map(|&(key, _)| key)).or(self.only_unlisted[kind])?;
        let line = self.commands.get(&key)?.line.clone();
        Some(Author { line, number: key.0, inferred: listed.is_none() })
    }
}

#[cfg(test)]
mod tests {
    use sidecar_core::model::{ChangedFiles, FileCounts};

    use super::*;

    const DELETED: usize = 2;

    fn deleting(number: u64, parent: Option<u64>, paths: &[&str], deleted: u64) -> CommandRecord {
        let files = ChangedFiles {
            deleted: paths.iter().map(|&path| path.into()).collect(),
            counts: FileCounts { deleted, ..FileCounts::default() },
            ..ChangedFiles::default()
        };
        CommandRecord { number, parent, files, ..CommandRecord::default() }
    }

    fn author(commands: &[CommandRecord], path: &str) -> Option<(u64, bool)> {
        let mut authors = Authors::default();
        commands.iter().for_each(|command| authors.add(command.clone()));
        authors.only_unlisted[DELETED] = authors.find_only_unlisted(DELETED);
        authors.of(path, DELETED).map(|author| (author.number, author.inferred))
    }

    #[test]
    fn a_launcher_is_not_blamed_for_the_files_of_its_commands() {
        let commands = [deleting(2, Some(1), &["/a"], 500), deleting(1, None, &["/a", "/b"], 501)];
        assert_eq!(author(&commands, "/a"), Some((2, false)));
        assert_eq!(author(&commands, "/b"), Some((1, false)));
        assert_eq!(author(&commands, "/c"), Some((2, true)));
    }

    #[test]
    fn an_unlisted_file_has_no_author_if_two_commands_could_be() {
        let commands = [deleting(1, None, &["/moved"], 500), deleting(2, None, &[], 500)];
        assert_eq!(author(&commands, "/c"), None);
        assert_eq!(author(&commands, "/moved/c"), Some((1, true)));
    }
}
