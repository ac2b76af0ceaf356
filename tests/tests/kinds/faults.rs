//! Several engines at once, of which some are absent, down or talking nonsense. Only the nonsense is a mock.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::thread;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::docker::engine_table;
use crate::podman::Podman;

fn babbler(files: &Scratch, name: &str) -> String {
    let (path, answer) =
        (files.join(name), "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n<html>...");
    let listener = UnixListener::bind(&path).unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]).and_then(|_| stream.write_all(answer.as_bytes()));
            let _ = stream.read_to_end(&mut Vec::new());
        }
    });
    path
}

#[test]
fn each_broken_engine_is_named_and_the_others_sandboxes_stay_watched() {
    let (docker, mut podman, files) = (Engine::start(), Podman::new(), Scratch::new());
    let broken = [
        (
            "podman",
            files.join("absent-podman"),
            "no such socket; run `systemctl start podman.socket`",
        ),
        ("cri", files.join("absent-cri"), "no such socket; start the runtime"),
        ("firecracker", files.join("absent/firecracker/*/api"), "there is no folder"),
        ("docker", babbler(&files, "odd-docker"), "makes no sense"),
        ("cri", babbler(&files, "odd-cri"), "does not speak gRPC"),
        ("firecracker", babbler(&files, "odd-microvm"), "is not Firecracker's API"),
    ];
    let tables = broken
        .iter()
        .map(|(kind, socket, _)| format!("[[engine]]\nkind = '{kind}'\nsocket = '{socket}'\n"));
    let profile = "[[profile]]\nname = 'agent'\nmatch = {}\nrule = [{ name = 'secrets', open = '/etc/group', deny = true }]";
    let config = format!(
        "{}{}{}{profile}",
        tables.collect::<String>(),
        engine_table(&docker),
        podman.table()
    );
    let daemon = Daemon::new().config(&config).spawn();
    let wait_for_gap = |socket: &str, words: &str| {
        daemon.wait_for_record_where(&format!("{words:?} of {socket}"), |record| {
            let message = record["message"].as_str().unwrap_or_default();
            record["lost"] == "engine" && message.contains(socket) && message.contains(words)
        })
    };
    broken.iter().for_each(|(_, socket, words)| drop(wait_for_gap(socket, words)));
    daemon.wait_for_records(2, json!({"event": "engine", "up": true}));
    daemon.wait_for_record_where("Podman", |record| {
        record["message"].to_string().contains("connected to Podman")
    });
    let readiness = daemon.get("/readyz");
    assert_eq!(readiness.status, 503);
    assert!(
        broken.iter().all(|(_, socket, _)| readiness.body.contains(socket)),
        "{}",
        readiness.body
    );

    let report = daemon.run(&["doctor", "--json"]).expect_code(1).json();
    let checks = report["checks"].as_array().unwrap().iter().filter(|one| one["name"] == "engine");
    let named =
        |check: &&Value| broken.iter().any(|(_, at, _)| check["detail"].to_string().contains(at));
    let (broken_ones, sound): (Vec<_>, Vec<_>) = checks.partition(named);
    for (checks, count, verdict) in [(broken_ones, broken.len(), "failed"), (sound, 2, "ok")] {
        assert!(
            checks.len() == count && checks.iter().all(|one| one["verdict"] == verdict),
            "{report:#}"
        );
    }

    let read = ["workload", "read", "/etc/group"];
    podman.run("under-podman").arg("agent").args(read).run();
    daemon.wait_for_record(json!({"rule": "secrets", "sandbox": {"name": "under-podman"}}));
    podman.service.signal(libc::SIGKILL);
    wait_for_gap(&podman.socket(), "nothing listens there");
    docker.container("under-docker").run(&read);
    daemon.wait_for_record(json!({"rule": "secrets", "sandbox": {"name": "under-docker"}}));
    let engines = daemon.run(&["status", "--json"]).json()["engines"].take();
    let up = |host: &str| {
        let place = engines.as_array()?.iter().position(|engine| engine["address"] == host)?;
        daemon.metrics().sum("sidecar_engine_up", &[("engine", &(place + 1).to_string())])
    };
    assert_eq!(
        [up(&docker.host()), up(&format!("unix://{}", podman.socket()))],
        [Some(1.0), Some(0.0)]
    );
}
