//! Damage to the store is named, and never restored.

use std::fs;
use std::os::unix::fs::MetadataExt;

use sidecar_snapshot::{Error, Options, Store, Why};

use crate::world::World;

#[test]
fn a_corrupt_object_is_named_and_the_rest_is_restored() {
    let world = World::new();
    world.sh("echo first >a; echo second >b; echo third >c");
    let snapshot = world.take();
    world.sh(
        "sed -i 's/second/sekond/; s/third/thirt/' ../store/packs/*; rm a c; echo now >b; mkdir c",
    );
    let outcome = world.undo_with(&snapshot, &[], Options::default());
    assert_eq!(world.named(&outcome.failed), [("b", Why::Corrupt), ("c", Why::Corrupt)]);
    world.sh("test $(cat a) = first -a $(cat b) = now -a -d c");
}

#[test]
fn a_new_snapshot_does_not_lean_on_a_bad_pack() {
    for damage in ["rm $pack", "truncate -s 3 $pack", "sed -i s/a/b/ $pack"] {
        let world = World::new();
        world.sh("echo aaa >a; echo bbb >b");
        let first = world.take();
        world.sh(&format!("pack=$(echo ../store/packs/*); {damage}; rm a"));
        let diff = world.store.diff(&first, &world.host, &[]).unwrap();
        assert_eq!(diff.old_contents(&diff.changes().next().unwrap(), 100), Err(Why::Corrupt));
        assert_eq!(world.take().bytes_added, 4, "{damage}");
    }
}

#[test]
fn no_damaged_byte_of_a_manifest_goes_unnoticed_or_does_harm() {
    let world = World::within("/dev/shm".as_ref());
    world.sh("echo 1 >f");
    let (snapshot, path) = (world.take(), world.stored("snapshots").remove(0));
    let whole = fs::read(&path).unwrap();
    world.sh("rm f");
    for index in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[index] ^= 0x81;
        for bytes in [&flipped, &whole[..index]] {
            fs::write(&path, bytes).unwrap();
            world.prune_to(&[&snapshot][..]);
            match world.store.diff(&snapshot, &world.host, &[]) {
                // Only the summary for pruning is damaged.
                Ok(diff) => assert_eq!(
                    diff.old_contents(&diff.changes().next().unwrap(), 9),
                    Ok(Some(b"1\n".into()))
                ),
                Err(error) => assert!(
                    matches!(error, Error::Damaged { .. } | Error::Missing { .. }),
                    "{error}"
                ),
            }
            fs::write(world.base.join(format!("store/packs/{}.0", snapshot.id)), "1\n").unwrap();
        }
    }
}

#[test]
fn a_damaged_manifest_is_listed_passed_over_and_pruned() {
    let world = World::new();
    world.sh("echo 1 >f");
    let first = world.take();
    fs::write(&world.stored("snapshots")[0], "rubbish").unwrap();
    let second = world.take();
    let list = world.store.list().unwrap();
    assert_eq!(
        (&list.unreadable[0].0, list.snapshots.len(), second.bytes_added),
        (&first.id, 1, 2)
    );
    assert_eq!(world.prune_to(&[&second]).damaged, [first.id]);
}

#[test]
fn the_store_is_private_and_refuses_a_newer_version() {
    let world = World::new();
    world.sh("echo 1 >f");
    let snapshot = world.take();
    world.sh("echo 2 >f");
    world.stop();
    world.undo(&snapshot);
    let store = world.base.join("store");
    for path in crate::observe::paths(&store).iter().filter(|path| !path.is_symlink()) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
    fs::write(store.join("version"), "2\n").unwrap();
    assert!(matches!(Store::open(store), Err(Error::Version { found: 2, .. })));
}
