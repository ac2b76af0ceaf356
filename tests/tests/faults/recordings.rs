//! A recording whose file goes away, or whose disk runs low.

use std::fs;
use std::path::Path;

use serde_json::json;
use sidecar_tests::*;

use crate::for_cgroups;
use crate::hosts::small_disk;
use crate::storage::{metric, wait_for_warning};

fn assert_ends(daemon: &Daemon, why: &str) {
    wait_until("the recording to end", || metric(daemon, "sidecar_recording_healthy") == 0.0);
    wait_until("it to be ready", || daemon.get("/readyz").status == 200);
    wait_for_warning(daemon, why);
    daemon.wait_for_record(json!({"kind": "gap", "lost": "recording"}));
}

fn count(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_deleted_recording_ends_loudly_and_later_starts_find_its_folder() {
    let cgroup = TestCgroup::new("agent");
    let files = Scratch::new();
    let folder = files.join("tapes");
    fs::create_dir(&folder).unwrap();
    let mut daemon =
        Daemon::new().config(&for_cgroups(&[&cgroup], "")).args(&["--record", &folder]).start();
    fs::remove_dir_all(&folder).unwrap();
    assert_ends(&daemon, "was deleted");
    wait_until("the folder", || Path::new(&folder).is_dir());
    daemon.restart();
    daemon.restart();
    assert_eq!(count(folder.as_ref()), 2);
    assert_eq!(metric(&daemon, "sidecar_recording_healthy"), 1.0);
}

#[test]
fn the_state_folders_recordings_is_a_folder_also_when_it_is_missing() {
    let cgroup = TestCgroup::new("agent");
    let daemon = Daemon::new();
    let folder = daemon.state_dir().join("recordings");
    let mut daemon = daemon
        .config(&for_cgroups(&[&cgroup], ""))
        .args(&["--record", folder.to_str().unwrap()])
        .start();
    fs::remove_dir_all(daemon.state_dir()).unwrap();
    assert_ends(&daemon, "was deleted");
    daemon.stop().expect_code(0);
    fs::remove_dir_all(daemon.state_dir()).unwrap();
    daemon.restart();
    daemon.restart();
    assert_eq!(count(&folder), 2);
}

#[test]
fn a_recording_ends_whole_before_its_disk_is_full() {
    let cgroup = TestCgroup::new("agent");
    let files = Scratch::new();
    let (_holder, disk) = small_disk(&files);
    let (recording, ballast) = (format!("{disk}/a.rec"), format!("{disk}/ballast"));
    let daemon =
        Daemon::new().config(&for_cgroups(&[&cgroup], "")).args(&["--record", &recording]).start();
    wait_until("the header", || fs::metadata(&recording).unwrap().len() > 0);
    assert_eq!(metric(&daemon, "sidecar_recording_healthy"), 1.0);
    let mut ballast = fs::File::create(ballast).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut ballast).unwrap_err();
    ballast.set_len(ballast.metadata().unwrap().len() / 20 * 19).unwrap();
    assert_ends(&daemon, "of free space");
    daemon.run(&["replay", &recording]).success();
}
