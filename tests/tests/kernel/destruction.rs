//! The default rules on a repository's deletion and on overwrites, on each tier. To a plain cgroup, every file is the host's.

use std::fs;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::{Sandbox, sandboxes};

const HISTORY: [&str; 4] =
    ["HEAD", "objects/ab/cdef", "objects/pack/pack-1.pack", "objects/pack/pack-1.idx"];

impl Sandbox {
    /// Starts busybox's shell on `script`, in which `$1` is the sandbox's folder of files, and `$2` the workload.
    fn shell(&self, script: &str) -> Process {
        let mut shell = self.cgroup.command(installed("busybox"));
        shell.args(["sh", "-ec", script, "sh"]).arg(self.cgroup.files().path()).arg(workload());
        shell.current_dir("/").start()
    }

    #[track_caller]
    fn paused_by(&self, rule: &str) -> Value {
        let alert = self.record(json!({"rule": rule, "level": "critical"}));
        self.record(json!({"action": "pause", "outcome": "done", "alert": alert["seq"]}));
        alert
    }

    fn repository(&self, name: &str) -> [String; 4] {
        HISTORY.map(|file| self.file(&format!("{name}/.git/{file}")))
    }

    fn backup(&self, count: usize) -> Vec<String> {
        (0..count).map(|number| self.file(&format!("backup/{number}"))).collect()
    }
}

fn lost(files: &[String]) -> usize {
    files.iter().filter(|file| fs::read(file).ok().as_deref() != Some(b"contents")).count()
}

#[test]
fn destruction_of_a_repository_is_held_before_rm_deletes_from_it_and_at_any_programs_first_file() {
    for (name, script, losses) in [
        ("rm", "$2 mkdir $1/own + make-files $1/own 50; busybox rm -rf $1/project", 0),
        ("listed", "busybox find $1/project -type f | busybox xargs busybox rm", 1),
    ] {
        for sandbox in sandboxes("watched", name) {
            let history = sandbox.repository("project");
            let _process = sandbox.shell(script);
            sandbox.paused_by("repository-delete");
            assert_eq!(lost(&history), losses, "{name}");
        }
    }
}

#[test]
fn destruction_by_overwriting_is_held_at_the_twentieth_file() {
    // The portable tier misses the first file that is replaced by a rename.
    for (name, act, late) in [
        ("empty", ": > $file", 0),
        ("resize", "busybox truncate -s 0 $file", 0),
        ("by-name", "$2 truncate $file", 0),
        ("replace", "echo > $file.new; busybox mv $file.new $file", 1),
    ] {
        for sandbox in sandboxes("watched", name) {
            let files = sandbox.backup(30);
            let _process = sandbox.shell(&format!("for file in $1/backup/*; do {act}; done"));
            let alert = sandbox.paused_by("host-mass-overwrite");
            assert_eq!(lost(&files), if sandbox.refuses { 20 } else { 20 + late }, "{name}");
            assert_eq!(alert["folder"], sandbox.path("backup"), "{name}");
        }
    }
}

#[test]
fn destruction_of_its_own_files_and_changes_that_lose_nothing_hit_no_rule() {
    for sandbox in sandboxes("watched", "harmless") {
        sandbox.backup(25);
        sandbox.repository("project");
        let [lock, last] = ["project/.git/index.lock", "seen/last"].map(|name| sandbox.file(name));
        let script = format!(
            "busybox mkdir -p $1/clone/.git/objects/ab; : > $1/clone/.git/objects/ab/cdef
             busybox mv $1/clone $1/moved; busybox rm -r $1/moved {lock}
             for file in $1/backup/*; do
                 echo >> $file; : <> $file
                 echo > $file.new; echo > $file.new; busybox mv $file.new $file.copy; echo > $file.copy
             done
             : < {last}"
        );
        sandbox.shell(&script).wait().success();
        sandbox.hits(1, json!({"rule": "seen"}));
        for rule in ["repository-delete", "host-overwrite"] {
            assert_eq!(sandbox.records(json!({"rule": rule})), [] as [Value; 0]);
        }
    }
}

#[test]
fn destruction_is_denied_by_an_overwrite_rule_which_lets_a_file_be_made_and_added_to() {
    for sandbox in sandboxes("watched", "intact") {
        let file = sandbox.file("intact/file");
        sandbox.shell("echo > $1/intact/new; echo >> $1/intact/new").wait().success();
        sandbox.denied(&["create", &file]);
        sandbox.denied(&["truncate", &file]);
        sandbox.hits(2, json!({"rule": "intact", "enforcement": sandbox.enforcement()}));
        assert_eq!(lost(&[file]), usize::from(!sandbox.refuses));
    }
}
