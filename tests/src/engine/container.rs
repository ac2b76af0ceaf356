//! Containers on the private engine.

use std::io::{Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};

use super::{client, get};
use crate::cgroup::{MEMORY_LIMIT, TASK_LIMIT};
use crate::wait::wait_timeout;
use crate::{Engine, Output, Run, wait_for, wait_until};

/// A container yet to be made: of the test image, limited to 512 MiB and 512 tasks.
#[must_use]
pub struct Plan {
    socket: String,
    name: String,
    image: String,
    flags: Vec<String>,
}

impl Plan {
    pub(super) fn new(socket: String, name: &str) -> Self {
        Self { socket, name: name.to_owned(), image: Engine::IMAGE.to_owned(), flags: Vec::new() }
    }

    /// Uses another image.
    pub fn image(mut self, image: &str) -> Self {
        image.clone_into(&mut self.image);
        self
    }

    /// Adds flags of `docker run`. They override the limits.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Adds a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.flags(&["--label", &format!("{key}={value}")])
    }

    /// Mounts the host's `path` at `inside`.
    pub fn volume(self, path: &str, inside: &str) -> Self {
        self.flags(&["--volume", &format!("{path}:{inside}")])
    }

    /// Runs `command` in it to the end.
    #[track_caller]
    pub fn run(self, command: &[&str]) -> Output {
        self.docker(&["run"], command).run()
    }

    /// Starts `command` in it, in the background.
    #[track_caller]
    pub fn start(self, command: &[&str]) -> Container {
        let id = self.docker(&["run", "--detach"], command).run().success();
        Container { socket: self.socket, id, name: self.name }
    }

    /// Starts it doing nothing, for [`Container::exec`].
    #[track_caller]
    pub fn idle(self) -> Container {
        self.start(&["workload", "sleep", "900"])
    }

    fn docker(&self, verb: &[&str], command: &[&str]) -> Command {
        let mut docker = client(&self.socket);
        docker.args(verb).args(["--name", &self.name, "--pull", "never", "--stop-timeout", "1"]);
        docker.args(["--memory", MEMORY_LIMIT, "--pids-limit", TASK_LIMIT]);
        docker.args(&self.flags).arg(&self.image).args(command);
        docker
    }
}

impl Engine {
    /// Posts `body` to the engine at `socket`, and gives the body of its answer.
    #[track_caller]
    pub fn post(socket: &str, path: &str, body: &str) -> String {
        let ask = || {
            let mut stream = UnixStream::connect(socket)?;
            stream.set_read_timeout(Some(wait_timeout()))?;
            let headers =
                format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
            stream
                .write_all(format!("POST {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).map(|_| answer)
        };
        let answer = ask().expect("asking the engine");
        assert!(answer.starts_with("HTTP/1.0 20"), "{path}: {answer}");
        answer.split_once("\r\n\r\n").expect("an answer has a head").1.to_owned()
    }

    /// Makes a container through the API, as a framework does. The engine chooses a name for an empty one.
    #[track_caller]
    pub fn create(&self, name: &str, image: &str, command: &[&str]) -> Container {
        let [memory, tasks] = [MEMORY_LIMIT, TASK_LIMIT].map(|limit| limit.parse::<u64>().ok());
        let limits = json!({"Memory": memory, "PidsLimit": tasks, "NetworkMode": "none"});
        let body = json!({"Image": image, "Cmd": command, "HostConfig": limits}).to_string();
        let made = Self::post(&self.socket(), &format!("/containers/create?name={name}"), &body);
        let made: Value = serde_json::from_str(&made).expect("the engine answers in JSON");
        self.with_id(made["Id"].as_str().expect("it has an id"))
    }

    /// The container `id`.
    pub fn with_id(&self, id: &str) -> Container {
        Container { socket: self.socket(), id: id.to_owned(), name: id.to_owned() }
    }
}

/// A container that was made. It lasts as long as its engine.
pub struct Container {
    socket: String,
    /// Its full id.
    pub id: String,
    /// Its name.
    pub name: String,
}

impl Container {
    /// Starts it through the API.
    #[track_caller]
    pub fn start(self) -> Self {
        Engine::post(&self.socket, &format!("/containers/{}/start", self.id), "");
        self
    }

    /// Runs `command` in it through `docker exec`.
    #[track_caller]
    pub fn exec(&self, command: &[&str]) -> Output {
        client(&self.socket).args(["exec", &self.id]).args(command).run()
    }

    /// What the engine says of it, or `null` once it is removed.
    #[track_caller]
    pub fn inspect(&self) -> Value {
        let response = get(&self.socket, &format!("/containers/{}/json", self.id));
        match response.expect("asking the engine") {
            response if response.status == 404 => Value::Null,
            response => serde_json::from_str(&response.body).expect("the engine answers in JSON"),
        }
    }

    /// `running`, `paused`, `exited` and so on, or `removed`.
    #[track_caller]
    pub fn state(&self) -> String {
        self.inspect()["State"]["Status"].as_str().unwrap_or("removed").to_owned()
    }

    /// Waits until its [`state`](Self::state) is `state`.
    #[track_caller]
    pub fn wait_for_state(&self, state: &str) {
        wait_until(&format!("{} to be {state}", self.name), || self.state() == state);
    }

    /// Waits for it to exit, and returns its status and output.
    #[track_caller]
    pub fn wait(&self) -> Output {
        self.wait_for_state("exited");
        let code = self.inspect()["State"]["ExitCode"].as_i64().expect("it has an exit code");
        Output { code: code as i32, ..self.logs() }
    }

    /// What it has printed so far.
    #[track_caller]
    pub fn stdout(&self) -> String {
        self.logs().stdout
    }

    /// Waits for a line of its output that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        wait_for(&format!("{} to print {text:?}", self.name), || {
            self.stdout().lines().find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    /// The host's id of its first process.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.inspect()["State"]["Pid"].as_u64().expect("the container exists") as u32
    }

    /// Its IPv4 address on its first network.
    #[track_caller]
    pub fn address(&self) -> IpAddr {
        let details = self.inspect();
        let networks = details["NetworkSettings"]["Networks"].as_object();
        let address = networks.and_then(|all| all.values().next()?["IPAddress"].as_str());
        address.and_then(|text| text.parse().ok()).expect("the container has an address")
    }

    #[track_caller]
    fn logs(&self) -> Output {
        client(&self.socket).args(["logs", &self.id]).run().expect_code(0)
    }
}
