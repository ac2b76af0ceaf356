//! Decides whether a new process is part of its parent's command, or begins one.
//!
//! A script runs its steps back to back, and even its waits are children. A shell, a server or an agent waits to be
//! told what to run, and then hands a line to a shell. Such a process is a *launcher*.

use std::time::Duration;

use super::line::ProgramKind;
use crate::model::Moment;

/// A process that has neither started nor lost a child for this long has been waiting for something else.
pub const PAUSE: Duration = Duration::from_millis(200);

/// Where a process stands in its sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// In the command with which the sandbox started.
    Main,
    /// First in a command that came from outside, or left running by a command that has ended.
    Detached,
    /// Anywhere else.
    Inner,
}

/// What is known of a process as a parent.
#[derive(Clone, Copy)]
pub struct Parent {
    pub kind: ProgramKind,
    pub listens: bool,
    pub has_connected: bool,
    /// Whether it has started a command.
    pub is_launcher: bool,
    /// Whether the probes have seen it read its standard input. zsh reads a copy of that descriptor.
    has_read_input: bool,
    /// How many children it has started after a pause.
    pauses: u8,
    /// When it last began a program, or started or lost a child.
    pub last_busy: Moment,
}

impl Parent {
    pub fn new(kind: ProgramKind, now: Moment) -> Self {
        Self {
            kind,
            listens: false,
            has_connected: false,
            is_launcher: false,
            has_read_input: false,
            pauses: 0,
            last_busy: now,
        }
    }

    pub fn is_script(&self) -> bool {
        matches!(self.kind, ProgramKind::ShellLine | ProgramKind::ShellScript)
    }

    /// Notes a fork, and says whether it came after a pause. A script is busy only with the commands that it starts.
    pub fn fork(&mut self, now: Moment) -> bool {
        let has_paused = now.since(self.last_busy) >= PAUSE;
        if !self.is_script() {
            self.last_busy = now;
        }
        self.pauses = self.pauses.saturating_add(has_paused.into());
        has_paused
    }

    /// Whether what an interactive shell does now belongs to a new line.
    ///
    /// One that is fed a script by its own command, as in `curl | sh`, has never had to wait for a line.
    pub fn begins_line(&mut self, position: Position, after_input: bool, has_paused: bool) -> bool {
        self.has_read_input |= after_input;
        let is_new = if self.has_read_input { after_input } else { has_paused };
        let is_told = self.is_launcher || has_paused || position != Position::Inner;
        self.kind == ProgramKind::InteractiveShell && is_new && is_told
    }

    /// Whether a child that starts a program of kind `child` begins a command.
    pub fn launches(&self, position: Position, child: ProgramKind, has_paused: bool) -> bool {
        let is_shell = matches!(child, ProgramKind::ShellLine | ProgramKind::InteractiveShell);
        match (self.kind, position) {
            (ProgramKind::InteractiveShell | ProgramKind::Wrapper, _) => false,
            (ProgramKind::ShellLine | ProgramKind::ShellScript, _) => {
                position == Position::Main && child == ProgramKind::ShellLine && has_paused
            }
            (_, Position::Main) => is_shell || has_paused || self.listens || self.is_launcher,
            (_, _) if self.is_launcher && self.pauses >= 2 => true,
            (_, Position::Detached) if has_paused && (is_shell || self.listens) => true,
            _ if is_shell => has_paused && (self.listens || self.pauses >= 2),
            _ => has_paused && self.has_connected && self.pauses >= 3,
        }
    }
}
