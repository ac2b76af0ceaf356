//! A store that version 1 wrote stays readable.
//!
//! A snapshot is tied to its filesystem, so the fixture is a whole ext4 image. It holds `store`, `work` as a sandbox
//! damaged it and an undo of `edited` left it, one later file, and `expected`, a `cp -a` of `work` from before.

use sidecar_snapshot::{Host, Options, Reason, StopMark, Why};

use crate::observe::{assert_same, picture};
use crate::world::{World, sh, with_own_mounts};

#[test]
fn a_version_1_store_is_restored() {
    with_own_mounts(|folder| {
        std::fs::write(folder.join("image.xz"), include_bytes!("version-1.ext4.xz")).unwrap();
        sh(folder, "xz -d image.xz; mkdir disk; mount -o loop image disk");
        let mut world = World::at(&folder.join("disk"));
        world.host = Host(world.base.clone());
        let snapshots = world.store.list().unwrap().snapshots;
        let reasons: Vec<_> = snapshots.iter().map(|snapshot| snapshot.reason).collect();
        assert_eq!(reasons, [Reason::Start, Reason::Undo]);
        world.prune_to(&[&snapshots[0], &snapshots[1]]);
        assert_eq!(
            world.plan(&snapshots[0], &[], Options::default()).diff().stop,
            StopMark::Listed
        );

        assert_eq!(world.undo(&snapshots[1]).left.first, []);
        assert_eq!(world.read("edited"), "damage\n");
        let left: Vec<_> = world
            .undo(&snapshots[0])
            .left
            .first
            .into_iter()
            .map(|left| (left.path, left.why))
            .collect();
        assert_eq!(left, [("/work/later".into(), Why::Later)]);
        world.undo_with(&snapshots[0], &[], Options { include_later: true, ..Options::default() });
        assert_same(&world.picture(), &picture(&world.base.join("expected")), "after the undo");
    });
}
