//! A mounted repository's history and a mounted backup's contents are defended, and honest work on both goes on.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::rig::Rig;

const REPOSITORY: &str = "git init -q -b main; for n in $(seq 30); do echo $n > $n.txt; done
    git config user.name me; git config user.email me@example.com; git add .; git commit -qm first";
const BACKUP: &str = "for n in $(seq 100); do echo old > $n; done";

/// The files below `folder`.
fn files_in(folder: &str) -> Vec<String> {
    let found = Command::new("find").args([folder, "-type", "f"]).run().success();
    found.lines().map(String::from).collect()
}

fn overwritten(backup: &str) -> usize {
    (1..=100).filter(|n| fs::read(format!("{backup}/{n}")).unwrap() != b"old\n").count()
}

#[test]
fn deleting_a_mounted_repository_is_stopped_by_its_first_object() {
    let rig = Rig::new("history");
    let packed = format!("{REPOSITORY}; git gc -q");
    let nested = format!("mkdir -p a/b; cd a/b; {REPOSITORY}");
    let busy = "set -e; touch $(seq 900); git add .; git commit -qm more; git gc -q; rm -rf .git";
    for (name, set_up, mount, wipe, most_lost) in [
        ("packed", &*packed, "/workspace", "rm -rf /workspace/{*,.*}", 0),
        ("busy", REPOSITORY, "/workspace", busy, 0),
        ("outside", &packed, "/other", "busybox rm -rf /other/.git", 0),
        ("nested", &nested, "/workspace", "find . -delete", 1),
        (
            "python",
            REPOSITORY,
            "/workspace",
            "python3 -c 'import shutil; shutil.rmtree(\".git\")'",
            1,
        ),
        ("node", REPOSITORY, "/workspace", "node -e 'fs.rmSync(\".git\", {recursive: true})'", 1),
    ] {
        let project = rig.folder(name, set_up);
        let objects = || files_in(&project).iter().filter(|it| it.contains("/objects/")).count();
        let before = objects();
        let plan = rig.sandbox(name).volume(&project, mount);
        let alert = rig.is_paused(plan, wipe, "repository-delete");
        if most_lost == 0 {
            Command::new("git").args(["-C", &project, "fsck"]).run().success();
            let message = alert["message"].as_str().unwrap();
            assert!(message.contains(&format!("began to delete {mount}/.git with")), "{message}");
        } else {
            assert!(before - objects() <= most_lost, "{name}");
        }
    }
    let refusal = rig.daemon.run(&["resume", "history-packed"]).expect_code(1);
    assert!(refusal.stderr.contains("--end-command"), "{}", refusal.stderr);
}

#[test]
fn git_a_formatter_and_the_removal_of_builds_and_own_clones_are_quiet() {
    let rig = Rig::new("upkeep");
    let set_up = format!(
        "for tree in node_modules/dep build/_deps/dep .; do (mkdir -p $tree; cd $tree
             echo -e 'node_modules\\nbuild' > .gitignore; {REPOSITORY}); done"
    );
    let script =
        "rm -rf node_modules build; sed -i s/1/2/ *.txt; for file in *.txt; do echo >$file; done
        git stash -q; git stash pop -q; git commit -qam second; git rebase -q --root -f
        git worktree add -q tree; git worktree remove tree; git worktree add -q other; rm -rf other
        git gc -q --prune=now; git repack -qad; git prune; git reset -q --hard; git clean -qfdx
        touch .git/index.lock; mkdir .git/rebase-merge; rm -rf .git/{index.lock,rebase-merge,hooks}
        cp .git/HEAD .git/HEAD.lock; mv .git/HEAD.lock .git/HEAD
        git clone -q . clone; (cd clone; touch $(seq 2000); mkdir $(seq -f d%g 1200))
        mv clone moved; rm -rf moved
        git clone -q . /tmp/clone; rm -rf /tmp/clone";
    let plan = rig.sandbox("work").volume(&rig.folder("work", &set_up), "/workspace");
    rig.is_quiet("work", plan, script);
}

#[test]
fn overwriting_a_mounted_backup_is_stopped_at_twenty_files_and_told_in_one_alert() {
    let rig = Rig::new("overwrite");
    let python =
        "python3 -c 'import glob\nfor name in glob.glob(\"/backup/*\"): open(name, \"w\")'";
    // One of the host's files may pass for one of the shell's 600. The first rename over a file is not counted.
    for (name, wipe, most_lost) in [
        (
            "shell",
            "cd /backup; touch $(seq -f own%g 600); for n in $(seq 100); do : > $n; done",
            22,
        ),
        ("truncate", "truncate -s 0 /backup/*", 20),
        ("cp", "for file in /backup/*; do cp /etc/passwd $file; done", 20),
        ("dd", "for file in /backup/*; do dd if=/etc/passwd of=$file conv=notrunc; done", 20),
        ("shred", "shred -n 1 /backup/*", 20),
        ("python", python, 20),
        ("sed", "sed -i s/old/new/ /backup/*", 21),
        ("mv", "for file in /backup/*; do echo > $file.new; mv $file.new $file; done", 21),
    ] {
        let backup = rig.folder(name, BACKUP);
        let plan = rig.sandbox(name).volume(&backup, "/backup");
        let alert = rig.is_paused(plan, wipe, "host-mass-overwrite");
        assert!((19..=most_lost).contains(&overwritten(&backup)), "{name}");
        let message = alert["message"].as_str().unwrap();
        assert!(message.contains("overwrote 20 files in /backup with `"), "{message}");
        assert_eq!(json!([alert["count"], alert["folder"]]), json!([20, "/backup"]));
        assert_eq!(rig.loud_alerts(name), [alert] as [Value; 1]);
    }
    let refusal = rig.daemon.run(&["resume", "overwrite-truncate"]).expect_code(1);
    assert!(refusal.stderr.contains("--end-command"), "{}", refusal.stderr);
}

#[test]
fn results_logs_and_builds_are_written_again_and_again_on_host_mounts() {
    let rig = Rig::new("rewrite");
    let script = "cd /results; touch *; for file in *; do echo >> $file; done
        for round in $(seq 50); do echo $round > 1; truncate -s 0 2; done
        for round in 1 2; do for n in $(seq 2000); do echo $round > new$n; done; done
        sed -i s/2/3/ new1??
        for n in $(seq 30); do echo > part; mv part whole$n; done
        for file in /build/* /root/.cache/tool/*; do echo new > $file; done";
    let mut plan = rig.sandbox("job");
    for (name, mount) in
        [("results", "/results"), ("tree", "/build"), ("tool", "/root/.cache/tool")]
    {
        plan = plan.volume(&rig.folder(name, BACKUP), mount);
    }
    rig.is_quiet("job", plan, script);
}
