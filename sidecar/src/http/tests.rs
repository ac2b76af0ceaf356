//! The client, against scripted servers on loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hyper::Request;

use super::proxy::Proxy;
use super::{Body, Client, Error, Runtime, Timeout, body, file_body};

const LONG: Timeout = Timeout::Total(Duration::from_secs(30));
const SHORT: Duration = Duration::from_millis(100);
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// Runs `script` on the first connection to the address that it returns.
fn serve<T: Send + 'static>(
    script: impl FnOnce(BufReader<TcpStream>) -> T + Send + 'static,
) -> (SocketAddr, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (address, thread::spawn(move || script(BufReader::new(listener.accept().unwrap().0))))
}

/// Reads the head of a request and sends `response`. Returns the head's lines.
fn answer(stream: &mut BufReader<TcpStream>, response: &str) -> Vec<String> {
    let head = stream.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    stream.get_mut().write_all(response.as_bytes()).unwrap();
    head
}

/// A server that sends `response`, and then nothing until the client hangs up.
fn stall_after(response: &'static str) -> String {
    let (address, _) = serve(move |mut stream| {
        answer(&mut stream, response);
        io::copy(&mut stream, &mut io::sink())
    });
    format!("http://{address}/")
}

fn get(url: &str) -> Request<Body> {
    Request::get(url).body(body("")).unwrap()
}

/// The status of the response, and up to eight bytes of its body.
fn fetch(client: &Client, request: Request<Body>) -> Result<(u16, String), Error> {
    Runtime::new().unwrap().block_on(async {
        let mut response = client.send(request).await?;
        Ok((response.status.as_u16(), String::from_utf8(response.read(8).await).unwrap()))
    })
}

fn client(timeout: Timeout) -> Client {
    Client::with_proxy(None, timeout, None).unwrap()
}

fn client_behind(proxy: &str) -> Client {
    let proxy = Proxy::find(|name| (name == "HTTPS_PROXY").then(|| proxy.into()));
    Client::with_proxy(None, LONG, proxy).unwrap()
}

#[test]
fn a_redirect_is_not_followed_and_a_long_body_is_cut() {
    let url =
        stall_after("HTTP/1.1 302 Found\r\nLocation: /b\r\nContent-Length: 99\r\n\r\n0123456789");
    assert_eq!(fetch(&client(LONG), get(&url)).unwrap(), (302, "01234567".into()));
}

#[test]
fn a_silent_server_times_out() {
    for timeout in [Timeout::Total(SHORT), Timeout::Silence(SHORT)] {
        assert!(matches!(fetch(&client(timeout), get(&stall_after(""))), Err(Error::TimedOut)));
    }
}

#[test]
fn the_status_stands_when_the_body_stalls() {
    let url = stall_after("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n012");
    let client = client(Timeout::Total(Duration::from_secs(2)));
    assert_eq!(fetch(&client, get(&url)).unwrap(), (200, "012".into()));
}

#[test]
fn an_upload_that_makes_progress_may_outlast_the_limit_on_silence() {
    const MEGABYTES: u64 = 64;
    let (address, _) = serve(|mut stream| {
        answer(&mut stream, "");
        for _ in 0..MEGABYTES {
            io::copy(&mut stream.by_ref().take(1 << 20), &mut io::sink()).unwrap();
            thread::sleep(Duration::from_millis(40));
        }
        stream.get_mut().write_all(OK.as_bytes())
    });
    let file = tempfile::tempfile().unwrap();
    file.set_len(MEGABYTES << 20).unwrap();
    let request =
        Request::put(format!("http://{address}/")).header("content-length", MEGABYTES << 20);
    let client = client(Timeout::Silence(Duration::from_secs(2)));
    assert_eq!(fetch(&client, request.body(file_body(file)).unwrap()).unwrap().0, 200);
}

#[test]
fn a_login_in_the_url_is_sent_as_a_header() {
    let (address, server) = serve(|mut stream| answer(&mut stream, OK));
    fetch(&client(LONG), get(&format!("http://me:secret@{address}/hook"))).unwrap();
    let head = server.join().unwrap();
    assert!(head.contains(&"authorization: Basic bWU6c2VjcmV0".into()), "{head:?}");
    assert!(head.contains(&format!("host: {address}")), "{head:?}");
}

#[test]
fn a_proxy_is_asked_for_a_tunnel_and_only_it_gets_its_login() {
    let (address, proxy) = serve(|mut stream| {
        (answer(&mut stream, "HTTP/1.1 200 OK\r\n\r\n"), answer(&mut stream, OK))
    });
    let client = client_behind(&format!("me:secret@{address}"));
    assert_eq!(fetch(&client, get("http://sink.test/hook")).unwrap(), (200, "ok".into()));
    let (connect, request) = proxy.join().unwrap();
    assert_eq!(connect[0], "CONNECT sink.test:80 HTTP/1.1");
    assert!(connect.contains(&"proxy-authorization: Basic bWU6c2VjcmV0".into()), "{connect:?}");
    assert!(connect.concat().contains(": sidecar/"), "{connect:?}");
    assert_eq!(request[0], "GET /hook HTTP/1.1");
    assert!(!request.concat().contains("Basic"), "{request:?}");
}

#[test]
fn errors_say_what_failed() {
    let error = fetch(&client(LONG), get(&stall_after("SSH-2.0\r\n"))).unwrap_err();
    assert_eq!(error.to_string(), "the server does not speak HTTP");

    let client = client_behind(&stall_after("HTTP/1.1 407 Who?\r\n\r\n"));
    let error = fetch(&client, get("https://sink.test/")).unwrap_err().to_string();
    assert!(error.starts_with("the proxy failed") && error.contains("authorization"), "{error}");

    let empty = tempfile::NamedTempFile::new().unwrap();
    let error = Client::new(Some(empty.path()), LONG).err().unwrap().to_string();
    assert!(error.ends_with("holds no PEM certificate"), "{error}");
}
