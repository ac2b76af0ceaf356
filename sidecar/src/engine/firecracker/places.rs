//! Where microVMs' API sockets lie.

use std::fs;
use std::path::{Path, PathBuf};

use globset::Glob;

use crate::sandbox::Cgroup;

/// The most paths that one step of a glob leads to.
const MAX_PATHS: usize = 16_384;
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const USUAL_SOCKET: &str = "/run/firecracker.socket";

/// The paths that match `glob` now. A wildcard stays within one name.
pub fn expand(glob: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for name in glob {
        let text = name.to_str().filter(|text| text.contains(WILDCARDS));
        match text.and_then(|text| Glob::new(text).ok()).map(|glob| glob.compile_matcher()) {
            None => paths.iter_mut().for_each(|path| path.push(name)),
            Some(glob) => {
                let entries = paths.iter().flat_map(fs::read_dir).flatten().flatten();
                let matching = entries.filter(|entry| glob.is_match(entry.file_name()));
                paths = matching.map(|entry| entry.path()).take(MAX_PATHS).collect();
            }
        }
    }
    paths.retain(|path| path.exists());
    paths
}

/// The missing folder, if any, that must exist before `glob` can match. The last folder above the first wildcard does
/// not count: the jailer creates it with its first microVM.
pub fn missing_folder(glob: &Path) -> Option<&Path> {
    let is_plain = |path: &&Path| !path.to_string_lossy().contains(WILDCARDS);
    glob.ancestors().find(is_plain)?.parent().filter(|folder| !folder.is_dir())
}

/// The API socket that the first processes in `cgroup` were told to make, as reached from outside their jail.
pub fn socket_in(cgroup: &Cgroup) -> Option<PathBuf> {
    cgroup.pids().into_iter().take(4).find_map(|pid| {
        let arguments = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let given = arguments.split('\0').skip_while(|&word| word != "--api-sock").nth(1);
        let socket = given.unwrap_or(USUAL_SOCKET);
        let from = if socket.starts_with('/') { "root" } else { "cwd/" };
        Some(PathBuf::from(format!("/proc/{pid}/{from}{socket}"))).filter(|path| path.exists())
    })
}
