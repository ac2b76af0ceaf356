//! The guest: its shells, the files that xtask brought, and a resolver.

use std::process::{Command, Stdio};
use std::sync::Once;

use sidecar_tests::*;

/// An address of the guest itself, which its `/etc/resolv.conf` names. Every name under `.test` has it too.
pub const ADDRESS: &str = "10.9.0.1";

/// A file that xtask brought.
pub fn brought(name: &str) -> String {
    sidecar().with_file_name(name).to_string_lossy().into()
}

fn shell(launcher: &[&str], script: &str) -> Command {
    assert!(in_guest(), "these tests take over the machine; run them with `cargo xtask debian`");
    let mut shell = Command::new("env");
    shell.args(launcher).args(["bash", "-ec", script]).stdin(Stdio::null());
    shell
}

/// Runs `script` as root.
#[track_caller]
pub fn root(script: &str) -> Output {
    shell(&[], script).run()
}

/// `script`, in the home of an ordinary user who may use Docker and sudo.
pub fn user_command(script: &str) -> Command {
    let launcher = "setpriv --reuid=user --regid=user --init-groups --reset-env \
        env --chdir=/home/user XDG_RUNTIME_DIR=/run/user/1000";
    shell(&Vec::from_iter(launcher.split_whitespace()), script)
}

/// Runs `script` as that user.
#[track_caller]
pub fn user(script: &str) -> Output {
    user_command(script).run()
}

/// Starts the resolver on [`ADDRESS`], unless it runs.
pub fn start_resolver() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let script = format!(
            "systemctl --quiet is-active resolver && exit
            ip address replace {ADDRESS}/32 dev lo
            systemd-run --unit=resolver --service-type=forking dnsmasq --no-resolv --no-hosts --local=/#/ \
                --bind-interfaces --listen-address={ADDRESS} --local-ttl=60 --address=/test/{ADDRESS}"
        );
        root(&script).success();
    });
}
