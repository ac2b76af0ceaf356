//! A sandbox's live processes, and the command that each belongs to.

use std::collections::{BTreeMap, VecDeque};

use super::command::Command;
use super::launch::{Parent, Position};
use super::line::{self, ProgramKind};
use crate::model::{Exec, ExitStatus, Moment};

/// Past these, new processes belong to no command, and new commands are part of their launcher's.
const MAX_PROCESSES: usize = 8192;
const MAX_COMMANDS: usize = 256;
/// The most commands that enclose another and are told of its files.
const MAX_DEPTH: usize = 4;
/// The most processes that are remembered after their exit.
const MAX_EXITED: usize = 128;

pub struct Member {
    pub command: u64,
    parent: u32,
    forked: Moment,
    /// Whether its command's launcher waits for it.
    is_foreground: bool,
    /// Whether its next program is named in its command's line.
    is_named: bool,
    /// Until its first exec: whether its fork came after a pause.
    pub forked_after_pause: Option<bool>,
    standard_input: u64,
    /// Its standard output, if it runs a program whose failure matters: no probe, and no shell.
    output: Option<u64>,
    pub as_parent: Parent,
    /// For an interactive shell, the command of the line that it is running.
    pub line: Option<u64>,
}

#[derive(Default)]
pub struct ProcessTable {
    pub members: BTreeMap<u32, Member>,
    /// They are boxed, since a map's node has room for eleven.
    pub commands: BTreeMap<u64, Box<Command>>,
    /// The last processes to exit that had connected, newest first, with their commands. The gateway may yet report their requests.
    pub exited: VecDeque<(u32, u64)>,
    last_number: u64,
    /// When the processes were last listed. Earlier events may still come.
    pub listed: Moment,
    /// The commands that are over, and wait to be closed.
    pub over: Vec<u64>,
    /// How many processes and commands found no room.
    pub dropped: u64,
}

impl ProcessTable {
    fn begin(&mut self, command: Command) -> Option<u64> {
        if self.commands.len() >= MAX_COMMANDS {
            self.dropped += 1;
            return None;
        }
        self.last_number += 1;
        self.commands.insert(self.last_number, Box::new(command));
        Some(self.last_number)
    }

    fn insert(&mut self, pid: u32, member: Member) {
        if let Some(command) = self.commands.get_mut(&member.command) {
            command.members += 1;
            command.failed_output = None;
            if member.is_foreground {
                command.foreground = (command.foreground.0 + 1, pid);
                command.ended = None;
            }
        }
        self.members.insert(pid, member);
    }

    fn has_room(&mut self) -> bool {
        self.dropped += u64::from(self.members.len() >= MAX_PROCESSES);
        self.members.len() < MAX_PROCESSES
    }

    fn position(&self, member: &Member) -> Position {
        match self.commands.get(&member.command) {
            Some(command) if command.is_main => Position::Main,
            Some(command) if command.is_closed || command.launcher == 0 && member.is_foreground => {
                Position::Detached
            }
            Some(_)
                if member.is_foreground
                    && member.as_parent.kind == ProgramKind::InteractiveShell =>
            {
                Position::Detached
            }
            _ => Position::Inner,
        }
    }

    /// The command for what the process `pid` does now. For an interactive shell, that may be a new line.
    pub fn command_at(
        &mut self,
        pid: u32,
        after_input: bool,
        has_paused: bool,
        now: Moment,
    ) -> Option<u64> {
        let position = self.position(self.members.get(&pid)?);
        let shell = self.members.get_mut(&pid)?;
        let own = shell.command;
        if shell.as_parent.begins_line(position, after_input, has_paused) {
            shell.as_parent.is_launcher = true;
            self.leave_line(pid);
            let mut command = Command::new(Some(own), pid, now);
            (command.is_typed, command.ended) = (true, Some(now));
            self.members.get_mut(&pid)?.line = self.begin(command);
        }
        let line = self.members.get(&pid)?.line;
        Some(
            line.filter(|line| self.commands.get(line).is_some_and(|it| !it.is_closed))
                .unwrap_or(own),
        )
    }

    /// Notes that the shell `pid` will start nothing more for its line.
    fn leave_line(&mut self, pid: u32) {
        let Some(number) = self.members.get_mut(&pid).and_then(|shell| shell.line.take()) else {
            return;
        };
        if let Some(command) = self.commands.get_mut(&number) {
            command.is_typed = false;
            self.over.extend(command.ended.map(|_| number));
        }
    }

    /// Adds the process `pid`. `found` is set if it was found running, when what came before its fork is unknown.
    pub fn fork(&mut self, pid: u32, parent: u32, after_input: bool, found: bool, now: Moment) {
        if !found && now <= self.listed && self.members.contains_key(&pid) {
            return;
        }
        // Its id may have been used by a process whose exit was lost.
        self.exit(pid, None, 0, now);
        let Some(forker) = self.members.get_mut(&parent) else { return };
        let has_paused = forker.as_parent.fork(now) || found;
        let (own, is_named, standard_input) =
            (forker.command, forker.is_named, forker.standard_input);
        let mut as_parent = forker.as_parent;
        let Some(command) = self.command_at(parent, after_input, has_paused, now) else { return };
        (as_parent.last_busy, as_parent.is_launcher) = (now, false);
        if as_parent.kind == ProgramKind::InteractiveShell {
            // A subshell runs what was typed, and reads no more.
            as_parent.kind = ProgramKind::ShellLine;
        }
        let member = Member {
            command,
            parent,
            forked: now,
            is_foreground: command != own,
            is_named: command != own || is_named,
            forked_after_pause: Some(has_paused),
            standard_input,
            output: None,
            as_parent,
            line: None,
        };
        if self.has_room() {
            self.insert(pid, member);
        }
    }

    pub fn exec(&mut self, exec: &Exec, now: Moment) {
        let (pid, kind) = (exec.process.pid, line::kind_of(&exec.process.argv));
        if !self.members.contains_key(&pid) {
            match exec.process.ppid.filter(|parent| self.members.contains_key(parent)) {
                Some(parent) => self.fork(pid, parent, false, false, now),
                None => self.enter(pid, now),
            }
        }
        self.launch(pid, kind);
        self.leave_line(pid);
        let Some(member) = self.members.get_mut(&pid) else { return };
        member.as_parent = Parent::new(kind, now);
        member.standard_input = exec.streams[0];
        member.output = (!line::is_probe(&exec.process.argv)).then_some(exec.streams[1]);
        let named = std::mem::take(&mut member.is_named).then_some(member.forked);
        if let Some(command) = self.commands.get_mut(&member.command) {
            command.exec(exec, named);
        }
    }

    /// Begins a command with a process that came from outside.
    fn enter(&mut self, pid: u32, now: Moment) {
        let mut command = Command::new(None, 0, now);
        command.is_main = self.last_number == 0;
        let Some(command) = self.has_room().then(|| self.begin(command)).flatten() else { return };
        let member = Member {
            command,
            parent: 0,
            forked: now,
            is_foreground: true,
            is_named: true,
            forked_after_pause: None,
            standard_input: 0,
            output: None,
            as_parent: Parent::new(ProgramKind::Other, now),
            line: None,
        };
        self.insert(pid, member);
    }

    /// Moves the process `pid` to a command of its own, if this is its first exec and its parent is a launcher.
    fn launch(&mut self, pid: u32, kind: ProgramKind) -> Option<()> {
        let child = self.members.get_mut(&pid)?;
        let has_paused = child.forked_after_pause.take()?;
        let (launcher, forked, enclosing) = (child.parent, child.forked, child.command);
        let parent = self.members.get(&launcher).filter(|parent| parent.command == enclosing)?;
        if !parent.as_parent.launches(self.position(parent), kind, has_paused) {
            return None;
        }
        let mut command = Command::new(Some(enclosing), launcher, forked);
        command.was_asked_for = has_paused || parent.as_parent.listens;
        let command = self.begin(command)?;
        self.members.get_mut(&launcher)?.as_parent.is_launcher = true;
        self.commands.get_mut(&enclosing)?.members -= 1;
        let child = self.members.remove(&pid)?;
        self.insert(pid, Member { command, is_foreground: true, is_named: true, ..child });
        Some(())
    }

    /// Removes the process `pid`. `status` is `None` if its exit was not seen.
    pub fn exit(&mut self, pid: u32, status: Option<ExitStatus>, input: u64, now: Moment) {
        self.leave_line(pid);
        let Some(member) = self.members.remove(&pid) else { return };
        if member.as_parent.has_connected {
            self.exited.truncate(MAX_EXITED - 1);
            self.exited.push_front((pid, member.command));
        }
        if let Some(parent) = self.members.get_mut(&member.parent)
            && (member.is_foreground || !parent.as_parent.is_script())
        {
            parent.as_parent.last_busy = now;
        }
        let Some(command) = self.commands.get_mut(&member.command) else { return };
        command.members -= 1;
        command.read(member.standard_input, input);
        if let (Some(output), Some(ExitStatus::Code(1..=127))) = (member.output, status) {
            command.failed_output = Some(output);
        }
        if member.is_foreground {
            command.foreground.0 -= 1;
            if command.foreground.1 == pid {
                command.status = status;
            }
            if command.foreground.0 == 0 {
                command.ended = Some(now);
                self.over.extend((!command.is_typed).then_some(member.command));
            }
        }
        if command.is_closed && command.members == 0 {
            self.commands.remove(&member.command);
        }
    }

    /// The command `number`, and then those that enclose it.
    pub fn with_enclosing(&self, number: u64) -> Vec<u64> {
        let outer = |number: &u64| self.commands.get(number)?.parent;
        std::iter::successors(Some(number), outer).take(1 + MAX_DEPTH).collect()
    }

    /// The processes of the command `number`, and of the commands that it launched.
    pub fn tree(&self, number: u64) -> Vec<u32> {
        let is_in = |member: &Member| self.with_enclosing(member.command).contains(&number);
        let mut tree: Vec<_> = self.members.iter().filter(|(_, member)| is_in(member)).collect();
        tree.sort_by_key(|(_, member)| member.forked);
        tree.into_iter().map(|(&pid, _)| pid).collect()
    }
}
