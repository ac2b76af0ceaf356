//! Streams, kept-alive connections, and what a reload, a pause and the gateway's death do to them.

use serde_json::json;
use sidecar_tests::gateway::{Answer, SECRET, World, profile};
use sidecar_tests::wait_until;

use crate::support::{gateway_pid, program, python, record, signal_gateway};

#[test]
fn first_bytes_pass_at_once_upgrades_work_and_a_reload_breaks_neither() {
    let config =
        profile(&format!("inspect = ['api.test']\nfilter_answers = ['secrets']\n{SECRET}"));
    let world = World::start(&config);
    world.server.answer(
        "/events",
        Answer::events().send("data: first\n\n").hold("more").send("data: last\n\n"),
    );
    let follow = |name, protocol| {
        world.sandbox(name).start(&["curl", "-fsSN", protocol, "https://api.test/events"])
    };
    let followers = [follow("one", "--http1.1"), follow("two", "--http2")];
    let script = program(
        "socket_ = ws.WebSocket('wss://api.test/ws', {'Sec-WebSocket-Extensions': 'permessage-deflate'})
kept = http.client.HTTPSConnection('api.test')
def both(text):
    socket_.send(text); kept.request('GET', '/kept'); kept.getresponse().read()
    print(socket_.receive().decode(), flush=True)
both('hello'); call('/events'); both('again')
socket_.send(bytes(300_000)); print(len(socket_.receive()))",
    );
    let talker = world.sandbox("talker").start(&["python3", "-c", &script]);
    followers.iter().for_each(|it| drop(it.wait_for_line("data: first")));
    talker.wait_for_line("hello");

    world.reload(&config.replace("['secrets']", "[]"));
    world.reload("[[profile]]\nname = 'agents'\nmatch = { names = ['*'] }");
    world.server.release("more");
    for follower in followers {
        assert_eq!(follower.wait().success(), "data: first\n\ndata: last");
    }
    assert_eq!(talker.wait().success(), "hello\nagain\n300000");
    let kept = world.server.requests("/kept");
    assert_eq!(kept[0].connection, kept[1].connection);
    let socket = record(&world, "/ws");
    assert_eq!((&socket["status"], &socket["bytes_out"]), (&json!(101), &json!(300_010)));
}

#[test]
fn an_answer_that_breaks_off_does_so_for_the_client_too() {
    let world = World::start(&profile("inspect = ['api.test']"));
    world.server.answer("/broken", Answer::new(200).send("some").break_off());
    for protocol in ["--http1.1", "--http2"] {
        let failed = world.sh(&format!("! curl -fsS {protocol} https://api.test/broken"));
        failed.success();
    }
    assert_eq!(record(&world, "/broken")["aborted"], true);
}

#[test]
fn while_the_gateway_is_down_inspected_hosts_are_refused_and_containment_goes_on() {
    let mut world = World::start(&profile("inspect = ['api.test']"));
    let pid = gateway_pid(&world);
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(
        status.contains("Uid:\t65533\t") && status.contains("CapEff:\t0000000000000000"),
        "{status}"
    );
    let network = std::fs::read_to_string(format!("/proc/{pid}/net/dev")).unwrap();
    assert!(!network.contains("eth") && !network.contains("docker"), "{network}");
    python(&world, "call('/before')");

    signal_gateway(pid, "STOP");
    world
        .sh("curl -fsS https://other.test/other; ! curl -fsS -m 1 https://api.test/lost")
        .success();
    world.daemon.run(&["pause", "agent"]).success();
    world.daemon.run(&["resume", "agent"]).success();
    wait_until("the daemon to say so", || {
        world.daemon.get("/readyz").body.contains("gateway is down")
    });
    signal_gateway(pid, "KILL");
    world.daemon.wait_for_record(json!({"kind": "gap", "lost": "gateway"}));
    wait_until("a new gateway", || world.daemon.get("/readyz").status == 200);
    assert_eq!(python(&world, "print(call('/after', TOKEN)[0])"), "200");
    assert!(record(&world, "/after")["redacted"].is_object());

    // With no daemon, the probes still turn the connects, and nothing listens.
    world.daemon.crash();
    world.sh("curl -fsS https://other.test/other; ! curl -fsS https://api.test/lost").success();
    world.daemon.restart();
    world.sh("curl -fsS https://api.test/again").success();
    record(&world, "/again");
    assert!(world.server.requests("/lost").is_empty());
}
