//! Turns the events about a sandbox's processes into its commands' records, and says which command is to blame.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::command::{Command, CommandEvent};
use super::launch::{PAUSE, Parent};
use super::line::ProgramKind;
use super::table::ProcessTable;
use crate::model::{
    ChangedFiles, CommandRecord, CommandsStatus, Event, Exec, FileOp, HealthChecks, ListedProcess,
    Moment, ProcessEvent, Subject,
};

/// How many commands that have ended, and how many that run, a status shows.
const MAX_SHOWN: usize = 8;
/// A command that deleted or overwrote a file within this time is taken to be at it still.
const LATELY: Duration = Duration::from_secs(3);
/// How many files it takes for that: deleted ones, or those and overwritten ones.
const SEVERAL_FILES: u64 = 3;
const MANY_FILES: u64 = 10;
/// Writes there are to the kernel, not to files.
const KERNEL_FOLDERS: [&str; 2] = ["/proc/", "/sys/"];

fn is_destroying(command: &Command, now: Moment) -> bool {
    let counts = command.files.counts();
    (counts.deleted >= SEVERAL_FILES || counts.deleted + counts.changed >= MANY_FILES)
        && command.last_destroyed.is_some_and(|time| now.since(time) <= LATELY)
}

/// A command that a finding is about.
pub struct Blamed {
    /// The command.
    pub record: CommandRecord,
    /// Whether it can be ended by itself: it is not the sandbox's main command, and the act was not a launcher's.
    pub is_separate: bool,
    /// Whether it has deleted or overwritten many files, and is at it still.
    pub was_destroying: bool,
}

/// One sandbox's commands.
#[derive(Default)]
pub struct Commands {
    table: ProcessTable,
    last_ended: VecDeque<CommandRecord>,
    /// The highest number of a command that has ended. A lower one that still runs is a background job.
    overtaken_below: u64,
    succeeded: u64,
    failed: u64,
}

impl Commands {
    /// Takes an event, and returns what follows from it.
    pub fn observe(
        &mut self,
        event: ProcessEvent,
        checks: &HealthChecks,
        now: Moment,
    ) -> Vec<CommandEvent> {
        let mut follows = None;
        match event {
            ProcessEvent::Forked { pid, parent, after_input } => {
                self.table.fork(pid, parent, after_input, false, now);
            }
            ProcessEvent::Exec(exec) => self.table.exec(&exec, now),
            ProcessEvent::Exited { pid, status, input } => {
                self.table.exit(pid, Some(status), input, now)
            }
            ProcessEvent::Changed { path, .. } | ProcessEvent::ReadChanged { path, .. }
                if KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) => {}
            ProcessEvent::Changed { pid, op, path, after_input } => {
                let by_command = self.change(pid, after_input, now, |command| {
                    command.files.add(op, &path);
                    if matches!(op, FileOp::Delete | FileOp::Write) {
                        command.last_destroyed = Some(now);
                    }
                });
                follows = by_command.map(|by_command| CommandEvent::Changed { path, by_command });
            }
            ProcessEvent::Unlisted { pid, counts } => {
                let by_command =
                    self.change(pid, false, now, |command| command.files.add_unlisted(counts));
                follows = by_command
                    .map(|by_command| CommandEvent::Changed { path: String::new(), by_command });
            }
            ProcessEvent::ReadChanged { pid, path, changed } => {
                let reader = self.table.members.get(&pid).filter(|it| !it.as_parent.is_launcher);
                let command = reader.and_then(|member| self.table.commands.get(&member.command));
                if command.is_some_and(|command| !command.is_main && !command.has_script(&path)) {
                    follows = Some(CommandEvent::ReadChanged { path, changed });
                }
            }
            ProcessEvent::Listed(processes) => self.reconcile(processes, now),
        }
        let mut events = self.close_over(checks, now);
        events.extend(follows);
        events
    }

    /// Applies a change by the process `pid` to its command and those around it. Says whether it is waited for.
    ///
    /// What a shell writes for a typed line may be a redirection or an edit. That shows only when the line reads it.
    fn change(
        &mut self,
        pid: u32,
        after_input: bool,
        now: Moment,
        apply: impl Fn(&mut Command),
    ) -> Option<bool> {
        let last_busy = self.table.members.get(&pid).map_or(now, |it| it.as_parent.last_busy);
        let has_paused = after_input && now.since(last_busy) >= PAUSE;
        let Some(number) = self.table.command_at(pid, after_input, has_paused, now) else {
            return Some(false);
        };
        for number in self.table.with_enclosing(number) {
            self.table.commands.get_mut(&number).into_iter().for_each(|it| apply(it));
        }
        let (Some(member), Some(command)) =
            (self.table.members.get(&pid), self.table.commands.get(&number))
        else {
            return Some(false);
        };
        let parent = &member.as_parent;
        // A script's child redirects its output before it is known to be a command.
        let is_redirect = member.forked_after_pause.is_some() && parent.is_script();
        let is_waited_for = !command.is_closed && !command.is_main && number > self.overtaken_below;
        (number == member.command)
            .then_some(is_waited_for && !parent.is_launcher || is_redirect && command.is_main)
    }

    /// Takes the processes that the sandbox has now, in place of the events that were not seen.
    fn reconcile(&mut self, processes: Vec<ListedProcess>, now: Moment) {
        self.table.listed = now;
        let alive: BTreeSet<u32> = processes.iter().map(|listed| listed.process.pid).collect();
        let gone: Vec<u32> =
            self.table.members.keys().copied().filter(|pid| !alive.contains(pid)).collect();
        for pid in gone {
            self.table.exit(pid, None, 0, now);
        }
        for ListedProcess { process, started, is_fork } in processes {
            if self.table.members.contains_key(&process.pid) {
                continue;
            }
            self.table.fork(process.pid, process.ppid.unwrap_or_default(), false, true, started);
            if !is_fork || !self.table.members.contains_key(&process.pid) {
                self.table.exec(&Exec { process, ..Exec::default() }, started);
            }
        }
    }

    /// Notes a connect or a listener.
    pub fn network(&mut self, event: &Event) {
        let member = event.process.as_ref().and_then(|it| self.table.members.get_mut(&it.pid));
        let Some(member) = member else { return };
        match &event.subject {
            Subject::Listener(_) => member.as_parent.listens = true,
            Subject::Destination { endpoint, .. } if !endpoint.is_dns() => {
                member.as_parent.has_connected = true;
                if let Some(command) = self.table.commands.get_mut(&member.command) {
                    command.connects += 1;
                    command.used_loopback |= endpoint.address.is_loopback();
                }
            }
            _ => {}
        }
    }

    /// Ends the typed lines whose shell has started nothing more, or `all` commands.
    pub fn settle(&mut self, all: bool, checks: &HealthChecks, now: Moment) -> Vec<CommandEvent> {
        for (&number, command) in
            self.table.commands.iter_mut().rev().filter(|(_, it)| !it.is_closed)
        {
            if all {
                command.ended.get_or_insert(now);
            }
            let wait = if all { Duration::ZERO } else { PAUSE };
            if command.ended.is_some_and(|ended| now.since(ended) >= wait) {
                self.table.over.push(number);
            }
        }
        self.close_over(checks, now)
    }

    fn close_over(&mut self, checks: &HealthChecks, now: Moment) -> Vec<CommandEvent> {
        let over = std::mem::take(&mut self.table.over);
        over.into_iter().filter_map(|number| self.close(number, checks, now)).collect()
    }

    fn close(&mut self, number: u64, checks: &HealthChecks, now: Moment) -> Option<CommandEvent> {
        let has_background = self.jobs().any(|(job, _)| job != number);
        let command = self.table.commands.get_mut(&number).filter(|it| !it.is_closed)?;
        command.is_closed = true;
        let mut run = Box::new(command.run(number, now, has_background));
        let is_command = command.has_program() || command.was_not_found();
        command.files = Default::default();
        if command.members == 0 {
            self.table.commands.remove(&number);
        }
        if !is_command {
            // The shell's own commands, such as `echo fix > file`, are its work and no command's.
            let path = run.record.files.changed.pop().or(run.record.files.created.pop());
            return path.map(|path| CommandEvent::Changed { path, by_command: false });
        }
        let record = &mut run.record;
        record.health_check =
            run.launcher == 0 && *checks == HealthChecks::Line(record.line.clone());
        if !record.health_check {
            self.overtaken_below = self.overtaken_below.max(number);
            self.failed += u64::from(record.has_failed());
            self.succeeded += u64::from(record.exit_code == Some(0));
            if self.last_ended.len() == MAX_SHOWN {
                self.last_ended.pop_front();
            }
            let files = ChangedFiles { counts: record.files.counts, ..Default::default() };
            self.last_ended.push_back(CommandRecord { files, ..record.clone() });
        }
        Some(CommandEvent::Ended(run))
    }

    /// The commands that have live processes, other than the main one and those that launch others.
    fn jobs(&self) -> impl Iterator<Item = (u64, &Command)> {
        let launches =
            |parent: &Parent| parent.is_launcher || parent.kind == ProgramKind::InteractiveShell;
        let launchers = self.table.members.values().filter(|member| launches(&member.as_parent));
        let launching: BTreeSet<u64> = launchers.map(|member| member.command).collect();
        let commands = self.table.commands.iter().map(|(&number, command)| (number, &**command));
        commands.filter(move |(number, it)| {
            it.members > 0 && !it.is_main && !launching.contains(number)
        })
    }

    fn blamed(&self, number: u64, is_launchers: bool, now: Moment) -> Option<Blamed> {
        let command = self.table.commands.get(&number).filter(|it| it.has_program())?;
        Some(Blamed {
            record: command.record(number, now),
            is_separate: !command.is_main && !is_launchers,
            was_destroying: is_destroying(command, now),
        })
    }

    /// The command of the process `pid`.
    pub fn of_process(&self, pid: u32, now: Moment) -> Option<Blamed> {
        let member = self.table.members.get(&pid)?;
        let is_launcher = member.as_parent.is_launcher;
        self.blamed(member.command, is_launcher, now)
    }

    /// The number of the command of `pid`, which may have connected and then exited.
    pub fn number_of(&self, pid: u32) -> Option<u64> {
        let exited = || self.table.exited.iter().find(|it| it.0 == pid).map(|it| it.1);
        self.table.members.get(&pid).map(|member| member.command).or_else(exited)
    }

    /// The command that has run for the last `span`, if there is just one.
    pub fn only_running(&self, span: Duration, now: Moment) -> Option<Blamed> {
        let mut jobs = self.jobs();
        let (number, job) = jobs.next().filter(|_| jobs.next().is_none())?;
        self.blamed(number, false, now).filter(|_| now.since(job.started) >= span)
    }

    /// The newest command that is deleting or overwriting many files.
    pub fn destroying(&self, now: Moment) -> Option<Blamed> {
        let mut commands = self.table.commands.iter().rev();
        let (&number, _) = commands.find(|(_, it)| it.members > 0 && is_destroying(it, now))?;
        self.blamed(number, false, now)
    }

    /// Whether any command runs, other than the main one and the launchers.
    pub fn has_jobs(&self) -> bool {
        self.jobs().next().is_some()
    }

    /// The live processes of the command `number`, oldest first.
    pub fn processes(&self, number: u64) -> Vec<u32> {
        self.table.tree(number)
    }

    /// Notes that sidecar is ending the command `number`, for `cause`.
    pub fn mark_ended(&mut self, number: u64, cause: &str) {
        if let Some(command) = self.table.commands.get_mut(&number) {
            command.ended_for = Some(cause.into());
        }
    }

    /// Whether the process `pid` is in a command that sidecar has ended.
    pub fn is_ended(&self, pid: u32) -> bool {
        let Some(member) = self.table.members.get(&pid) else { return false };
        let mut commands = self.table.with_enclosing(member.command).into_iter();
        commands
            .any(|number| self.table.commands.get(&number).is_some_and(|it| it.ended_for.is_some()))
    }

    /// How many processes and commands have found no room since the last call.
    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.table.dropped)
    }

    /// The commands as they stand.
    pub fn status(&self, now: Moment) -> CommandsStatus {
        let running =
            self.table.commands.iter().rev().filter(|(_, it)| !it.is_closed && it.has_program());
        let running =
            running.take(MAX_SHOWN).map(|(&number, command)| command.summary(number, now));
        let mut latest: Vec<_> = self.last_ended.iter().cloned().chain(running).collect();
        latest.sort_by_key(|command| command.number);
        CommandsStatus { succeeded: self.succeeded, failed: self.failed, latest }
    }
}
