//! Which touches of which files hit a rule.

use std::time::Duration;

use super::{Court, NONE, rule};
use crate::model::{FilePath, Subject, Touch};

#[test]
fn each_act_takes_the_touches_that_the_manual_lists() {
    let rules = ["open", "write", "delete", "exec"].map(|act| rule(act, &format!("{act} = '/d/'")));
    let mut court = Court::with_rules(&rules.concat());
    assert_eq!(court.read("/d/f"), ["open"]);
    assert_eq!(court.touch(Touch::Reach, "/d/f"), ["open"]);
    for touch in [Touch::Write, Touch::Update, Touch::Create, Touch::LinkFrom] {
        assert_eq!(court.touch(touch, "/d/f"), ["open", "write"], "{touch:?}");
    }
    assert_eq!(court.touch(Touch::Delete, "/d/f"), ["delete"]);
    assert_eq!(court.touch(Touch::RenameFrom, "/d/f"), ["open", "write", "delete"]);
    assert_eq!(court.touch(Touch::Run, "/d/f"), ["exec"]);
    assert_eq!(court.read("/dd/f"), NONE);
}

#[test]
fn renaming_a_folder_above_a_watched_path_counts_as_opening_it() {
    let mut court =
        Court::with_rules(&rule("r", "open = ['/a/b/key', '/home/*/.aws/', '.ssh/id']"));
    for folder in ["/a", "/a/b", "/home", "/home/x", "/home/x/.aws", "/any/where/.ssh"] {
        assert_eq!(court.touch(Touch::RenameFrom, folder), ["r"], "{folder}");
        assert_eq!(court.touch(Touch::Reach, folder), NONE, "{folder}");
    }
    for folder in ["/ab", "/a/c", "/home/x/src", "/any/where"] {
        assert_eq!(court.touch(Touch::RenameFrom, folder), NONE, "{folder}");
    }
    assert_eq!(court.touch(Touch::RenameTo, "/a/b"), ["r"]);
}

#[test]
fn an_exception_frees_a_folder_only_with_all_that_is_watched_in_it() {
    let mut court =
        Court::with_rules(&rule("r", "open = 'private/'\nexcept = ['/ssl/*', '/fixtures/']"));
    assert_eq!(court.read("/ssl/private/key"), ["r"]);
    assert_eq!(court.touch(Touch::RenameFrom, "/ssl/private"), ["r"]);
    assert_eq!(court.touch(Touch::RenameFrom, "/fixtures/private"), NONE);
}

#[test]
fn a_rename_inside_a_watched_folder_is_one_hit() {
    let mut court = Court::with_rules(&rule("r", "write = '/d/'"));
    assert_eq!(court.touch(Touch::RenameFrom, "/d/a"), ["r"]);
    assert_eq!(court.touch(Touch::RenameTo, "/d/b"), NONE);
    assert_eq!(court.touch(Touch::RenameFrom, "/tmp/a"), NONE);
    assert_eq!(court.touch(Touch::RenameTo, "/d/b"), ["r"]);
}

#[test]
fn a_path_that_cannot_be_read_whole_hits_each_rule_that_it_might() {
    let rules = [
        rule("deep", "open = '/data/**/key'"),
        rule("elsewhere", "open = '/etc/'"),
        rule("allow", "open = '*'\nexcept = '/data/'"),
    ];
    let mut court = Court::with_rules(&rules.concat());
    let mut read = |path: &str| {
        let file = FilePath { path: path.into(), resolved: true, shortened: true };
        court.judge(Subject::File { touch: Touch::Read, file, current_folder: 0, identity: 0 })
    };
    assert_eq!(read("/data/a/b"), ["deep"]);
    assert_eq!(read("/var/a/b"), ["allow"]);
    assert_eq!(read(""), ["deep", "elsewhere", "allow"]);
}

#[test]
fn only_a_deny_list_judges_a_program_by_the_name_that_started_it() {
    let rules =
        [rule("deny", "exec = 'wget'"), rule("allow", "exec = '*'\nexcept = '/bin/busybox'")];
    let mut court = Court::with_rules(&rules.concat());
    assert_eq!(court.touch(Touch::Run, "/bin/busybox"), NONE);
    assert_eq!(court.touch(Touch::RunAs, "/usr/bin/wget"), ["deny"]);
    assert_eq!(court.touch(Touch::Run, "/usr/bin/wget"), ["deny", "allow"]);
    assert_eq!(court.touch(Touch::RunAs, "/usr/bin/wget"), NONE);
}

#[test]
fn a_counted_rule_acts_from_its_nth_hit_within_the_window() {
    let mut court = Court::with_rules(&rule("r", "open = '/d/'\ncount = 3\nwithin = '1m'"));
    let hits = [0, 1, 70, 1, 1, 1].map(|wait| {
        court.now = court.now + Duration::from_secs(wait);
        court.read("/d/f").len()
    });
    assert_eq!(hits, [0, 0, 0, 0, 1, 1]);
}

#[test]
fn work_folders_are_the_working_directory_the_listed_ones_and_the_current_one() {
    let rules = format!("work = ['/srv/[old]']\n{}", rule("work", "open = '*'\nscope = 'work'"));
    let mut court = Court::with_rules(&rules);
    assert_eq!(court.read("/workspace/f"), ["work"]);
    assert_eq!(court.read("/srv/[old]/f"), ["work"]);
    assert_eq!(court.read("/srv/o/f"), NONE);

    court.surroundings.work_folder = Some("/data/job/".into());
    assert_eq!(court.read("/data/job/a/f"), ["work"]);
    assert_eq!(court.read("/data/jobs/f"), NONE);
    assert_eq!(court.read("/workspace/f"), NONE);

    for (folder, is_work) in
        [("/home/me/site", true), ("/home/me", false), ("/root/.ssh", false), ("/etc/app", false)]
    {
        court.current_folder = folder;
        assert_eq!(court.read(&format!("{folder}/f")).len(), usize::from(is_work), "{folder}");
    }
}
