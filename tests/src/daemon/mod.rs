//! `sidecar watch`, and the other commands on its state folder.

mod log;
mod metrics;

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{io, thread};

pub use self::log::contains;
pub use self::metrics::{Metrics, Sample};
use crate::wait::wait_timeout;
use crate::{
    Engine, Output, Process, Response, Run, Scratch, free_port, http, programs, wait_until,
};

/// A state folder, and the daemon on it once it is [started](Self::start). Unstarted, it serves
/// for commands that need no daemon. When a test fails, it prints the daemon's errors and log.
pub struct Daemon {
    process: Option<Process>,
    /// Standard error of the runs before the present one.
    earlier_errors: String,
    address: SocketAddr,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    program: PathBuf,
    scratch: Scratch,
}

impl Daemon {
    /// One with a fresh state folder, no config, and no engine to be found.
    pub fn new() -> Self {
        Self::of(programs::sidecar().into())
    }

    /// The same, for another build of sidecar.
    pub fn of(program: PathBuf) -> Self {
        let scratch = Scratch::new();
        symlink(&program, scratch.join("sidecar")).expect("linking for the janitor");
        let variables = vec![
            ("SIDECAR_STATE_DIR".to_owned(), scratch.join("state")),
            ("DOCKER_HOST".to_owned(), format!("unix://{}", scratch.join("absent.sock"))),
        ];
        let address = (Ipv4Addr::LOCALHOST, free_port()).into();
        let (earlier_errors, arguments) = Default::default();
        Self { process: None, earlier_errors, address, arguments, variables, program, scratch }
    }

    /// Points it at `engine`.
    pub fn engine(self, engine: &Engine) -> Self {
        self.env("DOCKER_HOST", &engine.host())
    }

    /// Gives it a config file with this text.
    pub fn config(self, text: &str) -> Self {
        let path = self.write_config(text);
        self.env("SIDECAR_CONFIG", &path)
    }

    /// Adds arguments to `sidecar watch`.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&word| word.to_owned()));
        self
    }

    /// Sets a variable for the daemon and for every command.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Starts the daemon, and waits until it is ready.
    #[track_caller]
    pub fn start(mut self) -> Self {
        self.restart();
        self
    }

    /// Starts the daemon, and does not wait.
    pub fn spawn(mut self) -> Self {
        self.launch();
        self
    }

    /// Stops the daemon if it runs, starts it on the same state and port, and waits until it is
    /// ready.
    #[track_caller]
    pub fn restart(&mut self) {
        if self.is_running() {
            self.stop().expect_code(0);
        }
        self.launch();
        wait_until("the daemon to be ready", || {
            assert!(self.is_running(), "the daemon ended before it was ready");
            self.try_get("/readyz").is_ok_and(|response| response.status == 200)
        });
    }

    fn launch(&mut self) {
        self.earlier_errors = self.stderr();
        let mut watch = self.command(&["watch", "--listen", &self.address.to_string()]);
        self.process = Some(watch.args(&self.arguments).start());
    }

    /// Asks the daemon to stop, and waits for it.
    #[track_caller]
    pub fn stop(&mut self) -> Output {
        self.signal(libc::SIGTERM);
        self.signal(libc::SIGCONT);
        self.wait()
    }

    /// Kills the daemon, as a crash would.
    #[track_caller]
    pub fn crash(&mut self) {
        self.signal(libc::SIGKILL);
        self.wait();
    }

    /// Waits for the daemon to end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.process.as_mut().expect("the daemon was started").wait()
    }

    /// Sends the daemon a signal.
    pub fn signal(&mut self, signal: c_int) {
        self.process.as_mut().expect("the daemon was started").signal(signal);
    }

    /// Whether the daemon runs.
    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(Process::is_running)
    }

    /// The daemon's process id.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the daemon was started").pid()
    }

    /// What the daemon has printed to standard error, over all its runs.
    pub fn stderr(&self) -> String {
        self.earlier_errors.clone()
            + &self.process.as_ref().map(Process::stderr).unwrap_or_default()
    }

    /// Replaces the config file's text, and returns its path.
    pub fn write_config(&self, text: &str) -> String {
        self.scratch.write("sidecar.toml", text)
    }

    /// The state folder.
    pub fn state_dir(&self) -> PathBuf {
        self.scratch.path().join("state")
    }

    /// A folder for the test's files, which goes when this does.
    pub fn files(&self) -> &Scratch {
        &self.scratch
    }

    /// `sidecar ARGUMENTS`, with this state folder, config and engine.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.scratch.command(&self.program);
        command.args(arguments).env_remove("SIDECAR_CONFIG").env_remove("DOCKER_CONTEXT");
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Runs `sidecar ARGUMENTS` to its end.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).run()
    }

    /// Where the daemon serves HTTP.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Asks the daemon's HTTP server for `path`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.try_get(path).expect("asking the daemon over HTTP")
    }

    /// [`get`](Self::get) for a daemon that may not be listening.
    pub fn try_get(&self, path: &str) -> io::Result<Response> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(wait_timeout()))?;
        http::get(stream, &self.address.to_string(), path)
    }

    /// Scrapes `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let response = self.get("/metrics");
        assert_eq!(response.status, 200, "{}", response.body);
        Metrics::parse(&response.body)
    }
}

impl Default for Daemon {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the daemon's standard error\n{}", self.stderr());
            let lines = self.log_lines();
            let tail = &lines[lines.len().saturating_sub(40)..];
            eprintln!(
                "---- the last {} of {} records\n{}",
                tail.len(),
                lines.len(),
                tail.join("\n")
            );
        }
        if let Some(process) = &mut self.process {
            process.signal(libc::SIGTERM);
            process.signal(libc::SIGCONT);
            process.wait_within(Duration::from_secs(10));
        }
    }
}
