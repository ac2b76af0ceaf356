//! `kill -9` under load.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, thread};

use serde_json::json;
use sidecar::output::journal::read::{Record, Tail};
use sidecar::output::journal::{self, Outside, Verdict};
use sidecar_tests::{Daemon, Run, Scratch, TestCgroup, wait_until};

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

/// The daemon takes about a second to start, so the usual run is short. `SIDECAR_TEST_KILLS` sets another count.
#[test]
fn a_daemon_that_is_killed_as_it_pauses_a_sandbox_has_logged_the_alert() {
    let rounds = env::var("SIDECAR_TEST_KILLS").map_or(10, |rounds| rounds.parse().unwrap());
    let load = TestCgroup::new("load");
    let secret = load.files().write("secret", "dummy");
    let mut daemon = Daemon::new().config("");
    for round in 0..rounds {
        let culprit = TestCgroup::new(&format!("culprit-{round}"));
        let cgroups = [&load, &culprit].map(TestCgroup::relative_path);
        daemon.write_config(&format!(
            "[log]\nsegment_size = '16k'\n\
            [[profile]]\nname = 'test'\nmatch = {{ cgroups = {cgroups:?} }}\n\
            [[profile.rule]]\nname = 'secret'\nopen = ['{secret}']\nlevel = 'critical'"
        ));
        daemon.restart();
        let _storm =
            load.command("sh").args(["-c", "for n in $(seq 5000); do /bin/true; done"]).start();
        let _reader = culprit.start(&["sleep", "0.05", "+", "read", &secret, "+", "sleep", "60"]);
        wait_until("the culprit to be paused", || culprit.is_frozen());
        daemon.crash();

        let found = journal::verify(&daemon.state_dir()).unwrap();
        assert_ne!(found.verdict, Verdict::Tampered, "round {round}: {found}");
        let alerts = records(&daemon.state_dir(), "alert");
        let is_it = |alert: &Record| {
            alert.text("rule") == Some("secret")
                && alert.sandbox.as_ref().is_some_and(|sandbox| sandbox.name == culprit.name())
        };
        assert!(alerts.iter().any(is_it), "round {round}");
    }
    assert!(records(&daemon.state_dir(), "exec").len() > 3 * rounds, "there was no load");
}
