//! A responder is told of the commands, and first of the one that tripped, though a storm has spent the log's budget.

use serde_json::json;
use sidecar_tests::*;

use crate::commands::command;
use crate::rig::{Rig, engine};

#[test]
fn the_log_the_report_and_the_status_name_the_wipe_that_followed_a_storm() {
    let rig = Rig::with("story", Daemon::new().config("[log]\nsandbox_budget = '64k'"));
    let data = rig.folder("data", "seq 500 | xargs touch");
    let container = rig.sandbox("a").volume(&data, "/data").start(&["sleep", "600"]);
    let (storm, failing) = ("for n in $(seq 500); do /bin/true; done", "touch made; exit 3");
    container.exec(&["bash", "-c", storm]).success();
    container.exec(&["bash", "-c", failing]).expect_code(3);
    command(&rig, &container, failing);
    engine().docker(&["exec", "-d", &container.id, "bash", "-c", "rm -rf /data/*"]).success();
    rig.wait_for_pause(&container, "host-mass-delete");
    rig.daemon.wait_for_record(json!({"kind": "gap", "lost": "records"}));

    let shown = rig.daemon.run(&["log", "show"]).success();
    let lead = shown.lines().nth(1).unwrap();
    assert!(
        lead.contains("running for") && lead.contains("rm -rf /data/* [deleted /data/"),
        "{shown}"
    );
    assert!(shown.contains("touch made; exit 3 [created /workspace/made]"), "{shown}");
    assert!(shown.matches("/bin/true").count() < 20, "{shown}");

    let page = rig.daemon.run(&["log", "report", &container.name]).success();
    let rows = ["rm -rf /data/*", storm, failing];
    let rows = rows.map(|line| page.find(&format!(r#"<code class="line">{line}"#)));
    assert!(rows[0].is_some() && rows.is_sorted(), "{page}");

    let status = rig.daemon.run(&["status", &container.name]).success();
    for told in ["tripped it: rm -rf /data/*", "--end-command", "exit 3 after"] {
        assert!(status.contains(told), "{status}");
    }
}
