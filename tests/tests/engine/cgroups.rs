//! Opening, finding, freezing and killing cgroups.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sidecar::sandbox::{Error, Hierarchy, Pattern, Signal};
use sidecar_core::model::RunState;
use sidecar_tests::{Output, Run, TestCgroup, cgroup_root, wait_until};

use crate::hierarchy;

/// Holds the test's cgroup in the copy of a test that runs inside it.
const INSIDE: &str = "SIDECAR_TEST_INSIDE";

/// Ends `command`, which starts a program, with this test program running only `test`.
fn run_inside(mut command: Command, cgroup: &TestCgroup, test: &str) {
    command.arg(env::current_exe().unwrap()).args(["--exact", &format!("cgroups::{test}")]);
    assert!(command.env(INSIDE, cgroup.relative_path()).run().success().contains("1 passed"));
}

#[test]
fn a_cgroup_opens_by_either_path() {
    let made = TestCgroup::new("a");
    let cgroup = hierarchy().open(made.path()).unwrap();
    assert_eq!((cgroup.path(), cgroup.level()), (Path::new(&made.relative_path()), 2));
    assert_eq!(
        cgroup.id().0,
        std::os::unix::fs::MetadataExt::ino(&fs::metadata(made.path()).unwrap())
    );
    assert_eq!(hierarchy().open(made.relative_path() + "/../a/").unwrap().id(), cgroup.id());
    for nothing in [made.relative_path() + "/none", made.files().join(""), "/../../etc".into()] {
        assert!(matches!(hierarchy().open(&nothing), Err(Error::Missing(_))), "{nothing}");
    }
}

#[test]
fn the_root_is_refused_however_it_is_written() {
    let made = TestCgroup::new("a");
    let link = made.files().join("link");
    std::os::unix::fs::symlink(cgroup_root(), &link).unwrap();
    for root in
        ["/", "", ".", cgroup_root().to_str().unwrap(), &format!("{}/../..", made.path()), &link]
    {
        assert!(matches!(hierarchy().open(root), Err(Error::Root(_))), "{root}");
        assert!(matches!(hierarchy().attach_point(root), Err(Error::Root(_))), "{root}");
    }
}

#[test]
fn our_own_cgroup_and_its_ancestors_are_refused() {
    let Ok(own) = env::var(INSIDE) else {
        let made = TestCgroup::new("own");
        return run_inside(
            made.command("env"),
            &made,
            "our_own_cgroup_and_its_ancestors_are_refused",
        );
    };
    for path in [own.clone(), format!("{own}/..")] {
        assert!(matches!(hierarchy().open(&path), Err(Error::Own(_))), "{path}");
        hierarchy().attach_point(&path).unwrap();
    }
    assert_eq!(
        hierarchy().glob(&Pattern::new(&hierarchy(), &own).unwrap()).paths,
        Vec::<PathBuf>::new()
    );
}

#[test]
fn a_cgroup_namespace_is_refused_by_name() {
    if env::var_os(INSIDE).is_some() {
        return assert!(Hierarchy::find().unwrap_err().to_string().contains("--cgroupns=host"));
    }
    let made = TestCgroup::new("own");
    let mut unshare = made.command("unshare");
    unshare.arg("--cgroup");
    run_inside(unshare, &made, "a_cgroup_namespace_is_refused_by_name");
}

#[test]
fn freezing_and_killing_reach_child_cgroups() {
    let made = TestCgroup::new("a");
    let cgroup = hierarchy().open(made.path()).unwrap();
    assert_eq!(cgroup.state(), RunState::Stopped);
    let (mut first, mut second) = (made.start(&["sleep", "900"]), made.start(&["sleep", "900"]));
    fs::create_dir_all(format!("{}/child/below", made.path())).unwrap();
    fs::write(format!("{}/child/below/cgroup.procs", made.path()), second.pid().to_string())
        .unwrap();
    assert_eq!(cgroup.pids(), [first.pid().min(second.pid()), first.pid().max(second.pid())]);

    cgroup.freeze().unwrap();
    wait_until("the freeze", || cgroup.state() == RunState::Paused);
    cgroup.thaw().unwrap();
    wait_until("the thaw", || cgroup.state() == RunState::Running);
    cgroup.kill().unwrap();
    assert_eq!([first.wait().code, second.wait().code], [Output::KILLED; 2]);
    assert!(!cgroup.populated() && cgroup.exists());
}

#[test]
fn a_namesake_and_a_neighbour_are_left_alone() {
    let (made, other) = (TestCgroup::new("a"), TestCgroup::new("b"));
    let old = hierarchy().open(made.path()).unwrap();
    fs::remove_dir(made.path()).unwrap();
    fs::create_dir(made.path()).unwrap();
    let (mut member, mut neighbour) =
        (made.start(&["sleep", "900"]), other.start(&["sleep", "900"]));

    assert!(matches!((old.freeze(), old.kill()), (Err(Error::Missing(_)), Err(Error::Missing(_)))));
    assert!(!old.signal(member.pid(), Signal::KILL).unwrap());
    assert_eq!((old.exists(), old.state(), old.pids().len()), (false, RunState::Stopped, 0));

    let new = hierarchy().open(made.path()).unwrap();
    assert!(!new.signal(neighbour.pid(), Signal::KILL).unwrap());
    assert!(new.signal(member.pid(), Signal::TERM).unwrap());
    assert_eq!(member.wait().code, 128 + libc::SIGTERM);
    assert!(neighbour.is_running());
}

#[test]
fn searches_give_the_outermost_matches() {
    let made = TestCgroup::new("a");
    let (top, id) = (made.relative_path(), "ab".repeat(32));
    let nested = format!("docker-{id}.scope/docker/{}", "cd".repeat(32));
    for below in [&nested, &format!("libpod-conmon-{id}.scope"), "job-1/job-2", r"x/job\x2d3"] {
        fs::create_dir_all(format!("{}/{below}", made.path())).unwrap();
    }
    let ours = |paths: Vec<PathBuf>| -> Vec<String> {
        paths
            .iter()
            .filter_map(|path| Some(path.strip_prefix(&top).ok()?.to_str()?.into()))
            .collect()
    };
    assert_eq!(ours(hierarchy().containers().paths), [format!("docker-{id}.scope")]);
    let glob = |pattern: String| {
        ours(hierarchy().glob(&Pattern::new(&hierarchy(), &pattern).unwrap()).paths)
    };
    assert_eq!(glob(format!("{top}/job*")), ["job-1"]);
    assert_eq!(glob(format!("{}/**/job*", made.path())), ["job-1", r"x/job\x2d3"]);
    assert_eq!(glob(format!(r"{top}/x/job\x2d3")), [r"x/job\x2d3"]);
    for bad in ["/", "/a/../b", "/a/[x"] {
        assert!(Pattern::new(&hierarchy(), bad).is_err(), "{bad}");
    }
}
