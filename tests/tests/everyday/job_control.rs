//! A command that is held under a shell with job control goes on after a resume as if nothing had happened.

use sidecar_tests::{Daemon, Run, wait_until};

use crate::rig::{Rig, engine};

const CONFIG: &str = "[[profile]]\nname = 'default'\nrule = [{ name = 'alarm', open = '/etc/group', level = 'critical' }]";
const LINE: &str = "cat /etc/group > /tmp/read || echo failed >> /tmp/said; echo status $? >> /tmp/said; jobs >> /tmp/said";

#[test]
fn a_held_command_goes_on_under_job_control_and_its_shell_never_learns_of_the_hold() {
    let rig = Rig::with("jobs", Daemon::new().config(CONFIG));
    let typed = format!("tmux new -d bash; tmux send-keys '{LINE}; touch /tmp/done' Enter");
    let nested = LINE.replace("cat /etc/group", "bash -mc \"cat /etc/group; exit \\$?\"");
    let starts = [
        ("set-m", format!("set -m; {LINE}; touch /tmp/done")),
        (
            "dash",
            format!(
                "script -qc \"dash -mc '{}; touch /tmp/done'\" /dev/null",
                LINE.replace('$', "\\$")
            ),
        ),
        ("tmux", typed),
        ("nested", format!("set -m; {nested}; touch /tmp/done")),
    ];
    for (name, start) in starts {
        let container = rig.sandbox(name).flags(&["--tty"]).start(&[
            "bash",
            "-c",
            &format!("{start}\nsleep 600"),
        ]);
        rig.wait_for_pause(&container, "alarm");
        let inside = format!("/proc/{}/root/tmp", container.pid());
        let read =
            |file: &str| std::fs::read_to_string(format!("{inside}/{file}")).unwrap_or_default();
        assert_eq!([read("read"), read("said")], ["", ""], "{name}");

        rig.daemon.run(&["resume", &container.name]).success();
        wait_until("the line to end", || std::fs::exists(format!("{inside}/done")).unwrap());
        assert_eq!(
            [read("read"), read("said")],
            ["root:x:0:\nme:x:1000:\n", "status 0\n"],
            "{name}"
        );
        engine().client().args(["kill", &container.id]).run().success();
    }
}
