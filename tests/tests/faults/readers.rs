//! Who may read the state folder.

use std::fs;
use std::process::Command;

use serde_json::json;
use sidecar_tests::*;

use crate::*;

/// No account or group of the host is made or changed: these are bare ids.
const USER: u32 = 64_901;
const GROUP: u32 = 64_902;
const SECRET: &str = "what-the-agent-typed";

/// Runs a shell script as root, in a mount namespace where `sidecar` is a program that all can reach and `/etc/group` is `groups`.
fn script(daemon: &Daemon, groups: &str, script: &str) -> Output {
    let (files, template) = (daemon.files(), daemon.command(&[]));
    let (program, groups) = (files.write("bin/sidecar", ""), files.write("group", groups));
    let script = format!(
        "mount --bind {} {program} && mount --bind {groups} /etc/group && PATH={}:$PATH && {script}",
        sidecar().display(),
        files.join("bin"),
    );
    let mut command = files.command("unshare");
    command.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(["--mount", "sh", "-c", &script]).run()
}

/// Runs `command` as a user who is in the group `id`, and no other.
fn as_user(daemon: &Daemon, id: u32, command: &str) -> Output {
    let command = format!("setpriv --reuid {USER} --regid {USER} --groups {id} {command}");
    script(daemon, &format!("responders:x:{GROUP}:\n"), &command)
}

/// The files of the state folder that have one of the permissions `bits`.
fn with_any_of(daemon: &Daemon, bits: &str) -> String {
    Command::new("find").arg(daemon.state_dir()).args(["-perm", bits]).run().success()
}

#[test]
fn only_root_and_the_group_read_what_a_container_ran_and_only_root_signs_and_controls() {
    let engine = Engine::start();
    let text = config("names = ['agent']", "")
        + &format!("[log]\ngroup = {GROUP}\nsegment_size = '1KiB'\n");
    let mut daemon = Daemon::new().engine(&engine).config(&text).start();
    engine.container("agent").run(&["workload", "print", SECRET, "+", "sleep", "2"]).success();
    daemon.wait_for_record(json!({"event": "ended"}));
    daemon.restart();
    let state = daemon.state_dir().display().to_string();

    for reading in
        ["log show", "log verify", "log export agent", "log report agent", "baseline show"]
    {
        let command = format!("sidecar {reading}");
        let read = as_user(&daemon, GROUP, &command).success();
        let has_commands = !reading.ends_with("verify") && reading.starts_with("log");
        assert_eq!(read.contains(SECRET), has_commands, "{reading}: {read}");
        // Group 0 is no way in either.
        for other in [USER, 0] {
            let refusal = as_user(&daemon, other, &command);
            assert!(refusal.code != 0 && refusal.stdout.is_empty(), "{refusal:?}");
            assert!(refusal.stderr.contains("only root and the group responders"), "{refusal:?}");
        }
    }
    assert!(as_user(&daemon, GROUP, "sidecar baseline show").success().contains("agents"));
    let refusal = as_user(&daemon, USER, "sidecar suggest");
    assert!(refusal.stderr.contains("only root and the group responders"), "{refusal:?}");
    assert_eq!(with_any_of(&daemon, "/027"), "");
    for forbidden in [
        &format!("cat {state}/keys/log.key"),
        &format!("cat {state}/lock"),
        "sidecar status",
        "sidecar log rotate-key",
        "sidecar baseline reset --all",
    ] {
        assert_ne!(as_user(&daemon, GROUP, forbidden).code, 0, "{forbidden}");
    }

    // Under sudo, a report and a bundle are for the user behind it, who needs no privilege to verify one.
    let [bundle, report, copy] =
        ["a.bundle", "a.html", "copy"].map(|name| daemon.files().join(name));
    let export = format!(
        "export SUDO_UID={USER}; sidecar log export agent -o {bundle} && sidecar log report agent -o {report}"
    );
    script(&daemon, "", &export).success();
    let modes = Command::new("stat").args(["-c", "%a %u", &bundle, &report]).run().success();
    assert_eq!(modes, format!("600 {USER}\n600 {USER}"));
    as_user(&daemon, USER, &format!("sidecar log verify {bundle}")).success();
    daemon.stop().expect_code(0);
    script(&daemon, "", &format!("cp -r {state} {copy} && chown -R {USER} {copy}")).success();
    let verdict =
        as_user(&daemon, USER, &format!("sidecar log verify --state-dir {copy}")).success();
    assert!(verdict.starts_with("intact"), "{verdict}");
}

#[test]
fn an_open_state_folder_is_closed_whole_by_the_next_watch_or_run_whatever_the_umask() {
    let daemon = Daemon::new();
    let state = daemon.state_dir().display().to_string();
    let watch = "(sidecar watch --cgroup /none-such --listen 127.0.0.1:0 & \
        until sidecar status > /dev/null; do kill -0 $! || exit; done; sidecar run -- true; kill $!; wait $!)";
    let named = format!("sidecar:x:{GROUP}:\n");
    for (groups, start, umask) in [
        (&*named, watch, "077"),
        ("", "sidecar run -- true", "000"),
        (&*named, "sidecar run -- true", "022"),
    ] {
        script(&daemon, "", &format!("sidecar run -- echo {SECRET} && chmod -R a+rX {state}"))
            .success();
        assert!(as_user(&daemon, USER, "sidecar log show").success().contains(SECRET));

        script(&daemon, groups, &format!("umask {umask} && {start}")).success();
        assert_eq!(with_any_of(&daemon, if groups.is_empty() { "/077" } else { "/027" }), "");
        assert!(
            as_user(&daemon, USER, "sidecar log show").expect_code(1).stderr.contains("only root")
        );
        assert_ne!(as_user(&daemon, GROUP, &format!("cat {state}/keys/log.key")).code, 0);
        for folder in [state.clone(), format!("{state}/runs/1")] {
            let read = as_user(&daemon, GROUP, &format!("sidecar log verify --state-dir {folder}"));
            assert_eq!(read.code == 0, !groups.is_empty(), "{read:?}");
        }
    }
}

#[test]
fn a_segment_that_was_opened_before_the_folder_was_closed_gets_no_more_records() {
    let daemon = Daemon::new().config("[log]\nreaders = 'everyone'");
    daemon.run(&["run", "--", "true"]).success();
    let opened = fs::File::open(daemon.state_dir().join("log/0000000000000000.jsonl")).unwrap();
    daemon.write_config("[log]");
    daemon.run(&["run", "--", "echo", SECRET]).success();
    assert!(daemon.run(&["log", "show"]).success().contains(SECRET));
    assert!(!std::io::read_to_string(opened).unwrap().contains(SECRET));
    daemon.run(&["log", "verify"]).success();
}

#[test]
fn a_group_that_cannot_be_had_leaves_the_folder_to_root_and_the_log_says_why() {
    for (setting, wrapper, why) in [
        ("'nonesuch'", "", "no group \"nonesuch\""),
        ("'responders'", "setpriv --bounding-set=-chown", "CAP_CHOWN"),
    ] {
        let daemon = Daemon::new().config(&format!("[log]\ngroup = {setting}"));
        let run = format!("{wrapper} sidecar run -- true");
        script(&daemon, &format!("responders:x:{GROUP}:\n"), &run).success();
        let warning = daemon.wait_for_record(json!({"event": "setup"}));
        assert!(warning["message"].as_str().unwrap().contains(why), "{warning}");
        assert_eq!(with_any_of(&daemon, "/077"), "");
    }
}

#[test]
fn the_config_can_open_the_log_to_everyone_or_to_the_group_that_it_was_given() {
    let daemon = Daemon::new().config("[log]\nreaders = 'everyone'");
    let state = daemon.state_dir().display().to_string();
    daemon.run(&["run", "--", "echo", SECRET]).success();
    assert!(as_user(&daemon, USER, "sidecar log show").success().contains(SECRET));
    assert_ne!(as_user(&daemon, USER, &format!("cat {state}/keys/log.key")).code, 0);

    std::os::unix::fs::chown(format!("{state}/log"), None, Some(GROUP)).unwrap();
    daemon.write_config("[log]\nreaders = 'group'");
    daemon.run(&["run", "--", "true"]).success();
    as_user(&daemon, USER, "sidecar log show").expect_code(1);
    as_user(&daemon, GROUP, "sidecar log verify").success();
}

#[test]
fn a_folder_that_is_opened_under_the_daemon_is_closed_again_and_doctor_sees_an_open_one() {
    let cgroup = TestCgroup::new("agent");
    let text = for_cgroups(&[&cgroup], "") + &format!("[log]\ngroup = {GROUP}");
    let mut daemon = Daemon::new().config(&text).start();
    let state = daemon.state_dir();
    let chmod = |mode| Command::new("chmod").args(["-R", mode]).arg(&state).run().success();
    let opened = fs::File::open(state.join("log/0000000000000000.jsonl")).unwrap();
    for mode in ["a+rX", "777"] {
        chmod(mode);
        wait_until("the folder to be closed", || with_any_of(&daemon, "/027").is_empty());
        assert_ne!(
            as_user(&daemon, GROUP, &format!("cat {}/keys/log.key", state.display())).code,
            0
        );
    }
    daemon.wait_for_record_where("the record of it", |record| {
        record["message"].as_str().is_some_and(|text| text.contains("was open to other users"))
    });
    wait_until("a new segment", || {
        let names = fs::read_dir(state.join("log")).unwrap().map(|entry| entry.unwrap().path());
        names.filter(|path| path.to_string_lossy().contains(".jsonl")).count() > 1
    });
    daemon.stop().expect_code(0);
    assert!(!std::io::read_to_string(opened).unwrap().contains("sidecar stopped"));
    as_user(&daemon, GROUP, "sidecar log verify").success();

    chmod("a+rX");
    let report = daemon.run(&["doctor"]).expect_code(1).stdout;
    assert!(report.contains("log.key is open to other users"), "{report}");
}

#[test]
fn a_run_that_names_no_readers_keeps_those_that_the_folder_has() {
    for (setting, may_read) in
        [(format!("group = {GROUP}"), true), ("readers = 'owner'".into(), false)]
    {
        let daemon = Daemon::new().config(&format!("[log]\n{setting}"));
        daemon.run(&["run", "--", "true"]).success();
        daemon.write_config("");
        script(&daemon, &format!("sidecar:x:{USER}:\n"), "sidecar run -- true").success();
        assert_eq!(as_user(&daemon, GROUP, "sidecar log verify").code == 0, may_read);
        as_user(&daemon, USER, "sidecar log show").expect_code(1);
    }
}

#[test]
fn a_folder_for_recordings_is_no_other_use_of_the_state_folder() {
    let cgroup = TestCgroup::new("agent");
    for name in ["recordings", "tapes"] {
        let daemon = Daemon::new();
        let (state, folder) = (daemon.state_dir(), daemon.state_dir().join(name));
        fs::create_dir_all(&folder).unwrap();
        Command::new("chmod").args(["-R", "755"]).arg(&state).run().success();
        let daemon = daemon
            .config(&for_cgroups(&[&cgroup], ""))
            .args(&["--record", folder.to_str().unwrap()])
            .start();
        assert_eq!(with_any_of(&daemon, "/027"), "");
    }
}
