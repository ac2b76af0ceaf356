//! A daemon that cannot work says why, and leaves nothing behind.

use sidecar_tests::*;

/// Runs `watch` in a mount namespace of its own, after `prepare` and through `wrapper`, and returns its complaint.
fn refusal(prepare: &str, wrapper: &str) -> String {
    let daemon = Daemon::new();
    // The user `nobody` may not be able to reach the build folder.
    let (program, state) = (daemon.files().join("copy"), daemon.state_dir());
    let script = format!(
        "touch {program} && mount --bind {} {program} && {prepare} && exec {wrapper} {program} watch --all --listen 127.0.0.1:0 --state-dir {}",
        sidecar().display(),
        state.display()
    );
    let output = daemon
        .files()
        .command("unshare")
        .env("DOCKER_HOST", format!("unix://{}", daemon.files().join("absent.sock")))
        .args(["--mount", "sh", "-c", &script])
        .run()
        .expect_code(1);
    // Programs and maps go with the process. What could outlast it would be in the state folder.
    assert!(!state.exists());
    output.stderr
}

#[test]
fn without_root() {
    let complaint = refusal("true", "setpriv --reuid 65534 --regid 65534 --clear-groups");
    assert!(complaint.contains("needs root") && complaint.contains("sudo"), "{complaint}");
}

#[test]
fn without_btf() {
    let complaint = refusal("mount -t tmpfs none /sys/kernel/btf", "");
    assert!(
        complaint.contains("/sys/kernel/btf/vmlinux")
            && complaint.contains("CONFIG_DEBUG_INFO_BTF"),
        "{complaint}"
    );
}

#[test]
fn without_a_v2_tree() {
    let complaint =
        refusal("for tree in $(findmnt -rn -t cgroup2 -o TARGET); do umount -l $tree; done", "");
    assert!(complaint.contains("no cgroup v2 tree"), "{complaint}");
}

#[test]
fn in_a_cgroup_or_pid_namespace_of_its_own() {
    assert!(refusal("true", "unshare --cgroup").contains("--cgroupns=host"));
    assert!(refusal("true", "unshare --pid --fork --mount-proc").contains("--pid=host"));
}

#[test]
fn with_a_bad_config() {
    let daemon =
        Daemon::new().config("[[profile]]\nname = 'coder'\n\n[profile.limits]\nmemmory = '2GiB'\n");
    for command in [&["watch"][..], &["check"], &["run", "--", "true"]] {
        let complaint = daemon.run(command).expect_code(2).stderr;
        assert!(
            complaint.contains("sidecar.toml:5: ")
                && complaint.contains("did you mean \"memory\"?"),
            "{complaint}"
        );
    }
    assert!(!daemon.state_dir().exists());
}

#[test]
fn on_the_root_cgroup_or_its_own() {
    let daemon = Daemon::new();
    assert!(daemon.run(&["watch", "--cgroup", "/"]).expect_code(2).stderr.contains("whole host"));
    let own = TestCgroup::new("own");
    let watch = own
        .command(sidecar())
        .args(["watch", "--cgroup", own.path(), "--state-dir"])
        .arg(daemon.state_dir())
        .run();
    assert!(watch.expect_code(2).stderr.contains(own.name()));
}

#[test]
fn beside_another_daemon_on_its_state_folder() {
    let cgroup = TestCgroup::new("sandbox");
    let daemon = Daemon::new().args(&["--cgroup", cgroup.path()]).start();
    let second = daemon.run(&["watch", "--cgroup", cgroup.path(), "--listen", "127.0.0.1:0"]);
    assert!(second.expect_code(1).stderr.contains("another sidecar is using the state folder"));
    assert_eq!(daemon.run(&["status", "--json"]).json()["ready"], true);

    let inside = cgroup
        .command(sidecar())
        .args(["pause", cgroup.name(), "--state-dir"])
        .arg(daemon.state_dir())
        .run();
    assert!(inside.expect_code(1).stderr.contains("a sandbox may not control"));
}

#[test]
fn check_says_which_denials_this_host_answers_by_killing() {
    let rules = "rule = [{ name = 'keys', open = '/keys/**', deny = true }, { name = 'out', connect = '*', deny = true }]";
    let text = format!(
        "\u{feff}daemon.tier = 'portable'\r\n[[profile]]\r\nname = 'coder'\r\nlimits = {{ memory = '512MB', lifetime = '1h30m' }}\r\n{rules}\r\n"
    );
    let daemon = Daemon::new().config(&text);
    let checked = daemon.run(&["check", "--json"]).json();
    let rules = &checked["profiles"][0]["rules"];
    assert_eq!([&rules[0]["enforcement"], &rules[1]["enforcement"]], ["killed", "refused"]);
    assert!(daemon.run(&["check"]).success().contains("memory 512 MiB, lifetime 1h 30m"));
}

#[test]
fn check_warns_of_a_secret_file_that_is_not_there() {
    let sink =
        "[[sink]]\nkind = 'webhook'\nurl = 'http://127.0.0.1:1'\nsecret_file = '/no/such/key'";
    let executor = "[[profile]]\nname = 'a'\nexecutor = { url = 'http://127.0.0.1:1', secret_file = '/no/such/key' }";
    for config in [sink, executor] {
        let output = Daemon::new().config(config).run(&["check"]).expect_code(0);
        assert!(output.stderr.contains("needs /no/such/key, which does not exist"), "{output:?}");
    }
}

#[test]
fn without_the_right_to_let_a_held_process_go() {
    let complaint = refusal("true", "setpriv --bounding-set -kill");
    assert!(complaint.contains("CAP_KILL"), "{complaint}");
}
