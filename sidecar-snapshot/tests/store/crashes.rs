//! SIGKILL just before each system call that changes anything, in turn. strace delivers it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use sidecar_snapshot::{Options, Reason, Why};

use crate::observe::assert_same;
use crate::world::{World, folder_from_parent, rerun};

const TREE: &str = "mkdir -p gone/sub swapped; echo 1 >gone/sub/f; echo 2 >edited; ln edited twin; echo 3 >mode
                    echo 4 >file; ln -s edited link; chown 1:1 gone mode; echo 5 >../single; chmod 4755 mode";
const DAMAGE: &str =
    "rm -r gone swapped file link; ln -s .. swapped; mkdir file; echo 6 >file/new; echo 7 >edited
                      ln edited third; chown 2:2 mode .; echo 8 >../single";

const CALLS: [&str; 17] = [
    "write",
    "pwrite64",
    "ftruncate",
    "fsync",
    "flock",
    "rename",
    "renameat",
    "renameat2",
    "unlink",
    "unlinkat",
    "mkdirat",
    "symlinkat",
    "linkat",
    "fchownat",
    "fchmodat",
    "utimensat",
    "fallocate",
];

/// Also has a single file mounted. It is in memory, where thousands of syncs cost nothing.
fn world(base: Option<&Path>) -> World {
    let mut world = base.map_or_else(|| World::within(Path::new("/dev/shm")), World::at);
    world.mounts.push(sidecar_snapshot::Mount {
        host: world.base.join("single"),
        inside: "/single".into(),
    });
    world
}

/// The undo that is to be killed, in the world that the parent has prepared.
fn undo_as_child(base: &Path) {
    let world = world(Some(base));
    world.undo(&world.store.list().unwrap().snapshots[0]);
}

/// For each call and each time that it is made: prepares a world, kills the child there, and checks what is left.
fn kill_at<T>(
    calls: &[&str],
    prepare: impl Fn(&World) -> T,
    check: impl Fn(&World, T, &str),
) -> usize {
    let mut kills = 0;
    for call in calls {
        for nth in 1.. {
            let world = world(None);
            let prepared = prepare(&world);
            let (trace, inject) =
                (format!("--trace={call}"), format!("--inject={call}:signal=KILL:when={nth}"));
            let output = rerun(&["strace", "-f", "-o/dev/null", &trace, &inject], &world.base)
                .output()
                .unwrap();
            if output.status.success() {
                break;
            }
            assert_eq!(output.status.signal(), Some(9), "{output:?}");
            kills += 1;
            check(&world, prepared, &format!("killed at {call} {nth}"));
        }
    }
    kills
}

#[test]
fn a_killed_undo_loses_nothing_and_a_second_try_completes() {
    if let Some(base) = folder_from_parent() {
        return undo_as_child(&base);
    }
    let state = |world: &World| {
        let mut picture = world.picture();
        picture.insert(
            "../single".into(),
            format!("{:?}", crate::observe::picture(&world.base.join("single"))),
        );
        picture
    };
    let prepare = |world: &World| {
        world.sh(TREE);
        let (before, snapshot) = (state(world), world.try_take().unwrap());
        world.sh(DAMAGE);
        world.stop();
        (before, snapshot, state(world))
    };
    let kills = kill_at(&CALLS, prepare, |world, (before, snapshot, damaged), when| {
        assert!(!world.store.is_undoing(&snapshot.owner.id).unwrap());
        assert_eq!(world.undo(&snapshot).left.first, [], "{when}");
        assert_same(&state(world), &before, when);
        let saved = world.store.list().unwrap().snapshots;
        let first = saved.iter().find(|saved| saved.reason == Reason::Undo).unwrap();
        world.prune_to(&[first]);
        assert_eq!(world.undo(first).left.first, [], "{when}");
        assert_same(&state(world), &damaged, when);
    });
    assert!(kills > 80, "only {kills} kills");
}

#[test]
fn a_second_try_completes_an_undo_that_began_right_after_a_write() {
    if let Some(base) = folder_from_parent() {
        return undo_as_child(&base);
    }
    let prepare = |world: &World| {
        world.sh("echo 1 | tee a ../single; ln a b");
        let snapshot = world.try_take().unwrap();
        // A time without a fraction is in doubt for two seconds, and not for a moment.
        world.sh("echo 2 >a; touch -d @$(($(date +%s) - 1)) a");
        world.stop();
        snapshot
    };
    let kills = kill_at(&["pwrite64"], prepare, |world, snapshot, when| {
        assert_eq!(world.undo(&snapshot).left.first, [], "{when}");
        assert_eq!([world.read("a"), world.read("b")], ["1\n", "1\n"], "{when}");
    });
    assert!(kills > 5, "only {kills} kills");
}

#[test]
fn a_killed_snapshot_or_prune_leaves_whole_snapshots_and_no_litter() {
    if let Some(base) = folder_from_parent() {
        let world = world(Some(&base));
        world.prune_to(&[&world.try_take().unwrap()]);
        return;
    }
    let prepare = |world: &World| {
        world.sh(&format!("{TREE}; head -c 20000 /dev/urandom >dropped"));
        let first = (world.try_take().unwrap(), world.picture());
        world.sh("rm dropped; head -c 1500000 /dev/urandom >large");
        (first, world.picture())
    };
    let kills = kill_at(&CALLS, prepare, |world, ((first, older), newer), when| {
        assert_same(&world.picture(), &newer, when);
        let again = world.try_take().unwrap();
        assert_eq!(again.unsaved.count, 0);
        let list = world.store.list().unwrap();
        assert!(list.unreadable.is_empty(), "{when}");
        world.prune_to(&list.snapshots.iter().collect::<Vec<_>>());
        for snapshot in list.snapshots {
            world.sh("rm -r *");
            let outcome = world.undo_with(&snapshot, &[], Options::default());
            assert_eq!(outcome.failed.first, [], "{when}");
            assert_same(&world.picture(), if snapshot == first { &older } else { &newer }, when);
        }
        assert_eq!(world.prune_to(&[]).size, 0, "{when}");
        assert!(world.stored("work").is_empty(), "{when}");
    });
    assert!(kills > 20, "only {kills} kills");
}

#[test]
fn edits_after_a_killed_undo_are_not_taken_for_its_work() {
    if let Some(base) = folder_from_parent() {
        return undo_as_child(&base);
    }
    let prepare = |world: &World| {
        world.sh("echo 1 | tee a b ../single");
        let snapshot = world.try_take().unwrap();
        world.sh("echo 2 >a; rm b");
        world.stop();
        snapshot
    };
    let kills =
        kill_at(&["pwrite64", "renameat", "renameat2"], prepare, |world, snapshot, when| {
            world.sh("echo mine | tee a b");
            let left = world.undo(&snapshot).left;
            assert_eq!(world.named(&left), [("a", Why::Later), ("b", Why::Later)], "{when}");
            assert_eq!(world.picture().len(), 3, "{when}");
        });
    assert!(kills > 10, "only {kills} kills");
}
