//! The test world with no gateway in it, so that a fault of its own is not taken for the gateway's.

use sidecar_tests::gateway::{Answer, KEY, World};

#[test]
fn the_server_keeps_requests_exactly_and_misbehaves_as_told() {
    let world = World::prepare("");
    let server = &world.server;
    world.sh("curl -sS --path-as-is --http1.1 'https://cdn.test:8443/a/../%2e;x?q' -H 'x-ODD: 1' -d body").success();
    let got = server.request("/a/../%2e;x?q");
    assert_eq!((got.text().as_str(), got.is_whole, got.header("x-odd")), ("body", true, Some("1")));
    assert!(String::from_utf8_lossy(&got.wire).contains("x-ODD: 1\r\n"));
    assert_eq!(got.tls_name.as_deref(), Some("cdn.test"));

    let versions = "curl -sS -o /dev/null -w '%{http_version} ' ";
    let hosts =
        ["https://v6.test", "https://http1.test", "http://a.many.test:8080", "https://10.9.0.2"];
    assert_eq!(
        world.sh(&hosts.map(|host| format!("{versions}{host}")).join(";")).success(),
        "2 1.1 1.1 2 "
    );
    assert!(
        world
            .sh("curl -sS --compressed https://api.test/echo/gzip -d hi")
            .success()
            .ends_with("\nhi")
    );
    for host in ["wrong-name", "wrong-ca", "expired"] {
        world.sh(&format!("curl -sS https://{host}.test")).expect_code(60);
    }
    world.sh(r"printf 'PUT /cut HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nab' >/dev/tcp/api.test/80").success();
    assert!(!server.request("/cut").is_whole);

    server.answer("/news", Answer::events().send("1\n").hold("more").send("2\n").break_off());
    let reader =
        "curl -sN https://api.test/news | { read a; curl -sS api.test/release/more; cat; }";
    assert_eq!(world.sh(reader).success(), "2");
    let socket = "import ws; s = ws.WebSocket('wss://api.test/ws'); s.send('a', 'b' * 200); print(len(s.receive()))";
    assert_eq!(world.python(socket).success(), "201");
    assert_eq!(server.messages()[0].len(), 201);

    let gemini =
        "curl -sS 'https://gemini.test/v1beta/models/g:streamGenerateContent?alt=sse' -d {}";
    assert!(world.sh(gemini).success().contains(r#""totalTokenCount":120"#));
    world.sh(&format!("git clone -q https://me:{KEY}@git.test/git/a.git")).success();
    world.sh("git clone -q https://me:wrong@git.test/git/b.git").expect_code(128);
}
