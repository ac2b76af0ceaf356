//! A user who is not root, logged in on a host with systemd and pure cgroup v2, as far as their programs can tell.
//!
//! The user, their manager and its bus exist only in namespaces of the test's own, where the v2 tree is the only one.

use std::process::Command;

use sidecar_tests::*;

/// Runs in the new namespaces. Its arguments are a folder, the v2 tree, the session's cgroup and the command that drops root.
const BOOT: &str = r#"
cd "$1"
mkdir v2 "$3/user@4242.service"
chown -R 4242 "$3/user@4242.service" "$3/cgroup.procs"
echo 0 > "$3/user@4242.service/cgroup.procs"
mount --bind "$2" v2
umount --recursive /sys/fs/cgroup
mount --move v2 /sys/fs/cgroup

for empty in /run /var/lib /dev/shm; do mount -t tmpfs none $empty; done
mkdir -p /run/etc /run/etc.work /run/systemd/system run home
chown 4242 run home
mount -t overlay none -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc.work /etc
echo "agent:x:4242:4242::$1/home:/bin/sh" >> /etc/passwd
echo agent:300000:65536 | tee /etc/subuid > /etc/subgid
printf '[engine]\nevents_logger = "file"\ncgroup_manager = "systemd"\nruntime = "crun"\n' > /etc/containers/containers.conf
shift 3
exec "$@" SYSTEMD_UNIT_PATH=/usr/lib/systemd/user SYSTEMD_GENERATOR_PATH= /lib/systemd/systemd --user --log-target=console
"#;

pub struct Session {
    manager: Process,
    /// Holds the whole session to its limits.
    cgroup: TestCgroup,
}

fn as_user(files: &Scratch) -> Vec<String> {
    let (run, home) = (files.join("run"), files.join("home"));
    let words = format!(
        "setpriv --reuid 4242 --regid 4242 --clear-groups env -i HOME={home} PATH=/usr/bin:/bin:{home} \
         XDG_RUNTIME_DIR={run} DBUS_SESSION_BUS_ADDRESS=unix:path={run}/bus"
    );
    words.split_whitespace().map(Into::into).collect()
}

impl Session {
    pub fn start() -> Self {
        let cgroup = TestCgroup::new("user-4242.slice");
        let (files, mut unshare) = (cgroup.files(), cgroup.command("unshare"));
        unshare.args(["--mount", "--net", "--propagation=private", "sh", "-ec", BOOT, "boot"]);
        unshare.arg(files.path()).arg(cgroup_root()).arg(cgroup.path()).args(as_user(files));
        let mut manager = unshare.start();
        wait_until("the user's bus", || {
            assert!(manager.is_running(), "the session ended:\n{}", manager.stderr());
            files.path().join("run/bus").exists()
        });
        std::fs::copy(workload(), files.join("home/workload")).unwrap();
        Self { manager, cgroup }
    }

    /// A command of the user's. `workload` is on its path.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut nsenter = self.cgroup.command("nsenter");
        nsenter.args(["--mount", "--net", "--target", &self.manager.pid().to_string()]);
        nsenter.args(as_user(self.files())).args(words);
        nsenter
    }

    /// The cgroup of the user's manager.
    pub fn root(&self) -> String {
        format!("{}/user@4242.service", self.cgroup.relative_path())
    }

    /// A folder that it and the test both see. `run` in it is the user's runtime folder.
    pub fn files(&self) -> &Scratch {
        self.cgroup.files()
    }
}
