//! Sandboxes at any number of depths in the cgroup tree.

use std::fs;

use serde_json::json;
use sidecar_tests::*;

use crate::agents;

#[test]
fn a_sandbox_is_watched_from_its_start_however_many_depths_others_take() {
    let engine = Engine::start();
    let rules = "rule = [{ name = 'users', open = '/etc/passwd', deny = true }, { name = 'net', connect = '*', deny = true }]";
    let daemon = Daemon::new().engine(&engine).config(&agents(rules)).start();
    let others = TestCgroup::new("others");
    let named_like_containers =
        (0..10).map(|depth| format!("{}/{}{depth:064x}", others.path(), "in/".repeat(depth)));
    let named_like_containers: Vec<String> = named_like_containers.collect();
    let is_guarded = |name: &str, depth| {
        let parent = engine.cgroup_parent(&vec![name; depth].join("/"));
        let steps = ["workload", "try", "tcp", "172.30.0.1:80", "+", "read", "/etc/passwd"];
        let output = engine.container(name).flags(&["--cgroup-parent", &parent]).run(&steps);
        assert_eq!(output.expect_code(Output::KILLED).stdout.trim(), "tcp: errno 1");
        daemon.wait_for_record(json!({"rule": "users", "sandbox": {"name": name}}));
    };
    named_like_containers.iter().for_each(|path| fs::create_dir_all(path).unwrap());
    is_guarded("agent-among", 14);
    named_like_containers.iter().for_each(|path| fs::remove_dir(path).unwrap());
    is_guarded("agent-after", 15);
    assert_eq!(daemon.get("/readyz").status, 200);
}
