//! Pruning gives room back, and keeps what is needed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use sidecar_snapshot::{Error, Options};

use crate::observe::assert_same;
use crate::world::{MIB, World};

#[test]
fn room_comes_back_from_a_pack_that_is_still_shared() {
    let world = World::new();
    world.sh("for f in a b c; do head -c 900K /dev/urandom >$f; done");
    let first = world.take();
    world.sh("rm a c");
    let (before, second) = (world.picture(), world.take());
    let pruned = world.prune_to(&[&second]);
    assert_eq!(pruned.dropped, [first]);
    assert!(pruned.size < MIB && pruned.freed > MIB, "{pruned:?}");
    world.sh("rm b");
    world.stop();
    world.undo(&second);
    assert_same(&world.picture(), &before, "after the undo");
    assert_eq!(world.prune_to(&[]).size, 0);
}

#[test]
fn the_expired_go_and_then_the_oldest_until_the_store_fits() {
    let world = World::new();
    let snapshots = [(); 4].map(|()| {
        world.sh("head -c 1M /dev/urandom >f");
        world.take()
    });
    let prune = |max_store, max_age, keep_free| {
        let pruned = world.store.prune(max_store, max_age, keep_free, snapshots[2].time, |_| false);
        pruned.unwrap().dropped
    };
    assert_eq!(prune(u64::MAX, Duration::MAX, 0), []);
    assert_eq!(
        prune(u64::MAX, snapshots[2].time.duration_since(snapshots[1].time).unwrap(), 0),
        snapshots[..1]
    );
    assert_eq!(prune(3 * MIB, Duration::MAX, 0), snapshots[1..2]);
    assert_eq!(prune(u64::MAX, Duration::MAX, u64::MAX), snapshots[2..]);
    assert!(matches!(
        world.store.diff(&snapshots[0], &world.host, &[]),
        Err(Error::Missing { .. })
    ));
}

#[test]
fn a_prune_at_any_stage_of_an_undo_takes_nothing_that_it_needs() {
    let world = World::new();
    world.sh("echo 1 >a");
    let (before, snapshot) = (world.picture(), world.take());
    world.sh("rm a; head -c 2M /dev/urandom | tee b >c; echo >>c");
    let damaged = world.picture();
    let prune = |_| {
        let keep = |other: &sidecar_snapshot::Snapshot| other.id != snapshot.id;
        assert_eq!(
            world.store.prune(0, Duration::ZERO, 0, SystemTime::now(), keep).unwrap().dropped,
            []
        );
    };
    let outcome =
        world.plan(&snapshot, &[], Options::default()).apply(&world.limits, prune).unwrap();
    assert_same(&world.picture(), &before, "after the undo");
    world.undo(&outcome.saved.unwrap());
    assert_same(&world.picture(), &damaged, "after undoing the undo");
}

#[test]
fn snapshots_beside_a_busy_pruner_are_whole() {
    let world = World::new();
    world.sh("head -c 100K /dev/urandom >shared");
    let is_done = AtomicBool::new(false);
    let prune_all_but_the_latest = || {
        while !is_done.load(Ordering::Relaxed) {
            let latest = world.store.list().unwrap().snapshots.pop().map(|latest| latest.time);
            let keep = |snapshot: &sidecar_snapshot::Snapshot| Some(snapshot.time) >= latest;
            world.store.prune(0, Duration::MAX, 0, SystemTime::now(), keep).unwrap();
        }
    };
    let take_and_read = || {
        for _ in 0..10 {
            world.sh("head -c 100K /dev/urandom >own");
            let snapshot = world.take();
            world.sh("mv own shared ..");
            let diff = world.store.diff(&snapshot, &world.host, &[]).unwrap();
            let contents =
                diff.changes().filter_map(|change| diff.old_contents(&change, MIB).unwrap());
            assert_eq!(contents.map(|bytes| bytes.len()).collect::<Vec<_>>(), [100 << 10; 2]);
            world.sh("mv ../shared .");
        }
    };
    thread::scope(|scope| {
        scope.spawn(prune_all_but_the_latest);
        let result = scope.spawn(take_and_read).join();
        is_done.store(true, Ordering::Relaxed);
        result.unwrap();
    });
}
