//! Whom a command runs as, under the real sudo. Its accounts and sudoers exist only in a mount namespace of the test's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use sidecar_tests::{Daemon, Output, Run, installed, sidecar};

const WHO: &str = "echo $(id -ru) $(id -u) $(id -G) $HOME $USER $LOGNAME";

/// Has alice run `sudo SUDO_WORDS sidecar run WORDS`.
fn sudo(daemon: &Daemon, sudo_words: &[&str], words: &[&str]) -> Output {
    sudo_under(daemon, &[], sudo_words, words)
}

/// The same, through the command `launcher`.
fn sudo_under(daemon: &Daemon, launcher: &[&str], sudo_words: &[&str], words: &[&str]) -> Output {
    let files = daemon.files();
    files.write(
        "etc/passwd",
        "root:x:0:0::/root:/bin/sh\nalice:x:4242:4243::/home/alice:/bin/sh\nbob:x:4250:4251::/home/bob:\n",
    );
    files.write(
        "etc/group",
        "root:x:0:\nalice:x:4243:\ndev:x:4244:alice\nbob:x:4251:\nops:x:4252:bob\n",
    );
    let sudoers = files.write(
        "etc/sudoers",
        "Defaults !pam_acct_mgmt, !pam_session, !pam_setcred, !syslog, !fqdn, use_pty, closefrom=20\n\
         alice ALL=(ALL) NOPASSWD:SETENV: ALL\n",
    );
    fs::set_permissions(sudoers, Permissions::from_mode(0o440)).unwrap();
    let script = "for file in passwd group sudoers; do mount --bind $0/$file /etc/$file; done
        exec setpriv --reuid 4242 --regid 4243 --init-groups \"$@\" 7</etc/passwd";
    let mut command = files.command("unshare");
    command.args(["--mount", "--propagation", "private", "sh", "-ec", script, &files.join("etc")]);
    command
        .args(launcher)
        .arg(installed("sudo"))
        .args(sudo_words)
        .arg(sidecar())
        .arg("--state-dir");
    command.arg(daemon.state_dir()).arg("run").args(words).current_dir("/").run()
}

#[test]
fn a_command_runs_as_sudos_caller_unless_another_user_is_named() {
    let daemon = Daemon::new();
    for (flags, expected) in [
        (&[][..], "4242 4242 4243 4244 /home/alice alice alice"),
        (&["--user", "bob"], "4250 4250 4251 4252 /home/bob bob bob"),
        (&["--user", "4250:dev"], "4250 4250 4244 4251 4252 /home/bob bob bob"),
        (&["--user", "5000"], "5000 5000 5000 / 5000 5000"),
        (&["--user", "root"], "0 0 0 /root root root"),
    ] {
        assert_eq!(
            sudo(&daemon, &[], &[flags, &["--", "sh", "-c", WHO]].concat()).success(),
            expected
        );
    }
    assert!(!daemon.records(json!({"kind": "exec"})).is_empty());
    assert_eq!(daemon.records(json!({"kind": "alert"})), [] as [serde_json::Value; 0]);
}

#[test]
fn the_caller_gets_no_capability_descriptor_or_way_back_to_root() {
    let daemon = Daemon::new();
    let script = "grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status | cut -f2 | sort -u; echo $(ls /proc/self/fd)
        sudo -n true 2>/dev/null || echo no sudo
        cat /proc/$PPID/environ 2>/dev/null || echo no environ
        env | grep SUDO_; echo by name > /dev/stderr";
    let setting = ["setpriv", "--inh-caps", "+net_admin", "--ambient-caps", "+net_admin"];
    let ending = sudo(&daemon, &setting, &["--json", "--", "sh", "-c", script]).json();
    assert_eq!(ending["stdout"], "0000000000000000\n0 1 2 3\nno sudo\nno environ\n", "{ending}");
    assert_eq!(ending["stderr"], "by name\n");
}

#[test]
fn the_caller_can_open_the_terminal_that_sudo_made() {
    let on_a_terminal = ["/usr/bin/python3", "-Ic", "import pty, sys; pty.spawn(sys.argv[1:])"];
    let daemon = Daemon::new();
    let shown =
        sudo_under(&daemon, &on_a_terminal, &[], &["--", "sh", "-c", "echo $USER > /dev/stderr"]);
    assert_eq!(shown.success().trim(), "alice");
}

#[test]
fn a_user_that_cannot_be_found_is_refused_and_never_taken_for_root() {
    let daemon = Daemon::new();
    for user in ["no-such-user", "", "4294967295", "4294967296", "-1", "nobody:no-such-group"] {
        let said =
            daemon.run(&["run", &format!("--user={user}"), "--", "id"]).expect_code(2).stderr;
        assert!(said.contains("give a name or a number"), "{said}");
    }
    let daemon = daemon.env("SUDO_UID", "4294967295");
    assert!(daemon.run(&["run", "--", "id"]).expect_code(2).stderr.contains("SUDO_UID"));
}
