//! A store, a mount and a folder outside it, in a scratch folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use sidecar_snapshot::*;
use tempfile::TempDir;

use crate::observe::{Picture, picture};

pub const SANDBOX: &str = "sandbox";
pub const MIB: u64 = 1 << 20;

pub struct World {
    pub base: PathBuf,
    pub root: PathBuf,
    pub store: Store,
    pub limits: Limits,
    pub mounts: Vec<Mount>,
    pub host: Host,
    pub released: Released,
    _scratch: Option<TempDir>,
}

impl World {
    pub fn new() -> Self {
        Self::within(Path::new("/var/tmp"))
    }

    pub fn within(folder: &Path) -> Self {
        let scratch = scratch(folder);
        let world = Self::at(scratch.path());
        Self { _scratch: Some(scratch), ..world }
    }

    pub fn at(base: &Path) -> Self {
        let root = base.join("work");
        fs::create_dir_all(&root).unwrap();
        let limits = Limits {
            max_size: 1 << 30,
            max_file_size: None,
            max_files: 100_000,
            max_store: 1 << 30,
            keep_free: 0,
            exclude: Vec::new(),
            hide: Vec::new(),
        };
        Self {
            base: base.into(),
            store: Store::open(base.join("store")).unwrap(),
            mounts: vec![Mount { host: root.clone(), inside: "/work".into() }],
            root,
            limits,
            host: Host::default(),
            released: Released::default(),
            _scratch: None,
        }
    }

    /// Runs a shell script in the mount.
    #[track_caller]
    pub fn sh(&self, script: &str) {
        sh(&self.root, script);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).symlink_metadata().is_ok()
    }

    pub fn picture(&self) -> Picture {
        picture(&self.root)
    }

    pub fn try_take(&self) -> Result<Snapshot> {
        let owner = Owner { id: SANDBOX.into(), name: "agent".into(), ..Owner::default() };
        let Self { host, mounts, limits, released, .. } = self;
        self.store.take(&Take {
            owner: &owner,
            reason: Reason::Start,
            host,
            mounts,
            limits,
            released,
        })
    }

    /// Takes a snapshot of files that are old enough for their ctime to be trusted.
    pub fn take(&self) -> Snapshot {
        let_the_clock_tick();
        self.try_take().unwrap()
    }

    pub fn stop(&self) {
        self.store.mark_stop(SANDBOX, SystemTime::now(), &self.host).unwrap();
    }

    pub fn plan(&self, snapshot: &Snapshot, paths: &[&str], options: Options) -> Plan {
        let paths: Vec<_> = paths.iter().map(|path| self.root.join(path)).collect();
        self.store.plan(snapshot, &self.host, &paths, options).unwrap()
    }

    pub fn undo_with(&self, snapshot: &Snapshot, paths: &[&str], options: Options) -> Outcome {
        self.plan(snapshot, paths, options).apply(&self.limits, |_| ()).unwrap()
    }

    /// Undoes everything, and expects no failure.
    #[track_caller]
    pub fn undo(&self, snapshot: &Snapshot) -> Outcome {
        let outcome = self.undo_with(snapshot, &[], Options::default());
        assert_eq!(outcome.failed.first, []);
        outcome
    }

    /// Each path from the mount's root, with its reason.
    pub fn named<'a>(&self, paths: &'a Paths) -> Vec<(&'a str, Why)> {
        let name = |path: &'a Path| path.strip_prefix(&self.root).unwrap().to_str().unwrap();
        paths.first.iter().map(|named| (name(&named.path), named.why)).collect()
    }

    /// Prunes all but these snapshots.
    pub fn prune_to(&self, kept: &[&Snapshot]) -> Pruned {
        self.store
            .prune(0, Duration::MAX, 0, SystemTime::now(), |snapshot| kept.contains(&snapshot))
            .unwrap()
    }

    /// The files in one of the store's folders.
    pub fn stored(&self, area: &str) -> Vec<PathBuf> {
        crate::observe::paths(&self.base.join("store").join(area)).split_off(1)
    }
}

fn scratch(folder: &Path) -> TempDir {
    tempfile::Builder::new().prefix("sidecar-snapshot-").tempdir_in(folder).unwrap()
}

#[track_caller]
pub fn sh(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Waits until the clock that stamps files has surely moved on.
pub fn let_the_clock_tick() {
    thread::sleep(Duration::from_millis(25));
}

const CHILD: &str = "SIDECAR_SNAPSHOT_TEST_FOLDER";

/// The folder that the parent gave, if this process is a test's child.
pub fn folder_from_parent() -> Option<PathBuf> {
    env::var_os(CHILD).map(PathBuf::from)
}

/// A command that runs the current test again under `wrapper`, as a child that is given `folder`.
pub fn rerun(wrapper: &[&str], folder: &Path) -> Command {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(env::current_exe().unwrap()).env(CHILD, folder);
    command.args(["--exact", thread::current().name().unwrap()]);
    command
}

/// Runs `test` on a scratch folder in a mount namespace, so that what it mounts goes when it ends.
pub fn with_own_mounts(test: impl FnOnce(&Path)) {
    if let Some(folder) = folder_from_parent() {
        return test(&folder);
    }
    let scratch = scratch(Path::new("/var/tmp"));
    let output =
        rerun(&["unshare", "--mount", "--propagation=private"], scratch.path()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("1 passed"), "{text}{}", String::from_utf8_lossy(&output.stderr));
}
