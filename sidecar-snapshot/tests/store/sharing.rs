//! Later snapshots copy only what changed.

use crate::observe::assert_same;
use crate::world::World;

#[test]
fn only_new_contents_are_added() {
    let world = World::new();
    world.sh("for f in a b c; do head -c 5000 /dev/urandom >$f; done; cp a copy");
    assert_eq!(world.take().bytes_added, 15_000);
    assert_eq!(world.take().bytes_added, 0);
    world.sh("mv a renamed; touch b; echo >>c");
    let snapshot = world.take();
    assert_eq!((snapshot.bytes, snapshot.bytes_added), (20_001, 5001));
}

#[test]
fn a_forged_time_does_not_hide_a_change() {
    let world = World::new();
    world.sh("echo 1 >f; touch -d 2020-01-01 f");
    world.take();
    world.sh("echo 2 >f; touch -d 2020-01-01 f");
    let (before, snapshot) = (world.picture(), world.take());
    world.sh("echo 3 >f; touch -d 2020-01-01 f");
    world.undo(&snapshot);
    assert_same(&world.picture(), &before, "after the undo");
}

#[test]
fn a_write_through_a_mapping_on_tmpfs_is_seen() {
    let world = World::within("/dev/shm".as_ref());
    world.sh("echo 1 >f");
    let snapshot = world.take();
    // The read maps the page as writable, so the write does not fault and no time is stamped.
    world.sh(
        "python3 -c \"import mmap; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] += 1\"",
    );
    assert_eq!(world.read("f"), "2\n");
    world.undo(&snapshot);
    assert_eq!(world.read("f"), "1\n");
}
