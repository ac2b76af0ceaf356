//! A host of the test's own, for runtimes that write all over the one they run on.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::process::Command;
use std::thread;

use crate::engine::{image, make_namespaces, start_dnsmasq};
use crate::programs::installed;
use crate::{Process, Run, Scratch, sys};

/// A network with no route out, and mounts in which `/run` and the other folders of daemons are empty.
pub struct PrivateHost {
    network: File,
    mounts: File,
    // Last, so that the mounts are let go before the folder is removed.
    scratch: Scratch,
}

impl PrivateHost {
    /// Makes one.
    #[track_caller]
    pub fn new() -> Self {
        let scratch = Scratch::new();
        let namespaces = thread::spawn(make_namespaces).join().expect("it cannot panic");
        let (network, mounts) = namespaces.expect("making namespaces");
        let host = Self { network, mounts, scratch };
        host.shell(
            "for folder in /var/lib /var/log /dev/shm; do mount -t tmpfs tmpfs $folder; done; \
             busybox ip link set lo up",
        );
        host
    }

    /// A command that runs on it, and ends with it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let program = program.as_ref().to_string_lossy();
        let mut command = self.scratch.command(installed(&program));
        sys::start_in_namespace(&mut command, &self.network);
        sys::start_in_namespace(&mut command, &self.mounts);
        command.env("HOME", self.scratch.path());
        command
    }

    /// Runs a script on it, which must succeed, and returns what that printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.command("sh").args(["-euc", script]).run().success()
    }

    /// Starts dnsmasq at `address`, as [`Engine::resolver`](crate::Engine::resolver) does.
    #[track_caller]
    pub fn resolver(&self, address: &str, flags: &[&str]) -> Process {
        start_dnsmasq(self.command("dnsmasq"), address, flags)
    }

    /// A folder that it and the test both see.
    pub fn files(&self) -> &Scratch {
        &self.scratch
    }

    /// A cgroup's path that is cleaned up with it.
    pub fn cgroup(&self, name: &str) -> String {
        self.scratch.cgroup(name)
    }

    /// Packs the files of the [test image](crate::Engine::IMAGE), and returns the archive's path.
    pub fn image_files(&self) -> String {
        let (root, archive) = (image::assemble(&self.scratch), self.scratch.join("layer.tar"));
        Command::new("tar").args(["-cf", &archive, "-C"]).arg(&root).arg(".").run().success();
        fs::remove_dir_all(root).expect("removing the unpacked image");
        archive
    }
}

impl Default for PrivateHost {
    fn default() -> Self {
        Self::new()
    }
}
