//! What is left out of a snapshot is named at once, and never touched.

use std::time::SystemTime;

use sidecar_snapshot::{Error, Options, Why};

use crate::world::{MIB, World, let_the_clock_tick};

const WITHOUT_SAVING: Options = Options { include_later: false, without_saving: true };

#[test]
fn the_size_limit_cuts_regenerable_and_huge_files_first() {
    let mut world = World::new();
    world.sh("mkdir -p .git node_modules src; head -c 3M /dev/urandom >.git/pack; head -c 2M /dev/urandom >a.iso
              head -c 900K /dev/urandom >node_modules/m; head -c 900K /dev/urandom >src/main");
    world.limits.max_size = 4 * MIB;
    let snapshot = world.take();
    assert_eq!(
        world.named(&snapshot.unsaved),
        [("a.iso", Why::SnapshotFull), ("node_modules/m", Why::SnapshotFull)]
    );
    assert_eq!(snapshot.unsaved.bytes, 2 * MIB + (900 << 10));
    world.limits.max_store = world.store.size().unwrap() + MIB + MIB / 2;
    world.limits.max_size = 100 * MIB;
    assert_eq!(world.named(&world.take().unsaved), [("a.iso", Why::StoreFull)]);
}

#[test]
fn what_was_not_saved_is_never_destroyed_even_when_moved() {
    let mut world = World::new();
    world.sh("mkdir cache; echo 1 | tee cache/a cache/b saved; head -c 2000 /dev/urandom | tee big moved still");
    (world.limits.max_file_size, world.limits.exclude) =
        (Some(1000), vec!["/cache/".into(), "*.log".into()]);
    let snapshot = world.take();
    assert_eq!((snapshot.unsaved.count, snapshot.excluded), (3, 1));
    world.sh("echo 2 >>big; mv moved saved; mv cache/a a; mkdir new; echo 3 | tee new/x.log new/junk cache/c");
    let left = world.undo_with(&snapshot, &[], WITHOUT_SAVING).left;
    let expected = [
        ("new", Why::HoldsKept),
        ("a", Why::MovedUnsaved),
        ("big", Why::TooLarge),
        ("cache", Why::Excluded),
        ("moved", Why::TooLarge),
        ("new/x.log", Why::Excluded),
        ("saved", Why::MovedUnsaved),
    ];
    assert_eq!(world.named(&left), expected);
    world.sh("cmp saved still; test -f a -a -f cache/c -a -f new/x.log -a ! -e new/junk");
}

#[test]
fn nothing_is_removed_from_a_folder_that_was_not_listed_whole() {
    let mut world = World::new();
    world.sh("mkdir .git many; echo 1 >.git/HEAD; cd many; touch $(seq 30)");
    world.limits.max_files = 10;
    let snapshot = world.take();
    assert_eq!(
        (snapshot.files, world.named(&snapshot.unsaved)),
        (8, vec![("many", Why::TooManyFiles)])
    );
    world.sh("rm -r .git; touch many/new");
    assert_eq!(world.undo(&snapshot).removed, 0);
    assert!(world.has(".git/HEAD"));
}

#[test]
fn what_changed_after_the_release_is_not_saved() {
    let world = World::new();
    world.sh("mkdir calm busy; echo 1 | tee calm/a calm/b busy/c");
    let_the_clock_tick();
    world.released.set(SystemTime::now());
    world.sh("echo 2 | tee calm/b busy/new");
    let snapshot = world.take();
    assert!(snapshot.late);
    assert_eq!(
        world.named(&snapshot.unsaved),
        ["busy", "busy/new", "calm/b"].map(|name| (name, Why::Late))
    );
    world.sh("rm calm/a busy/c; echo 3 | tee calm/b busy/newer");
    world.undo(&snapshot);
    assert_eq!(
        ["calm/a", "busy/c", "calm/b", "busy/newer"].map(|name| world.read(name)).concat(),
        "1\n1\n3\n3\n"
    );
}

#[test]
fn hidden_folders_and_the_store_are_never_listed_or_touched() {
    let mut world = World::new();
    world.sh("mkdir state; echo 1 >state/key; ln -s state alias");
    world.mounts[0].host = world.base.clone();
    world.limits.hide = vec![world.root.join("alias")];
    let snapshot = world.take();
    assert_eq!((snapshot.files, snapshot.unsaved.count, snapshot.excluded), (1, 0, 0));
    world.sh("echo 2 | tee state/key state/log");
    let plan = world.plan(&snapshot, &[], Options::default());
    assert!(plan.is_empty() && plan.left().next().is_none());
    world.sh("mkdir state/inner; echo 3 >state/inner/f");
    world.mounts[0].host = world.root.join("state/inner");
    assert_eq!(world.take().files, 0);
}

#[test]
fn what_an_undo_cannot_save_is_kept_unless_told_otherwise() {
    let mut world = World::new();
    world.sh("echo 1 | tee a b");
    world.limits.max_file_size = Some(1000);
    let snapshot = world.take();
    world.sh("head -c 2000 /dev/urandom | tee a junk; rm b");
    let outcome = world.undo_with(&snapshot, &[], Options::default());
    assert_eq!(world.named(&outcome.failed), [("a", Why::TooLarge), ("junk", Why::TooLarge)]);
    assert!(outcome.not_saved == 2 && world.has("b") && world.has("junk"));
    world.undo_with(&snapshot, &[], WITHOUT_SAVING);
    assert!(world.read("a") == "1\n" && !world.has("junk"));
}

#[test]
fn bad_patterns_paths_and_mounts_are_named() {
    let mut world = World::new();
    let snapshot = world.take();
    for path in [world.base.join("elsewhere"), world.root.join("../store"), "work".into()] {
        assert!(matches!(
            world.store.diff(&snapshot, &world.host, &[path]),
            Err(Error::Outside { .. })
        ));
    }
    world.mounts[0].host.push("missing");
    assert_eq!(world.named(&world.take().unsaved), [("missing", Why::Os(2))]);
    world.limits.exclude = vec!["[z-a]".into()];
    assert!(matches!(world.try_take(), Err(Error::Pattern(_))));
}
