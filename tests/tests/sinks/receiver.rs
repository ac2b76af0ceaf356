//! An HTTP server on loopback that keeps what it is sent, and answers as it is told.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use serde_json::Value;
use sidecar_tests::{contains, free_port, wait_for};

#[derive(Clone, Debug)]
pub struct Request {
    pub time: Instant,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    /// The next answers: a status with any header lines, and a body. After them comes 200.
    answers: VecDeque<(String, Vec<u8>)>,
}

pub struct Receiver {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    /// One that refuses connections until it [listens](Self::listen).
    pub fn down() -> Self {
        Self { port: free_port(), state: Arc::default() }
    }

    pub fn up() -> Self {
        let receiver = Self::down();
        receiver.listen();
        receiver
    }

    pub fn listen(&self) {
        let (listener, state) =
            (TcpListener::bind(("127.0.0.1", self.port)).unwrap(), self.state.clone());
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| drop(serve(&stream, &state)))
        });
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// A `[[sink]]` table that points here, with `more` keys.
    pub fn table(&self, kind: &str, more: &str) -> String {
        format!("[[sink]]\nkind = '{kind}'\nurl = '{}'\n{more}\n", self.url())
    }

    pub fn answer(&self, head: &str, body: impl Into<Vec<u8>>) {
        self.state.lock().unwrap().answers.push_back((head.into(), body.into()));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// The JSON bodies that contain `pattern`.
    pub fn messages(&self, pattern: Value) -> Vec<Value> {
        self.requests().iter().map(Request::json).filter(|body| contains(body, &pattern)).collect()
    }

    #[track_caller]
    pub fn wait_for_message(&self, pattern: Value) -> Value {
        wait_for(&format!("{pattern} at the webhook"), || self.messages(pattern.clone()).pop())
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.get("content-length").ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body)?;
    let mut state = state.lock().unwrap();
    let path = head[0].split(' ').nth(1).unwrap().into();
    state.requests.push(Request { time: Instant::now(), path, headers, body });
    let (head, body) = state.answers.pop_front().unwrap_or(("200 OK".into(), Vec::new()));
    write!(
        stream,
        "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    )?;
    stream.write_all(&body)
}
