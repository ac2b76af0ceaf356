//! Logs that are written through the library.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use sidecar::output::journal::Journal;
use sidecar::output::journal::read::{Filter, Query, Record};
use sidecar_core::model::{Entry, SandboxRef};

/// Opens the log in `state` with the `[log]` table `table`.
pub fn open(state: &Path, table: &str) -> Journal {
    Journal::open(state, &toml::from_str(table).unwrap()).unwrap()
}

pub fn write(state: &Path, table: &str, entries: impl IntoIterator<Item = Entry>) {
    let journal = open(state, table);
    entries.into_iter().for_each(|entry| journal.append(entry));
    journal.close().unwrap();
}

/// An entry of the sandbox `name`, from the JSON that it is stored as.
pub fn entry(name: &str, body: Value) -> Entry {
    let sandbox = SandboxRef {
        id: format!("id-{name}"),
        name: name.into(),
        image: name.into(),
        profile: "coder".into(),
        pod: None,
    };
    Entry {
        time: Timestamp::now(),
        sandbox: Some(Arc::new(sandbox)),
        body: serde_json::from_value(body).unwrap(),
    }
}

pub fn exec(name: &str) -> Entry {
    let process = json!({ "pid": 812, "exe": "/usr/bin/cat", "argv": ["cat", "é\u{2028}\"\\"] });
    entry(
        name,
        json!({ "kind": "exec", "process": process, "path": "/usr/bin/cat", "resolved": true }),
    )
}

pub fn execs(count: usize) -> impl Iterator<Item = Entry> {
    (0..count).map(|number| exec(["a", "b", "c"][number % 3]))
}

pub fn alert(name: &str) -> Entry {
    entry(
        name,
        json!({ "kind": "alert", "level": "critical", "rule": "secrets", "count": 1, "message": "It tripped." }),
    )
}

pub fn records(state: &Path, kind: &str) -> Vec<Record> {
    let mut query =
        Query::new(state, Filter { kinds: vec![kind.into()], ..Filter::default() }).unwrap();
    std::iter::from_fn(|| query.next_record().unwrap()).collect()
}
