//! Which operations on which files hit a rule.

use std::time::Duration;

use super::{NONE, Rig, rule};
use crate::model::{FileOp, FilePath, Subject};

#[test]
fn each_act_takes_the_file_operations_that_the_manual_lists() {
    let rules = ["open", "write", "delete", "exec"].map(|act| rule(act, &format!("{act} = '/d/'")));
    let mut rig = Rig::with_rules(&rules.concat());
    assert_eq!(rig.read("/d/f"), ["open"]);
    assert_eq!(rig.op(FileOp::Reach, "/d/f"), ["open"]);
    for op in [FileOp::Write, FileOp::Update, FileOp::Create, FileOp::LinkFrom] {
        assert_eq!(rig.op(op, "/d/f"), ["open", "write"], "{op:?}");
    }
    assert_eq!(rig.op(FileOp::Delete, "/d/f"), ["delete"]);
    assert_eq!(rig.op(FileOp::RenameFrom, "/d/f"), ["open", "write", "delete"]);
    assert_eq!(rig.op(FileOp::Run, "/d/f"), ["exec"]);
    assert_eq!(rig.read("/dd/f"), NONE);
}

#[test]
fn renaming_a_folder_above_a_watched_path_counts_as_opening_it() {
    let mut rig = Rig::with_rules(&rule("r", "open = ['/a/b/key', '/home/*/.aws/', '.ssh/id']"));
    for folder in ["/a", "/a/b", "/home", "/home/x", "/home/x/.aws", "/any/where/.ssh"] {
        assert_eq!(rig.op(FileOp::RenameFrom, folder), ["r"], "{folder}");
        assert_eq!(rig.op(FileOp::Reach, folder), NONE, "{folder}");
    }
    for folder in ["/ab", "/a/c", "/home/x/src", "/any/where"] {
        assert_eq!(rig.op(FileOp::RenameFrom, folder), NONE, "{folder}");
    }
    assert_eq!(rig.op(FileOp::RenameTo, "/a/b"), ["r"]);
}

#[test]
fn an_exception_frees_a_folder_only_with_all_that_is_watched_in_it() {
    let mut rig =
        Rig::with_rules(&rule("r", "open = 'private/'\nexcept = ['/ssl/*', '/fixtures/']"));
    assert_eq!(rig.read("/ssl/private/key"), ["r"]);
    assert_eq!(rig.op(FileOp::RenameFrom, "/ssl/private"), ["r"]);
    assert_eq!(rig.op(FileOp::RenameFrom, "/fixtures/private"), NONE);
}

#[test]
fn a_rename_inside_a_watched_folder_is_one_hit() {
    let mut rig = Rig::with_rules(&rule("r", "write = '/d/'"));
    assert_eq!(rig.op(FileOp::RenameFrom, "/d/a"), ["r"]);
    assert_eq!(rig.op(FileOp::RenameTo, "/d/b"), NONE);
    assert_eq!(rig.op(FileOp::RenameFrom, "/tmp/a"), NONE);
    assert_eq!(rig.op(FileOp::RenameTo, "/d/b"), ["r"]);
}

#[test]
fn a_path_that_cannot_be_read_whole_hits_each_rule_that_it_might() {
    let rules = [
        rule("deep", "open = '/data/**/key'"),
        rule("elsewhere", "open = '/etc/'"),
        rule("allow", "open = '*'\nexcept = '/data/'"),
    ];
    let mut rig = Rig::with_rules(&rules.concat());
    let mut read = |path: &str| {
        let file = FilePath { path: path.into(), resolved: true, shortened: true };
        rig.evaluate(Subject::File { op: FileOp::Read, file, current_folder: 0, identity: 0 })
    };
    assert_eq!(read("/data/a/b"), ["deep"]);
    assert_eq!(read("/var/a/b"), ["allow"]);
    assert_eq!(read(""), ["deep", "elsewhere", "allow"]);
}

#[test]
fn only_a_deny_list_evaluates_a_program_by_the_name_that_started_it() {
    let rules =
        [rule("deny", "exec = 'wget'"), rule("allow", "exec = '*'\nexcept = '/bin/busybox'")];
    let mut rig = Rig::with_rules(&rules.concat());
    assert_eq!(rig.op(FileOp::Run, "/bin/busybox"), NONE);
    assert_eq!(rig.op(FileOp::RunAs, "/usr/bin/wget"), ["deny"]);
    assert_eq!(rig.op(FileOp::Run, "/usr/bin/wget"), ["deny", "allow"]);
    assert_eq!(rig.op(FileOp::RunAs, "/usr/bin/wget"), NONE);
}

#[test]
fn a_counted_rule_acts_from_its_nth_hit_within_the_window() {
    let mut rig = Rig::with_rules(&rule("r", "open = '/d/'\ncount = 3\nwithin = '1m'"));
    let hits = [0, 1, 70, 1, 1, 1].map(|wait| {
        rig.now = rig.now + Duration::from_secs(wait);
        rig.read("/d/f").len()
    });
    assert_eq!(hits, [0, 0, 0, 0, 1, 1]);
}

#[test]
fn work_folders_are_the_working_directory_the_listed_ones_and_the_current_one() {
    let rules = format!("work = ['/srv/[old]']\n{}", rule("work", "open = '*'\nscope = 'work'"));
    let mut rig = Rig::with_rules(&rules);
    assert_eq!(rig.read("/workspace/f"), ["work"]);
    assert_eq!(rig.read("/srv/[old]/f"), ["work"]);
    assert_eq!(rig.read("/srv/o/f"), NONE);

    rig.metadata.work_folder = Some("/data/job/".into());
    assert_eq!(rig.read("/data/job/a/f"), ["work"]);
    assert_eq!(rig.read("/data/jobs/f"), NONE);
    assert_eq!(rig.read("/workspace/f"), NONE);

    for (folder, is_work) in
        [("/home/me/site", true), ("/home/me", false), ("/root/.ssh", false), ("/etc/app", false)]
    {
        rig.current_folder = folder;
        assert_eq!(rig.read(&format!("{folder}/f")).len(), usize::from(is_work), "{folder}");
    }
}
