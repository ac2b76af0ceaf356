//! Plain cgroups as sandboxes.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::{Output, Process, Run, Scratch, programs, sys};

/// The memory limit of a test's cgroup or container, in bytes.
pub(crate) const MEMORY_LIMIT: &str = "536870912";
/// Their limit on tasks.
pub(crate) const TASK_LIMIT: &str = "512";

/// A fresh cgroup, limited to 512 MiB and 512 tasks, under a parent of its own. On a hybrid host it
/// has twins in the v1 hierarchies, as a container has.
pub struct TestCgroup {
    name: String,
    path: PathBuf,
    twins: Vec<PathBuf>,
    scratch: Scratch,
}

impl TestCgroup {
    /// Makes one whose last path component is `name`.
    pub fn new(name: &str) -> Self {
        let scratch = Scratch::new();
        let relative = scratch.cgroup(name);
        let path = create(&relative);
        let mut twins = Vec::new();
        let mut twin = |controller: &str| {
            let twin = mount("cgroup", Some(controller))?.join(&relative[1..]);
            fs::create_dir_all(&twin).expect("creating a v1 cgroup");
            twins.push(twin.clone());
            Some(twin)
        };
        match twin("memory") {
            Some(v1) => set(&v1, "memory.limit_in_bytes", MEMORY_LIMIT),
            None => set(&path, "memory.max", MEMORY_LIMIT),
        }
        set(&twin("pids").unwrap_or(path.clone()), "pids.max", TASK_LIMIT);
        twin("blkio");
        Self { name: name.to_owned(), path, twins, scratch }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its folder in the v2 tree, such as `/sys/fs/cgroup/PARENT/NAME`.
    pub fn path(&self) -> &str {
        self.path.to_str().expect("cgroups are mounted at a plain path")
    }

    /// Its path as `/proc/PID/cgroup` shows it: `/PARENT/NAME`.
    pub fn relative_path(&self) -> String {
        self.scratch.cgroup(&self.name)
    }

    /// A folder for the test's files, which goes when the cgroup does.
    pub fn files(&self) -> &Scratch {
        &self.scratch
    }

    /// A command that is in the cgroup from before its `execve`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.stdin(Stdio::null());
        // The v2 cgroup comes last, so that it is not charged for joining the others.
        for cgroup in self.twins.iter().chain([&self.path]) {
            sys::start_in_cgroup(&mut command, cgroup);
        }
        command
    }

    /// Runs the [workload](crate::workload) with `steps` to its end.
    #[track_caller]
    pub fn run(&self, steps: &[&str]) -> Output {
        self.start(steps).wait()
    }

    /// Starts the [workload](crate::workload) with `steps` in the background.
    #[track_caller]
    pub fn start(&self, steps: &[&str]) -> Process {
        self.command(programs::workload()).args(steps).start()
    }

    /// The content of one of its v2 files.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(file))
            .unwrap_or_else(|error| panic!("{}/{file}: {error}", self.path()))
    }

    /// Whether all its processes are frozen.
    pub fn is_frozen(&self) -> bool {
        self.read("cgroup.events").contains("frozen 1")
    }

    /// Whether it holds a process, directly or in a child.
    pub fn is_populated(&self) -> bool {
        self.read("cgroup.events").contains("populated 1")
    }

    /// Freezes or thaws it, as an outsider would.
    pub fn set_frozen(&self, frozen: bool) {
        set(&self.path, "cgroup.freeze", if frozen { "1" } else { "0" });
    }
}

/// Where the v2 tree is mounted.
pub fn cgroup_root() -> &'static Path {
    static ROOT: LazyLock<PathBuf> =
        LazyLock::new(|| mount("cgroup2", None).expect("the tests need a cgroup v2 tree"));
    &ROOT
}

/// Makes the v2 cgroup `/PARENT/LEAF`, with every controller that the root hands down.
pub(crate) fn create(relative: &str) -> PathBuf {
    let path = cgroup_root().join(&relative[1..]);
    fs::create_dir_all(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let parent = path.parent().expect("the path has two components");
    let controllers = fs::read_to_string(parent.join("cgroup.controllers")).unwrap_or_default();
    for controller in controllers.split_whitespace() {
        set(parent, "cgroup.subtree_control", &format!("+{controller}"));
    }
    path
}

fn mount(kind: &str, option: Option<&str>) -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").expect("/proc is mounted");
    mounts.lines().find_map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        let has_option = option.is_none_or(|wanted| fields[3].split(',').any(|one| one == wanted));
        (fields[2] == kind && has_option).then(|| fields[1].into())
    })
}

fn set(cgroup: &Path, file: &str, value: &str) {
    fs::write(cgroup.join(file), value)
        .unwrap_or_else(|error| panic!("writing {value} to {}/{file}: {error}", cgroup.display()));
}
