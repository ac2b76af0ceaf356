//! What `status` and `reload` tell an operator.

use sidecar_tests::*;

#[test]
fn status_names_a_failing_sink_and_reload_refuses_another_config() {
    let cgroup = TestCgroup::new("agent");
    let config = format!(
        "[[sink]]\nname = 'chat'\nkind = 'webhook'\nurl = 'http://127.0.0.1:{}'",
        free_port()
    );
    let daemon = Daemon::new().config(&config).args(&["--cgroup", cgroup.path()]).start();
    let _work = cgroup.start(&["sleep", "60"]);
    daemon.run(&["pause", "agent"]).success();
    wait_until("status to name the sink", || {
        daemon.run(&["status"]).success().contains("the sink chat is failing")
    });

    let other = daemon.files().write("other.toml", &config);
    let refusal = daemon.run(&["reload", "--config", &other]).expect_code(2).stderr;
    assert!(refusal.contains("sidecar.toml, and a reload cannot switch it"), "{refusal}");
    daemon.run(&["reload"]).success();
}
