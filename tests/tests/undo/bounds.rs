//! Snapshots that are late, partial or pruned.

use serde_json::json;
use sidecar_tests::*;

use crate::rig::{Rig, config};

#[test]
fn a_late_or_partial_snapshot_says_so_at_once_and_an_undo_leaves_what_it_lacks() {
    let rig = Rig::start("snapshot = { max_file_size = '1KiB', exclude = 'cache', wait = '4s' }");
    rig.project.sh("head -c 5000 /dev/urandom > large; mkdir cache; echo old > cache/a");
    let agent = rig.container("agent").idle();
    agent.exec(&["sh", "-c", "echo new | tee large cache/a cache/b src/1.txt"]).success();
    assert!(rig.alert("agent", "snapshot.partial").contains("large (it is larger than"));
    assert!(contains(&rig.snapshot("agent"), &json!({"state": "partial", "unsaved": 1})));
    assert!(rig.daemon.run(&["status"]).success().contains("The snapshot of agent is partial"));
    rig.engine.docker(&["kill", "agent"]).success();
    let done = rig.daemon.run(&["undo", "agent", "--yes"]).expect_code(1).stdout;
    assert!(done.contains("large: it is larger than"), "{done}");
    assert_eq!(rig.project.sh("cat large cache/* src/1.txt"), "new\nnew\nnew\n1");

    // A lease makes whoever opens the file wait, as a slow disk would.
    rig.project.sh("rm large");
    let lease = "import fcntl, signal, sys, time; signal.signal(signal.SIGIO, signal.SIG_IGN)
held = open(sys.argv[1]); fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK); print('held', flush=True); time.sleep(60)";
    let version = rig.daemon.state_dir().join("snapshots/version");
    let mut holder =
        rig.daemon.files().command("python3").args(["-c", lease]).arg(&version).start();
    holder.wait_for_line("held");
    let late = rig.container("agent-late").start(&[
        "sh",
        "-c",
        "echo bad > src/2.txt; echo ran; sleep 900",
    ]);
    wait_until("its snapshot to begin", || rig.snapshot("agent-late")["state"] == "saving");
    assert_eq!(late.stdout(), "");
    assert!(rig.alert("agent-late", "snapshot.late").contains("`wait` of 4s"));
    late.wait_for_line("ran");
    assert!(contains(&rig.snapshot("agent-late"), &json!({"state": "saving", "late": true})));
    holder.signal(libc::SIGKILL);
    assert!(
        rig.alert("agent-late", "snapshot.partial")
            .contains("2.txt (it changed after the sandbox started")
    );
    assert!(rig.daemon.records(json!({"kind": "gap"})).is_empty());
}

#[test]
fn pruning_spares_running_and_contained_sandboxes_and_audit_names_what_has_no_snapshot() {
    let rig = Rig::start("snapshot = true");
    for name in ["agent-running", "agent-contained"] {
        rig.container(name).idle().exec(&["true"]).success();
    }
    rig.container("agent-ended").run(&["true"]).success();
    rig.container("other").idle();
    let audit =
        |name| rig.daemon.run(&["audit", name]).expect_code(1).stdout.contains("no snapshot");
    assert_eq!((audit("agent-running"), audit("other")), (false, true));
    rig.daemon.run(&["pause", "agent-contained"]).success();
    rig.engine.docker(&["kill", "agent-contained"]);
    assert!(
        rig.daemon
            .run(&["snapshot", "--delete", "agent-running"])
            .expect_code(1)
            .stderr
            .contains("not ended")
    );

    rig.daemon.write_config(&config("snapshot = true\n[snapshots]\nmax_age = '1s'"));
    rig.daemon.run(&["reload"]).success();
    wait_until("the pruning", || rig.stored() == ["agent-running", "agent-contained"]);
    rig.daemon.run(&["resume", "agent-contained"]).success();
    wait_until("the next pruning", || rig.stored() == ["agent-running"]);

    std::fs::rename(rig.daemon.state_dir().join("snapshots"), rig.daemon.files().join("moved"))
        .unwrap();
    assert!(rig.alert("agent-running", "snapshot.failed").contains("deleted from the store"));
    assert_eq!(rig.snapshot("agent-running")["state"], "failed");
}

#[test]
fn an_ended_sandboxs_snapshot_makes_room_for_a_new_one() {
    let rig = Rig::start("snapshot = true\n[snapshots]\nmax_size = '6MiB'");
    for name in ["agent-1", "agent-2"] {
        rig.project.sh("head -c 4000000 /dev/urandom > large");
        rig.container(name).run(&["true"]).success();
        let taken =
            rig.daemon.wait_for_record(json!({"kind": "snapshot", "sandbox": {"name": name}}));
        assert_eq!(taken["state"], "complete", "{taken}");
        rig.daemon.run(&["diff", name]).success();
    }
    assert_eq!(rig.stored(), ["agent-2"]);
    rig.daemon.wait_for_record(json!({"event": "pruning", "sandboxes": ["agent-1"]}));

    // Nothing is dropped for one that cannot fit anyway.
    rig.project.sh("head -c 8000000 /dev/urandom > large");
    rig.container("agent-3").run(&["true"]).success();
    rig.daemon.wait_for_record(json!({"kind": "snapshot", "state": "partial"}));
    assert_eq!(rig.stored(), ["agent-2", "agent-3"]);
    rig.daemon.run(&["snapshot", "--delete", "agent-2"]).success();
    assert_eq!(rig.stored(), ["agent-3"]);
}
