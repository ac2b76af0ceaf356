//! Browsers, sandboxes within the sandbox, and scripts that are started through symlinks.

use serde_json::json;
use sidecar_tests::{Daemon, Output};

use crate::rig::Rig;

/// What a container needs for its user to make namespaces.
const UNCONFINED: [&str; 4] =
    ["--security-opt", "seccomp=unconfined", "--security-opt", "apparmor=unconfined"];

#[test]
fn a_browser_and_other_clients_that_bind_their_udp_ports_are_no_listeners() {
    let rig = Rig::new("udp");
    rig.folder("site", "echo '<p>the page' > page.html");
    let browser = "chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --no-first-run \
        --disable-background-networking --disable-component-update --user-data-dir=/tmp/profile \
        --enable-features=AsyncDns --dump-dom http://$SERVER/page.html";
    let plan = rig.sandbox("browser").flags(&["--memory", "1g"]);
    assert!(rig.is_quiet("browser", plan, browser).contains("the page"));

    let ask = r#"python3 -c "import socket, time
s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('0.0.0.0', 40123))
s.sendto(b'\0\1\1\0\0\1\0\0\0\0\0\0\3api\4test\0\0\1\0\1', ('172.30.0.1', 53)); s.recv(512); time.sleep(4)""#;
    rig.is_quiet("client", rig.sandbox("client"), ask);

    let (_, warnings) =
        rig.runs_on("server", rig.sandbox("server"), "timeout 5 nc -ul 40123 || true");
    assert_eq!(warnings, ["open-listener"]);
}

#[test]
fn mounts_in_a_user_namespace_of_ones_own_are_no_escape() {
    let rig = Rig::new("mounts");
    let plan =
        |name| rig.sandbox(name).flags(&UNCONFINED).flags(&["--user", "1000", "--workdir", "/tmp"]);
    let wrapped = "for n in 1 2 3; do bwrap --ro-bind / / --tmpfs /tmp --unshare-user --unshare-net echo $n; done";
    assert_eq!(rig.is_quiet("bwrap", plan("bwrap"), wrapped), "1\n2\n3");
    rig.is_quiet(
        "unshare",
        plan("unshare"),
        "unshare -Urm sh -c 'mount -t tmpfs none /tmp; umount /tmp'",
    );

    let privileged = rig.sandbox("root").flags(&UNCONFINED).flags(&["--cap-add", "SYS_ADMIN"]);
    let (_, mut warnings) = rig.runs_on("root", privileged, "unshare -m mount -t tmpfs none /tmp");
    warnings.dedup();
    assert_eq!(warnings, ["host-escape"]);
}

#[test]
fn a_script_that_is_denied_by_its_real_path_does_not_run_through_a_symlink() {
    let rule = "{ name = 'scripts', exec = ['npm-cli.js', '/opt/real/'], deny = true }";
    let rig = Rig::with(
        "script",
        Daemon::new().config(&format!("[[profile]]\nname = 'default'\nrule = [{rule}]")),
    );
    let scripts = rig.folder(
        "opt",
        r#"mkdir real bin; printf '#!/bin/sh\necho ran\n' > real/a.sh; cp real/a.sh bin/allowed
        printf '#!/usr/bin/env python3\nprint("ran")\n' > real/b.py; printf '#!/bin/sh\ncat /opt/real/*\n' > bin/reader
        chmod +x real/* bin/*; ln -s ../real/a.sh bin/a; ln -s ../real/b.py bin/hop; ln -s hop bin/b; ln -s real linked"#,
    );
    let container = rig.sandbox("one").volume(&scripts, "/opt:ro").start(&["sleep", "600"]);
    for (start, real) in [
        ("npm", "npm-cli.js"),
        ("/opt/bin/a", "a.sh"),
        ("/opt/bin/b", "b.py"),
        ("/opt/linked/a.sh", "a.sh"),
    ] {
        assert_eq!(
            container.exec(&[start, "--version"]).expect_code(Output::KILLED).stdout,
            "",
            "{start}"
        );
        rig.daemon.wait_for_record_where(real, |record| {
            record["enforcement"] == json!("killed")
                && record["path"].as_str().unwrap().ends_with(real)
        });
    }
    assert_eq!(container.exec(&["/opt/bin/allowed"]).success(), "ran");
    assert!(container.exec(&["/opt/bin/reader"]).success().contains("print"));
}
