//! A project on the host, and a daemon that saves it.

use std::process::Command;

use serde_json::{Value, json};
use sidecar_tests::*;

pub struct Rig {
    pub daemon: Daemon,
    pub project: Project,
    pub engine: Engine,
}

pub struct Project(Scratch);

/// A config for containers called `agent*`, whose profile ends with `rest`.
pub fn config(rest: &str) -> String {
    format!("[[profile]]\nname = 'agents'\nmatch = {{ names = ['agent*'] }}\n{rest}")
}

impl Rig {
    pub fn start(rest: &str) -> Self {
        let engine = Engine::start();
        let daemon = Daemon::new().engine(&engine).config(&config(rest)).start();
        Self { daemon, project: Project::new(), engine }
    }

    /// A container that works in the project, at `/work`.
    pub fn container(&self, name: &str) -> Plan {
        self.engine
            .container(name)
            .volume(&self.project.path(), "/work")
            .flags(&["--workdir=/work"])
    }

    /// The sandbox's latest snapshot, as `status` has it.
    pub fn snapshot(&self, name: &str) -> Value {
        self.daemon.run(&["status", "--json", name]).json()["sandboxes"][0]["snapshot"].take()
    }

    #[track_caller]
    pub fn alert(&self, name: &str, rule: &str) -> String {
        let alert = self.daemon.wait_for_record(json!({"rule": rule, "sandbox": {"name": name}}));
        assert_eq!(alert["level"], "warning");
        alert["message"].as_str().unwrap().into()
    }

    /// The sandboxes that have snapshots, oldest first.
    pub fn stored(&self) -> Vec<String> {
        let list = self.daemon.run(&["snapshot", "--list", "--json"]).json();
        let name = |snapshot: &Value| snapshot["sandbox"]["name"].as_str().unwrap().into();
        list["snapshots"].as_array().unwrap().iter().map(name).collect()
    }
}

impl Project {
    pub fn new() -> Self {
        let project = Self(Scratch::new());
        project.sh("mkdir -p src empty .git/objects; echo 'print(1)' > src/main.py; echo notes > 'my notes'
            for n in $(seq 30); do echo $n > src/$n.txt; done; echo ref > .git/HEAD; ln -s src/main.py link
            chmod 750 src/main.py; chown 1234:1234 'my notes'; touch -d 2001-02-03 src/1.txt");
        project
    }

    pub fn path(&self) -> String {
        self.0.join("project")
    }

    /// Runs `script` in it, on the host.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        std::fs::create_dir_all(self.path()).unwrap();
        Command::new("sh").args(["-ec", script]).current_dir(self.path()).run().success()
    }

    /// All that an undo must bring back.
    pub fn state(&self) -> String {
        self.sh("find . -printf '%p %y %m %U:%G %T@ %l\\n' | sort; find . -type f -exec md5sum {} + | sort")
    }
}
