//! Commands as the log tells of them, and the events about processes from which they are put together.

use serde::{Deserialize, Serialize};

use super::{FileOp, Moment, Process};

/// A command: a process tree that was started from outside, or by a shell, server or agent inside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandRecord {
    /// Its place among the commands of this run of the sandbox, from 1. A new daemon counts afresh.
    pub number: u64,
    /// The number of the command whose shell, server or agent started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
    /// It as a person would type it, with a shell's `-c` taken off.
    pub line: String,
    /// Its first program.
    pub process: Process,
    /// The folder in which it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Whether it had not ended yet. Only an alert or a status shows such a command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub running: bool,
    /// Its status, if it exited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// The number of the signal that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    /// The rule, limit or signal for which sidecar ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_for: Option<String>,
    /// Whether it is the engine's health check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub health_check: bool,
    /// Seconds from its start to its end, or so far.
    pub duration: f64,
    /// The programs that it started, its first included.
    pub execs: u64,
    /// The outbound flows that it began.
    pub connects: u64,
    /// What it did to files.
    pub files: ChangedFiles,
}

impl CommandRecord {
    /// Whether it is known to have ended with anything but status 0.
    pub fn has_failed(&self) -> bool {
        self.signal.is_some() || self.exit_code.is_some_and(|code| code != 0)
    }
}

/// The net effect of a command on files and folders. One that it made and then deleted is in no list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangedFiles {
    /// The first of those that it made.
    pub created: Vec<String>,
    /// The first of those that it opened for writing, or replaced.
    pub changed: Vec<String>,
    /// The first of those that it deleted, or renamed away.
    pub deleted: Vec<String>,
    /// How many there were of each, listed or not.
    pub counts: FileCounts,
}

/// Numbers of files and folders, by what was done to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileCounts {
    /// Made.
    pub created: u64,
    /// Opened for writing, or replaced.
    pub changed: u64,
    /// Deleted, or renamed away.
    pub deleted: u64,
}

impl FileCounts {
    /// The sum of the three.
    pub fn total(&self) -> u64 {
        self.created + self.changed + self.deleted
    }
}

/// A sandbox's commands, now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CommandsStatus {
    /// How many have ended with status 0.
    pub succeeded: u64,
    /// How many have ended otherwise.
    pub failed: u64,
    /// The newest that run and the last that ended, oldest first. Their files are counted, and not listed.
    pub latest: Vec<CommandRecord>,
}

/// The commands that a sandbox is repeating with no progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoopStatus {
    /// Their lines.
    pub commands: Vec<String>,
    /// How often each has run, at least.
    pub rounds: u32,
    /// Whether one of them has failed each time.
    pub failing: bool,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    /// It exited with this status.
    Code(u8),
    /// The signal with this number ended it.
    Signal(u8),
}

/// A step in the life of a sandbox's processes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessEvent {
    /// A process made another.
    Forked {
        /// The new process.
        pid: u32,
        /// The one that made it.
        parent: u32,
        /// Whether the parent has read its standard input since its last fork or change to a file.
        after_input: bool,
    },
    /// A process started a program.
    Exec(Box<Exec>),
    /// A process's last thread ended.
    Exited {
        /// The process.
        pid: u32,
        /// How.
        status: ExitStatus,
        /// A hash of what it read from its standard input, or 0 if that was nothing.
        input: u64,
    },
    /// A process made, wrote, renamed or deleted a file.
    Changed {
        /// The process.
        pid: u32,
        /// What it did.
        op: FileOp,
        /// The file.
        path: String,
        /// As for [`Self::Forked`].
        after_input: bool,
    },
    /// A process changed files faster than they were sent.
    Unlisted {
        /// The process.
        pid: u32,
        /// How many.
        counts: FileCounts,
    },
    /// While a loop was suspected, a process read a file that had changed lately.
    ReadChanged {
        /// The process.
        pid: u32,
        /// The file.
        path: String,
        /// When it had last changed.
        changed: Moment,
    },
    /// All the processes in the sandbox, oldest first: as its watch begins, and after events were lost.
    Listed(Vec<ListedProcess>),
}

/// The start of a program, with what tells one run of it from another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    /// The process, with its new program.
    pub process: Process,
    /// Its current folder.
    pub cwd: Option<String>,
    /// Ids of the files that are its standard input and output, or 0.
    pub streams: [u64; 2],
    /// The script that it was given, if that may have another name next time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Script>,
}

/// A script, known by its content.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Script {
    /// Its file's name, without the folders.
    pub name: String,
    /// A hash of its content.
    pub digest: u64,
}

/// A process that was found running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedProcess {
    /// The process.
    pub process: Process,
    /// When it started.
    pub started: Moment,
    /// Whether it still runs its parent's program.
    pub is_fork: bool,
}
