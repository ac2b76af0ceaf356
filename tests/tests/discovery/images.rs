//! An image is matched by any of its names.

use std::time::Duration;

use crate::*;

#[test]
fn a_container_started_by_image_id_or_another_tag_is_denied_its_first_act() {
    let engine = Engine::start();
    let older = new_image(&engine, "team/coder:1");
    let daemon = Daemon::new().engine(&engine).config(&config("images = 'team/coder'")).start();
    let by = |image: &str| engine.create("", image, &READ).start().wait();
    for image in [&older[..], &older[7..], &older[7..19]] {
        assert_denied(by(image));
    }
    // These come after the daemon has listed the images.
    let newer = new_image(&engine, "team/coder:2");
    engine.docker(&["tag", &newer, "alias"]).success();
    for image in [&newer[..], &newer[7..13], "alias"] {
        assert_denied(by(image));
    }
    engine.docker(&["tag", Engine::IMAGE, "alias"]).success();
    assert!(by("alias").success().contains("root"));

    let hit = json!({"rule": "secret", "enforcement": "killed"});
    let hits = daemon.wait_for_records(6, hit);
    let images: Vec<_> = hits.iter().map(|hit| hit["sandbox"]["image"].as_str().unwrap()).collect();
    assert_eq!(images, [&["team/coder:1"; 3][..], &["team/coder:2"; 2], &["alias"]].concat());
    let baselines = status(&daemon)["baselines"].take();
    let keys: Vec<_> = baselines.as_array().unwrap().iter().map(|one| &one["image"]).collect();
    assert_eq!(keys, ["alias", "team/coder"]);
}

#[test]
fn a_start_that_overtakes_the_lookup_of_its_image_waits_for_it() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let daemon = Daemon::new().env("DOCKER_HOST", &proxy.host());
    let _daemon = daemon.config(&config("images = 'coder'")).start();
    let (wanted, other) = (new_image(&engine, "coder"), new_image(&engine, "other"));
    for id in [&wanted, &other] {
        proxy.fail(&format!("{id}/json"), Fault::Delay(Duration::from_secs(3)));
    }
    // This outdates whatever the daemon has learned of the two.
    engine.docker(&["tag", Engine::IMAGE, "alias"]).success();
    let [wanted, other] = [wanted, other].map(|id| engine.create("", &id, &READ).start());
    assert_denied(wanted.wait());
    assert!(other.wait().success().contains("root"));
}

#[test]
fn llm_sandbox_is_known_by_its_image_id_and_status_lists_what_nothing_matched() {
    let engine = Engine::start();
    let name = "ghcr.io/vndee/sandbox-python-311-bullseye";
    let id = new_image(&engine, name);
    engine.docker(&["tag", &id, "a-first-name"]).success();
    let _before = engine.container("before").image(&id).idle();
    let database = engine.container("database").idle();
    engine.container("ended").run(&["true"]).success();
    let mut daemon = Daemon::new().engine(&engine).start();
    let _after = engine.container("after").image(&id).idle();
    engine.container("brief").image(&id).flags(&["--rm"]).run(&["true"]).success();

    for container in ["before", "after", "brief"] {
        let sandbox =
            json!({"name": container, "profile": "llm-sandbox", "image": format!("{name}:latest")});
        daemon.wait_for_record(json!({"event": "started", "sandbox": sandbox}));
    }
    let unmatched = json!([{"id": database.id, "name": "database", "image": Engine::IMAGE}]);
    assert_eq!(status(&daemon)["unmatched"], unmatched);
    let text = daemon.run(&["status"]).success();
    let listed = text.split_once("No profile matches").expect(&text).1;
    assert!(listed.contains("database") && !listed.contains("before"), "{text}");
    assert!(daemon.run(&["status", "database"]).stderr.contains("no profile matches it"));
    let audited = daemon.run(&["audit", "--image", name]).stdout;
    assert!(audited.contains("before") && !audited.contains("database"), "{audited}");

    // The image loses the name that matched, and its containers keep their profile.
    engine.docker(&["rmi", name]).success();
    daemon.crash();
    daemon.restart();
    engine.docker(&["rm", "--force", "database"]).success();
    wait_until("it to leave the list", || names(&daemon, "unmatched").is_empty());
    assert_eq!(names(&daemon, "sandboxes"), ["after", "before"]);
}

#[test]
fn the_image_flag_takes_a_container_by_any_name() {
    let engine = Engine::start();
    let id = new_image(&engine, "coder:3");
    let daemon = Daemon::new().engine(&engine).args(&["--image", "coder"]).start();
    let _both = [engine.container("agent").image(&id).idle(), engine.container("other").idle()];
    wait_until("one to be watched, and one not", || {
        names(&daemon, "sandboxes") == ["agent"] && names(&daemon, "unmatched") == ["other"]
    });
}

#[test]
fn a_name_that_an_image_gains_takes_its_containers_whether_they_are_made_stopped_or_running() {
    for engine in [Engine::start(), engine_with_runsc()] {
        let id = new_image(&engine, "build/tmp:1");
        let daemon =
            Daemon::new().engine(&engine).config(&config("images = 'ops/special'")).start();
        let made = engine.create("made", "build/tmp:1", &READ);
        let stopped = engine.create("stopped", &id, &READ).start();
        assert!(stopped.wait().success().contains("root"));
        let running = engine.container("running").image("build/tmp:1").idle();
        let _stranger = engine.container("stranger").idle();
        wait_until("both to be known", || names(&daemon, "unmatched").len() == 2);

        engine.docker(&["tag", "build/tmp:1", "ops/special:15"]).success();
        assert_denied(made.start().wait());
        assert_eq!(engine.docker(&["start", "--attach", "stopped"]).stdout, "");
        daemon.wait_for_record(json!({"rule": "secret", "sandbox": {"name": "stopped"}}));
        daemon.wait_for_record(json!({"event": "started", "sandbox": {"name": "running"}}));
        assert_denied(running.exec(&READ));
        assert_eq!(names(&daemon, "unmatched"), ["stranger"]);
    }
}

#[test]
fn a_name_that_comes_with_a_load_is_followed_without_a_listing() {
    let (engine, files) = (Engine::start(), Scratch::new());
    let id = new_image(&engine, "build/tmp:1");
    let archive = files.write("image.tar", "");
    engine.docker(&["tag", &id, "ops/special:15"]).success();
    engine.docker(&["save", "--output", &archive, "ops/special:15"]).success();
    engine.docker(&["rmi", "ops/special:15"]).success();
    let running = engine.container("running").image(&id).idle();
    let proxy = FaultProxy::start(&engine);
    let daemon = Daemon::new().env("DOCKER_HOST", &proxy.host());
    let daemon = daemon.config(&config("images = 'ops/special'")).start();
    assert_eq!(names(&daemon, "unmatched"), ["running"]);

    proxy.fail("/images/json", Fault::Silence);
    engine.docker(&["load", "--input", &archive]).success();
    daemon.wait_for_record(json!({"event": "started", "sandbox": {"name": "running"}}));
    assert_denied(running.exec(&READ));
}
