//! Running commands with their output captured, and a limit on how long they take.

use std::ffi::c_int;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::Value;

use crate::sys;
use crate::wait::{poll, wait_timeout};

/// Ways to run a [`Command`].
pub trait Run {
    /// Starts it in the background.
    fn start(&mut self) -> Process;

    /// Runs it to its end.
    #[track_caller]
    fn run(&mut self) -> Output {
        self.start().wait()
    }
}

impl Run for Command {
    #[track_caller]
    fn start(&mut self) -> Process {
        let (stdout, stderr) = (Capture::new(), Capture::new());
        let mut words = vec![self.get_program().to_string_lossy()];
        words.extend(self.get_args().map(|word| word.to_string_lossy()));
        let command = words.join(" ");
        match self.stdout(stdout.writer()).stderr(stderr.writer()).spawn() {
            Ok(child) => Process { command, child, stdout, stderr },
            Err(error) => panic!("cannot start `{command}`: {error}"),
        }
    }
}

/// A running command. Dropping it kills it.
pub struct Process {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// What it has printed to standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Whether it has not ended yet.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&mut self, signal: c_int) {
        if self.is_running() {
            sys::signal(self.pid(), signal).expect("signalling our own child");
        }
    }

    /// Waits for a line that holds `text`, on either stream, and returns it.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        let printed = || format!("{}\n{}", self.stdout(), self.stderr());
        let find = || printed().lines().find(|line| line.contains(text)).map(str::to_owned);
        match poll(wait_timeout(), find) {
            Some(line) => line,
            None => panic!("`{}` never printed {text:?}, only:\n{}", self.command, printed()),
        }
    }

    /// Waits up to twice [`wait_timeout`] for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        match self.wait_within(2 * wait_timeout()) {
            Some(output) => output,
            None => panic!("`{}` does not end:\n{}{}", self.command, self.stdout(), self.stderr()),
        }
    }

    /// Waits up to `limit` for it to end.
    pub fn wait_within(&mut self, limit: Duration) -> Option<Output> {
        let status = poll(limit, || self.child.try_wait().ok()?)?;
        Some(Output {
            command: self.command.clone(),
            code: status.code().or(status.signal().map(|signal| 128 + signal))?,
            stdout: self.stdout(),
            stderr: self.stderr(),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.wait_within(Duration::from_secs(5));
    }
}

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    /// Its words.
    pub command: String,
    /// Its exit status, or as in a shell, 128 plus the signal that ended it.
    pub code: i32,
    /// What it printed.
    pub stdout: String,
    /// What it printed to standard error.
    pub stderr: String,
}

impl Output {
    /// The `code` after a SIGKILL.
    pub const KILLED: i32 = 128 + libc::SIGKILL;

    /// Asserts that it ended with `code`.
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "`{}` printed:\n{}{}", self.command, self.stdout, self.stderr);
        self
    }

    /// Asserts that it succeeded, and returns what it printed, without the last line's end.
    #[track_caller]
    pub fn success(self) -> String {
        self.expect_code(0).stdout.trim_end_matches('\n').to_owned()
    }

    /// What it printed, as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error} in the output of {self:#?}"),
        }
    }
}

/// A file rather than a pipe: it never fills, and nobody waits for a grandchild to close it.
struct Capture(File);

impl Capture {
    fn new() -> Self {
        Self(tempfile::tempfile().expect("creating a temporary file"))
    }

    fn writer(&self) -> File {
        self.0.try_clone().expect("duplicating a descriptor")
    }

    fn text(&self) -> String {
        // Opening it afresh leaves the writers' offset alone.
        let bytes = fs::read(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        String::from_utf8_lossy(&bytes.expect("reading captured output")).into_owned()
    }
}
