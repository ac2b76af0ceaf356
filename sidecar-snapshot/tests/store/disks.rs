//! Full disks, reflinks and other mounts, in a mount namespace.

use std::path::Path;

use sidecar_snapshot::{Error, Mount, Options, Why};

use crate::observe::assert_same;
use crate::world::{MIB, World, sh, with_own_mounts};

const WITHOUT_SAVING: Options = Options { include_later: false, without_saving: true };

fn free(folder: &Path) -> u64 {
    let disk = rustix::fs::statvfs(folder).unwrap();
    disk.f_bavail * disk.f_frsize
}

/// Fills the disk of `folder` until just `left` bytes are free.
fn fill(folder: &Path, left: u64) {
    std::fs::write(folder.join("filler"), vec![1; (free(folder) - left) as usize]).unwrap();
}

#[test]
fn a_disk_that_is_full_at_any_point_loses_nothing_and_a_second_try_completes() {
    with_own_mounts(|folder| {
        sh(folder, "mount -t tmpfs -o size=2m none .");
        let (mut refused, mut partial, mut whole) = (0, 0, 0);
        for left in (0..24).chain((24..130).step_by(5)).map(|pages| pages * 4096) {
            let world = World::within(folder);
            world.sh("mkdir d; for f in a b d/c; do head -c 70000 /dev/urandom >$f; done");
            let before = world.picture();
            fill(folder, left);
            let tight = world.try_take();
            sh(folder, "rm filler");
            match tight {
                Ok(snapshot) => {
                    assert!(snapshot.unsaved.first.iter().all(|named| named.why == Why::DiskFull))
                }
                Err(error) => assert!(matches!(error, Error::NoRoom { .. }), "{error}"),
            }
            let snapshot = world.try_take().unwrap();
            world.sh("rm -r d; echo edited >a; head -c 30000 /dev/urandom >new");
            world.stop();
            let damaged = world.picture();

            fill(folder, left);
            let first = world.plan(&snapshot, &[], Options::default()).apply(&world.limits, |_| ());
            sh(folder, "rm filler");
            match &first {
                Err(_) => refused += 1,
                Ok(outcome) if outcome.failed.count > 0 => partial += 1,
                Ok(_) => whole += 1,
            }
            let second = world.undo(&snapshot);
            assert_same(&world.picture(), &before, &format!("{left} bytes free"));
            for saved in [second.saved, first.ok().and_then(|first| first.saved)].iter().flatten() {
                world.undo(saved);
            }
            assert_same(&world.picture(), &damaged, &format!("{left} bytes free, undone"));
        }
        assert!(refused > 0 && partial > 0 && whole > 0, "{refused} {partial} {whole}");
    });
}

#[test]
fn a_runaway_that_filled_the_disk_is_undone_only_without_saving() {
    with_own_mounts(|folder| {
        sh(folder, "mount -t tmpfs -o size=2m none .");
        let world = World::at(folder);
        world.sh("head -c 50000 /dev/urandom >precious");
        let (before, snapshot) = (world.picture(), world.take());
        world.sh("rm precious");
        fill(&world.root, 0);
        let marked = world.store.mark_stop("sandbox", std::time::SystemTime::now(), &world.host);
        assert!(matches!(marked, Err(Error::NoRoom { .. })));
        assert!(world.store.stopped_at("sandbox").unwrap().is_some());
        let refused = world.plan(&snapshot, &[], Options::default()).apply(&world.limits, |_| ());
        assert!(matches!(refused, Err(Error::NoRoom { .. })) && world.has("filler"));
        assert_eq!(world.undo_with(&snapshot, &[], WITHOUT_SAVING).failed.count, 0);
        assert_same(&world.picture(), &before, "after the undo");
    });
}

#[test]
fn a_snapshot_leaves_the_room_that_it_is_told_to() {
    with_own_mounts(|folder| {
        sh(folder, "mkdir store; mount -t tmpfs -o size=8m none store");
        let mut world = World::at(folder);
        world.limits.keep_free = 4 * MIB;
        world.sh("for f in $(seq 20); do head -c 400000 /dev/urandom >$f; done");
        let snapshot = world.take();
        assert!(snapshot.files >= 9 && snapshot.unsaved.first[0].why == Why::DiskFull);
        assert!(free(&folder.join("store")) >= 4 * MIB);
    });
}

#[test]
fn large_files_are_saved_by_reflink_on_xfs() {
    check_reflinks("mkfs.xfs -q -m reflink=1", "mkdir sub");
}

#[test]
fn large_files_are_saved_by_reflink_on_btrfs_and_subvolumes_are_entered() {
    check_reflinks("mkfs.btrfs -q", "btrfs subvolume create sub");
}

fn check_reflinks(make_filesystem: &str, make_sub: &str) {
    with_own_mounts(|folder| {
        sh(
            folder,
            &format!(
                "truncate -s 400M image; {make_filesystem} image; mkdir disk; mount -o loop image disk"
            ),
        );
        let world = World::at(&folder.join("disk"));
        world.sh(make_sub);
        world.sh(
            "head -c 20M /dev/urandom >large; cp large same; echo 1 >sub/small; truncate -s 30M sparse
                  head -c 2M /dev/urandom >>sparse; sync -f .",
        );
        let (before, room) = (world.picture(), free(&world.root));
        let snapshot = world.take();
        assert_eq!((snapshot.bytes_cloned, snapshot.bytes_added), (22 * MIB, 22 * MIB + 2));
        assert!(free(&world.root) + MIB > room);
        world.prune_to(&[&snapshot]);
        world.sh("echo damage | dd of=large conv=notrunc; rm sparse sub/small same");
        world.undo(&snapshot);
        assert_same(&world.picture(), &before, "after the undo");
        world.sh("test $(stat -c %b sparse) -lt 8192");
    });
}

#[test]
fn another_mount_is_named_and_never_entered() {
    with_own_mounts(|folder| {
        let mut world = World::at(folder);
        world.sh("mkdir bound own ../other; echo 1 >../other/f; mount --bind ../other bound
                  mount -t tmpfs none own; echo 2 >own/f");
        world.mounts.push(Mount { host: world.root.join("own"), inside: "/own".into() });
        let snapshot = world.take();
        assert_eq!(world.named(&snapshot.unsaved), [("bound", Why::OtherMount)]);
        world.sh("echo 3 >bound/f; rm own/f; mkdir -p new/m; mount --bind ../other new/m");
        let left = world.undo(&snapshot).left;
        let expected =
            [("new", Why::HoldsKept), ("bound", Why::OtherMount), ("new/m", Why::OtherMount)];
        assert_eq!(world.named(&left), expected);
        assert_eq!([world.read("bound/f"), world.read("own/f")], ["3\n", "2\n"]);
    });
}

#[test]
fn a_root_whose_disk_was_unmounted_is_refused() {
    with_own_mounts(|folder| {
        sh(folder, "mkdir work; mount -t tmpfs none work; echo 1 >work/f");
        let world = World::at(folder);
        let snapshot = world.take();
        sh(folder, "umount work; echo 2 >work/beneath");
        let outcome = world.undo_with(&snapshot, &[], Options::default());
        assert_eq!(world.named(&outcome.failed), [("", Why::OtherFilesystem)]);
        assert!(world.has("beneath") && !world.has("f"));
    });
}
