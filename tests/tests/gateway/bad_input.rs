//! What is broken, slow or too large.

use serde_json::json;
use sidecar_tests::gateway::{World, profile};

use crate::support::{alert, gateway_pid, program, python};

#[test]
fn bad_input_gets_a_clear_refusal_and_is_never_forwarded() {
    let world = World::start(&profile("inspect = ['api.test']\nmax_body = '100MB'"));
    let pid = gateway_pid(&world);
    let slow = program(
        r"head = 'POST /slow HTTP/1.1\r\nHost: api.test\r\nContent-Length: 10\r\n'
peers = [dial(), dial(), socket.create_connection(('api.test', 443))]
for peer, start in zip(peers, [head + '\r\nabc', head, '\x16\x03\x01']): peer.sendall(start.encode())
print('waiting', flush=True); print([rest(peer)[9:12] for peer in peers])",
    );
    let slow = world.sandbox("slow").start(&["python3", "-c", &slow]);
    slow.wait_for_line("waiting");

    let seen = python(
        &world,
        r"post = 'POST /bad HTTP/1.1\r\nHost: api.test\r\n'
for text in ['NOT HTTP AT ALL\r\n\r\n', post + 'Content-Length: 1\r\nContent-Length: 2\r\n\r\nab',
    post + 'Transfer-Encoding: chunked\r\n\r\nzz\r\n', post + 'Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n',
    post + 'Host: cdn.test\r\n\r\n', 'CONNECT api.test:443 HTTP/1.1\r\n\r\n',
    post + 'Content-Length: 200000000\r\n\r\n', post + 'X: y\r\n' * 300 + '\r\n',
    post + 'X: ' + 'y' * 70_000 + '\r\n\r\n']: print(raw(text)[9:12], end=' ')
bomb = gzip.compress(bytes(1 << 20)) * 1000
for body, coding in [(bomb, 'gzip'), (b'not gzip', 'gzip'), (gzip.compress(b'a') + TOKEN.encode(), 'gzip'), (b'x', 'lzma')]:
    print(call('/bad', body, {'Content-Encoding': coding})[0], end=' ')
broken = socket.create_connection(('api.test', 443)); broken.sendall(b'\x16\x03\x01\x00\x05hello')
print(rest(broken)[0] == '\x15', call('/good')[0])",
    );
    assert_eq!(seen, "400 400 400 400 400 405 413 431 431 413 400 400 415 True 200");
    assert_eq!(slow.wait().success(), "waiting\n['408', '', '']");
    let targets: Vec<_> = world.server.requests("").into_iter().map(|it| it.target).collect();
    assert_eq!(targets, ["/good"]);
    alert(&world, "gateway.input");
    assert_eq!(gateway_pid(&world), pid);
}

#[test]
fn websockets_cannot_pile_up_large_messages() {
    let world = World::start(&profile("inspect = ['api.test']"));
    let script = r"def begin(size, sent):
    peer = ws.WebSocket('ws://api.test/unkept/ws')
    try: peer.socket.sendall(b'\x82\xff' + size.to_bytes(8, 'big') + bytes(4 + sent))
    except ConnectionError: pass
    return peer
try: begin(17 << 20, 0).receive()
except EOFError as closed: print(closed.args[0], flush=True)
peers = [begin(16 << 20, 15 << 20) for _ in range(5)]; time.sleep(60)";
    let piler = world.sandbox("piler").start(&["python3", "-c", &program(script)]);
    piler.wait_for_line("1009");
    world.daemon.wait_for_records(2, json!({"kind": "request", "refused": "input"}));
}

#[test]
fn a_sandbox_that_uses_up_its_connections_takes_none_from_another() {
    let world = World::start(&profile("inspect = ['api.test:80']"));
    let greedy = program(
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
peers = [socket.create_connection(('10.9.0.2' if n else 'api.test', 80)) for n in range(2100)]
print('holding', repr(rest(peers[-1])), flush=True); time.sleep(60)",
    );
    let greedy = world.sandbox("greedy").start(&["python3", "-c", &greedy]);
    greedy.wait_for_line("holding ''");
    world.sh("curl -fsS http://api.test/mine").success();
    world.daemon.wait_for_record(json!({"rule": "gateway.input", "sandbox": {"name": "greedy"}}));
}
