//! A service that owns its sandboxes. It checks each signature with OpenSSL, and acts on the cgroup itself.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, conform, status_of, whole};
use crate::processes::{Scopes, path_with_workload};

const KEY: &str = "the service's key";

#[derive(Clone, Copy, Default, PartialEq)]
enum Mood {
    #[default]
    Willing,
    Lazy,
    Refusing,
    Silent,
}

#[derive(Default)]
struct State {
    mood: Mood,
    /// The bodies whose signatures were right.
    orders: Vec<Value>,
    unanswered: Vec<TcpStream>,
}

struct Service {
    scopes: Scopes,
    port: u16,
    state: Arc<Mutex<State>>,
    files: Scratch,
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let headers: BTreeMap<_, _> = head.iter().filter_map(|line| line.split_once(": ")).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let signed = format!(
        "{}.{}.{}",
        headers["webhook-id"],
        headers["webhook-timestamp"],
        String::from_utf8_lossy(&body)
    );
    let script = r#"printf %s "$0" | openssl dgst -sha256 -hmac "$1" -binary | openssl base64"#;
    let mac = Command::new("sh").args(["-c", script, &signed, KEY]).run().success();
    assert_eq!(headers["webhook-signature"], format!("v1,{mac}"));

    let (order, mut state): (Value, _) =
        (serde_json::from_slice(&body).ok()?, state.lock().unwrap());
    let (file, value) = match order["type"].as_str()? {
        "pause" => ("cgroup.freeze", "1"),
        "resume" => ("cgroup.freeze", "0"),
        _ => ("cgroup.kill", "1"),
    };
    if state.mood == Mood::Willing {
        fs::write(
            format!("{}{}/{file}", cgroup_root().display(), order["cgroup"].as_str()?),
            value,
        )
        .ok()?;
    }
    state.orders.push(order);
    let status = match state.mood {
        Mood::Willing | Mood::Lazy => "204 No Content",
        Mood::Refusing => "503 Service Unavailable",
        Mood::Silent => {
            state.unanswered.push(stream);
            return None;
        }
    };
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").ok()
}

impl Service {
    fn new() -> Self {
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let (port, shared) = (listener.local_addr().unwrap().port(), state.clone());
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = serve(stream, &shared))
        });
        Self { scopes: Scopes::new(), port, state, files: Scratch::new() }
    }

    fn orders(&self) -> Vec<String> {
        self.state
            .lock()
            .unwrap()
            .orders
            .iter()
            .map(|order| order["type"].as_str().unwrap().into())
            .collect()
    }
}

impl Kind for Service {
    fn has_engine(&self) -> bool {
        false
    }

    fn means(&self) -> [&'static str; 2] {
        ["webhook", "webhook"]
    }

    fn config(&self) -> String {
        let (port, key) = (self.port, self.files.write("key", KEY));
        self.scopes.profile()
            + &format!(
                "executor = {{ url = 'http://127.0.0.1:{port}/act', secret_file = '{key}' }}"
            )
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        let cgroup = self.scopes.make(name);
        let mut shell = cgroup.command("sh");
        Box::new((
            shell.args(["-c", AGENT, &shared.join(name)]).env("PATH", path_with_workload()).start(),
            cgroup,
        ))
    }
}

#[test]
fn a_webhook_executor_conforms() {
    let service = Service::new();
    conform(&service, whole());
    assert_eq!(service.orders(), [&["pause", "resume"].repeat(3)[..], &["pause", "kill"]].concat());
}

#[test]
fn the_freezer_steps_in_for_a_service_that_is_lazy_refuses_or_is_silent() {
    let service = Service::new();
    let (daemon, cgroup) =
        (Daemon::new().config(&service.config()).start(), service.scopes.make("agent"));
    let _agent = cgroup.start(&["sleep", "900"]);
    status_of(&daemon, "agent");
    for (mood, words) in [
        (Mood::Lazy, "the webhook said that it had paused the sandbox, which ran on"),
        (Mood::Refusing, "the executor's webhook answered 503"),
        (Mood::Silent, "the executor's webhook did not answer within 1s"),
    ] {
        service.state.lock().unwrap().mood = mood;
        let paused = daemon.run(&["pause", cgroup.name(), "--json"]).json();
        let error = paused["error"].to_string();
        assert!(contains(&paused, &json!({"outcome": "done", "means": "cgroup"})), "{paused}");
        assert!(error.contains(words) || error.contains("did not answer"), "{paused}");
        assert!(cgroup.is_frozen());
        daemon.run(&["resume", cgroup.name()]).success();
        assert!(!cgroup.is_frozen());
    }
    daemon.run(&["kill", cgroup.name()]).success();
    assert!(!cgroup.is_populated());
    wait_until("the service to have heard of each action", || service.orders().len() == 7);
}
