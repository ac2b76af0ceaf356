//! Sample entries, and a log in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sidecar::output::journal::{self, Checkpoint, Journal, Outside, PublicKey, Verification};
use sidecar_core::config::LogSettings;
use sidecar_core::model::{AlertId, Body, Entry, SandboxRef};

pub fn sandbox(name: &str) -> SandboxRef {
    let id = name.bytes().map(|byte| format!("{byte:02x}")).take(32).collect::<String>();
    SandboxRef {
        id: format!("{id:0<64}"),
        name: name.into(),
        image: "coder:3".into(),
        profile: "coder".into(),
        pod: None,
    }
}

/// An entry of the sandbox `name`, from the JSON that it is stored as.
pub fn entry(name: &str, body: Value) -> Entry {
    let body = serde_json::from_value(body).unwrap();
    Entry { time: Timestamp::now(), sandbox: Some(Arc::new(sandbox(name))), body }
}

pub fn exec(name: &str, argument: &str) -> Entry {
    let process =
        json!({ "pid": 812, "ppid": 800, "exe": "/usr/bin/cat", "argv": ["cat", argument] });
    entry(
        name,
        json!({ "kind": "exec", "process": process, "path": "/usr/bin/cat", "resolved": true }),
    )
}

pub fn alert(name: &str, level: &str, id: u64) -> Entry {
    let message = format!("{name} opened /secrets/key; expected no such open; paused it.");
    let mut entry = entry(
        name,
        json!({ "kind": "alert", "level": level, "rule": "secrets", "count": 1, "message": message }),
    );
    if let Body::Alert(alert) = &mut entry.body {
        alert.id = AlertId(id);
    }
    entry
}

pub fn pause(name: &str, answers: u64) -> Entry {
    let fields = json!({ "kind": "response", "action": "pause", "outcome": "done", "by": "sidecar", "duration": 0.02 });
    let mut entry = entry(name, fields);
    if let Body::Response(response) = &mut entry.body {
        response.answers = Some(AlertId(answers));
    }
    entry
}

pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub struct Log {
    folder: tempfile::TempDir,
    pub settings: LogSettings,
}

impl Log {
    /// A state folder with no log yet, and the `[log]` table `table`.
    pub fn new(table: &str) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), settings: toml::from_str(table).unwrap() }
    }

    pub fn state(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, within: &str) -> PathBuf {
        self.state().join(within)
    }

    pub fn open(&self) -> Journal {
        Journal::open(self.state(), &self.settings).unwrap()
    }

    /// Opens the log, appends `entries` and closes it.
    pub fn write(&self, entries: impl IntoIterator<Item = Entry>) -> &Self {
        let journal = self.open();
        entries.into_iter().for_each(|entry| journal.append(entry));
        journal.close().unwrap();
        self
    }

    pub fn fill(&self, count: usize) -> &Self {
        self.write((0..count).map(|number| exec("agent-1", &format!("file-{number}"))))
    }

    pub fn verify(&self) -> Verification {
        journal::verify(self.state()).unwrap()
    }

    /// The files of the log's folder whose names end so, in name order.
    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        let all = fs::read_dir(self.path("log")).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> =
            all.filter(|path| path.to_str().unwrap().ends_with(ending)).collect();
        files.sort();
        files
    }

    /// The whole lines of all segments.
    pub fn lines(&self) -> Vec<String> {
        let whole = |text: String| text[..text.rfind('\n').map_or(0, |end| end + 1)].to_owned();
        let text: String =
            self.files(".jsonl").iter().flat_map(fs::read_to_string).map(whole).collect();
        text.lines().map(Into::into).collect()
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        let all =
            self.lines().into_iter().filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        all.filter(|record| record["kind"] == kind).collect()
    }
}

/// How `sidecar log` ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Log {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sidecar"));
        command.arg("log").args(arguments).current_dir(self.state());
        command
            .env("SIDECAR_STATE_DIR", self.state())
            .env("TZ", "UTC")
            .env_remove("SIDECAR_CONFIG");
        command
    }

    /// Runs `sidecar log ARGUMENTS` in the state folder.
    pub fn run(&self, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// A copy of the log and the keys in `state`.
    pub fn copy_of(state: &Path, table: &str) -> Self {
        let copy = Self::new(table);
        for folder in ["log", "keys"] {
            fs::create_dir(copy.path(folder)).unwrap();
            for file in fs::read_dir(state.join(folder)).unwrap().map(Result::unwrap) {
                fs::copy(file.path(), copy.path(folder).join(file.file_name())).unwrap();
            }
        }
        copy
    }

    /// The key and the newest checkpoint, as someone would keep them elsewhere.
    pub fn kept(&self) -> Outside {
        let key = PublicKey::read(&self.path("keys/log.pub")).unwrap();
        Outside {
            key: Some(key),
            checkpoints: vec![Checkpoint::newest(self.state()).unwrap().unwrap()],
        }
    }

    pub fn verify_against(&self, outside: &Outside) -> Verification {
        journal::verify_against(self.state(), outside).unwrap()
    }
}

/// Rewrites a text file.
pub fn edit(path: &Path, change: impl FnOnce(String) -> String) {
    let before = fs::read_to_string(path).unwrap();
    let after = change(before.clone());
    assert_ne!(before, after, "the edit changed nothing");
    fs::write(path, after).unwrap();
}

/// The line `line`, made the record that follows `before`.
pub fn chained(before: &str, line: &str) -> String {
    let seq = serde_json::from_str::<Value>(before).unwrap()["seq"].as_u64().unwrap() + 1;
    let prev = Sha256::digest([&[0], before.as_bytes()].concat());
    format!(r#"{{"v":1,"seq":{seq},"prev":"{prev:x}{}"#, &line[line.find(r#"","time""#).unwrap()..])
}
