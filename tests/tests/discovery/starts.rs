//! On an engine that also offers gVisor, a container waits for its rules, and no other does.

use std::process::Command;
use std::time::Duration;

use crate::*;

fn behind_proxy(engine: &Engine, matching: &str) -> (FaultProxy, Daemon) {
    let proxy = FaultProxy::start(engine);
    let daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).config(&config(matching)).start();
    (proxy, daemon)
}

/// Makes a container, and waits until the daemon has asked about it.
fn create(
    engine: &Engine,
    (proxy, daemon): (&FaultProxy, &Daemon),
    name: &str,
    image: &str,
) -> Container {
    let container = engine.create(name, image, &READ);
    let asked = || proxy.requests(&format!("{}/json", container.id)) > 0;
    wait_until("its inspection", asked);
    status(daemon);
    container
}

#[test]
fn containers_made_and_started_back_to_back_are_all_denied_their_first_act() {
    let engine = engine_with_runsc();
    let daemon = Daemon::new().engine(&engine).config(&config("names = 'agent-*'")).start();
    for number in 0..30 {
        let command = if number % 3 == 0 { &["/bin/echo", "ran"][..] } else { &READ };
        let name = format!("agent-{number}");
        assert_denied(engine.create(&name, Engine::IMAGE, command).start().wait());
    }
    daemon.wait_for_records(20, json!({"rule": "secret", "enforcement": "killed"}));
    daemon.wait_for_records(10, json!({"rule": "no-echo", "enforcement": "killed"}));
    assert_eq!(gaps(&daemon), [] as [Value; 0]);
}

#[test]
fn a_first_program_is_evaluated_before_it_runs_however_late_the_inspection_is() {
    let engine = engine_with_runsc();
    let by_cgroup = format!("cgroups = '{}/*'", engine.cgroup_parent("containers"));
    for matching in ["images = 'sidecar-test'", &by_cgroup] {
        let (proxy, daemon) = behind_proxy(&engine, matching);
        proxy.fail("/json", Fault::Delay(Duration::from_secs(2)));
        let commands = [&READ[..], &["/bin/echo", "ran"], &["workload", "print", "honest"]];
        let [reader, echo, honest] =
            commands.map(|it| engine.create("", Engine::IMAGE, it).start());
        assert_denied(reader.wait());
        assert_denied(echo.wait());
        assert_eq!(honest.wait().success(), "honest");
        daemon.wait_for_record(json!({"rule": "no-echo", "enforcement": "killed"}));
        assert_eq!(daemon.records(json!({"kind": "response"})), [] as [Value; 0]);
    }
}

#[test]
fn a_container_that_no_profile_can_want_runs_with_no_word_from_the_daemon() {
    let engine = engine_with_runsc();
    let wanted = new_image(&engine, "coder");
    let (proxy, mut daemon) = behind_proxy(&engine, "names = 'agent-*', images = 'coder'");
    proxy.fail("/json", Fault::Silence);
    let strangers = [("database", &wanted[..]), ("agent-1", Engine::IMAGE)];
    let strangers = strangers.map(|(name, image)| create(&engine, (&proxy, &daemon), name, image));
    daemon.signal(libc::SIGSTOP);
    for stranger in strangers {
        assert!(stranger.start().wait().success().contains("root"));
    }
}

#[test]
fn a_held_container_is_left_waiting_by_neither_a_silent_engine_nor_a_stop_nor_a_crash() {
    let engine = engine_with_runsc();
    let (proxy, mut daemon) = behind_proxy(&engine, "images = 'coder'");
    // Until its image has been looked up, each of these may be wanted.
    let held = |daemon: &Daemon, name: &str| {
        proxy.fail("/json", Fault::Silence);
        let id = new_image(&engine, name);
        let container = create(&engine, (&proxy, daemon), name, &id).start();
        wait_until_held(&container);
        container
    };
    let silent = held(&daemon, "silent");
    assert!(silent.wait().success().contains("root"));
    daemon.wait_for_record(json!({"kind": "gap", "lost": "start"}));
    proxy.heal();
    daemon.restart();

    for (name, signal) in [("stopped", libc::SIGTERM), ("handed-over", libc::SIGUSR2)] {
        let stranger = held(&daemon, name);
        daemon.signal(signal);
        daemon.wait().expect_code(0);
        assert!(stranger.wait().success().contains("root"));
        proxy.heal();
        daemon.restart();
    }

    let [stranger, wanted] = ["crashed", "coder"].map(|name| held(&daemon, name));
    daemon.crash();
    proxy.heal();
    daemon.restart();
    assert!(stranger.wait().success().contains("root"));
    assert_denied(wanted.wait());
}

/// On a hybrid host runsc makes no v2 cgroup, so a script does what it does on a pure one: it joins that for `create`.
#[test]
fn gvisors_own_programs_are_let_go_before_the_engine_can_tell_of_them() {
    let files = Scratch::new();
    let script = files.write("runtime", "");
    Command::new("chmod").args(["+x", &script]).run().success();
    let engine = Engine::with_runtimes(json!({"gvisor": {"path": script}}));
    let parent = format!("{}{}", cgroup_root().display(), engine.cgroup_parent("containers"));
    files.write(
        "runtime",
        format!(
            "#!/bin/sh\nfor id; do :; done\ncase \" $* \" in *' create '*)\n\
             mkdir -p {parent}/$id && echo $$ > {parent}/$id/cgroup.procs;; esac\n\
             exec {} --network=host \"$@\"\n",
            installed("later-runsc").display()
        ),
    );
    let (proxy, daemon) = behind_proxy(&engine, "");
    proxy.fail("/json", Fault::Silence);
    let plan = engine.container("boxed").flags(&["--runtime", "gvisor"]);
    assert!(plan.flags(&["--rm"]).run(&READ).success().contains("root"));
    let started = daemon.wait_for_record(json!({"event": "started", "sandbox": {"name": "boxed"}}));
    assert_eq!(started["coverage"]["files"], "unseen");

    proxy.fail("/json", Fault::Delay(Duration::from_secs(1)));
    let plan = engine.container("lasting").flags(&["--runtime", "gvisor"]);
    let lasting = plan.idle();
    let unseen = json!({"coverage": {"files": "unseen"}, "sandbox": {"name": "lasting"}});
    daemon.wait_for_record(unseen);
    assert!(lasting.exec(&READ).success().contains("root"));

    // Without descriptors it starts with a workload's rules, which are lifted once runsc is seen.
    proxy.heal();
    descriptors::set_limit(&daemon, 8);
    let short = engine.container("short").flags(&["--runtime", "gvisor"]).idle();
    descriptors::restore(&daemon);
    daemon.wait_for_record(json!({"coverage": {"files": "unseen"}, "sandbox": {"name": "short"}}));
    assert!(short.exec(&READ).success().contains("root"));
    assert_eq!(daemon.records(json!({"kind": "response"})), [] as [Value; 0]);
}
