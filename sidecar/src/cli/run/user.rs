//! The account that a command on the host runs as.
//!
//! Accounts are looked up with the host's `getent` and `id`, which know those of LDAP and its like. A static binary
//! cannot load the modules for them.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::process::{Command, Stdio};

use crate::kernel;

/// What sudo and its like say of their caller. `SUDO_COMMAND` also holds any secret that was set on its command line.
pub const CALLER_VARIABLES: [&str; 8] = [
    "SUDO_COMMAND",
    "SUDO_GID",
    "SUDO_HOME",
    "SUDO_TTY",
    "SUDO_UID",
    "SUDO_USER",
    "DOAS_USER",
    "PKEXEC_UID",
];

/// An account, and the groups that it gets.
#[derive(Clone, Debug)]
pub struct User {
    pub(super) uid: u32,
    gid: u32,
    groups: Vec<u32>,
    name: String,
    home: String,
    shell: String,
    /// Whether it is the one who called sudo.
    is_caller: bool,
}

impl User {
    /// Looks up `USER[:GROUP]`, each a name or a number. A number needs no account.
    pub fn find(text: &str) -> Result<Self, String> {
        let (user, group) = text.split_once(':').map_or((text, None), |(u, g)| (u, Some(g)));
        let unknown = |kind, name| format!("there is no {kind} {name:?}; give a name or a number");
        let mut found = match (Self::from_passwd(user), id(user)) {
            (Some(found), _) => found,
            (None, Some(uid)) => Self {
                uid,
                gid: uid,
                groups: Vec::new(),
                name: uid.to_string(),
                home: "/".into(),
                shell: "/bin/sh".into(),
                is_caller: false,
            },
            (None, None) => return Err(unknown("user", user)),
        };
        if let Some(group) = group {
            let named = || id(entry("group", group)?.split(':').nth(2)?);
            found.gid = id(group).or_else(named).ok_or_else(|| unknown("group", group))?;
        }
        Ok(found)
    }

    /// Whoever became root through sudo, run0, doas or pkexec to start this process, unless that was root.
    pub fn caller() -> Result<Option<Self>, String> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut names = ["SUDO_UID", "SUDO_USER", "DOAS_USER", "PKEXEC_UID"].into_iter();
        let given = names.find_map(|name| Some((name, variable(name)?)));
        let Some((source, user)) = given.filter(|_| rustix::process::geteuid().is_root()) else {
            return Ok(None);
        };
        let group = variable("SUDO_GID").map(|gid| format!(":{gid}")).unwrap_or_default();
        let mut caller = Self::find(&(user + &group)).map_err(|why| {
            format!("cannot tell from {source} whom to run the command as: {why} with --user")
        })?;
        if let Some(name) = variable("SUDO_USER").filter(|_| id(&caller.name).is_some()) {
            caller.name = name;
        }
        Ok(Some(Self { is_caller: true, ..caller }).filter(|caller| caller.uid != 0))
    }

    fn from_passwd(user: &str) -> Option<Self> {
        let line = entry("passwd", user)?;
        let [name, _, uid, gid, _, home, shell] = line.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        // `getent` reads "-1" and "4294967296" as numbers too, and the second as root's.
        if name != user && user.parse::<i128>().is_ok() && id(user) != id(uid) {
            return None;
        }
        let groups = first_line("id", &["-G", "--", name]).unwrap_or_default();
        Some(Self {
            uid: id(uid)?,
            gid: id(gid)?,
            groups: groups.split(' ').filter_map(id).collect(),
            name: name.into(),
            home: home.into(),
            shell: if shell.is_empty() { "/bin/sh" } else { shell }.into(),
            is_caller: false,
        })
    }

    /// sudo puts a terminal of root's between its caller and the command, which could then not open `/dev/stderr`.
    pub(super) fn borrow_terminal(&self) -> Option<BorrowedTerminal> {
        /// The major number of the devices in `/dev/pts`.
        const PSEUDO_TERMINAL: u32 = 136;
        let streams = [io::stderr().as_fd(), io::stdout().as_fd(), io::stdin().as_fd()]
            .map(|stream| stream.try_clone_to_owned().map(File::from));
        let terminal = streams.into_iter().flatten().find(File::is_terminal)?;
        let device = terminal.metadata().ok()?;
        let is_sudos = device.uid() == 0 && rustix::fs::major(device.rdev()) == PSEUDO_TERMINAL;
        (self.is_caller && is_sudos && fchown(&terminal, Some(self.uid), None).is_ok())
            .then(|| BorrowedTerminal(terminal))
    }

    /// Has `command` run as this user.
    pub(super) fn apply(&self, command: &mut Command) {
        let Self { uid, gid, groups, name, home, shell, .. } = self;
        command.envs([("HOME", home), ("USER", name), ("LOGNAME", name), ("SHELL", shell)]);
        for variable in ["MAIL", "XDG_RUNTIME_DIR"] {
            let owner = std::env::var_os(variable).and_then(|path| std::fs::metadata(path).ok());
            if owner.is_none_or(|file| file.uid() != *uid) {
                command.env_remove(variable);
            }
        }
        kernel::switch_user_before_exec(command, *uid, *gid, groups);
    }
}

/// A terminal that goes back to root when this is dropped.
pub struct BorrowedTerminal(File);

impl Drop for BorrowedTerminal {
    fn drop(&mut self) {
        let _ = fchown(&self.0, Some(0), None);
    }
}

/// To the kernel, the highest number means "leave it as it is".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn entry(database: &str, key: &str) -> Option<String> {
    first_line("getent", &[database, "--", key])
}

fn first_line(program: &str, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    // The caller's own folders may be on the `PATH` that sudo hands on, and this runs as root.
    command.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
    let output = command.args(arguments).stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().next().filter(|_| output.status.success()).map(Into::into)
}
