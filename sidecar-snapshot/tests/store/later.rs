//! Changes that someone else made after the sandbox stopped.

use std::fs;
use std::time::{Duration, SystemTime};

use sidecar_snapshot::{Options, Snapshot, StopMark, Why};

use crate::observe::assert_same;
use crate::world::{SANDBOX, World, let_the_clock_tick};

fn stopped(tree: &str, damage: &str) -> (World, Snapshot) {
    let world = World::new();
    world.sh(tree);
    let snapshot = world.take();
    world.sh(damage);
    world.stop();
    (world, snapshot)
}

fn lose_the_listing(world: &World) {
    let listings = world.stored("stops").into_iter().filter(|path| !path.is_symlink());
    listings.for_each(|path| fs::remove_file(path).unwrap());
    let_the_clock_tick();
}

#[test]
fn later_changes_are_named_and_left_unless_included() {
    let world = World::new();
    world.sh("for f in edited deleted both damaged; do echo old >$f; done");
    let (before, snapshot) = (world.picture(), world.take());
    world.sh("echo bad >both; rm damaged; mkdir made; echo bad >made/junk; chmod 777 .");
    world.stop();
    world.sh("echo mine >edited; echo mine >both; rm deleted; echo mine >made/notes");
    let outcome = world.undo(&snapshot);
    let later = |name| (name, Why::Later);
    let left = [
        later("both"),
        later("deleted"),
        later("edited"),
        ("made", Why::HoldsKept),
        later("made/notes"),
    ];
    assert_eq!(world.named(&outcome.left), left);
    world.sh("test $(cat both edited made/notes | uniq) = mine; test $(stat -c %a .) != 777");
    assert!(world.has("damaged") && !world.has("deleted") && !world.has("made/junk"));
    assert!(world.plan(&snapshot, &[], Options::default()).is_empty());

    world.undo_with(&snapshot, &[], Options { include_later: true, ..Options::default() });
    assert_same(&world.picture(), &before, "with later changes");
}

#[test]
fn a_folder_that_someone_renamed_later_keeps_its_files() {
    for has_listing in [true, false] {
        let (world, snapshot) = stopped("mkdir -p a/sub; echo 1 >a/sub/f", "echo 2 >a/sub/g");
        if !has_listing {
            lose_the_listing(&world);
        }
        world.sh("mv a b");
        world.undo(&snapshot);
        assert!(world.has("b/sub/f") && world.has("b/sub/g"));
        assert_eq!(world.has("a"), !has_listing);
    }
}

#[test]
fn without_a_listing_the_time_still_protects_edits() {
    let (world, snapshot) = stopped("echo 1 >a; echo 1 >b", "rm a; echo 2 >junk");
    lose_the_listing(&world);
    world.sh("echo mine >b");
    assert_eq!(world.plan(&snapshot, &[], Options::default()).diff().stop, StopMark::TimeOnly);
    assert_eq!(world.named(&world.undo(&snapshot).left), [("b", Why::Later)]);
    assert!(world.has("a") && !world.has("junk"));
}

#[test]
fn what_someone_does_to_restored_files_is_theirs() {
    let (world, snapshot) = stopped("echo 1 >a; echo 1 >b", "rm a b");
    let saved = world.undo(&snapshot).saved.unwrap();
    world.sh("echo mine >a; rm b");
    assert_eq!(world.named(&world.undo(&snapshot).left), [("a", Why::Later), ("b", Why::Later)]);
    assert_eq!(world.named(&world.undo(&saved).left), [("a", Why::Later)]);
    assert_eq!(world.read("a"), "mine\n");
}

#[test]
fn nothing_is_made_where_someone_has_put_a_file() {
    let (world, snapshot) = stopped("mkdir d; echo 1 >d/f", "rm -r d");
    world.sh("echo mine >d");
    assert_eq!(world.named(&world.undo(&snapshot).left), [("d", Why::Later), ("d/f", Why::Later)]);
}

#[test]
fn changes_after_a_resume_are_the_sandboxs() {
    let (world, snapshot) = stopped("echo 1 >a", "true");
    world.store.clear_stop(SANDBOX, None).unwrap();
    world.sh("echo 2 >a");
    assert_eq!(world.undo(&snapshot).restored, 1);
}

#[test]
fn what_changes_while_the_plan_waits_is_left() {
    let (world, snapshot) =
        stopped("mkdir d ../out; echo 1 | tee a b d/f", "echo 2 | tee a junk d/f; rm b");
    let plan = world.plan(&snapshot, &[], Options::default());
    world.sh("echo mine | tee a b junk ../out/f; mv d e; ln -s ../out d");
    let outcome = plan.apply(&world.limits, |_| ()).unwrap();
    assert_eq!(
        world.named(&outcome.failed),
        ["a", "b", "d/f", "junk"].map(|name| (name, Why::Changed))
    );
    world.sh("test $(cat a b junk ../out/f | uniq) = mine; test -z \"$(find .. -name '.sidecar-undo-*')\"");
}

#[test]
fn edits_between_two_runs_stay_someone_elses() {
    let (world, snapshot) = stopped("echo old >edited; echo old >both; echo old >damaged", "true");
    world.sh("echo mine >edited; echo mine >both; mkdir new; echo mine >new/notes");
    std::thread::sleep(Duration::from_millis(30));
    world.store.clear_stop(SANDBOX, Some(SystemTime::now())).unwrap();
    world.sh("echo bad >damaged; echo bad >both");
    world.stop();
    let outcome = world.undo(&snapshot);
    assert_eq!(
        world.named(&outcome.left),
        ["edited", "new", "new/notes"].map(|it| (it, Why::Later))
    );
    world.sh("test $(cat edited new/notes | uniq) = mine; test $(cat both damaged | uniq) = old");
}
