//! The work folder of `sidecar run`.

use serde_json::json;
use sidecar_tests::*;

use crate::rig::{Project, Rig, config};

#[test]
fn a_runs_folder_is_saved_and_comes_back_though_the_command_deleted_it_whole() {
    let (daemon, project) = (
        Daemon::new()
            .config(&config("snapshot = true\ndefault_rules = false\nwork = '/no/workspace'")),
        Project::new(),
    );
    let before = project.state();
    let mut run = daemon.command(&["run", "--json", "--", "rm", "-rf", &project.path()]);
    let ended = run.current_dir(project.path()).run().json();
    assert!(
        contains(&ended, &json!({"exit_code": 0, "snapshot": {"state": "complete"}})),
        "{ended}"
    );
    assert!(!std::path::Path::new(&project.path()).exists());
    daemon.run(&["undo", ended["sandbox"].as_str().unwrap(), "--yes"]).success();
    assert_eq!(project.state(), before);
    daemon.run(&["log", "verify"]).success();

    let at_the_top =
        || daemon.command(&["run", "true"]).current_dir("/").run().expect_code(0).stderr;
    assert!(at_the_top().contains("has no snapshot: none of its work folders exists"));
    daemon.write_config(&config("snapshot = true"));
    assert!(at_the_top().contains("has no snapshot: it has no work folder"));
}

#[test]
fn runs_beside_a_daemon_share_its_store_and_stand_in_an_undos_way() {
    let rig = Rig::start("snapshot = true");
    let volume = format!("--volume={}:/work", rig.project.path());
    let ended = rig
        .daemon
        .run(&["run", "--image", Engine::IMAGE, &volume, "--", "rm", "/work/src/1.txt"])
        .expect_code(0);
    let name = ended.stderr.split("`sidecar undo ").nth(1).unwrap().split('`').next().unwrap();
    rig.project.sh("echo mine > src/2.txt");
    assert!(rig.daemon.run(&["diff", name]).success().contains("by `rm /work/src/1.txt`"));

    let mut other = rig.daemon.command(&["run", "--", "sh", "-c", "echo up; sleep 900"]);
    let mut other = other.current_dir(rig.project.path() + "/src").start();
    other.wait_for_line("up");
    assert!(rig.daemon.run(&["undo", name, "--yes"]).expect_code(1).stderr.contains("is running"));
    other.signal(libc::SIGTERM);
    other.wait();
    rig.daemon.run(&["undo", name, "--yes"]).success();
    assert_eq!(rig.project.sh("cat src/[12].txt"), "1\nmine");
    rig.daemon.wait_for_record(json!({"kind": "undo", "event": "ended", "restored": 1, "left": 1}));
}
