//! Turns the paths that a user gives into the host's.

use std::path::{Component, Path, PathBuf};

use sidecar_snapshot::Mount;

use crate::cli::Usage;
use crate::snapshot::path_text;

/// Whether one of the two holds the other.
pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// The host's path for the sandbox's `path`, through the innermost mount that holds it.
fn from_inside(path: &Path, mounts: &[Mount]) -> Option<PathBuf> {
    let holders = mounts.iter().filter_map(|it| Some((it, path.strip_prefix(&it.inside).ok()?)));
    let (mount, rest) = holders.min_by_key(|(_, rest)| rest.as_os_str().len())?;
    Some(plain(&mount.host.join(rest)))
}

/// `path` without `.` and `..`. Links are not followed, since the sandbox may have made them.
fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut done, part| {
        match part {
            Component::ParentDir => drop(done.pop()),
            part => done.push(part),
        }
        done
    })
}

/// The host's paths that `given` stands for. It may be the host's, the sandbox's, or relative to a mount.
pub fn on_host(given: &Path, mounts: &[Mount], current: &Path) -> Result<Vec<PathBuf>, Usage> {
    let is_in_mount = |path: &Path| mounts.iter().any(|mount| path.starts_with(&mount.host));
    let whole = plain(&current.join(given));
    if is_in_mount(&whole) {
        return Ok(vec![whole]);
    }
    if let Some(path) = from_inside(&whole, mounts).filter(|_| given.is_absolute()) {
        return Ok(vec![path]);
    }
    // A link above the mount is the user's own.
    let mut folders: Vec<&Path> = whole.ancestors().collect();
    folders.reverse();
    let resolved = folders.into_iter().find_map(|folder| {
        let real = folder.canonicalize().ok().filter(|real| is_in_mount(real))?;
        Some(plain(&real.join(whole.strip_prefix(folder).ok()?)))
    });
    let held = mounts.iter().map(|it| it.host.clone()).filter(|host| host.starts_with(&whole));
    let mut found: Vec<_> = resolved.into_iter().chain(held).collect();
    if found.is_empty() && given.is_relative() {
        found.extend(
            mounts.iter().filter_map(|it| from_inside(&plain(&it.inside.join(given)), mounts)),
        );
    }
    if found.is_empty() {
        let hosts: Vec<_> = mounts.iter().map(|mount| path_text(&mount.host)).collect();
        let (given, hosts) = (path_text(given), hosts.join(", "));
        return Err(Usage(format!("{given} is not in what the snapshot has, which is {hosts}")));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_be_the_hosts_the_sandboxs_or_a_mounts_and_never_leads_out() {
        let mounts = [Mount { host: "/no/app".into(), inside: "/work".into() }];
        let find =
            |given: &str, current: &str| on_host(given.as_ref(), &mounts, current.as_ref()).ok();
        for (given, current) in [
            ("/no/app/src/a", "/"),
            ("/work/src/a", "/"),
            ("a", "/no/app/src"),
            ("./app/b/../src/a", "/no"),
            ("src/a", "/elsewhere"),
        ] {
            assert_eq!(find(given, current), Some(vec!["/no/app/src/a".into()]), "{given}");
        }
        assert_eq!(find("/no", "/"), Some(vec!["/no/app".into()]));
        for given in ["/no/other", "/work/../etc", "../etc", "/no/app/../other"] {
            assert_eq!(find(given, "/elsewhere/deep"), None, "{given}");
        }
    }
}
