//! The benchmark's log: execs and flows of many sandboxes in turn, and an alert now and then.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use sidecar::output::journal::Journal;
use sidecar_core::config::LogSettings;
use sidecar_core::config::units::Size;
use sidecar_core::model::{Body, Entry, SandboxRef, mask};

pub const SANDBOXES: u64 = 100;
/// The writer is waited for after this many, so that the figure is for records kept, and none is dropped.
const BATCH: u64 = 4000;

pub fn sandbox(number: u64) -> SandboxRef {
    let id = format!("{:016x}", (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)).repeat(4);
    SandboxRef {
        id,
        name: format!("agent-{number}"),
        image: "registry.example/coder:3".into(),
        profile: "coder".into(),
        pod: None,
    }
}

/// Writes a log of `bytes` through the daemon's own path: masking, the queue, budgets, syncs and checkpoints.
pub fn append(state: &Path, bytes: u64) -> Result<()> {
    let usual = LogSettings::default();
    let settings = LogSettings {
        max_size: Size(u64::MAX),
        segment_size: Some(Size(usual.segment_bytes())),
        ..usual
    };
    let journal = Journal::open(state, &settings)?;
    let sandboxes: Vec<_> = (0..SANDBOXES).map(|number| Arc::new(sandbox(number))).collect();
    let process = json!({ "pid": 4812, "ppid": 4800, "exe": "/usr/bin/git", "argv": ["git", "diff", "--stat", "HEAD~1", "--", "src/main.rs"] });
    let [exec, flow, alert] = [
        json!({ "kind": "exec", "process": process, "path": "/usr/bin/git", "resolved": true }),
        json!({ "kind": "connect", "event": "ended", "address": "192.0.2.7", "port": 443, "protocol": "tcp",
            "domain": "api.example.com", "bytes_out": 1800, "bytes_in": 52_000, "requests": 1, "duration": 0.412 }),
        json!({ "kind": "alert", "level": "warning", "rule": "egress", "count": 1, "message": "It connected elsewhere." }),
    ]
    .map(serde_json::from_value::<Body>);
    let (exec, flow, alert) = (exec?, flow?, alert?);
    while journal.stats().bytes < bytes {
        for number in 0..BATCH {
            let mut body = if number == 0 {
                &alert
            } else if number % 3 == 0 {
                &flow
            } else {
                &exec
            }
            .clone();
            if let Body::Exec(exec) = &mut body {
                mask::arguments(&mut exec.process.argv);
            }
            let sandbox = Some(sandboxes[(number % SANDBOXES) as usize].clone());
            journal.append(Entry { time: Timestamp::now(), sandbox, body });
        }
        journal.flush();
    }
    journal.close()?;
    ensure!(journal.stats().dropped == 0, "records were dropped");
    Ok(())
}
