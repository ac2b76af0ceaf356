//! A socket in front of the real engine, which fails chosen requests and passes on the rest.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::{Engine, Scratch};

/// What a failed request gets. The engine sees only a delayed one.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// An error with this HTTP status.
    Status(u16),
    /// No answer, for as long as the client waits.
    Silence,
    /// A closed connection.
    HangUp,
    /// A wait of this long before it is passed on.
    Delay(Duration),
}

/// The proxy. Point a daemon at it with `.env("DOCKER_HOST", &proxy.host())`.
pub struct FaultProxy {
    shared: Arc<Shared>,
    scratch: Scratch,
}

#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    faults: Vec<(String, Fault)>,
    paths: Vec<String>,
    closed: bool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FaultProxy {
    /// Starts one that passes everything on to `engine`.
    pub fn start(engine: &Engine) -> Self {
        let proxy = Self { shared: Arc::default(), scratch: Scratch::new() };
        let listener = UnixListener::bind(proxy.socket()).expect("binding the proxy's socket");
        let (shared, upstream) = (Arc::clone(&proxy.shared), engine.socket());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.lock().closed) {
                let (shared, upstream) = (Arc::clone(&shared), upstream.clone());
                thread::spawn(move || relay(&client, &upstream, &shared));
            }
        });
        proxy
    }

    /// Its `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}", self.socket())
    }

    /// From now on, fails the requests whose path ends in `suffix`, such as `/pause`.
    pub fn fail(&self, suffix: &str, fault: Fault) {
        self.shared.lock().faults.insert(0, (suffix.to_owned(), fault));
    }

    /// Passes everything on again.
    pub fn heal(&self) {
        self.shared.lock().faults.clear();
    }

    /// How many requests had a path that ends in `suffix`, failed or not.
    pub fn requests(&self, suffix: &str) -> usize {
        self.shared.lock().paths.iter().filter(|path| path.ends_with(suffix)).count()
    }

    fn socket(&self) -> String {
        self.scratch.join("proxy.sock")
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        // This wakes the thread that accepts.
        let _ = UnixStream::connect(self.socket());
    }
}

fn relay(client: &UnixStream, upstream: &str, shared: &Shared) -> io::Result<()> {
    let engine = UnixStream::connect(upstream)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = pump(&engine, client);
            client.shutdown(Shutdown::Both)
        });
        let _ = forward_requests(client, &engine, shared);
        engine.shutdown(Shutdown::Write)
    })
}

/// Docker's clients wait for each answer before they ask again, so ours cannot cut into one of
/// the engine's.
fn forward_requests(
    mut client: &UnixStream,
    mut engine: &UnixStream,
    shared: &Shared,
) -> io::Result<()> {
    let mut requests = BufReader::new(client);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if requests.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let path = head.split([' ', '?']).nth(1).unwrap_or_default();
        let fault = {
            let mut state = shared.lock();
            state.paths.push(path.to_owned());
            state.faults.iter().find(|(suffix, _)| path.ends_with(suffix)).map(|&(_, fault)| fault)
        };
        let length = header(&head, "content-length").and_then(|text| text.parse().ok());
        let body = requests.by_ref().take(length.unwrap_or(0));
        match fault {
            Some(Fault::HangUp) => return client.shutdown(Shutdown::Both),
            Some(Fault::Silence) => return pump(requests, io::sink()),
            Some(Fault::Status(status)) => {
                pump(body, io::sink())?;
                client.write_all(error_response(status).as_bytes())?;
            }
            None | Some(Fault::Delay(_)) => {
                if let Some(Fault::Delay(span)) = fault {
                    thread::sleep(span);
                }
                engine.write_all(head.as_bytes())?;
                pump(body, engine)?;
                // What follows an attach or a chunked upload is not a request.
                if header(&head, "upgrade").or(header(&head, "transfer-encoding")).is_some() {
                    return pump(requests, engine);
                }
            }
        }
    }
}

fn pump(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    io::copy(&mut from, &mut to).map(drop)
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
}

fn error_response(status: u16) -> String {
    let body = r#"{"message":"a fault injected by the test"}"#;
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    format!("HTTP/1.1 {status} Fault\r\n{headers}\r\n\r\n{body}")
}
