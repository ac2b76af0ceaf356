//! The rules on the host's files: a repository's history, and the contents of what lies outside the work folders.

use std::time::Duration;

use super::{NONE, Rig, compile, rule};
use crate::model::FileOp::{
    self, Clear, Create, Delete, MakeFolder, Overwrite, RenameFrom, RenameTo,
};

const REPOSITORY: [&str; 1] = ["repository-delete"];
const OVERWRITE: [&str; 1] = ["host-overwrite"];

fn mounted(mut rig: Rig) -> Rig {
    rig.metadata.work_folder = Some("/work".into());
    rig.metadata.host_mounts = vec!["/work".into(), "/data".into()];
    rig
}

#[test]
fn only_what_a_mounted_repository_cannot_do_without_is_defended() {
    let mut rig = mounted(Rig::with_defaults());
    let lost = "/work/.git/HEAD /work/.git/packed-refs /work/a/b/.git/objects/0f/12ab \
        /work/.git/objects/pack/pack-12.pack /work/bare.git/HEAD";
    for path in lost.split(' ') {
        assert_eq!(rig.op(Delete, path), REPOSITORY, "{path}");
    }
    for op in [Clear, RenameFrom] {
        assert_eq!(rig.op(op, "/work/.git"), REPOSITORY);
        assert_eq!(rig.op(op, "/work/.git/objects"), REPOSITORY);
    }
    let spared = "/work/src /work/.git/index /work/.git/HEAD.lock /work/.git/hooks /work/.git/rebase-merge \
        /work/.git/refs/heads/topic /work/.git/modules/lib/HEAD /work/.git/objects/0f/tmp_obj_1 \
        /work/.git/objects/0f/12ab.lock /work/.git/objects/pack/tmp_pack_1 /work/node_modules/a/.git \
        /work/target/a/.git/HEAD /work/.uv/git-v0/db/1/.git/HEAD /tmp/a/.git/HEAD /opt/a/.git";
    for path in spared.split(' ') {
        for op in [Delete, Clear, RenameFrom] {
            assert_eq!(rig.op(op, path), NONE, "{op:?} {path}");
        }
    }
    rig.program = "/usr/lib/git-core/git".into();
    assert_eq!(rig.op(Delete, "/work/.git/objects/0f/12ab"), NONE);
}

#[test]
fn a_project_that_is_mounted_under_a_build_trees_name_is_defended() {
    let mut rig = Rig::with_defaults();
    rig.metadata.work_folder = Some("/build".into());
    rig.metadata.host_mounts = vec!["/build".into()];
    assert_eq!(rig.op(Delete, "/build/.git/HEAD"), REPOSITORY);
    assert_eq!(rig.op(Delete, "/build/target/a/.git/HEAD"), NONE);
}

#[test]
fn a_repository_is_the_sandboxs_own_by_its_folder_and_not_by_its_files() {
    let mut rig = mounted(Rig::with_defaults());
    rig.op(MakeFolder, "/work/clone");
    for n in 0..3000 {
        rig.op(MakeFolder, &format!("/work/clone/{n}"));
        rig.op(MakeFolder, &format!("/work/target/{n}"));
    }
    rig.op(RenameFrom, "/work/clone");
    rig.op(RenameTo, "/work/moved");
    assert_eq!(rig.op(Delete, "/work/moved/.git/HEAD"), NONE);

    rig.op(RenameFrom, "/work/hosts");
    rig.op(RenameTo, "/work/renamed");
    assert_eq!(rig.op(Delete, "/work/renamed/.git/HEAD"), REPOSITORY);
    rig.op(Create, "/work/.git/objects/pack/pack-1.pack");
    assert_eq!(rig.op(Delete, "/work/.git/objects/pack/pack-1.pack"), REPOSITORY);
}

#[test]
fn each_of_the_hosts_files_counts_once_and_the_twentieth_in_a_minute_is_critical() {
    let mut rig = mounted(Rig::with_defaults());
    rig.current_folder = "/data";
    rig.op(Create, "/data/own");
    for path in ["/data/own", "/work/a", "/etc/a", "/data/build/a", "/data/a.log", "/data/a-wal"] {
        assert_eq!(rig.op(Overwrite, path), NONE, "{path}");
    }
    for n in 1..20 {
        assert_eq!(rig.op(Overwrite, &format!("/data/{n}")), OVERWRITE);
        assert_eq!(rig.op(Overwrite, &format!("/data/{n}")), NONE);
        rig.now = rig.now + Duration::from_millis(2500);
    }
    assert_eq!(rig.op(Overwrite, "/data/20"), ["host-overwrite", "host-mass-overwrite"]);
}

#[test]
fn on_the_host_the_starting_folder_and_the_current_one_are_work_folders_unless_they_are_homes() {
    let mut rig = Rig::with_defaults();
    rig.metadata.is_on_host = true;
    rig.metadata.start_folder = Some("/home/me/project".into());
    rig.current_folder = "/srv/other";
    assert_eq!(rig.op(Overwrite, "/home/me/project/a"), NONE);
    assert_eq!(rig.op(Overwrite, "/srv/other/a"), NONE);
    assert_eq!(rig.op(Overwrite, "/srv/backup/a"), OVERWRITE);
    assert_eq!(rig.op(Delete, "/home/me/project/.git/HEAD"), REPOSITORY);
    rig.metadata.start_folder = Some("/home/me".into());
    assert_eq!(rig.op(Overwrite, "/home/me/photos/a"), OVERWRITE);
}

#[test]
fn a_denial_spares_no_program_and_does_not_wear_off() {
    let denial = rule("keep", "overwrite = '/data/'\nscope = 'host'\ndeny = true");
    let mut rig = mounted(Rig::with_rules(&denial));
    rig.program = "/usr/bin/git".into();
    for _ in 0..2 {
        assert_eq!(rig.op(Overwrite, "/data/a"), ["keep"]);
    }
    assert_eq!(rig.op(FileOp::Write, "/data/a"), NONE);
}

#[test]
fn a_host_scope_is_refused_for_an_act_that_destroys_nothing() {
    let text = format!("[[profile]]\nname = 'p'\n{}", rule("r", "open = '/a'\nscope = 'host'"));
    let error = compile(&text).err().unwrap().to_string();
    assert!(error.contains("the scope host does not apply to open"), "{error}");
}
