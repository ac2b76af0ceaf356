//! What an agent in a container is told when a denial kills its command.

use serde_json::json;
use sidecar_tests::*;

use crate::{agents, assert_paused};

const RULES: &str = "rule = [
    { name = 'no-wipe', command = 'rm -rf /data*', deny = true, expected = 'the data to stay' },
    { name = 'alarm', command = 'cat /etc/group', deny = true, level = 'critical' },
]";

#[test]
fn a_denied_command_gets_its_notice_in_an_exec_as_the_first_process_and_before_a_pause() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&agents(RULES)).start();
    let container = engine.container("agent").idle();
    let told = "(rule \"no-wipe\"): it tried to run `/bin/rm -rf /data`; expected the data to stay";

    let wipe = ["/bin/rm", "-rf", "/data"];
    for output in [container.exec(&wipe), engine.container("agent-first").run(&wipe)] {
        let stderr = output.expect_code(Output::KILLED).stderr;
        assert!(stderr.contains(told), "{stderr}");
    }
    let script = container.exec(&["sh", "-c", "/bin/rm -rf /data 2>&1; echo $?"]).success();
    assert!(script.contains(told) && script.trim_end().ends_with("137"), "{script}");

    let output = container.exec(&["/bin/cat", "/etc/group"]).expect_code(Output::KILLED);
    assert!(output.stdout.is_empty() && output.stderr.contains("\"alarm\""), "{}", output.stderr);
    assert_paused(&daemon, &container, json!({"rule": "alarm", "enforcement": "killed"}));
}
