//! `kill -9` under load.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use serde_json::json;
use sidecar::journal::read::{Record, Tail};
use sidecar::journal::{self, Outside, Verdict};
use sidecar_tests::Scratch;

use crate::support::*;

/// Set when the test binary is started again as the writer that is to be killed.
const WRITER: &str = "SIDECAR_TEST_WRITER";
/// Small limits, so that the kills also land in rotations, handovers and pruning.
const TABLE: &str = "segment_size = '32k'\nmax_size = '512k'\nsandbox_budget = '1g'\nreserve = '64k'\n\
    checkpoint_every = '10ms'\nrotate_key_after = '3s'";

/// Does as the daemon does: logs an alert among other records, waits for `written`, and acts, here by printing.
fn write_until_killed(state: &Path) -> ! {
    let journal = open(state, TABLE);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let load = journal.clone();
    // The bounds keep a writer that is killed late from pruning its own first alerts.
    thread::spawn(move || {
        for _ in 0..60 {
            execs(10).for_each(|exec| load.append(exec));
            load.flush();
        }
    });
    for number in 0..40 {
        let message = format!("{}-{number}", std::process::id());
        journal.append(entry("a", json!({ "kind": "alert", "level": "critical", "rule": "r", "count": 1, "message": message })));
        runtime.block_on(journal.written());
        println!("\nacted on {message}");
    }
    loop {
        thread::park();
    }
}

#[test]
fn two_hundred_kills_of_a_writer_each_leave_a_log_that_verifies_with_every_alert_acted_on() {
    if let Some(state) = env::var_os(WRITER) {
        write_until_killed(Path::new(&state));
    }
    let scratch = Scratch::new();
    let state = scratch.path().join("state");
    let (mut outside, mut size) = (Outside::default(), 0);
    for round in 0..200 {
        let mut writer = scratch.command(env::current_exe().unwrap());
        writer
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env(WRITER, &state);
        let mut writer = writer.stdout(Stdio::piped()).spawn().unwrap();
        let printed = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut printed =
            printed.filter_map(|line| Some(line.strip_prefix("acted on ")?.to_owned()));
        let mut acted: Vec<String> = printed.by_ref().take(1 + round % 13).collect();
        thread::sleep(Duration::from_micros(round as u64 * 37 % 3000));
        writer.kill().and_then(|()| writer.wait()).unwrap();
        acted.extend(printed);

        outside
            .key
            .get_or_insert_with(|| journal::PublicKey::read(&state.join("keys/log.pub")).unwrap());
        let found = journal::verify_against(&state, &outside).unwrap();
        assert_ne!(found.verdict, Verdict::Tampered, "round {round}: {found}");
        outside.checkpoints = journal::Checkpoint::newest(&state).unwrap().into_iter().collect();
        let (mut tail, mut logged) =
            (Tail::new(&state, size).containing(r#""kind":"alert""#), Vec::new());
        while let Some(line) = tail.next_line().unwrap() {
            logged.push(Record::parse(line).unwrap().summary());
        }
        assert!(
            !acted.is_empty() && logged.starts_with(&acted),
            "round {round}: {acted:?} against {logged:?}"
        );
        size = found.sealed + found.unsealed;
    }
}
