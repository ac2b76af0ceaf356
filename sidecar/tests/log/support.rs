//! Sample entries, and a log in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use sidecar::config::LogSettings;
use sidecar::journal::{self, Journal, Verification};
use sidecar::model::{AlertId, Body, Entry, SandboxRef};

pub fn sandbox(name: &str) -> SandboxRef {
    let id = name.bytes().map(|byte| format!("{byte:02x}")).take(32).collect::<String>();
    SandboxRef {
        id: format!("{id:0<64}"),
        name: name.into(),
        image: "coder:3".into(),
        profile: "coder".into(),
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

    pub fn lines(&self) -> Vec<String> {
        let text: String =
            self.files(".jsonl").iter().filter_map(|path| fs::read_to_string(path).ok()).collect();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(Into::into)
            .collect()
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        let all =
            self.lines().into_iter().filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        all.filter(|record| record["kind"] == kind).collect()
    }
}
