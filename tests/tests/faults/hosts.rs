//! Disks, clocks and the daemon's own tasks that fail.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use sidecar_tests::*;

use crate::*;

/// A small ext4 disk, mounted in its holder's own namespace. Gives the holder, and the way in from outside.
pub fn small_disk(files: &Scratch) -> (Process, String) {
    let script = r#"cd "$0" && mkdir disk && truncate -s 16m image && mkfs.ext4 -q -m0 image &&
        mount -o loop,errors=remount-ro image disk && echo mounted && exec sleep 600"#;
    let folder = files.path().to_str().unwrap();
    let holder = files.command("unshare").args(["--mount", "sh", "-c", script, folder]).start();
    holder.wait_for_line("mounted");
    let path = format!("/proc/{}/root{folder}/disk", holder.pid());
    (holder, path)
}

#[test]
fn a_full_disk_and_then_a_read_only_one_are_named_and_stop_no_containment() {
    let (cgroup, files) = (TestCgroup::new("agent"), Scratch::new());
    let (holder, disk) = small_disk(&files);
    let daemon = Daemon::new().env("SIDECAR_STATE_DIR", &format!("{disk}/state"));
    let mut daemon = daemon.config(&for_cgroups(&[&cgroup], "")).start();
    let fill = |ballast: &str| {
        let mut ballast = fs::File::options()
            .append(true)
            .create(true)
            .open(format!("{disk}/{ballast}"))
            .unwrap();
        let error = std::io::copy(&mut std::io::repeat(1), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    };
    fill("ballast");
    wait_until("the disk to be missed", || {
        cgroup.run(&["print", &"x".repeat(2000)]).success();
        daemon.get("/readyz").body.contains("No space left")
    });
    assert_contains(&daemon, &cgroup);
    assert!(daemon.run(&["log", "show", "--level", "critical"]).success().contains("alarm"));
    fs::remove_file(format!("{disk}/ballast")).unwrap();
    wait_until("it to be ready", || daemon.get("/readyz").status == 200);

    // This is what ext4 does to itself after an I/O error.
    let inside = files.join("disk");
    files
        .command("nsenter")
        .args([
            &format!("--target={}", holder.pid()),
            "--mount",
            "mount",
            "-o",
            "remount,abort",
            &inside,
        ])
        .run()
        .success();
    assert_contains(&daemon, &cgroup);
    wait_until_unready(&daemon, "cannot");
    let _held = trip(&cgroup);
    wait_until("the pause", || cgroup.is_frozen());
    assert!(daemon.stop().expect_code(1).stderr.contains("the log is incomplete"));
    assert!(
        daemon.run(&["watch"]).expect_code(1).stderr.contains("cannot write to the state folder")
    );
    daemon.run(&["unload"]);
    assert!(!cgroup.is_frozen() && !is_denied(&cgroup));
}

#[test]
fn a_corrupt_baseline_is_set_aside_and_named() {
    let cgroup = TestCgroup::new("agent");
    let mut daemon = Daemon::new().config(&for_cgroups(&[&cgroup], "")).start();
    cgroup.run(&["syscall", "getppid", "100"]).success();
    wait_until("some learning", || status(&daemon)["baselines"][0]["learned"].as_f64() > Some(0.0));
    daemon.stop().expect_code(0);
    let file = fs::read_dir(daemon.state_dir().join("baselines"))
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .find(|path| path.is_file())
        .unwrap();
    let whole = fs::read(&file).unwrap();
    fs::write(&file, &whole[..whole.len() / 2]).unwrap();

    daemon.restart();
    let gap = daemon.wait_for_record(json!({"kind": "gap", "lost": "state"}));
    assert!(
        gap["message"].as_str().unwrap().contains(file.file_name().unwrap().to_str().unwrap()),
        "{gap}"
    );
    assert_contains(&daemon, &cgroup);
}

/// The host's clock is not a test's to set, so libfaketime steps the daemon's.
#[test]
fn a_step_of_the_wall_clock_is_logged_and_trips_prunes_and_stops_nothing() {
    let (cgroup, daemon) = (TestCgroup::new("agent"), Daemon::new());
    let library = PathBuf::from(format!(
        "/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    ));
    assert!(library.exists(), "libfaketime is not installed; run `cargo xtask setup`");
    let clock = daemon.files().write("clock", "+0");
    let text = for_cgroups(&[&cgroup], "")
        + "limits = { lifetime = '1h', idle = '1h' }\n[log]\nsegment_size = '1KiB'\ncheckpoint_every = '100ms'\n";
    let mut daemon = daemon
        .env("LD_PRELOAD", library.to_str().unwrap())
        .env("FAKETIME_TIMESTAMP_FILE", &clock)
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("NO_FAKE_STAT", "1")
        .config(&text)
        .start();
    let _idler = cgroup.start(&["sleep", "600"]);
    for (count, (offset, way)) in [("+400d", "forward"), ("-30d", "back")].into_iter().enumerate() {
        assert_contains(&daemon, &cgroup);
        fs::rename(daemon.files().write("next", offset), &clock).unwrap();
        let step = daemon.wait_for_records(count + 1, json!({"event": "clock"})).remove(count);
        assert!(step["message"].as_str().unwrap().contains(way), "{step}");
    }
    assert_contains(&daemon, &cgroup);
    assert_eq!(daemon.get("/readyz").status, 200);
    daemon.stop().expect_code(0);
    assert!(
        daemon.records(json!({"level": "critical"})).iter().all(|alert| alert["rule"] == "alarm")
    );
    assert_eq!(daemon.run(&["log", "verify", "--json"]).json()["verdict"], "intact");
}

/// No real input makes the daemon panic, so its debug build does so when asked.
#[test]
fn a_panic_in_any_task_is_named_and_stops_no_containment() {
    let engine = Engine::start();
    let (cgroup, panics) = (TestCgroup::new("agent"), Scratch::new());
    let text =
        for_cgroups(&[&cgroup], "") + "[[profile]]\nname = 'boxed'\nmatch = { names = ['boxed'] }";
    let daemon =
        Daemon::new().engine(&engine).env("SIDECAR_PANICS", panics.path().to_str().unwrap());
    let mut daemon = daemon.config(&text).start();
    for task in ["turn", "pipeline", "executor", "discovery", "log"] {
        let asked = PathBuf::from(panics.write(task, ""));
        match task {
            "executor" => assert_contains(&daemon, &cgroup),
            "discovery" => drop(engine.container("stranger").run(&["true"]).success()),
            _ => drop(cgroup.run(&["print", "x"]).success()),
        }
        wait_until(task, || {
            !asked.exists() && daemon.stderr().contains(&format!("in {task}; this is a bug"))
        });
        wait_until_unready(&daemon, "restart the daemon");
        assert_contains(&daemon, &cgroup);
    }
    assert_eq!(daemon.records(json!({"kind": "gap", "lost": "task"})).len(), 4);
    let container = engine.container("boxed").idle();
    wait_until("discovery to go on", || daemon.run(&["pause", "boxed"]).code == 0);
    assert_eq!(container.state(), "paused");
    assert!(daemon.stop().expect_code(1).stderr.contains("the log is incomplete"));
    daemon.run(&["log", "verify"]).success();
}
