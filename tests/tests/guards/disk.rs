//! The disk's limit and guard, on filesystems that the engine does not name and the daemon cannot see.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;
use sidecar_tests::*;

use crate::{agents, paused_for, status};

/// Runs a shell script among the engine's mounts, which end with it.
fn among_mounts(engine: &Engine, script: &str) {
    let dockerd = fs::read_to_string(engine.files().join("pid")).unwrap();
    let mut nsenter = Command::new(installed("nsenter"));
    nsenter.args(["--target", dockerd.trim(), "--mount", "sh", "-ec", script]).run().success();
}

/// Mounts a new disk that only the engine sees, and gives its folder.
fn mount_disk(engine: &Engine, name: &str, mebibytes: u64) -> String {
    let (folder, image) = (engine.files().join(name), engine.files().join(&format!("{name}.img")));
    File::create(&image).unwrap().set_len(mebibytes << 20).unwrap();
    Command::new(installed("mkfs.ext4")).args(["-q", "-m0", &image]).run().success();
    among_mounts(engine, &format!("mkdir {folder}; mount -o loop {image} {folder}"));
    folder
}

/// Adds some 10 MB a second to `folder`, until its disk is full.
fn fill(plan: Plan, folder: &str) -> Container {
    let script = format!(
        "n=0; while dd if=/dev/zero of={folder}/$n bs=1M count=2 2>/dev/null; do n=$((n+1)); sleep 0.2; done"
    );
    plan.start(&["sh", "-c", &script])
}

#[track_caller]
fn assert_stopped_filling(daemon: &Daemon, container: &Container) {
    let alert = paused_for(daemon, container, json!({"rule": "guard.disk"}));
    assert!(alert["message"].as_str().unwrap().contains("was filling a disk"), "{alert}");
    assert_eq!(container.state(), "paused");
    assert_eq!(status(daemon, &container.name)["shortfalls"]["guard.disk"], json!(null));
}

#[test]
fn the_guard_fires_where_a_containers_layer_is_not_on_the_disk_of_the_engines_root() {
    let engine = Engine::start();
    let (disk, layers) = (mount_disk(&engine, "layers", 400), engine.files().join("data/overlay2"));
    among_mounts(&engine, &format!("cp -a {layers}/. {disk}; mount --bind {disk} {layers}"));
    let daemon = Daemon::new().engine(&engine).config(&agents("")).start();
    assert_stopped_filling(&daemon, &fill(engine.container("agent"), "/tmp"));
}

#[test]
fn the_guard_fires_on_a_mount_that_the_daemon_lacks_though_another_is_fuller() {
    let engine = Engine::start();
    let (work, small) = (mount_disk(&engine, "work", 300), mount_disk(&engine, "small", 8));
    let daemon = Daemon::new().engine(&engine).config(&agents("")).start();
    let plan = engine.container("agent").volume(&work, "/work").volume(&small, "/cache");
    assert_stopped_filling(&daemon, &fill(plan, "/work"));
}

#[test]
fn the_limit_and_the_guard_say_that_they_miss_writes_to_a_hosts_tmpfs() {
    let (engine, folder) = (Engine::start(), tempfile::tempdir_in("/dev/shm").unwrap());
    let limited =
        "[[profile]]\nname = 'limited'\nmatch.names = ['limited']\nlimits.disk_written = '1GB'";
    let daemon = Daemon::new().engine(&engine).config(&agents(limited)).start();
    for (name, check) in [("agent", "guard.disk"), ("limited", "limit.disk_written")] {
        engine.container(name).volume(folder.path().to_str().unwrap(), "/work").idle();
        let alert = daemon
            .wait_for_record(json!({"rule": check, "level": "info", "sandbox": {"name": name}}));
        assert!(alert["message"].as_str().unwrap().contains("may not count"), "{alert}");
        assert_eq!(status(&daemon, name)["shortfalls"][check], "cannot_apply");
    }
}

#[test]
fn the_limit_counts_what_commands_write_that_end_between_two_samples() {
    let engine = Engine::start();
    let daemon = Daemon::new()
        .engine(&engine)
        .config(&agents("limits = { disk_written = '21MiB' }"))
        .start();
    let container = engine.container("agent").idle();
    // Each file is gone before the kernel has written it back, so no disk's own count has it.
    let write = "/bin/dd if=/dev/zero of=/tmp/file bs=1M count=2 2>/dev/null; rm /tmp/file";
    let is_charged = std::fs::exists(cgroup_root().join("io.stat")).unwrap();
    let write =
        if is_charged { write.replace("count=2", "count=2 conv=fsync") } else { write.into() };
    (0..10).for_each(|_| drop(container.exec(&["sh", "-c", &write]).success()));
    // The pause may come before this one has ended.
    engine.docker(&["exec", "--detach", &container.id, "sh", "-c", &write]).success();
    paused_for(&daemon, &container, json!({"rule": "limit.disk_written"}));
}
