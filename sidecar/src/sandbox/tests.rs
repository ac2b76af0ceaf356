//! Hosts that a test cannot be on, as folders that hold the kernel's files.

use std::fs;
use std::time::Duration;

use tempfile::TempDir;

use super::*;

struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        tree.write(&[("cgroup.procs", "")]);
        tree
    }

    fn write(&self, files: &[(&str, &str)]) {
        for (name, text) in files {
            let path = self.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }

    fn mounted(&self, root: &str, flags: &str, kind: &str) -> String {
        format!("30 20 0:26 {root} {} {flags} shared:4 - {kind} none rw\n", self.0.path().display())
    }

    fn sampler(&self, path: &str) -> Sampler {
        let hierarchy = Hierarchy::from_mounts(&self.mounted("/", "rw", "cgroup2"), false).unwrap();
        Sampler::new(hierarchy.open(path).unwrap())
    }
}

#[test]
fn a_host_that_cannot_be_watched_is_named_for_what_it_is() {
    let tree = Tree::new();
    let find = |mountinfo: String, namespace| Hierarchy::from_mounts(&mountinfo, namespace);
    let (whole, read_only) =
        (tree.mounted("/", "rw", "cgroup2"), tree.mounted("/", "ro", "cgroup2"));
    assert!(!find(whole.clone(), false).unwrap().is_hybrid());
    assert!(matches!(find(tree.mounted("/", "rw", "cgroup"), false), Err(Error::NoTree)));
    assert!(matches!(
        find(whole.clone() + &tree.mounted("/", "rw", "tmpfs"), false),
        Err(Error::NoTree)
    ));
    assert!(matches!(find(whole.clone() + &read_only, false), Err(Error::ReadOnly(_))));
    assert!(matches!(find(tree.mounted("/a", "rw", "cgroup2"), false), Err(Error::Subtree(_))));
    assert!(matches!(find(tree.mounted("/../..", "rw", "cgroup2"), true), Err(Error::Namespace)));
    tree.write(&[("cgroup.events", "populated 1\n")]);
    assert!(matches!(find(whole, true), Err(Error::Namespace)));
}

#[test]
fn pure_v2_is_read_from_the_controllers_with_the_tightest_limit_above() {
    let tree = Tree::new();
    tree.write(&[
        ("pod/memory.max", "1000000\n"),
        ("pod/pids.max", "max\n"),
        ("pod/a/cgroup.events", "populated 1\nfrozen 0\n"),
        ("pod/a/cpu.stat", "usage_usec 1500\nuser_usec 1000\n"),
        (
            "pod/a/memory.stat",
            "anon 4096\nfile 900000\nkernel 300\nshmem 1000\nfile_dirty 50\nslab_reclaimable 200\n",
        ),
        ("pod/a/memory.max", "2000000\n"),
        ("pod/a/pids.current", "7\n"),
        ("pod/a/pids.max", "64\n"),
        ("pod/a/io.stat", "4095:0 rbytes=10 wbytes=200 rios=1 wios=1 dbytes=0 dios=0\n"),
    ]);
    let mut sampler = tree.sampler("/pod/a");
    let first = sampler.sample(&Host::default());
    assert_eq!(
        (first.cpu, first.memory, first.tasks),
        (Some(Duration::from_micros(1500)), Some(5196), Some(7))
    );
    assert_eq!((first.disk_read, first.disk_written), (Some(10), Some(250)));
    assert_eq!((first.room.memory_limit, first.room.task_limit), (Some(1_000_000), Some(64)));

    // A dirty file that is deleted never reaches the disk.
    tree.write(&[("pod/a/memory.stat", "anon 8192\nfile_dirty 0\n"), ("pod/memory.max", "max\n")]);
    let second = sampler.sample(&Host::default());
    assert_eq!((second.memory, second.disk_written), (Some(8192), Some(250)));
    assert_eq!(second.room.memory_limit, Some(2_000_000));
}

#[test]
fn what_cannot_be_read_is_absent_and_not_zero() {
    let tree = Tree::new();
    tree.write(&[("a/cgroup.events", "populated 1\n"), ("a/cgroup.procs", "0\n")]);
    let sample = tree.sampler("a").sample(&Host::default());
    assert_eq!(sample, sidecar_core::model::Resources::default());
}

#[test]
fn the_cpu_quota_is_the_tightest_on_the_cgroup_or_above_it() {
    let tree = Tree::new();
    tree.write(&[
        ("pod/cpu.max", "25000 100000\n"),
        ("pod/a/cgroup.events", "populated 1\n"),
        ("pod/a/cpu.max", "5000 10000\n"),
    ]);
    let mut sampler = tree.sampler("/pod/a");
    assert_eq!(sampler.sample(&Host::default()).room.cpu_quota, Some(0.25));
    tree.write(&[("pod/cpu.max", "max 100000\n")]);
    assert_eq!(sampler.sample(&Host::default()).room.cpu_quota, Some(0.5));
    tree.write(&[("pod/a/cpu.max", "max 100000\n")]);
    assert_eq!(sampler.sample(&Host::default()).room.cpu_quota, None);
}

/// ZFS charges a write to its process, and not to its cgroup. The process and its write are real.
#[test]
fn writes_count_where_io_stat_stays_empty_or_lists_only_reads() {
    for io_stat in ["", "8:0 rbytes=4096 wbytes=0 rios=1 wios=0\n"] {
        let (tree, pid) = (Tree::new(), std::process::id().to_string());
        tree.write(&[
            ("a/cgroup.events", "populated 1\n"),
            ("a/cgroup.procs", &pid),
            ("a/memory.stat", "anon 4096\nfile_dirty 0\n"),
            ("a/io.stat", io_stat),
        ]);
        let mut sampler = tree.sampler("a");
        let before = sampler.sample(&Host::default()).disk_written.unwrap();
        // The temporary folder need not be on a disk.
        let file = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
        fs::write(file.path(), vec![1; 1 << 20]).unwrap();
        assert!(sampler.sample(&Host::default()).disk_written.unwrap() >= before + (1 << 20));
    }
}
