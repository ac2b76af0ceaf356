//! What the probes remember of earlier paths never outlives a rename, a mount, a reused dentry or a reload.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sidecar_tests::*;

/// Folders' names. Each pair differs in one byte, and the last is too long to lie inside its dentry.
const NAMES: [[&str; 2]; 3] = [
    ["ka", "kb"],
    ["seventeen-bytes-a", "seventeen-bytes-b"],
    [
        "a-name-of-more-than-forty-bytes-which-ends-in-a",
        "a-name-of-more-than-forty-bytes-which-ends-in-b",
    ],
];
const LEAF: &str = "a-file-whose-name-fills-two-strides";

/// One file below three folders, and the one name that a rule denies.
struct Tree {
    cgroup: TestCgroup,
    /// Which of its two names each folder has.
    sides: [usize; 3],
    denied: &'static str,
}

impl Tree {
    fn folder(&self, sides: [usize; 3], depth: usize) -> PathBuf {
        let names = NAMES.iter().zip(sides).take(depth + 1).map(|(pair, side)| pair[side]);
        self.cgroup.files().path().join(names.collect::<PathBuf>())
    }

    fn file(&self, sides: [usize; 3]) -> String {
        self.folder(sides, 2).join(LEAF).display().to_string()
    }

    fn make(&self) {
        fs::create_dir_all(self.folder(self.sides, 2)).unwrap();
        fs::write(self.file(self.sides), "contents").unwrap();
    }

    fn config(&self) -> String {
        format!(
            "[[profile]]\nname = 'p'\nmatch = {{ cgroups = ['{}'] }}\ndefault_rules = false\n\
             rule = [{{ name = 'hidden', open = '**/{}/**', deny = true }}]",
            self.cgroup.relative_path(),
            self.denied
        )
    }

    /// Reads the file by each of `ways` in one process, after `mount`, and says whether all were let through.
    ///
    /// All reads are on one CPU, and so use one scratch buffer. The program is static, so it opens nothing else.
    fn check(&self, mount: &str, ways: &[[usize; 3]]) -> bool {
        let reads: Vec<_> = ways.iter().map(|&way| format!("read {}", self.file(way))).collect();
        let script = format!(
            "{mount} && echo 0 > {}/cgroup.procs && exec {} {}",
            self.cgroup.path(),
            workload().display(),
            reads.join(" + ")
        );
        let read = Command::new("taskset").args(["1", "unshare", "-m", "sh", "-c", &script]).run();
        let is_allowed =
            |&&way: &&[usize; 3]| !self.file(way).contains(&format!("/{}/", self.denied));
        let allowed = ways.iter().take_while(is_allowed).count();
        assert_eq!(
            read.stdout.matches("contents").count(),
            allowed,
            "{script}, with {} denied",
            self.denied
        );
        allowed == ways.len()
    }
}

#[test]
fn each_open_is_judged_by_its_path_and_the_rules_of_that_moment() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut tree = Tree { cgroup: TestCgroup::new("verdicts"), sides: [0; 3], denied: NAMES[0][1] };
    tree.make();
    let daemon = Daemon::new().config(&tree.config()).start();
    let mut outcomes = Vec::new();
    for _ in 0..if in_guest() { 24 } else { 120 } {
        let (depth, before) = (random.usize(..3), tree.sides);
        let mut other = before;
        other[depth] ^= 1;
        let [from, to] = [before, other].map(|sides| tree.folder(sides, depth));
        match random.u8(..4) {
            0 => {
                fs::rename(from, to).unwrap();
                tree.sides = other;
            }
            1 => {
                fs::remove_dir_all(from).unwrap();
                tree.sides = other;
                tree.make();
            }
            2 => {
                fs::create_dir(&to).unwrap();
                let mount = format!("mount --bind {} {}", from.display(), to.display());
                outcomes.push(tree.check(&mount, &[before, other]));
                fs::remove_dir(to).unwrap();
            }
            _ => {
                tree.denied = NAMES[depth][random.usize(..2)];
                daemon.write_config(&tree.config());
                daemon.run(&["reload"]).success();
            }
        }
        outcomes.push(tree.check("true", &[tree.sides; 2]));
    }
    let turns = outcomes.windows(2).filter(|pair| pair == &[true, false]).count();
    assert!(turns >= 3, "a pass was followed by a denial only {turns} times");
}
