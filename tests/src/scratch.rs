//! A unique name, under which a folder and cgroups are made and later removed.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::thread;

use crate::{cgroup, programs, sys};

/// Not `TMPDIR`: paths of Unix sockets must be short.
const BASE: &str = "/tmp";
const PREFIX: &str = "sidecar-test-";

/// A folder, and a cgroup of the same name. A janitor process kills what is in the cgroup and
/// removes both, when this is dropped or the test dies.
pub struct Scratch {
    folder: PathBuf,
    janitor: Child,
    /// Tells a sweep that the owner lives.
    _lock: File,
}

impl Scratch {
    /// Makes a fresh one.
    pub fn new() -> Self {
        let uid = fs::metadata("/proc/self").expect("/proc is mounted").uid();
        assert_eq!(uid, 0, "this test needs root; run it with `cargo xtask test`");
        static SWEEP: Once = Once::new();
        SWEEP.call_once(sweep);

        // It gets its real name only once it is locked, so no sweep takes it for abandoned.
        let fresh = tempfile::Builder::new()
            .prefix(&format!(".{PREFIX}"))
            .rand_bytes(8)
            .permissions(Permissions::from_mode(0o755))
            .tempdir_in(BASE)
            .expect("creating a scratch folder");
        let lock = File::open(fresh.path()).expect("opening the scratch folder");
        lock.lock().expect("locking the scratch folder");
        let folder = Path::new(BASE).join(&name_of(fresh.path())[1..]);
        fs::rename(fresh.keep(), &folder).expect("naming the scratch folder");

        let janitor = janitor(&folder).stdin(Stdio::piped()).spawn().expect("starting the janitor");
        Self { folder, janitor, _lock: lock }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The path of `name` in the folder, as text to pass to commands.
    pub fn join(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.display())
    }

    /// Writes the file `name`, making its folders, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.join(name);
        let folder = Path::new(&path).parent().expect("it is inside the scratch folder");
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&path, content))
            .expect("writing a file");
        path
    }

    /// A command whose processes all end with this: for servers that a test starts.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.stdin(Stdio::null());
        sys::start_in_cgroup(&mut command, &cgroup::create(&self.cgroup("helpers")));
        command
    }

    /// The path of the cgroup `leaf` under this name, as `/proc/PID/cgroup` would show it.
    pub(crate) fn cgroup(&self, leaf: &str) -> String {
        format!("/{}/{leaf}", name_of(&self.folder))
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(mut input) = self.janitor.stdin.take() {
            let _ = input.write_all(b"\n");
        }
        let cleaned = self.janitor.wait().is_ok_and(|status| status.success());
        assert!(cleaned || thread::panicking(), "{} was left behind", self.folder.display());
    }
}

fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

fn janitor(folder: &Path) -> Command {
    let mut command = Command::new(programs::built("janitor"));
    // In a process group of its own, it survives the Ctrl-C that ends the test.
    command.arg(folder).stdout(Stdio::null()).process_group(0);
    command
}

/// Cleans up after tests that died together with their janitors.
fn sweep() {
    for entry in fs::read_dir(BASE).into_iter().flatten().flatten() {
        let folder = entry.path();
        let ours = name_of(&folder).starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == 0);
        if ours
            && let Ok(lock) = File::open(&folder)
            && lock.try_lock().is_ok()
        {
            let _ = janitor(&folder).stdin(Stdio::null()).status();
        }
    }
}
