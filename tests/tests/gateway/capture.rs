//! Which flows the kernel turns towards the gateway, and the names that they must give.

use serde_json::json;
use sidecar_tests::gateway::{World, profile};

use crate::support::{alert, python, record};

#[test]
fn inspected_hosts_are_captured_with_no_proxy_setting_and_others_are_left_alone() {
    let world = World::start(&profile("inspect = ['api.test', 'v6.test', 'other.test:8443']"));
    // The first instruction of a new container is captured too.
    world.sandbox("quick").run(&["curl", "-fsS", "https://api.test/first"]).success();
    let first = record(&world, "/first");
    assert_eq!(first["process"]["exe"], "/usr/bin/curl");
    assert_eq!((&first["method"], &first["domain"]), (&json!("GET"), &json!("api.test")));
    assert_eq!((&first["status"], &first["sandbox"]["name"]), (&json!(200), &json!("quick")));
    assert!(first["command"].is_u64() && first["duration"].is_f64(), "{first}");

    let peers = world.sh(
        "for url in https://api.test/a http://api.test/b https://v6.test/c https://other.test:8443/d \
            https://other.test/e https://cdn.test/f http://cdn.test/g https://api.test:8443/h; do
            curl -fsS -o /dev/null -w '%{remote_ip}:%{remote_port} ' $url
        done; curl -fsS --http2-prior-knowledge -o /dev/null http://api.test/i || true",
    );
    assert!(peers.success().starts_with("10.9.0.2:443 10.9.0.2:80 "));
    for path in ["/a", "/b", "/c", "/d"] {
        record(&world, path);
    }
    for path in ["/e", "/f", "/g", "/h"] {
        assert!(
            world.daemon.records(json!({"kind": "request", "path": path})).is_empty(),
            "{path}"
        );
    }
    // The gateway dials from the sandbox's own network.
    assert_eq!(world.server.request("/a").client.ip(), world.agent().address());
    world.daemon.wait_for_record(json!({"kind": "connect", "domain": "api.test", "port": 443}));

    let seen = python(
        &world,
        "print(dial().getpeername())
mapped = socket.socket(socket.AF_INET6); mapped.connect(('::ffff:10.9.0.2', 80))
mapped.sendall(b'GET /mapped HTTP/1.0\\r\\nHost: api.test\\r\\n\\r\\n'); mapped.shutdown(socket.SHUT_WR)
print(mapped.getpeername()[:2], rest(mapped)[9:12])
try: socket.socket(type=socket.SOCK_DGRAM).sendto(b'quic', ('api.test', 443))
except PermissionError: print('no QUIC')
listener = [line.split()[1] for line in open('/proc/net/tcp') if line.split()[3] == '0A' and line.split()[1].startswith('0100007F')][0]
print(repr(raw('GET /direct HTTP/1.0\\r\\nHost: api.test\\r\\n\\r\\n', host='127.0.0.1', port=int(listener[9:], 16))))",
    );
    assert_eq!(seen, "('10.9.0.2', 443)\n('::ffff:10.9.0.2', 80) 200\nno QUIC\n''");
    record(&world, "/mapped");
    assert!(world.server.requests("/direct").is_empty());
}

#[test]
fn an_allowed_tls_name_with_another_sites_host_is_refused() {
    let world = World::start(&profile("inspect = ['api.test', 'other.test']"));
    let statuses = world.sh("ask() { curl -sS -o /tmp/answer -w '%{http_code} ' \"$@\"; }
        ask --http1.1 https://api.test/1 -H 'Host: cdn.test'
        ask --http2 https://api.test/2 -H 'Host: cdn.test'
        ask http://api.test/3 -H 'Host: evil.test'
        ask --http1.1 https://api.test/4 --request-target https://cdn.test/4
        ask https://other.test/5 --resolve other.test:443:10.9.0.2
        ask https://evil.test/6 --resolve evil.test:443:10.9.0.2 2>/dev/null || true
        ask https://api.test/ok -H 'Host: API.test.:443'");
    assert_eq!(statuses.success(), "403 403 403 400 403 000 200 ");
    let targets: Vec<_> = world.server.requests("").into_iter().map(|it| it.target).collect();
    assert_eq!(targets, ["/ok"]);
    assert_eq!(record(&world, "/1")["refused"], "name");
    alert(&world, "gateway.name");
}

#[test]
fn an_allow_list_checks_the_tls_name_without_decrypting() {
    let rule =
        "[[profile.rule]]\nname = 'egress'\nconnect = ['*']\nexcept = ['api.test']\ndeny = true";
    let world = World::start(&profile(rule));
    // This container does not trust the gateway, and both names have one address.
    let script = "ask() { curl -s -o /dev/null -w '%{http_code} ' \"$@\" || true; }
        ask https://api.test/a; ask https://api.test:8443/b; ask http://api.test/c; ask http://api.test:8080/d
        ask https://cdn.test/1; ask https://cdn.test:8443/2; ask http://cdn.test/3; ask -k https://10.9.0.2/4
        head -c 3000000 /dev/urandom | curl -sS --data-binary @- https://api.test/unkept/size";
    let seen = world.untrusting("plain").run(&["bash", "-ec", script]).success();
    assert_eq!(seen.trim(), "200 200 200 200 000 000 403 000 {\"size\":3000000}");
    let targets: Vec<_> = world.server.requests("").into_iter().map(|it| it.target).collect();
    assert_eq!(targets, ["/a", "/b", "/c", "/d"]);
    let hit = alert(&world, "egress");
    assert_eq!((&hit["domain"], &hit["enforcement"]), (&json!("cdn.test"), &json!("refused")));
    // Only the plain request that was refused has a record.
    assert_eq!(world.daemon.wait_for_record(json!({"kind": "request"}))["path"], "/3");
}

#[test]
fn a_server_that_cannot_be_verified_or_reached_gets_nothing_and_the_client_is_told_why() {
    let world = World::start(&profile(
        "inspect = ['wrong-name.test', 'wrong-ca.test', 'expired.test', 'api.test:81']",
    ));
    for (url, why) in [
        ("https://wrong-name.test", "for another name"),
        ("https://wrong-ca.test", "unknown authority"),
        ("https://expired.test", "has expired"),
        ("http://api.test:81", "connection refused"),
        ("https://api.test:81", "connection refused"),
    ] {
        let answer = world.sh(&format!("curl -sS -w '%{{http_code}}' {url}/a")).success();
        assert!(answer.ends_with("502") && answer.contains(why), "{url}: {answer}");
    }
    assert!(world.server.requests("").is_empty());
    alert(&world, "gateway.upstream");
}

#[test]
fn agents_talk_to_each_other_under_the_same_rules_and_scans() {
    let world = World::start(
        "[[profile]]\nname = 'workers'\nmatch = { names = ['worker'] }
        [[profile]]\nname = 'leads'\nmatch = { names = ['agent'] }
        [profile.gateway]\ninspect = ['@workers:8000']
        [[profile.rule]]\nname = 'no-admin'\nrequest = ['* @workers/admin/**']\ndeny = true",
    );
    let echo = "from http.server import *
class Echo(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers['content-length']))
        self.send_response(200); self.end_headers(); self.wfile.write(body)
server = HTTPServer(('', 8000), Echo); print('up', flush=True); server.serve_forever()";
    let worker = world.sandbox("worker").start(&["python3", "-c", echo]);
    worker.wait_for_line("up");
    let (to, token) = (worker.address(), crate::support::token());
    sidecar_tests::wait_until("the worker's address to be known", || {
        world.sh(&format!("curl -sS -d hello {to}:8000/admin/a")).success().contains("no-admin")
    });
    let echoed = world.sh(&format!("curl -sS -d 'use {token} now' {to}:8000/task")).success();
    assert!(echoed.starts_with("use ") && !echoed.contains(&token[4..]), "{echoed}");
    assert_eq!(record(&world, "/task")["peer"], "worker");
}
