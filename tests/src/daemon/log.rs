//! Reads the daemon's log straight from its files.

use std::fs;

use serde_json::{Value, json};

use crate::{Daemon, wait_for};

impl Daemon {
    /// The stored records that [contain](contains) `pattern`, in order.
    ///
    /// ```no_run
    /// # let daemon = sidecar_tests::Daemon::new();
    /// daemon.records(serde_json::json!({"kind": "alert", "sandbox": {"name": "agent"}}));
    /// ```
    pub fn records(&self, pattern: Value) -> Vec<Value> {
        let lines = self.log_lines();
        // A crash leaves a torn line, which is no record.
        let records = lines.iter().filter_map(|line| serde_json::from_str(line).ok());
        records.filter(|record| contains(record, &pattern)).collect()
    }

    /// Waits for the first record that contains `pattern`.
    #[track_caller]
    pub fn wait_for_record(&self, pattern: Value) -> Value {
        self.wait_for_records(1, pattern).swap_remove(0)
    }

    /// Waits until at least `count` records contain `pattern`, and returns all that do.
    #[track_caller]
    pub fn wait_for_records(&self, count: usize, pattern: Value) -> Vec<Value> {
        wait_for(&format!("{count} of {pattern} in the log"), || {
            Some(self.records(pattern.clone())).filter(|found| found.len() >= count)
        })
    }

    /// Waits for the first record that `wanted` accepts.
    #[track_caller]
    pub fn wait_for_record_where(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || self.records(json!({})).into_iter().find(&wanted))
    }

    /// The log's lines as they are stored, torn ones included.
    pub fn log_lines(&self) -> Vec<String> {
        let entries = fs::read_dir(self.state_dir().join("log")).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
        files.sort();
        let mut lines = Vec::new();
        for bytes in files.iter().flat_map(fs::read) {
            lines.extend(String::from_utf8_lossy(&bytes).lines().map(str::to_owned));
        }
        lines
    }
}

/// Whether `value` has every field of `pattern`, at any depth. Other values must be equal, and
/// `null` stands for an absent field.
pub fn contains(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| contains(&value[key], wanted)),
        _ => value == pattern,
    }
}
