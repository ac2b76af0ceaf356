//! Made-up processes, for the tests of commands.

use super::*;
use crate::model::{CommandRecord, Exec, ExitStatus, ProcessEvent};

/// The pid of the sandbox's main process.
pub const MAIN: u32 = 100;
/// Stands for a parent outside the sandbox.
pub const OUTSIDE: u32 = 1;

/// A program's start. A `~` in `line` is a space within an argument.
pub fn program(pid: u32, parent: u32, line: &str) -> Exec {
    let argv: Vec<String> = line.split(' ').map(|word| word.replace('~', " ")).collect();
    let process =
        Process { pid, ppid: Some(parent), exe: argv[0].clone(), argv, argv_shortened: false };
    Exec { process, cwd: Some("/work".into()), ..Exec::default() }
}

/// A sandbox with processes.
pub struct Machine {
    pub rig: Rig,
    last_pid: u32,
}

impl Machine {
    pub fn new(profile: &str, main: &str) -> Self {
        let mut machine = Self { rig: Rig::new(profile), last_pid: MAIN };
        machine.tell(ProcessEvent::Exec(Box::new(program(MAIN, OUTSIDE, main))));
        machine
    }

    /// Each event takes a millisecond.
    pub fn tell(&mut self, event: ProcessEvent) {
        self.rig.now = self.rig.now + Duration::from_millis(1);
        self.rig.tell(ONE, Observation::Process(event));
    }

    pub fn wait(&mut self, seconds: u32) {
        self.rig.run(seconds, 1);
    }

    pub fn fork(&mut self, parent: u32, after_input: bool) -> u32 {
        self.last_pid += 1;
        if parent != OUTSIDE {
            self.tell(ProcessEvent::Forked { pid: self.last_pid, parent, after_input });
        }
        self.last_pid
    }

    pub fn start(&mut self, parent: u32, line: &str) -> u32 {
        let pid = self.fork(parent, false);
        self.tell(ProcessEvent::Exec(Box::new(program(pid, parent, line))));
        pid
    }

    /// Starts the first program of a line that `shell` has just read.
    pub fn typed(&mut self, shell: u32, line: &str) -> u32 {
        let pid = self.fork(shell, true);
        self.tell(ProcessEvent::Exec(Box::new(program(pid, shell, line))));
        pid
    }

    pub fn exit(&mut self, pid: u32, code: u8) {
        self.tell(ProcessEvent::Exited { pid, status: ExitStatus::Code(code), input: 0 });
    }

    pub fn run(&mut self, parent: u32, line: &str, code: u8) {
        let pid = self.start(parent, line);
        self.exit(pid, code);
    }

    pub fn change(&mut self, pid: u32, op: FileOp, path: &str) {
        self.tell(ProcessEvent::Changed { pid, op, path: path.into(), after_input: false });
    }

    pub fn commands(&self) -> Vec<&CommandRecord> {
        let records = self.rig.records.iter();
        records
            .filter_map(|body| if let Body::Command(it) = body { Some(&**it) } else { None })
            .collect()
    }

    pub fn lines(&self) -> Vec<&str> {
        self.commands().into_iter().map(|command| command.line.as_str()).collect()
    }

    /// The alerts above `info`.
    pub fn alerts(&self) -> Vec<&AlertRecord> {
        let records = self.rig.records.iter();
        let alerts =
            records.filter_map(|body| if let Body::Alert(it) = body { Some(&**it) } else { None });
        alerts.filter(|alert| alert.level > Level::Info).collect()
    }
}
