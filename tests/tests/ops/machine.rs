//! A throw-away view of this machine with a systemd of its own, to install a package in.
//!
//! The daemon needs the host's pid namespace, so that systemd cannot be process 1. It runs as root's user manager, which
//! applies a unit's restrictions all the same, with its folders moved to where the system's manager has them. It knows
//! none of the machine's units.

use std::process::Command;

use sidecar_tests::{Output, Process, Run, Scratch, cgroup_root, wait_until};

/// Runs in a new mount namespace, with a scratch folder and the cgroup v2 tree as arguments.
const BOOT: &str = r#"
cd "$1"
mkdir layers v2 freezer units
mount -t tmpfs none layers
for top in etc usr var; do
    mkdir layers/$top layers/$top.work
    mount -t overlay none -o "lowerdir=/$top,upperdir=$1/layers/$top,workdir=$1/layers/$top.work" /$top
done
for empty in /run /var/lib/sidecar /var/lib/systemd /etc/systemd/system /etc/dpkg/dpkg.cfg.d; do
    mount -t tmpfs none $empty --mkdir -o mode=755
done
rm -f /usr/sbin/policy-rc.d
ln -s /etc/systemd/system /var/lib/systemd/user
mount -t bpf none /sys/fs/bpf
mkdir -p /run/systemd/system

# Shown only v2, systemd leaves a hybrid host's controllers alone. Docker pauses with the v1 freezer there.
if [ "$2" != /sys/fs/cgroup ]; then
    mount --bind "$2" v2
    mount --bind /sys/fs/cgroup/freezer freezer
    umount --recursive /sys/fs/cgroup
    mount --move v2 /sys/fs/cgroup
fi

for target in basic default; do printf '[Unit]\nDefaultDependencies=no\n' > units/$target.target; done
ln -s /usr/lib/systemd/system/sidecar.service units/
exec env -i XDG_RUNTIME_DIR=/run XDG_CONFIG_HOME=/var/lib XDG_STATE_HOME=/var/lib \
    SYSTEMD_UNIT_PATH="/var/lib/systemd/user:$1/units" \
    SYSTEMD_GENERATOR_PATH= SYSTEMD_ENVIRONMENT_GENERATOR_PATH= \
    /lib/systemd/systemd --user --log-target=console
"#;

pub struct Machine {
    systemd: Process,
    scratch: Scratch,
    /// systemd rearranges the cgroup that it starts in, so it has one to itself.
    _home: Scratch,
}

impl Machine {
    pub fn boot() -> Self {
        let (scratch, home) = (Scratch::new(), Scratch::new());
        let mut unshare = home.command("unshare");
        unshare.args(["--mount", "--propagation=private", "sh", "-ec", BOOT, "boot"]);
        let mut systemd = unshare.arg(home.path()).arg(cgroup_root()).start();
        // Nothing may be run in it before its overlays are there.
        let process = format!("/proc/{}", systemd.pid());
        wait_until("systemd to listen", || {
            assert!(systemd.is_running(), "the machine did not boot:\n{}", systemd.stderr());
            std::fs::read_to_string(format!("{process}/comm")).is_ok_and(|name| name == "systemd\n")
                && std::fs::exists(format!("{process}/root/run/systemd/private")).unwrap()
        });
        Self { systemd, scratch, _home: home }
    }

    fn command(&self, script: &str) -> Command {
        let mut nsenter = self.scratch.command("nsenter");
        nsenter.args(["--mount", "--target", &self.systemd.pid().to_string(), "sh", "-ec", script]);
        nsenter.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        nsenter
    }

    /// Runs a shell script in it.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.command(script).run()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- systemd\n{}{}", self.systemd.stdout(), self.systemd.stderr());
            let last = self.run("systemctl status sidecar || true; sidecar log show | tail -n 40");
            eprintln!("{}{}", last.stdout, last.stderr);
        }
    }
}
