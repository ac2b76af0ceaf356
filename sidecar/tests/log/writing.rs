//! What the writer stores, and when it seals.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::Value;
use sha2::{Digest, Sha256};
use sidecar::output::journal::{Checkpoint, Verdict};
use sidecar::store::{Access, Lock};
use sidecar_core::config::{Group, LogSettings};

use crate::support::*;

#[test]
fn each_line_names_the_leaf_hash_of_the_one_before_across_segments_and_restarts() {
    let log = Log::new("segment_size = '4k'");
    log.fill(30).fill(30);
    let mut prev = "0".repeat(64);
    for (seq, line) in log.lines().iter().enumerate() {
        assert!(
            line.starts_with(&format!(r#"{{"v":1,"seq":{seq},"prev":"{prev}","time":"20"#)),
            "{line}"
        );
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["sandbox"]["name"], "agent-1");
        prev = format!("{:x}", Sha256::digest([&[0], line.as_bytes()].concat()));
    }
    assert!(log.files(".jsonl").len() > 5);
    let found = log.verify();
    assert_eq!((found.verdict, found.records, found.sealed), (Verdict::Intact, 60, 60), "{found}");
}

#[test]
fn a_response_names_the_seq_of_its_alert() {
    let log = Log::new("");
    log.write([
        exec("a", "x"),
        alert("a", "critical", 7),
        alert("b", "critical", 8),
        pause("a", 7),
        pause("b", 9),
    ]);
    let responses = log.records("response");
    assert_eq!(responses[0]["alert"], 1);
    assert_eq!(responses[1].get("alert"), None);
}

#[tokio::test]
async fn written_resolves_only_once_the_records_are_in_the_file() {
    let log = Log::new("");
    let journal = log.open();
    for count in 1..=20 {
        journal.append(exec("a", "x"));
        journal.written().await;
        assert_eq!(log.lines().len(), count);
    }
    journal.close().unwrap();
    journal.append(exec("a", "late"));
    journal.written().await;
    assert_eq!((journal.stats().records, journal.stats().dropped), (20, 1));
}

#[tokio::test]
async fn written_does_not_wait_for_a_sealer_that_is_stuck_on_the_disk() {
    let log = Log::new("segment_size = '2k'");
    // A FIFO stands in for a disk that hangs: opening it blocks until someone reads.
    let draft = log.fill(1).path("log/checkpoint.draft");
    rustix::fs::mkfifoat(rustix::fs::CWD, &draft, 0o600.into()).unwrap();
    let journal = log.open();
    for count in 1..=20 {
        journal.append(alert("a", "critical", count));
        journal.written().await;
        assert_eq!(log.records("alert").len() as u64, count);
    }
    assert!(journal.stats().sealed_size < 21);
    let _reader = fs::File::open(&draft).unwrap();
    fs::remove_file(draft).unwrap();
    wait_for("the sealer to catch up", || journal.stats().sealed_size == 21);
    journal.close().unwrap();
    assert_eq!(log.verify().verdict, Verdict::Intact);
}

#[test]
fn a_critical_alert_is_sealed_at_once_and_an_exec_is_not() {
    let log = Log::new("checkpoint_every = '1h'");
    let journal = log.open();
    wait_for("the first checkpoint", || log.path("log/checkpoint.spare").exists());
    journal.append(exec("a", "x"));
    journal.flush();
    assert_eq!((log.verify().verdict, log.verify().unsealed), (Verdict::Unsealed, 1));
    journal.append(alert("a", "critical", 1));
    wait_for("a checkpoint", || journal.stats().sealed_size == 2);
    assert_eq!(log.verify().verdict, Verdict::Intact);
}

#[test]
fn an_idle_log_is_sealed_anew_on_a_timer() {
    let log = Log::new("checkpoint_every = '10ms'");
    let journal = log.open();
    journal.append(exec("a", "x"));
    wait_for("a checkpoint", || journal.stats().sealed_size == 1);
    let first = journal.checkpoints().borrow().clone().unwrap();
    wait_for("another", || Checkpoint::newest(log.state()).unwrap().unwrap().time > first.time);
    assert_eq!(journal.stats().sealed_size, 1);
}

#[test]
fn new_files_are_for_those_who_may_read_their_folder_but_the_private_key_is_not() {
    let log = Log::new("segment_size = '4k'");
    let names = ["log", "keys", "log/checkpoint", "keys/log.pub", "keys/log.key"];
    let about = |name: &str| fs::metadata(log.path(name)).unwrap();
    let modes = || names.map(|name| about(name).mode() & 0o777);
    log.fill(1);
    assert_eq!(modes(), [0o700, 0o700, 0o600, 0o600, 0o600]);

    let group = about("log").gid();
    assert_eq!(Lock::take(log.state()).unwrap().restrict(Access::Group(group)), None);
    log.fill(30).run(&["rotate-key"]);
    assert_eq!(modes(), [0o750, 0o750, 0o640, 0o640, 0o600]);
    assert!(log.files("").iter().all(|file| file.metadata().unwrap().mode() & 0o777 == 0o640));
}

#[test]
fn a_state_folder_that_has_other_uses_stays_open_and_only_sidecars_own_files_are_closed() {
    type Use = fn(&Log);
    let uses: [Use; 2] = [
        |log| fs::create_dir(log.path("projects")).unwrap(),
        |log| fs::set_permissions(log.state(), Permissions::from_mode(0o1777)).unwrap(),
    ];
    for other_use in uses {
        let (log, elsewhere) = (Log::new(""), Log::new(""));
        let mode = |path: &std::path::Path| path.metadata().unwrap().mode() & 0o777;
        let lock = Lock::take(log.fill(1).state()).unwrap();
        lock.restrict(Access::Everyone);
        fs::write(log.path("notes"), "").unwrap();
        symlink(elsewhere.state(), log.path("log/link")).unwrap();
        other_use(&log);
        let untouched = [log.state().into(), log.path("notes"), elsewhere.state().into()];
        let before = untouched.each_ref().map(|path| mode(path));

        assert_eq!(lock.restrict(Access::Owner), None);
        assert_eq!(untouched.each_ref().map(|path| mode(path)), before);
        assert_eq!(["log", "keys", "baselines"].map(|name| mode(&log.path(name))), [0o700; 3]);
    }
}

#[test]
fn a_group_is_a_name_or_an_id_and_cannot_go_with_other_readers() {
    let group = |text: &str| toml::from_str::<LogSettings>(text).map(|log| log.group.unwrap());
    assert_eq!(group("group = 'domain users'").unwrap(), Group::Name("domain users".into()));
    assert_eq!(
        [group("group = 990").unwrap(), group("group = '990'").unwrap()],
        [Group::Id(990), Group::Id(990)]
    );
    for bad in ["''", "-1", "4294967295", "['a']", "'a,b'", "'a'\nreaders = 'everyone'"] {
        assert!(group(&format!("group = {bad}")).unwrap_err().to_string().contains("log.group"));
    }
}
