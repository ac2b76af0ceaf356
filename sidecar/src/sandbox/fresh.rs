//! A new cgroup of our own, for one command.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::fs::CWD;

use super::mounts::{Membership, under};
use super::{Cgroup, Error, Hierarchy, files};

const PARENT: &str = "sidecar";
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// Limits that the kernel enforces on a [`FreshCgroup`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caps {
    /// Bytes of memory, with no swap beyond them.
    pub memory: Option<u64>,
    /// Processes and threads.
    pub tasks: Option<u64>,
}

/// A cgroup at `/sidecar/NAME.PID.N`. Dropping it kills its processes and removes it, and `/sidecar` too if empty.
#[derive(Debug)]
pub struct FreshCgroup {
    cgroup: Cgroup,
    folders: Folders,
}

impl FreshCgroup {
    /// Creates the cgroup, and removes empty ones that dead processes have left behind.
    ///
    /// On a hybrid host, matching v1 cgroups are created below this process's own, whose limits therefore still apply.
    pub fn create(hierarchy: &Hierarchy, name: &str, caps: Caps) -> Result<Self, Error> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
        let name: String = name.chars().take(64).map(plain).collect();
        let name = format!("{name}.{}.{}", std::process::id(), MADE.fetch_add(1, Relaxed));

        let mut folders = Folders::default();
        let parent = hierarchy.mount_point().join(PARENT);
        let v2 = folders.make(&parent, &name)?;
        for controller in ["+memory", "+pids", "+io"] {
            // This fails for a controller that the root does not delegate, and the root is not ours to change.
            let _ = files::write(parent.join("cgroup.subtree_control"), controller);
        }
        let own = Membership::of("self").map_err(Error::io("read", "/proc/self/cgroup"))?;
        let mut twin = |controller| {
            let place = hierarchy.v1(controller).zip(own.v1(controller));
            place.map(|(tree, own)| folders.make(&under(tree, own).join(PARENT), &name)).transpose()
        };
        let (memory, pids, _) = (twin("memory")?, twin("pids")?, twin("blkio")?);

        if let Some(bytes) = caps.memory {
            let (folder, limit, swap, most_swap) = match &memory {
                Some(twin) => (twin, "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes),
                None => (&v2, "memory.max", "memory.swap.max", 0),
            };
            cap("memory", &folder.join(limit), bytes)?;
            // A kernel that does not account for swap has no such file.
            let _ = cap("memory", &folder.join(swap), most_swap);
        }
        if let Some(tasks) = caps.tasks {
            cap("pids", &pids.as_ref().unwrap_or(&v2).join("pids.max"), tasks)?;
        }
        Ok(Self { cgroup: hierarchy.open(&v2)?, folders })
    }

    /// Removes the empty cgroups that processes now dead have left.
    pub fn remove_abandoned(hierarchy: &Hierarchy) {
        let own = Membership::of("self").ok();
        let twins = ["memory", "pids", "blkio"].into_iter().filter_map(|controller| {
            Some(under(hierarchy.v1(controller)?, own.as_ref()?.v1(controller)?))
        });
        for parent in twins.chain([hierarchy.mount_point().into()]).map(|top| top.join(PARENT)) {
            if sweep(&parent) {
                let _ = fs::remove_dir(parent);
            }
        }
    }

    /// The v2 cgroup.
    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    /// The files to which a child writes `0`, in this order, to move in before it calls exec. The v2 one is last.
    pub fn entry_files(&self) -> Result<Vec<File>, Error> {
        let open = |folder: &PathBuf| {
            File::options()
                .write(true)
                .open(folder.join("cgroup.procs"))
                .map_err(Error::io("enter", folder))
        };
        self.folders.0.iter().rev().map(open).collect()
    }
}

impl Drop for FreshCgroup {
    fn drop(&mut self) {
        let began = Instant::now();
        while self.cgroup.populated() && self.cgroup.kill().is_ok() && began.elapsed() < TIME_TO_DIE
        {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn cap(controller: &'static str, file: &Path, value: u64) -> Result<(), Error> {
    files::write(file, &value.to_string()).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::NoController(controller),
        _ => Error::io("set", file)(error),
    })
}

/// The folders created so far, which are removed on drop.
#[derive(Debug, Default)]
struct Folders(Vec<PathBuf>);

impl Folders {
    fn make(&mut self, parent: &Path, name: &str) -> Result<PathBuf, Error> {
        let folder = parent.join(name);
        // Two v1 controllers may share a tree.
        if !self.0.contains(&folder) {
            sweep(parent);
            // Another process may remove the empty parent between the two steps.
            let make = || {
                fs::create_dir_all(parent)?;
                fs::create_dir(&folder)
            };
            make()
                .or_else(|_| make())
                .or_else(|_| make())
                .map_err(Error::io("make the cgroup", &folder))?;
            self.0.push(folder.clone());
        }
        Ok(folder)
    }
}

impl Drop for Folders {
    fn drop(&mut self) {
        for folder in &self.0 {
            remove(folder);
            if folder.exists() {
                tracing::warn!("the cgroup {} is still in use, and was left", folder.display());
            }
            let _ = folder.parent().map(fs::remove_dir);
        }
    }
}

/// Removes the cgroups in `parent` whose creator is dead, and returns whether it found any.
fn sweep(parent: &Path) -> bool {
    let mut found = false;
    for name in files::open_folder(CWD, parent).map(files::children).unwrap_or_default() {
        let parts: Vec<&str> = name.to_str().unwrap_or_default().split('.').collect();
        if let [_, maker, _] = parts[..]
            && maker.parse::<u32>().is_ok()
            && !Path::new("/proc").join(maker).exists()
        {
            remove(&parent.join(&name));
            found = true;
        }
    }
    found
}

/// Removes a cgroup and those below it. The kernel refuses for any that holds a process.
fn remove(folder: &Path) {
    let Ok(top) = files::open_folder(CWD, folder) else { return };
    for below in files::subtree(top.as_fd()).iter().skip(1).rev() {
        let _ = fs::remove_dir(folder.join(below));
    }
    let _ = fs::remove_dir(folder);
}
