//! The cgroups that `run` and `demo` make.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, process};

use sidecar::sandbox::{Caps, FreshCgroup, Host, Sampler};
use sidecar_tests::{Output, Process, Run, Scratch, cgroup_root, workload};

use crate::{MIB, hierarchy};

const CAPS: Caps = Caps { memory: Some(64 * MIB), tasks: Some(8) };

/// Starts the workload, and lets it take its `steps` once it is in `fresh`.
fn start_in(fresh: &FreshCgroup, scratch: &Scratch, steps: &str) -> Process {
    let go = scratch.join(&steps.replace(' ', "-"));
    let process =
        Command::new(workload()).args(["wait-for", &go, "+"]).args(steps.split(' ')).start();
    for mut file in fresh.entry_files().unwrap() {
        file.write_all(process.pid().to_string().as_bytes()).unwrap();
    }
    fs::write(go, "").unwrap();
    process
}

fn folders(fresh: &FreshCgroup) -> Vec<PathBuf> {
    let path = |file| {
        fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file))).unwrap()
    };
    fresh
        .entry_files()
        .unwrap()
        .into_iter()
        .map(|file| path(file).parent().unwrap().into())
        .collect()
}

#[test]
fn its_caps_hold_and_it_goes_with_all_that_is_in_it() {
    let (scratch, fresh) =
        (Scratch::new(), FreshCgroup::create(&hierarchy(), "../odd name", CAPS).unwrap());
    assert_eq!(fresh.cgroup().path().parent(), Some(Path::new("/sidecar")));
    assert_eq!(
        start_in(&fresh, &scratch, &format!("allocate {}", 128 * MIB)).wait().code,
        Output::KILLED
    );

    let mut forker = start_in(&fresh, &scratch, "try fork 20 + sleep 900");
    forker.wait_for_line("errno 11");
    let used = Sampler::new(fresh.cgroup().clone()).sample(&Host::read());
    assert_eq!(
        (used.tasks, used.room.task_limit, used.room.memory_limit),
        (Some(8), CAPS.tasks, CAPS.memory)
    );

    let folders = folders(&fresh);
    fs::create_dir(folders.last().unwrap().join("child")).unwrap();
    fresh.cgroup().freeze().unwrap();
    drop(fresh);
    assert_eq!(forker.wait().code, Output::KILLED);
    assert!(!folders.iter().any(|folder| folder.exists()), "{folders:?}");
}

#[test]
fn only_a_dead_makers_cgroup_is_swept() {
    let first = FreshCgroup::create(&hierarchy(), "first", Caps::default()).unwrap();
    // No pid is this high.
    let stale = cgroup_root().join(format!("sidecar/stale.4194305.{}", process::id()));
    fs::create_dir(&stale).unwrap();
    let second = FreshCgroup::create(&hierarchy(), "first", Caps::default()).unwrap();
    assert!(fs::remove_dir(stale).is_err() && first.cgroup().exists());
    assert_ne!(first.cgroup().id(), second.cgroup().id());
}
