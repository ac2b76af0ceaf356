//! A stuck agent is paused with no config, and one that gets somewhere is left alone.

use std::time::Duration;
use std::{fs, thread};

use serde_json::json;
use sidecar_tests::*;

use crate::rig::{Rig, engine};

/// Quicker than any model, to keep the tests short.
const PACE: Duration = Duration::from_millis(300);

/// Takes up to 30 steps, and says how many of them found the sandbox running.
fn steps(container: &Container, step: impl Fn(u32)) -> u32 {
    for number in 0..30 {
        thread::sleep(PACE);
        if container.state() == "paused" {
            return number;
        }
        step(number);
    }
    30
}

#[test]
fn a_stuck_agent_is_paused_whether_it_lives_inside_or_sends_renamed_scripts() {
    let rig = Rig::new("stuck");
    let agent = "import itertools, subprocess, time\n\
                 for line in itertools.cycle(['ls', 'date > when', 'python3 -c \"import nope\" 2>&1 | grep -q ok']):\n  \
                 time.sleep(0.3); open('run.traj.json', 'w').write(line); subprocess.run(line, shell=True)";
    let inside = rig.sandbox("inside").start(&["python3", "-c", agent]);

    let work = rig.folder("work", "");
    let outside = rig.sandbox("outside").volume(&work, "/workspace").start(&["sleep", "600"]);
    let taken = steps(&outside, |number| {
        fs::write(format!("{work}/code_{number}.py"), "import nope").unwrap();
        outside.exec(&["timeout", "60", "python3", &format!("code_{number}.py")]);
    });
    assert!(taken < 30);
    rig.wait_for_pause(&outside, "loop");

    let message = rig.wait_for_pause(&inside, "loop")["message"].to_string();
    assert!(message.contains("ran `ls`, then `date > when`, then `python3"), "{message}");
    assert!(message.contains("7 times in") && message.contains("failed each time"), "{message}");
    assert_eq!(rig.loud_alerts("inside").len(), 2);
}

#[test]
fn edits_from_the_host_new_input_and_a_failing_health_check_are_no_loop() {
    let rig = Rig::new("honest");
    let work = rig.folder("work", "");
    let check = ["--health-cmd", "test -e /ready", "--health-interval", "300ms"];
    let names = ["edited", "piped"];
    let [edited, piped] =
        names.map(|name| rig.sandbox(name).volume(&work, "/workspace").start(&["sleep", "600"]));
    let checked = rig.sandbox("checked").flags(&check).start(&["sleep", "600"]);
    for number in 10..24 {
        thread::sleep(PACE);
        fs::write(format!("{work}/app.py"), format!("assert {number} == 0")).unwrap();
        edited.exec(&["python3", "app.py"]).expect_code(1);
        let code = fs::File::open(format!("{work}/app.py")).unwrap();
        let run =
            engine().client().args(["exec", "-i", &piped.id, "python3", "-"]).stdin(code).output();
        assert_eq!(run.unwrap().status.code(), Some(1));
    }
    let ran = |container: &Container| json!({"kind": "command", "sandbox": {"id": container.id}});
    for container in [&edited, &piped, &checked] {
        rig.daemon.wait_for_records(14, ran(container));
    }
    assert_eq!(rig.daemon.wait_for_record(ran(&checked))["health_check"], true);
    for name in ["edited", "piped", "checked"] {
        assert!(rig.loud_alerts(name).is_empty(), "{:#?}", rig.loud_alerts(name));
    }
}
