//! One command, from its first process to its last.

use std::collections::{BTreeSet, VecDeque};

use sidecar_common::{HASH_START, hash_step, mix};

use super::files::FileChanges;
use super::line;
use crate::model::text::base_name;
use crate::model::{ChangedFiles, CommandRecord, Exec, ExitStatus, Moment, Process, Script};

/// The most programs of one typed line, scripts, and standard outputs that a command remembers.
const MAX_PARTS: usize = 16;
/// The line of a command whose program the shell did not find. With no exec, its words are not known.
const NOT_FOUND_LINE: &str = "(command not found)";

/// What the commands of a sandbox mean for its progress.
#[derive(Debug)]
pub enum CommandEvent {
    /// A command ended.
    Ended(Box<Run>),
    /// A file was changed. The path is empty if it is not known.
    Changed {
        /// The file.
        path: String,
        /// Whether that was the work of the command that is being waited for, and not of a launcher or a background job.
        by_command: bool,
    },
    /// A command read a file that had changed lately, and is not its script.
    ReadChanged {
        /// The file.
        path: String,
        /// When it had last changed.
        changed: Moment,
    },
}

/// One run of a command.
#[derive(Debug)]
pub struct Run {
    /// What the log is told.
    pub record: CommandRecord,
    /// When it began.
    pub started: Moment,
    /// When it ended.
    pub ended: Moment,
    /// The same for two runs of one command. `None` if too little of it is known to tell.
    pub key: Option<u64>,
    /// The process that started it, or 0 if it came from outside.
    pub launcher: u32,
    /// Whether it was asked for. One that follows the last at once may be a step of a program's own work.
    pub was_asked_for: bool,
    /// Whether it failed, or the first part of its last pipeline did, as in `pytest | tail`.
    pub has_failed: bool,
    /// Whether it looks like a wait for a server or for a background job.
    pub is_waiting: bool,
}

/// One of the programs that a typed line starts.
struct Part {
    forked: Moment,
    text: String,
    streams: [u64; 2],
}

pub struct Command {
    pub parent: Option<u64>,
    pub launcher: u32,
    pub started: Moment,
    pub was_asked_for: bool,
    /// Whether an interactive shell runs it, and may yet start another part of it.
    pub is_typed: bool,
    pub is_main: bool,
    /// How many of the processes that its launcher waits for are alive, and the last one that was started.
    pub foreground: (u32, u32),
    /// How many of its processes are alive.
    pub members: u32,
    /// When the last of its foreground ended, and how.
    pub ended: Option<Moment>,
    pub status: Option<ExitStatus>,
    /// Whether it is over but for what it left running.
    pub is_closed: bool,
    pub ended_for: Option<String>,
    pub files: FileChanges,
    /// When it last deleted or overwrote a file.
    pub last_destroyed: Option<Moment>,
    /// The standard output of a program that has failed since the last fork.
    pub failed_output: Option<u64>,
    pub connects: u64,
    pub used_loopback: bool,
    first: Option<(Process, Option<String>)>,
    parts: Vec<Part>,
    /// Whether some of its text is missing.
    is_incomplete: bool,
    scripts: BTreeSet<Script>,
    /// The standard inputs and outputs of its latest programs.
    inputs: VecDeque<u64>,
    outputs: VecDeque<u64>,
    /// A hash of what it read from a standard input that none of its own programs wrote.
    input: u64,
    execs: u64,
    has_slept: bool,
    /// Whether it ran any program but probes.
    does_work: bool,
}

impl Command {
    pub fn new(parent: Option<u64>, launcher: u32, started: Moment) -> Self {
        Self {
            parent,
            launcher,
            started,
            was_asked_for: true,
            is_typed: false,
            is_main: false,
            foreground: (0, 0),
            members: 0,
            ended: None,
            status: None,
            is_closed: false,
            ended_for: None,
            files: FileChanges::default(),
            last_destroyed: None,
            failed_output: None,
            connects: 0,
            used_loopback: false,
            first: None,
            parts: Vec::new(),
            is_incomplete: false,
            scripts: BTreeSet::new(),
            inputs: VecDeque::new(),
            outputs: VecDeque::new(),
            input: 0,
            execs: 0,
            has_slept: false,
            does_work: false,
        }
    }

    /// Notes one of its programs. One that its line names, and not some other program, has the time of its `forked`.
    pub fn exec(&mut self, exec: &Exec, forked: Option<Moment>) {
        let Exec { process, cwd, streams: [input, output], script } = exec;
        self.execs += 1;
        self.has_slept |= line::name_and_arguments(&process.argv).0 == "sleep";
        if self.scripts.len() < MAX_PARTS {
            self.scripts.extend(script.clone());
        }
        self.does_work |= !line::is_probe(&process.argv);
        for (latest, stream) in [(&mut self.inputs, input), (&mut self.outputs, output)] {
            // A terminal is both, and no pipe.
            if output != input && !latest.contains(stream) {
                latest.truncate(MAX_PARTS - 1);
                latest.push_front(*stream);
            }
        }
        let Some(forked) = forked else { return };
        self.is_incomplete |= process.argv_shortened || self.parts.len() == MAX_PARTS;
        if self.parts.len() < MAX_PARTS {
            // The programs of a pipeline start in any order, and are forked in theirs.
            let place = self.parts.partition_point(|part| part.forked <= forked);
            let text = line::as_typed(&process.argv);
            self.parts.insert(place, Part { forked, text, streams: exec.streams });
            if place == 0 {
                self.first = Some((process.clone(), cwd.clone()));
            }
        }
    }

    /// Notes the hash of what one of its processes read from the file `stream`.
    pub fn read(&mut self, stream: u64, hash: u64) {
        if !self.outputs.contains(&stream) {
            self.input = self.input.wrapping_add(hash);
        }
    }

    /// Whether it has started a program. A line of a shell's own commands has not.
    pub fn has_program(&self) -> bool {
        self.first.is_some()
    }

    /// Whether its shell forked for it, and found no program to start.
    pub fn was_not_found(&self) -> bool {
        !self.has_program() && self.status == Some(ExitStatus::Code(127))
    }

    pub fn has_script(&self, path: &str) -> bool {
        self.scripts.iter().any(|script| script.name == base_name(path))
    }

    pub fn line(&self) -> String {
        if self.was_not_found() {
            return NOT_FOUND_LINE.into();
        }
        let (mut line, mut output) = (String::new(), None);
        for Part { text, streams, .. } in &self.parts {
            line += match output.replace(streams[1]) {
                None => "",
                Some(output) if output == streams[0] && output != streams[1] => " | ",
                Some(_) => "; ",
            };
            line += text;
        }
        line
    }

    /// Its record, with its files counted and not listed.
    pub fn summary(&self, number: u64, now: Moment) -> CommandRecord {
        let (process, cwd) = self.first.clone().unwrap_or_default();
        let status = self.status.filter(|_| self.ended.is_some());
        CommandRecord {
            number,
            parent: self.parent,
            line: self.line(),
            process,
            cwd,
            running: self.ended.is_none(),
            exit_code: if let Some(ExitStatus::Code(code)) = status { Some(code) } else { None },
            signal: if let Some(ExitStatus::Signal(signal)) = status { Some(signal) } else { None },
            ended_for: self.ended_for.clone(),
            health_check: false,
            duration: self.ended.unwrap_or(now).since(self.started).as_secs_f64(),
            execs: self.execs,
            connects: self.connects,
            files: ChangedFiles { counts: self.files.counts(), ..ChangedFiles::default() },
        }
    }

    pub fn record(&self, number: u64, now: Moment) -> CommandRecord {
        CommandRecord { files: self.files.lists(), ..self.summary(number, now) }
    }

    pub fn run(&self, number: u64, now: Moment, has_background: bool) -> Run {
        let record = self.record(number, now);
        Run {
            key: (!self.is_incomplete).then(|| self.key(&record)),
            has_failed: record.has_failed()
                || self.failed_output.is_some_and(|pipe| self.inputs.contains(&pipe)),
            is_waiting: match self.does_work {
                true => has_background && (self.has_slept || self.used_loopback),
                false => has_background || self.connects > 0,
            },
            record,
            started: self.started,
            ended: self.ended.unwrap_or(now),
            launcher: self.launcher,
            was_asked_for: self.was_asked_for,
        }
    }

    /// Baselines store keys, so this hash must not change.
    fn key(&self, record: &CommandRecord) -> u64 {
        let text = format!("{}\n{}", record.cwd.as_deref().unwrap_or_default(), record.line);
        let text = line::folded(&text, &self.scripts).bytes().fold(HASH_START, hash_step);
        let digests = self.scripts.iter().map(|script| script.digest);
        mix(text) ^ digests.fold(self.input, u64::wrapping_add)
    }
}
