//! Decides whether a change to a file is progress, which ends a loop.

use std::collections::HashSet;

use sidecar_common::slot::PathHash;

use crate::commands::line;
use crate::model::Moment;
use crate::model::text::base_name;

/// Past this many, a command's own file passes for one that was edited from outside.
const MAX_OWN_FILES: usize = 4096;

const STATE_WORDS: [&str; 7] =
    ["message", "history", "transcript", "conversation", "session", "state", "memory"];

/// What has been written since the last progress.
#[derive(Default)]
pub struct Progress {
    /// When there last was progress, or a new command.
    pub since: Moment,
    /// The files that the commands wrote themselves.
    own: HashSet<u64>,
    /// Whether they have read a log that something else is writing.
    pub follows_log: bool,
}

/// Whether `path` is named like a file that grows whether or not the work gets anywhere.
fn is_log(path: &str) -> bool {
    let name = base_name(path);
    [".log", ".jsonl", ".ndjson"].iter().any(|ending| name.ends_with(ending))
        || path.starts_with("/var/log/")
}

/// Whether `path` is named like a file in which an agent or its tools keep their own state.
fn is_bookkeeping(path: &str) -> bool {
    let name = base_name(path);
    let in_home = path
        .strip_prefix("/root/")
        .or_else(|| Some(path.strip_prefix("/home/")?.split_once('/')?.1));
    is_log(path)
        || line::is_temporary(path)
        || in_home.is_some_and(|rest| rest.starts_with('.'))
        || [".lock", ".pid", ".traj", ".traj.json", "_history"].iter().any(|it| name.ends_with(it))
        || name.ends_with(".json") && STATE_WORDS.iter().any(|word| name.contains(word))
        || ["/__pycache__", "/logs/"].iter().any(|folder| path.contains(folder))
        || path.starts_with("/run/")
}

impl Progress {
    pub fn restart(&mut self, now: Moment) {
        *self = Self { since: now, ..Self::default() };
    }

    /// Whether a change that was seen in the sandbox is progress.
    pub fn changed(&mut self, path: &str, by_command: bool) -> bool {
        if by_command && self.own.len() < MAX_OWN_FILES {
            self.own.insert(PathHash::of(path.as_bytes()).0);
        }
        !by_command && !is_bookkeeping(path)
    }

    /// Whether it is progress that a command read the file `path`, which had last changed at `changed`.
    pub fn read(&mut self, path: &str, changed: Moment) -> bool {
        let is_news = changed > self.since && !self.own.contains(&PathHash::of(path.as_bytes()).0);
        self.follows_log |= is_news && is_log(path);
        is_news && !is_log(path)
    }
}
