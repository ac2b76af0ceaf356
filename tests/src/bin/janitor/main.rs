//! `janitor FOLDER` waits for a line or the end of its input, then removes a scratch folder and
//! whatever was made under its name. Being a process of its own, it also outlives a killed test.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

fn main() -> ExitCode {
    let folder = PathBuf::from(env::args_os().nth(1).unwrap_or_default());
    let ours = |name: &&OsStr| name.to_string_lossy().starts_with("sidecar-test-");
    let Some(name) = folder.file_name().filter(ours) else {
        eprintln!("janitor: {} is not a test's scratch folder", folder.display());
        return ExitCode::FAILURE;
    };
    let _ = io::stdin().read_line(&mut String::new());

    let result = remove_cgroups(name).and_then(|()| {
        unload(&folder);
        remove_folder(&folder)
    });
    if let Err(error) = result {
        eprintln!("janitor: cannot clean up {}: {error}", folder.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// A sandbox that belongs to another folder may still be writing in this one.
fn remove_folder(folder: &Path) -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(10);
    loop {
        match fs::remove_dir_all(folder) {
            Err(_) if folder.exists() && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(10));
            }
            Err(error) if folder.exists() => return Err(error),
            _ => return Ok(()),
        }
    }
}

fn remove_cgroups(name: &OsStr) -> io::Result<()> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let tops: Vec<_> = mounts
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
        .filter(|fields| matches!(fields[2], "cgroup" | "cgroup2"))
        .map(|fields| Path::new(fields[1]).join(name))
        .collect();

    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        for top in &tops {
            let _ = fs::write(top.join("cgroup.kill"), "1");
            remove_tree(top);
        }
        match tops.iter().find(|top| top.exists()) {
            None => return Ok(()),
            Some(top) if Instant::now() > deadline => {
                return Err(io::Error::other(format!("{} stays busy", top.display())));
            }
            Some(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn remove_tree(cgroup: &Path) {
    // Under the v1 freezer, not even SIGKILL is delivered.
    let _ = fs::write(cgroup.join("freezer.state"), "THAWED");
    for entry in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_tree(&entry.path());
        }
    }
    let _ = fs::remove_dir(cgroup);
}

/// A daemon's folder links to its binary, since pinned programs outlive the daemon.
fn unload(folder: &Path) {
    let mut unload = Command::new(folder.join("sidecar"));
    unload.env("DOCKER_HOST", format!("unix://{}/absent.sock", folder.display()));
    unload.env_remove("SIDECAR_CONFIG");
    let _ = unload.arg("unload").arg("--state-dir").arg(folder.join("state")).output();
}
