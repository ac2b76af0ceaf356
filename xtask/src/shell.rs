//! Running other programs, as the user or as root.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs `command` on our terminal, and fails when it does.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start `{}`", words(command)))?;
    ensure!(status.success(), "`{}` failed ({status})", words(command));
    Ok(())
}

/// What `command` prints, trimmed. Its errors go to our terminal.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start `{}`", words(command)))?;
    ensure!(output.status.success(), "`{}` failed ({})", words(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// What `command` prints, or `None` if it is absent or fails.
pub fn probe(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// A command that runs `program` as root with `variables` set, through sudo if need be.
pub fn as_root(program: impl AsRef<OsStr>, variables: &[(&str, OsString)]) -> Result<Command> {
    if fs::metadata("/proc/self")?.uid() == 0 {
        let mut command = Command::new(program);
        command.envs(variables.iter().cloned());
        return Ok(command);
    }
    let sudo = which("sudo").context("this needs root, and sudo is missing; run it as root")?;
    let mut command = Command::new(sudo);
    // sudo resets the environment, PATH included.
    // Without its caller's name, `sidecar run` stays root, as it does for those who need no sudo.
    command.args(["env", "-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"]);
    for (name, value) in variables {
        command.arg([OsStr::new(name), value].join(OsStr::new("=")));
    }
    command.arg(program);
    Ok(command)
}

/// The folders of `PATH`, then those that Debian leaves off an ordinary user's.
fn search_path() -> Vec<PathBuf> {
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.extend(["/usr/sbin", "/sbin"].map(PathBuf::from));
    folders
}

/// A value for `PATH` with `first` in front.
pub fn path_with(first: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    Ok(env::join_paths(first.into_iter().chain(search_path()))?)
}

/// Where `program` is installed.
pub fn which(program: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Announces a step, in the manner of cargo.
pub fn announce(verb: &str, what: &str) {
    eprintln!("{verb:>12} {what}");
}

fn words(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
