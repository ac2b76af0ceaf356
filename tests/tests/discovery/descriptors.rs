//! The daemon runs out of file descriptors, and gets them back.

use std::fs;
use std::process::Command;

use crate::*;

/// Leaves the daemon `spare` descriptors more than it has open.
fn limit(daemon: &Daemon, spare: usize) {
    let is_free =
        |number: &usize| fs::read_link(format!("/proc/{}/fd/{number}", daemon.pid())).is_err();
    let limit = (0..).filter(is_free).nth(spare).unwrap();
    set_limit(daemon, limit);
}

pub fn set_limit(daemon: &Daemon, limit: usize) {
    let words = [format!("--pid={}", daemon.pid()), format!("--nofile={limit}:")];
    Command::new("prlimit").args(words).run().success();
}

pub fn restore(daemon: &Daemon) {
    limit(daemon, 500);
    wait_until("it to be ready", || daemon.try_get("/readyz").is_ok_and(|it| it.status == 200));
    assert_eq!(names(daemon, "unwatched"), [""; 0]);
}

#[test]
fn the_containers_of_a_time_without_descriptors_are_watched_and_evaluated_afterwards() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&config("names = 'agent-*'")).start();
    for (round, spare) in [0, 4].into_iter().enumerate() {
        let name = |what: &str| format!("agent-{what}-{round}");
        let older = engine.container(&name("older")).idle();
        older.exec(&["true"]).success();
        limit(&daemon, spare);
        daemon.wait_for_records(round + 1, json!({"kind": "gap", "lost": "descriptors"}));
        let lasting = engine.container(&name("lasting")).idle();
        let tripping = engine.container(&name("tripping")).start(&TRIP);
        engine.container(&name("honest")).run(&["true"]).success();
        assert_denied(engine.container(&name("reader")).run(&READ));
        let brief = engine.container(&name("brief")).idle();
        engine.docker(&["rm", "--force", &brief.id]).success();
        engine.docker(&[&["exec", "--detach", &older.id][..], &TRIP].concat()).success();
        daemon.wait_for_record(json!({"rule": "alarm", "sandbox": {"id": older.id}}));

        restore(&daemon);
        tripping.wait_for_state("paused");
        let paused = json!({"action": "pause", "outcome": "done", "sandbox": {"id": older.id}});
        daemon.wait_for_record(paused);
        assert_denied(lasting.exec(&READ));
        daemon.wait_for_record(json!({"rule": "secret", "sandbox": {"id": lasting.id}}));
        let covered = json!({"coverage": {"network": "refused"}, "sandbox": {"id": lasting.id}});
        daemon.wait_for_record(covered);
    }
    assert!(!gaps(&daemon).iter().any(|gap| gap.to_string().contains("no cgroup")));
}

#[test]
fn plain_cgroups_that_came_and_went_without_descriptors_leave_the_daemon_ready() {
    let jobs = TestCgroup::new("jobs");
    let matching = format!("cgroups = '{}/job-*'", jobs.relative_path());
    let daemon = Daemon::new().config(&config(&matching)).start();
    limit(&daemon, 0);
    for name in ["job-1", "job-2"] {
        fs::create_dir(format!("{}/{name}", jobs.path())).unwrap();
    }
    daemon.wait_for_records(2, json!({"kind": "gap", "lost": "sandbox"}));
    fs::remove_dir(format!("{}/job-1", jobs.path())).unwrap();
    restore(&daemon);
    assert_eq!(names(&daemon, "sandboxes"), ["job-2"]);
}

#[test]
fn with_no_descriptor_to_ask_the_engine_a_new_container_is_denied_all_the_same() {
    let engine = engine_with_runsc();
    let (coder, other) = (new_image(&engine, "coder:1"), new_image(&engine, "other"));
    let daemon = Daemon::new().engine(&engine).config(&config("images = 'coder'")).start();
    let run = |name: &str, image: &str| engine.container(name).image(image).run(&READ);
    set_limit(&daemon, 8);
    assert_denied(run("by-name", "coder:1"));
    assert_denied(run("by-id", &coder));
    assert!(run("stranger", &other).success().contains("root"));
    let honest = engine.container("honest").image(&coder).run(&["workload", "print", "honest"]);
    assert_eq!(honest.success(), "honest");

    // No image can be looked up either.
    engine.docker(&["tag", &other, "coder:2"]).success();
    assert_denied(run("by-old-name", "other"));
    assert_denied(run("by-id-again", &coder[7..19]));
    let lasting = engine.container("lasting").image(&coder).idle();
    assert_denied(lasting.exec(&READ));

    restore(&daemon);
    assert!(!daemon.stderr().contains("deleted, moved or replaced"), "{}", daemon.stderr());
    for name in ["by-name", "by-id", "by-old-name", "by-id-again", "lasting"] {
        let sandbox = json!({"name": name});
        daemon.wait_for_record(
            json!({"rule": "secret", "enforcement": "killed", "sandbox": sandbox}),
        );
    }
}

#[test]
fn a_pause_that_cannot_be_read_is_no_escape_and_a_true_escape_is_caught_afterwards() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&config("names = 'agent-*'")).start();
    let of = |one: &Container| json!({"kind": "response", "sandbox": {"id": one.id}});
    let done =
        |one: &Container| json!({"action": "pause", "outcome": "done", "sandbox": {"id": one.id}});
    let escapes = |one: &Container| {
        let alerts = daemon.records(json!({"kind": "alert", "sandbox": {"id": one.id}}));
        alerts.iter().filter(|alert| alert.to_string().contains("by someone else")).count()
    };
    let [still, freed, late] =
        ["agent-still", "agent-freed", "agent-late"].map(|it| engine.container(it).idle());
    let trip = |one: &Container| {
        engine.docker(&[&["exec", "--detach", &one.id][..], &TRIP].concat()).success()
    };
    for one in [&still, &freed] {
        trip(one);
        daemon.wait_for_record(done(one));
    }
    let responses = daemon.records(of(&still));

    set_limit(&daemon, 8);
    daemon.wait_for_record(json!({"kind": "gap", "lost": "descriptors"}));
    engine.docker(&["unpause", &freed.id]).success();
    trip(&late);
    daemon.wait_for_record(
        json!({"action": "pause", "outcome": "failed", "sandbox": {"id": late.id}}),
    );
    assert_eq!(daemon.records(done(&late)), [] as [Value; 0]);

    restore(&daemon);
    daemon.wait_for_record(done(&late));
    daemon.wait_for_records(2, done(&freed));
    assert_eq!([&still, &freed, &late].map(escapes), [0, 1, 0]);
    assert_eq!(daemon.records(of(&still)), responses);
}

/// Asks for `action` on a paused container that no profile matches, without descriptors and then with them.
fn is_refused_and_works_later(action: &str, state_after: &str) {
    let engine = Engine::start();
    let mut daemon = Daemon::new().engine(&engine).config(&config("names = 'agent'")).start();
    let agent = engine.container("agent").idle();
    daemon.run(&["pause", "agent"]).success();
    daemon.stop().expect_code(0);
    daemon.write_config(&config("names = 'other'"));
    daemon.restart();

    // The call itself takes the last one.
    limit(&daemon, 1);
    let refused = daemon.run(&[action, "agent"]);
    assert!(refused.stderr.contains("too many files open"), "{refused:?}");
    restore(&daemon);
    assert_eq!(agent.state(), "paused");
    daemon.run(&[action, "agent"]).success();
    agent.wait_for_state(state_after);
}

#[test]
fn a_resume_that_cannot_open_an_unwatched_paused_container_is_refused_and_works_later() {
    is_refused_and_works_later("resume", "running");
}

#[test]
fn a_kill_that_cannot_open_an_unwatched_paused_container_does_not_take_it_for_ended() {
    is_refused_and_works_later("kill", "exited");
}
