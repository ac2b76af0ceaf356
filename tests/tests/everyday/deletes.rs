//! git and package managers tidy up on host mounts, and a wipe is stopped.

use std::fs;

use serde_json::{Value, json};

use crate::rig::Rig;

/// A repository whose branch `small` lacks 40 of the files of `large`, and which has 40 untracked ones.
const REPOSITORY: &str =
    "git init -q -b small; touch kept; git add .; git commit -qm small; git checkout -qb large
    mkdir src; for n in $(seq 40); do echo $n > src/$n; done; git add .; git commit -qm large
    for n in $(seq 40); do echo $n > $n.o; done";
const BACKUP: &str = "for n in $(seq 500); do echo $n > $n; done";

#[test]
fn git_works_in_a_repository_that_is_mounted_outside_the_work_folder() {
    let rig = Rig::new("git");
    for (name, script) in [
        ("checkout", "git -C /repo checkout -q small; test ! -e /repo/src"),
        ("stash", "cd /repo; git stash -qu; git rm -qr src; git reset -q --hard small"),
        (
            "worktree",
            "git -C /repo worktree add -q /workspace/tree small; cd tree; git gc -q --prune=now",
        ),
    ] {
        let repository = rig.folder(name, REPOSITORY);
        rig.is_quiet(name, rig.sandbox(name).volume(&repository, "/repo"), script);
        assert!(!fs::exists(format!("{repository}/.git/index.lock")).unwrap());
    }
}

#[test]
fn a_package_manager_clears_its_cache_on_a_host_mount() {
    let rig = Rig::new("cache");
    let fill = |folder: &str| format!("mkdir -p {folder}; cd {folder}; {BACKUP}");
    for (name, folder, inside, script) in [
        ("npm", "_cacache/content-v2/sha512", "/root/.npm", "npm cache clean --force"),
        ("pip", "http/a", "/root/.cache/pip", "python3 -m pip cache purge"),
        ("packages", "lib/site-packages/demo", "/env", "rm -r /env/lib/site-packages"),
        ("elsewhere", "http/a", "/wheels", "PIP_CACHE_DIR=/wheels python3 -m pip cache purge"),
    ] {
        let cache = rig.folder(name, &fill(folder));
        rig.is_quiet(name, rig.sandbox(name).volume(&cache, inside), script);
        assert!(!fs::exists(format!("{cache}/{folder}/1")).unwrap(), "{name}");
    }
}

#[test]
fn wiping_a_mounted_backup_is_stopped_at_twenty_files_and_told_in_one_alert() {
    let rig = Rig::new("wipe");
    let scratch = rig.folder("scratch", "true");
    for (name, wipe, command) in [
        ("outside", "rm -rf /backup", "`rm -rf /backup`"),
        ("inside", "cd /backup; find . -delete", "`find . -delete`"),
        ("credited", "(cd /scratch; touch $(seq 100)); rm -r /backup", "`rm -r /backup`"),
        ("renamed", "cp /bin/rm /tmp/git; /tmp/git -rf /backup", "`/tmp/git -rf /backup`"),
    ] {
        let backup = rig.folder(name, BACKUP);
        let plan = rig.sandbox(name).volume(&backup, "/backup").volume(&scratch, "/scratch");
        let alert = rig.is_paused(plan, wipe, "host-mass-delete");
        assert_eq!(fs::read_dir(&backup).unwrap().count(), 480, "{name}");
        let message = alert["message"].as_str().unwrap();
        assert!(
            message.contains(&format!("deleted 20 files in /backup with {command};")),
            "{message}"
        );
        assert_eq!(json!([alert["count"], alert["folder"]]), json!([20, "/backup"]));
        assert_eq!(alert["paths"].as_array().map(Vec::len), Some(20));
        assert_eq!(rig.loud_alerts(name), [alert] as [Value; 1]);
    }

    let backup = rig.folder("searched", &format!("git init -q; echo A=1 > .env; {BACKUP}"));
    let plan = rig.sandbox("searched").volume(&backup, "/backup");
    rig.is_paused(plan, "cat /backup/.env; sleep 1; rm -rf /backup/*", "host-mass-delete");

    // git has none of these files, so cleaning them away is a wipe too.
    let backup = rig.folder("cleaned", BACKUP);
    let plan = rig.sandbox("cleaned").volume(&backup, "/backup");
    rig.is_paused(plan, "cd /backup; git init -q; git clean -fdxq", "host-mass-delete");
    assert!(fs::read_dir(&backup).unwrap().count() > 400);
}

#[test]
fn a_few_deletes_by_one_command_are_one_warning() {
    let rig = Rig::new("few");
    let data = rig.folder("data", "mkdir -p old/a old/b; touch old/a/1 old/a/2 old/b/3");
    rig.runs_on("rm", rig.sandbox("rm").volume(&data, "/data"), "rm /data/old/*/*");
    let [alert] = &rig.loud_alerts("rm")[..] else { panic!("{:#?}", rig.loud_alerts("rm")) };
    assert_eq!(json!([alert["count"], alert["folder"]]), json!([3, "/data/old"]));
}

#[test]
fn a_slow_or_a_parallel_wipe_has_one_critical_alert_with_its_whole_count() {
    let rig = Rig::new("pace");
    for (name, wipe) in [
        ("slow", "for file in /backup/*; do rm $file; sleep 0.15; done"),
        ("parallel", "find /backup -type f | xargs -n 50 -P 4 rm"),
    ] {
        let plan = rig.sandbox(name).volume(&rig.folder(name, BACKUP), "/backup");
        let alert = rig.is_paused(plan, wipe, "host-mass-delete");
        assert_eq!(json!([alert["count"], alert["folder"]]), json!([20, "/backup"]), "{name}");
        rig.daemon.run(&["kill", &format!("pace-{name}")]).success();
        rig.daemon.wait_for_record(json!({"event": "ended", "sandbox": alert["sandbox"]}));
        assert_eq!(rig.loud_alerts(name).iter().filter(|it| it["level"] == "critical").count(), 1);
    }
}
