//! A state folder that goes away, refuses writes or hangs, and outputs that stall.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;
use sidecar_tests::*;

use crate::hosts::small_disk;
use crate::*;

fn wait_until_ready(daemon: &Daemon) {
    wait_until("it to be ready", || daemon.get("/readyz").status == 200);
}

pub fn metric(daemon: &Daemon, name: &str) -> f64 {
    daemon.metrics().sum(name, &[]).unwrap()
}

pub fn wait_for_warning(daemon: &Daemon, text: &str) {
    wait_until(text, || {
        let body = daemon.get("/readyz").body;
        body.lines().any(|line| line.starts_with("warning: ") && line.contains(text))
    });
    assert!(status(daemon)["warnings"].to_string().contains(text));
    assert!(daemon.run(&["status"]).success().contains(text));
}

fn baseline_files(daemon: &Daemon) -> Vec<PathBuf> {
    let entries = fs::read_dir(daemon.state_dir().join("baselines")).into_iter().flatten();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "json")).collect()
}

/// Trips a container before `harm`, and another just after it. The state folder must end up with all of that.
fn loses_no_alert_when(harm: fn(&Path)) {
    let engine = Engine::start();
    let mut daemon =
        Daemon::new().engine(&engine).config(&config("names = ['agent*']", "")).start();
    let key =
        daemon.files().write("log.pub", fs::read(daemon.state_dir().join("keys/log.pub")).unwrap());
    let alarm = daemon.files().write("alarm", "");
    let names = ["agent-before", "agent-during"];
    let [before, during] = names.map(|name| {
        let steps = ["workload", "wait-for", "/tmp/go", "+", "read", "/alarm", "+", "sleep", "600"];
        engine.container(name).volume(&alarm, "/alarm").start(&steps)
    });
    before.exec(&["workload", "create", "/tmp/go"]);
    daemon.wait_for_record(json!({"action": "pause", "outcome": "done"}));
    wait_until("the breakers' file", || daemon.state_dir().join("breakers.json").exists());

    harm(&daemon.state_dir());
    during.exec(&["workload", "create", "/tmp/go"]);
    wait_until_unready(&daemon, "was deleted, moved or replaced");
    during.wait_for_state("paused");
    daemon.wait_for_record(json!({"kind": "gap", "lost": "log"}));
    wait_until_ready(&daemon);
    wait_for_warning(&daemon, "files of the log");
    assert_eq!(metric(&daemon, "sidecar_log_restores_total"), 1.0);
    let shown = daemon.run(&["log", "show", "--level", "critical"]).success();
    assert!(
        names.iter().all(|name| shown.contains(name) && is_contained(&daemon, name)),
        "{shown}"
    );
    assert!(daemon.run(&["watch"]).expect_code(1).stderr.contains("is using the state folder"));
    assert_eq!(daemon.state_dir().join("log").metadata().unwrap().mode() & 0o007, 0);
    wait_until("the baseline's file", || !baseline_files(&daemon).is_empty());

    daemon.crash();
    daemon.restart();
    assert!(names.iter().all(|name| is_contained(&daemon, name)));
    daemon.run(&["log", "verify", "--key", &key]).success();
}

#[test]
fn no_alert_is_lost_when_the_logs_folder_is_replaced_by_an_empty_one() {
    loses_no_alert_when(|state| {
        fs::rename(state.join("log"), state.join("log.old")).unwrap();
        fs::create_dir(state.join("log")).unwrap();
    });
}

#[test]
fn no_alert_or_breaker_is_lost_when_the_state_folder_is_deleted() {
    loses_no_alert_when(|state| wait_until("its deletion", || fs::remove_dir_all(state).is_ok()));
}

#[test]
fn no_alert_or_breaker_is_lost_when_the_state_folder_is_replaced_by_a_copy() {
    loses_no_alert_when(|state| {
        // In one step, or the daemon would be restoring the folder while it is copied into.
        let copy = state.with_extension("copy");
        wait_until("a copy", || {
            Command::new("cp").arg("-aT").arg(state).arg(&copy).run().code == 0
        });
        renameat_with(CWD, &copy, CWD, state, RenameFlags::EXCHANGE).unwrap();
    });
}

#[test]
fn while_the_log_cannot_be_restored_the_daemon_is_not_ready_and_keeps_its_alerts() {
    let cgroup = TestCgroup::new("agent");
    let daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    let log = daemon.state_dir().join("log");
    wait_until("its deletion", || fs::remove_dir_all(&log).is_ok());
    fs::write(&log, "in the way").unwrap();
    wait_until_unready(&daemon, "cannot be restored");
    assert_contains(&daemon, &cgroup);
    assert_eq!(metric(&daemon, "sidecar_log_healthy"), 0.0);
    fs::remove_file(&log).unwrap();
    daemon.wait_for_record(json!({"rule": "alarm"}));
}

#[test]
fn a_stop_copies_out_the_alerts_of_a_log_that_cannot_be_restored() {
    let cgroup = TestCgroup::new("agent");
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    assert_contains(&daemon, &cgroup);
    wait_until("its deletion", || fs::remove_dir_all(daemon.state_dir()).is_ok());
    fs::write(daemon.state_dir(), "in the way").unwrap();
    let said = daemon.stop().expect_code(1).stderr;
    let path = said.split_once("are kept in ").unwrap().1.lines().next().unwrap();
    let (records, mode) = (fs::read_to_string(path).unwrap(), fs::metadata(path).unwrap().mode());
    fs::remove_file(path).unwrap();
    assert!(records.contains(r#""rule":"alarm""#) && mode & 0o777 == 0o600, "{records}");
}

#[test]
fn a_lock_and_a_control_socket_that_were_deleted_are_made_again() {
    let cgroup = TestCgroup::new("agent");
    let daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    for name in ["control.sock", "lock"] {
        let path = daemon.state_dir().join(name);
        fs::remove_file(&path).unwrap();
        wait_until(name, || path.exists() && daemon.run(&["status", "--ready"]).code == 0);
    }
    assert!(daemon.run(&["watch"]).expect_code(1).stderr.contains("is using the state folder"));
    assert_contains(&daemon, &cgroup);
}

#[test]
fn a_failed_save_of_the_breakers_shows_and_is_retried_though_other_saves_succeed() {
    let engine = Engine::start();
    let mut daemon =
        Daemon::new().engine(&engine).config(&config("names = ['agent*']", "")).start();
    let container = engine.container("agent").idle();
    let obstacle = daemon.state_dir().join("breakers.json.draft");
    fs::create_dir(&obstacle).unwrap();
    wait_until("the pause", || daemon.run(&["pause", "agent"]).code == 0);
    wait_until_unready(&daemon, "cannot save the breakers");
    let other = daemon.files().write("other.jsonl", learned_elsewhere());
    daemon.run(&["baseline", "merge", &other]).success();
    assert!(daemon.get("/readyz").body.contains("cannot save the breakers"));
    assert_eq!(metric(&daemon, "sidecar_state_healthy"), 0.0);
    assert!(metric(&daemon, "sidecar_state_save_failures_total") >= 1.0);

    fs::remove_dir(&obstacle).unwrap();
    wait_until_ready(&daemon);
    assert!(fs::read_to_string(obstacle.with_extension("")).unwrap().contains("\"agent\""));
    daemon.crash();
    daemon.restart();
    assert!(is_contained(&daemon, "agent") && container.state() == "paused");
}

/// The export of a baseline that another daemon has learned.
fn learned_elsewhere() -> String {
    let cgroup = TestCgroup::new("elsewhere");
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    cgroup.run(&["syscall", "getppid", "100"]).success();
    wait_until("some learning", || status(&daemon)["baselines"][0]["learned"].as_f64() > Some(0.0));
    daemon.stop().expect_code(0);
    daemon.run(&["baseline", "export"]).success()
}

#[test]
fn a_failed_save_of_a_baseline_is_retried_though_it_learns_no_more_and_a_merge_is_made_once() {
    let (export, daemon) = (learned_elsewhere(), Daemon::new());
    let (cgroup, file) = (TestCgroup::new("agent"), daemon.files().write("export.jsonl", export));
    daemon.run(&["baseline", "merge", &file]).success();
    let text = for_cgroups(&[&cgroup], "").replace("'agents'", "'others'");
    let daemon = daemon.config(&text).start();
    let learned = || {
        let shown = daemon.run(&["baseline", "show", "agents", "--json"]).success();
        serde_json::from_str::<Value>(&shown).unwrap()
    };
    let (once, stored) = (learned(), baseline_files(&daemon).remove(0));
    let obstacle = stored.with_added_extension("draft");
    fs::create_dir(&obstacle).unwrap();
    let mut merge = daemon.command(&["baseline", "merge", &file]).start();
    wait_until_unready(&daemon, stored.to_str().unwrap());
    assert_contains(&daemon, &cgroup);
    wait_until("more tries", || metric(&daemon, "sidecar_state_save_failures_total") >= 3.0);
    assert_eq!((daemon.get("/readyz").status, learned()), (503, once.clone()));

    fs::remove_dir(&obstacle).unwrap();
    wait_until_ready(&daemon);
    merge.wait();
    let twice = Daemon::new();
    twice.run(&["baseline", "merge", &file, &file]).success();
    assert_ne!(learned(), once);
    assert_eq!(learned(), twice.run(&["baseline", "show", "agents", "--json"]).json());
}

/// A frozen file system, on which every write waits until this is dropped.
struct Frozen<'a>(&'a str);

impl<'a> Frozen<'a> {
    fn new(disk: &'a str, outside: &Scratch) -> Self {
        let device = |path: &Path| path.metadata().unwrap().dev();
        assert_ne!(device(disk.as_ref()), device(outside.path()), "it must be the test's own disk");
        Command::new("fsfreeze").args(["--freeze", disk]).run().success();
        Self(disk)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze").args(["--unfreeze", self.0]).status();
    }
}

#[test]
fn a_disk_that_hangs_is_named_stops_no_containment_and_loses_no_alert() {
    let (cgroup, files) = (TestCgroup::new("agent"), Scratch::new());
    let (_holder, disk) = small_disk(&files);
    let text = for_cgroups(&[&cgroup], "") + "[log]\nreserve = '1MiB'\n";
    let daemon = Daemon::new().env("SIDECAR_STATE_DIR", &format!("{disk}/state")).config(&text);
    let mut daemon = daemon.args(&["--record", &format!("{disk}/all.rec")]).start();
    let inbox = format!("{disk}/state/baselines/inbox");
    fs::create_dir(&inbox).unwrap();

    daemon.signal(libc::SIGSTOP);
    // Setting this aside is a write, which is to come when the disk hangs.
    fs::write(format!("{inbox}/1.json"), "not a change").unwrap();
    let frozen = Frozen::new(&disk, &files);
    daemon.signal(libc::SIGCONT);
    assert_contains(&daemon, &cgroup);
    for stalled in ["writing the log", "saving the breakers", "reading the state folder"] {
        wait_until_unready(&daemon, &format!("{stalled} has stalled"));
    }
    wait_for_warning(&daemon, "writing the recording has stalled");
    for name in ["log", "state", "recording"] {
        assert_eq!(metric(&daemon, &format!("sidecar_{name}_healthy")), 0.0, "{name}");
    }
    assert_contains(&daemon, &cgroup);

    drop(frozen);
    wait_until("all to be well", || daemon.get("/readyz").body == "ok\n");
    daemon.stop().expect_code(0);
    let responses = daemon.run(&["log", "show", "--kind", "response", "--json"]).success();
    assert_eq!(responses.lines().count(), 4);
    assert_eq!(daemon.run(&["log", "verify", "--json"]).json()["verdict"], "intact");
}

#[test]
fn a_recording_that_fails_and_records_that_are_dropped_show_and_leave_the_daemon_ready() {
    let (cgroup, files) = (TestCgroup::new("agent"), Scratch::new());
    let (_holder, disk) = small_disk(&files);
    let text = for_cgroups(&[&cgroup], "") + "[log]\nsandbox_budget = '1KiB'\n";
    let daemon = Daemon::new().config(&text).args(&["--record", &disk]).start();
    assert_eq!(metric(&daemon, "sidecar_recording_healthy"), 1.0);
    wait_until("the recording to fail", || {
        let ballast = fs::File::options().append(true).create(true).open(format!("{disk}/ballast"));
        std::io::copy(&mut std::io::repeat(1), &mut ballast.unwrap()).unwrap_err();
        let noise = fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap();
        cgroup.run(&["print", &noise]).success();
        metric(&daemon, "sidecar_recording_healthy") == 0.0
    });
    wait_for_warning(&daemon, "the recording has ended");
    wait_for_warning(&daemon, "records that the log did not keep");
    assert_eq!(daemon.get("/readyz").status, 200);
}
