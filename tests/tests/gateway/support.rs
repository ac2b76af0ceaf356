//! What the tests of the proxy share.

use std::fs;

use serde_json::{Value, json};
use sidecar_tests::gateway::World;
use sidecar_tests::wait_for;

/// Python with `raw`, which sends pieces over a socket of its own, a moment apart, and gives all that comes back.
const PRELUDE: &str = r#"
import gzip, http.client, json, os, socket, ssl, sys, threading, time, ws
def dial(host='api.test', port=443, name=None):
    plain = socket.create_connection((host, port), timeout=30)
    if port not in (443, 8443): return plain
    return ssl.create_default_context().wrap_socket(plain, server_hostname=name or host)
def rest(peer):
    got = b''
    try:
        while more := peer.recv(65536): got += more
    except (ConnectionError, ssl.SSLError): pass
    return got.decode('latin-1')
def raw(*pieces, **where):
    peer = dial(**where)
    for number, piece in enumerate(pieces):
        time.sleep(0.1 if number else 0)
        peer.sendall(piece.encode() if isinstance(piece, str) else piece)
    return rest(peer)
def chunk(text): return f'{len(text):x}\r\n{text}\r\n'
def call(path, body=None, headers={}, host='api.test', method=None):
    connection = http.client.HTTPSConnection(host, timeout=60)
    connection.request(method or ('POST' if body is not None else 'GET'), path, body, headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode('latin-1'), answer.headers
"#;

/// A made-up GitHub token. It is put together here, so that scanners of source code pass over it.
pub fn token() -> String {
    ["ghp", "R7vQ2mXk9LpZ4tWc8NbY3sHd6FjA1uEg5KoT"].join("_")
}

/// Runs `script` after the prelude, with `TOKEN` set, and gives what it prints.
#[track_caller]
pub fn python(world: &World, script: &str) -> String {
    world.python(&program(script)).success()
}

pub fn program(script: &str) -> String {
    format!("{PRELUDE}\nTOKEN = 'ghp_' + '{}'\n{script}", &token()[4..])
}

/// Waits for the `request` record of `path`.
#[track_caller]
pub fn record(world: &World, path: &str) -> Value {
    world.daemon.wait_for_record(json!({"kind": "request", "path": path}))
}

/// Waits for an alert from `rule`, and gives it.
#[track_caller]
pub fn alert(world: &World, rule: &str) -> Value {
    world.daemon.wait_for_record(json!({"kind": "alert", "rule": rule}))
}

/// The gateway's process.
#[track_caller]
pub fn gateway_pid(world: &World) -> i32 {
    let daemon = world.daemon.pid();
    wait_for("the gateway's process", || {
        let children = fs::read_to_string(format!("/proc/{daemon}/task/{daemon}/children")).ok()?;
        let is_it = |pid: &&str| {
            fs::read_to_string(format!("/proc/{pid}/comm"))
                .is_ok_and(|it| it == "sidecar-gateway\n")
        };
        children.split_whitespace().find(is_it)?.parse().ok()
    })
}

/// Signals the gateway's process, which this test's daemon started.
pub fn signal_gateway(pid: i32, signal: &str) {
    let done = std::process::Command::new("kill").args(["-s", signal, &pid.to_string()]).status();
    assert!(done.expect("running kill").success());
}
