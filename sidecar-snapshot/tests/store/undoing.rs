//! Diffs, and undos of unusual trees and mounts.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::mpsc;
use std::thread;

use rustix::fs::{Mode, OFlags};
use sidecar_snapshot::{ChangeKind, Error, Host, Mount, Options, What, Why};

use crate::observe::{assert_same, picture};
use crate::world::{SANDBOX, World, sh};

#[test]
fn a_diff_says_what_changed_and_gives_both_contents() {
    let world = World::new();
    world.sh("mkdir d; echo old | tee d/edited d/gone mode same; ln -s a link");
    let snapshot = world.take();
    world.sh("touch -r d/edited ../time; echo new >d/edited; touch -r ../time d/edited
              rm d/gone; chmod 700 mode; mkfifo pipe; ln -sfn b link");
    let diff = world.store.diff(&snapshot, &world.host, &[]).unwrap();
    let changes: Vec<_> = diff.changes().collect();
    let found: Vec<_> =
        changes.iter().map(|change| (change.inside.to_str().unwrap(), change.kind)).collect();
    let expected = [
        ("/work/d/edited", ChangeKind::Changed(What { content: true, ..What::default() })),
        ("/work/d/gone", ChangeKind::Deleted),
        ("/work/link", ChangeKind::Changed(What { target: true, times: true, ..What::default() })),
        ("/work/mode", ChangeKind::Changed(What { mode: true, ..What::default() })),
        ("/work/pipe", ChangeKind::Created),
    ];
    assert_eq!(found, expected);
    assert_eq!(diff.old_contents(&changes[0], 4), Ok(Some(b"old\n".into())));
    assert_eq!(diff.new_contents(&changes[0], 4), Ok(Some(b"new\n".into())));
    assert_eq!(diff.new_contents(&changes[0], 3), Err(Why::TooLarge));
    assert_eq!(diff.new_contents(&changes[4], 4), Ok(None));
    world.sh("rm d/edited; mkfifo d/edited");
    assert_eq!(diff.new_contents(&changes[0], 4), Err(Why::Changed));
}

#[test]
fn an_undo_of_one_path_makes_its_folders_and_nothing_else() {
    let world = World::new();
    world.sh("mkdir -p a/b; echo 1 | tee a/b/wanted a/b/other a/c");
    let snapshot = world.take();
    world.sh("rm -r a; mkdir ../out; ln -s ../out a; touch junk");
    assert_eq!(world.undo_with(&snapshot, &["a/b/wanted"], Options::default()).restored, 3);
    world.sh("test \"$(find * ../out | sort | xargs)\" = '../out a a/b a/b/wanted junk'");
}

#[test]
fn a_tree_of_5000_levels_is_restored() {
    const DEPTH: usize = 5000;
    let world = World::within("/dev/shm".as_ref());
    let open = |folder: &OwnedFd, name, flags| {
        rustix::fs::openat(folder, name, flags | OFlags::CLOEXEC, Mode::RWXU).unwrap()
    };
    let bottom = |makes: bool| {
        (0..DEPTH).fold(OwnedFd::from(File::open(&world.root).unwrap()), |folder, _| {
            if makes {
                rustix::fs::mkdirat(&folder, "deep", Mode::RWXU).unwrap();
            }
            open(&folder, "deep", OFlags::RDONLY)
        })
    };
    File::from(open(&bottom(true), "f", OFlags::CREATE | OFlags::WRONLY))
        .write_all_at(b"1", 0)
        .unwrap();
    let snapshot = world.take();
    world.sh("mv deep moved");
    let outcome = world.undo(&snapshot);
    assert_eq!((outcome.restored, outcome.removed), (DEPTH as u64 + 1, DEPTH as u64 + 1));
    assert_eq!(
        std::io::read_to_string(File::from(open(&bottom(false), "f", OFlags::RDONLY))).unwrap(),
        "1"
    );
    world.sh("rm -r deep");
}

#[test]
fn a_sparse_terabyte_stays_sparse() {
    let world = World::new();
    world.sh("truncate -s 512G disk; echo data >>disk; truncate -s 1T disk");
    let snapshot = world.take();
    assert_eq!(snapshot.bytes, 4096);
    world.sh("echo boot | dd of=disk conv=notrunc");
    world.undo(&snapshot);
    let (file, mut data) = (File::open(world.root.join("disk")).unwrap(), [0; 4]);
    file.read_exact_at(&mut data, 512 << 30).unwrap();
    let meta = file.metadata().unwrap();
    assert_eq!((&data, meta.len(), meta.blocks()), (b"data", 1 << 40, 8));
}

#[test]
fn a_single_file_is_restored_in_place_unless_it_gained_a_link() {
    let mut world = World::new();
    world.sh("echo 1 >config");
    let path = world.root.join("config");
    world.mounts = vec![Mount { host: path.clone(), inside: "/etc/config".into() }];
    let (before, inode, snapshot) = (picture(&path), path.metadata().unwrap().ino(), world.take());
    world.sh("echo damage >config; chmod 777 config; touch neighbour");
    world.undo(&snapshot);
    assert_eq!((picture(&path), path.metadata().unwrap().ino()), (before, inode));
    world.sh("echo other >neighbour; ln -f neighbour config");
    let failed = world.undo_with(&snapshot, &[], Options::default()).failed;
    assert_eq!(
        (world.named(&failed), world.read("neighbour")),
        (vec![("config", Why::LinkedOutside)], "other\n".into())
    );
}

#[test]
fn a_deleted_root_is_made_again_and_a_linked_one_is_refused() {
    let world = World::new();
    world.sh("echo 1 >f; chown 1:2 .; chmod 2750 .");
    let (before, snapshot) = (world.picture(), world.take());
    sh(&world.base, "rm -r work; mkdir out; ln -s out work");
    let outcome = world.undo_with(&snapshot, &[], Options::default());
    assert_eq!(world.named(&outcome.failed), [("", Why::RootReplaced)]);
    sh(&world.base, "rmdir out; rm work");
    world.stop();
    world.undo(&snapshot);
    assert_same(&world.picture(), &before, "after the undo");
}

#[test]
fn paths_resolve_in_the_hosts_root_and_nested_mounts_are_saved_once() {
    let mut world = World::new();
    world.sh("mkdir sub; echo 1 >sub/f; ln -s /../work ../alias");
    world.host = Host(world.base.clone());
    world.mounts = [("/alias", "/w"), ("/work/sub", "/s")]
        .map(|(host, inside)| Mount { host: host.into(), inside: inside.into() })
        .into();
    let snapshot = world.take();
    assert_eq!((snapshot.mounts[0].host.to_str(), snapshot.files), (Some("/work"), 1));
    world.sh("rm sub/f");
    let change = world.store.diff(&snapshot, &world.host, &[]).unwrap().changes().next().unwrap();
    assert_eq!((change.host, change.inside), ("/work/sub/f".into(), "/s/f".into()));
    assert_eq!(world.undo(&snapshot).restored, 1);
}

#[test]
fn an_undo_keeps_other_undos_and_snapshots_out_of_its_folder_alone() {
    let (world, mut elsewhere) = (World::new(), World::new());
    elsewhere.store = world.store.clone();
    world.sh("echo 1 | tee a b c");
    let snapshot = world.take();
    world.sh("rm a b c");
    let (plan, mut second) = (
        world.plan(&snapshot, &[], Options::default()),
        Some(world.plan(&snapshot, &[], Options::default())),
    );
    let (started, wait) = mpsc::channel();
    let world = &world;
    thread::scope(|scope| {
        let taker = scope.spawn(move || wait.recv().map(|()| world.try_take().unwrap()));
        let watch = |_| {
            let Some(second) = second.take() else { return };
            started.send(()).unwrap();
            assert!(
                world.store.is_undoing(SANDBOX).unwrap()
                    && !world.store.is_undoing("other").unwrap()
            );
            assert!(matches!(second.apply(&world.limits, |_| ()), Err(Error::Busy { .. })));
            elsewhere.take();
        };
        plan.apply(&world.limits, watch).unwrap();
        assert_eq!(taker.join().unwrap().unwrap().files, 3);
    });
}
