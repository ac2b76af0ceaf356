//! What sandboxes use, from controllers and from `/proc`.

use std::fs;
use std::time::Duration;

use sidecar::sandbox::{Host, Sampler};
use sidecar_core::model::Resources;
use sidecar_tests::{Engine, Process, Run, TestCgroup, wait_for, wait_until, workload};

use crate::{MIB, cgroup_of, hierarchy};

#[track_caller]
fn assert_about(bytes: Option<u64>, mebibytes: u64) {
    assert!(
        (mebibytes..mebibytes + 8).contains(&(bytes.unwrap() / MIB)),
        "{bytes:?} is not {mebibytes} MiB"
    );
}

fn sample(sampler: &mut Sampler) -> Resources {
    sampler.sample(&Host::read())
}

/// A folder on a disk, which `/tmp` need not be.
fn on_disk() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Runs a script in a child of `made` that has no controller of its own, and on a hybrid host no v1 twin.
fn start_bare(made: &TestCgroup, script: &str) -> (Sampler, Process) {
    let bare = format!("{}/bare", made.path());
    fs::create_dir(&bare).unwrap();
    let script = format!("echo 0 > {bare}/cgroup.procs; echo moved; {script}");
    let process = made.command("sh").args(["-c", &script]).env("W", workload()).start();
    process.wait_for_line("moved");
    (Sampler::new(hierarchy().open(bare).unwrap()), process)
}

#[test]
fn a_containers_memory_holds_tmpfs_and_no_page_cache() {
    let (engine, disk) = (Engine::start(), on_disk());
    let steps = format!(
        "workload write /disk/cached {} + write /dev/shm/held {} + allocate {} + spin 0.1 + print ready + sleep 900",
        96 * MIB,
        16 * MIB,
        32 * MIB
    );
    let plan = engine.container("agent").volume(disk.path().to_str().unwrap(), "/disk");
    let container = plan.start(&steps.split(' ').collect::<Vec<_>>());
    container.wait_for_line("ready");
    let cgroup = cgroup_of(&engine, &container);
    let mut sampler = Sampler::new(cgroup.clone());
    sampler.set_folders([disk.path().into(), "/no/such/folder".into(), "/proc".into()]);

    // The kernel folds its counts per CPU into the statistics every two seconds.
    let used = wait_for("the memory to show", || {
        Some(sample(&mut sampler)).filter(|it| it.memory >= Some(48 * MIB))
    });
    assert_about(used.memory, 48);
    assert_about(used.disk_written, 96);
    assert!(used.cpu > Some(Duration::from_millis(5)));
    assert_eq!(
        (used.tasks, used.room.task_limit, used.room.memory_limit),
        (Some(1), Some(512), Some(512 * MIB))
    );
    assert!(
        used.room.disk_free > Some(0) && used.room.host_memory > used.room.host_memory_available
    );

    engine.docker(&["rm", "--force", "agent"]).success();
    wait_until("the cgroup to go", || !cgroup.exists());
    let last = sample(&mut sampler);
    assert_eq!((last.memory, last.tasks), (None, None));
    assert!(last.is_vacant && !used.is_vacant);
    assert_eq!((last.cpu, last.disk_written), (used.cpu, used.disk_written));
}

#[test]
fn a_cgroup_without_controllers_is_not_charged_for_its_neighbour() {
    let made = TestCgroup::new("a");
    let neighbour = made.start(&[
        "allocate",
        &(128 * MIB).to_string(),
        "+",
        "print",
        "ready",
        "+",
        "sleep",
        "900",
    ]);
    neighbour.wait_for_line("ready");
    let script = format!("exec $W allocate {} + fork 3 + print ready + sleep 900", 32 * MIB);
    let (mut sampler, process) = start_bare(&made, &script);
    process.wait_for_line("ready");
    let used = sample(&mut sampler);
    assert_about(used.memory, 32);
    assert_eq!(used.tasks, Some(4));
}

#[test]
fn figures_that_are_missing_for_want_of_a_process_are_marked_so() {
    let made = TestCgroup::new("a");
    let (mut sampler, process) = start_bare(&made, "exec $W sleep 900");
    drop(process);
    wait_until("its end", || !hierarchy().open(made.path()).unwrap().populated());
    let used = sample(&mut sampler);
    assert!(used.cpu.is_some() && used.disk_written.is_none() && used.is_vacant, "{used:?}");
}

#[test]
fn writes_of_reaped_children_count_once() {
    let (made, disk) = (TestCgroup::new("a"), on_disk());
    let (file, go, size) = (disk.path().display(), made.files().join("go"), 16 * MIB);
    let script = format!(
        "$W write {file}/1 {size} + print first + wait-for {go} + write {file}/2 {size}; \
         $W write {file}/3 {size}; exec $W print done + sleep 900"
    );
    let (mut sampler, process) = start_bare(&made, &script);
    process.wait_for_line("first");
    assert_about(sample(&mut sampler).disk_written, 16);
    fs::write(go, "").unwrap();
    wait_until("the last write", || {
        sample(&mut sampler).tasks == Some(1) && process.stdout().contains("done")
    });
    assert_about(sample(&mut sampler).disk_written, 48);
}
