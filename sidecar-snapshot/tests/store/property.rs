//! Random trees and random damage. `SNAPSHOT_SEEDS=100..5000` tries other seeds.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fastrand::Rng;
use sidecar_snapshot::Options;

use crate::observe::{assert_same, paths, picture};
use crate::random::Vandal;
use crate::world::{World, sh};

#[test]
fn undo_restores_random_trees_exactly_and_touches_nothing_outside() {
    let seeds = std::env::var("SNAPSHOT_SEEDS").unwrap_or("0..40".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(check);
}

fn check(seed: u64) {
    let world = World::new();
    sh(
        &world.base,
        "mkdir -p out/folder/a; echo 1 >out/target; echo 2 >out/shared; echo 3 >out/folder/b",
    );
    let outside = world.base.join("out");
    let mut vandal = Vandal { rng: Rng::with_seed(seed), root: &world.root, outside: &outside };
    vandal.change(60);
    if seed.is_multiple_of(3) {
        // The snapshot under test then shares objects with one that is pruned.
        world.take();
        vandal.change(20);
    }
    let before = world.picture();
    let snapshot = if seed.is_multiple_of(2) { world.take() } else { world.try_take().unwrap() };
    assert_eq!(snapshot.unsaved.first, [], "seed {seed}");
    world.prune_to(&[&snapshot]);
    assert!(world.plan(&snapshot, &[], Options::default()).is_empty(), "seed {seed}");

    vandal.change(40);
    if !seed.is_multiple_of(5) {
        world.stop();
    }
    let (damaged, untouched) = (world.picture(), (picture(&outside), ctimes(&outside)));
    let mut undos = Vec::new();
    if seed % 4 < 2 {
        let all: Vec<_> = before.keys().chain(damaged.keys()).collect();
        let path = world.root.join(vandal.rng.choice(all).unwrap());
        let plan = world.store.plan(&snapshot, &world.host, &[path], Options::default()).unwrap();
        undos.push(plan.apply(&world.limits, |_| ()).unwrap());
    }
    undos.push(world.undo_with(&snapshot, &[], Options::default()));
    for outcome in &undos {
        assert_eq!((&outcome.failed.first, &outcome.left.first), (&vec![], &vec![]), "seed {seed}");
    }
    assert_same(&world.picture(), &before, &format!("seed {seed}, after the undo"));
    assert!(world.plan(&snapshot, &[], Options::default()).is_empty(), "seed {seed}");

    for saved in undos.iter().rev().filter_map(|outcome| outcome.saved.as_ref()) {
        let outcome = world.undo_with(saved, &[], Options::default());
        assert_eq!((outcome.failed.first, outcome.left.first), (vec![], vec![]), "seed {seed}");
    }
    assert_same(&world.picture(), &damaged, &format!("seed {seed}, after undoing the undo"));
    assert_eq!((picture(&outside), ctimes(&outside)), untouched, "seed {seed}");
}

/// Removing a link to `shared` from the mount gives it a new ctime. Nothing else may get one.
fn ctimes(outside: &Path) -> Vec<(i64, i64)> {
    let others =
        paths(outside).into_iter().filter(|path| !path.as_os_str().as_bytes().ends_with(b"shared"));
    others
        .map(|path| path.metadata().unwrap())
        .map(|meta| (meta.ctime(), meta.ctime_nsec()))
        .collect()
}
