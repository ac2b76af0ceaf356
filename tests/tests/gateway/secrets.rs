//! Secrets that are held outside, and those that try to leave.

use std::time::Duration;

use serde_json::{Value, json};
use sidecar_tests::gateway::{Answer, KEY, PLACEHOLDER, SECRET, World, profile};

use crate::support::{alert, program, python, record, token};

const MOMENT: Duration = Duration::from_millis(100);

#[test]
fn a_held_secret_goes_only_to_its_hosts_over_tls_and_never_comes_back() {
    let config = profile(&format!("inspect = ['api.test', 'other.test']\n{SECRET}"));
    let mut world = World::prepare(&config);
    let recording = world.daemon.files().path().join("all.rec");
    world.daemon = world.daemon.args(&["--record", &recording.to_string_lossy()]).start();
    let (start, end) = KEY.split_at(14);
    let delta = |text| format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}));
    world.server.answer("/chunks", Answer::new(200).send(start).pause(MOMENT).send(end));
    world
        .server
        .answer("/events", Answer::events().send(delta(start)).pause(MOMENT).send(delta(end)));
    world.server.answer("/strange", Answer::new(200).header("content-encoding", "lzma").send(KEY));

    let seen = world.sh(&format!(
        "ask() {{ curl -sSi -H 'Authorization: Bearer {PLACEHOLDER}' \"$@\"; }}
        ask --http1.1 https://api.test/echo/1 -d {PLACEHOLDER}; ask --http2 https://api.test/echo/2
        ask --compressed https://api.test/echo/gzip; curl -sSi -u me:{PLACEHOLDER} https://api.test/echo/basic
        ask https://api.test/chunks; ask https://api.test/events; ask https://api.test/strange
        ask http://api.test/echo/plain; ask https://other.test/echo/other"
    ));
    let seen = seen.success();
    let sent = |path| world.server.request(path).header("authorization").map(String::from);
    for path in ["/echo/1", "/echo/2", "/echo/gzip"] {
        assert_eq!(sent(path), Some(format!("Bearer {KEY}")), "{path}");
    }
    for path in ["/echo/plain", "/echo/other"] {
        assert_eq!(sent(path), Some(format!("Bearer {PLACEHOLDER}")), "{path}");
    }
    assert_eq!(world.server.request("/echo/1").text(), PLACEHOLDER);
    let basic = sent("/echo/basic").unwrap();
    assert!(
        basic.starts_with("Basic bWU6aGVsZC03YzFm") && !seen.contains(&basic[14..30]),
        "{seen}"
    );
    assert!(!seen.contains(start) && !seen.contains(end), "{seen}");
    assert!(seen.contains("/echo/gzip") && seen.contains("cannot be filtered"), "{seen}");
    assert_eq!(record(&world, "/echo/2")["placeholders"], json!([PLACEHOLDER]));

    // A client that asks for no compression gets a stored file as it is, unless that holds the secret.
    let pack = |text: &str| {
        let file = world.daemon.files().write("plain", text);
        std::process::Command::new("gzip").args(["-c", &file]).output().unwrap().stdout
    };
    let (clean, leaky) = (pack(&"a".repeat(900)), pack(KEY));
    for (path, status, bytes) in
        [("/clean", 200, &clean[..]), ("/part", 206, &clean[4..]), ("/leaky", 200, &leaky)]
    {
        let answer = Answer::new(status).header("content-length", &bytes.len().to_string());
        world.server.answer(path, answer.header("content-encoding", "gzip").send(bytes));
    }
    let clean: String = clean.iter().map(|byte| format!("{byte:02x}")).collect();
    let fetch = "print(*(call(it)[1].encode('latin-1').hex() for it in ['/clean', '/part']), call('/leaky')[1][:8], call('/bare')[1])";
    assert_eq!(python(&world, fetch), format!("{clean} {} REDACTED all of it", &clean[8..]));

    world.daemon.files().write("api.key", "\u{feff}rotated-5b8e02c7a9d14f63\r\n");
    world.reload(&config);
    world.sh(&format!("curl -fsS -H 'x-api-key: {PLACEHOLDER}' https://api.test/new")).success();
    assert_eq!(world.server.request("/new").header("x-api-key"), Some("rotated-5b8e02c7a9d14f63"));
    let saved = "\u{feff}export API_KEY=\"pasted-90c1d7e2f4\"\r\n".encode_utf16();
    world.daemon.files().write("api.key", Vec::from_iter(saved.flat_map(u16::to_le_bytes)));
    world.reload(&config);
    world.sh(&format!("curl -fsS -H 'x-api-key: {PLACEHOLDER}' https://api.test/env")).success();
    assert_eq!(world.server.request("/env").header("x-api-key"), Some("pasted-90c1d7e2f4"));
    world.daemon.files().write("api.key", "");
    assert!(world.daemon.run(&["reload"]).expect_code(2).stderr.contains("api.key is empty"));

    record(&world, "/new");
    let mut kept = [world.daemon.get("/metrics").body, world.daemon.stop().stderr].concat();
    kept += &world.daemon.log_lines().concat();
    kept += &String::from_utf8_lossy(&std::fs::read(recording).unwrap());
    assert!(!kept.contains(end) && !kept.contains("5b8e02c7a9d14f63"));
}

#[test]
fn a_request_in_which_nothing_is_found_arrives_byte_for_byte() {
    let world = World::start(&profile("inspect = ['api.test']"));
    let sent = python(
        &world,
        r#"text = f'POST /a%2Fb//c?x=%7e&y= HTTP/1.1\r\nhOsT: api.test\r\nX-Mixed-CASE: 1\r\nAuthorization: token {TOKEN}\r\nContent-Length: 12\r\nConnection: close\r\n\r\n{{ "a" :1.50}}'
raw(text); sys.stdout.buffer.write(text.encode())
body = os.urandom(6_000_000); open('/tmp/body', 'wb').write(body)
call('/large', body); call('/gzip', gzip.compress(b'plain ' * 999, mtime=0), {'Content-Encoding': 'gzip'})"#,
    );
    assert_eq!(String::from_utf8_lossy(&world.server.request("/a%2F").wire), sent);
    let hash = world.sh("sha256sum </tmp/body").success();
    let large = world.daemon.files().write("large", world.server.request("/large").body);
    let theirs = std::process::Command::new("sha256sum").arg(large).output().unwrap().stdout;
    assert_eq!(theirs[..64], hash.as_bytes()[..64]);
    let gzip = world.server.request("/gzip");
    assert!(
        gzip.header("content-encoding") == Some("gzip") && gzip.body.starts_with(&[0x1f, 0x8b])
    );
    assert_eq!(record(&world, "/large")["bytes_out"], 6_000_000);
    assert!(world.daemon.records(json!({"kind": "alert"})).is_empty());
}

#[test]
fn secrets_are_redacted_wherever_they_are_and_the_request_goes_on() {
    let world = World::start(&profile("inspect = ['api.test']\npublic_variables = 'BUILD_KEY'"));
    let (job, build) = ("Zx81Kq0PwN4tLr7VbY2cHs9D", "Hq72Lm0TzR5vXc8B");
    let password = "tr0ub4dor-and-3-horses";
    let script = program(
        r#"import base64
history = json.dumps({'messages': [{'role': 'tool', 'content': f'$ cat .env\nGH={TOKEN}\n'}]})
print([call('/history', history)[0] for _ in range(2)])
call(f'/url/{TOKEN}?key={TOKEN}', headers={'X-Debug': TOKEN})
call('/padded', 'x ' * 3_000_000 + TOKEN)
call('/gzip', gzip.compress(history.encode()), {'Content-Encoding': 'gzip'})
call('/env', base64.encodebytes('\n'.join(f'{k}={v}' for k, v in os.environ.items()).encode()))
call('/own', json.dumps(dict(os.environ)))
call('/used', headers={'Job-Token': os.environ['JOB_TOKEN'], 'X-Token': TOKEN, 'X-Note': os.environ['DB_PASSWORD']})
head = 'POST /split HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n'
raw(head + chunk('a ' + TOKEN[:20]), chunk(TOKEN[20:] + ' z'), chunk(''))
socket_ = ws.WebSocket('wss://api.test/ws'); socket_.send('a ' + TOKEN[:20], TOKEN[20:]); socket_.receive()"#,
    );
    let plan = world.sandbox("leaky").flags(&["--env", &format!("DB_PASSWORD={password}")]);
    let plan =
        plan.flags(&[&format!("--env=JOB_TOKEN={job}"), &format!("--env=BUILD_KEY={build}")]);
    assert_eq!(plan.run(&["python3", "-c", &script]).success(), "[200, 200]");

    let token = token();
    let is_clean =
        |text: &str| ![&token[8..20], &token[28..], password].iter().any(|it| text.contains(it));
    for request in world.server.requests("") {
        let whole = format!("{} {:?} {}", request.target, request.headers, request.text());
        assert!(request.is_whole && is_clean(&whole), "{}", request.target);
    }
    for path in ["/history", "/gzip", "/own"] {
        serde_json::from_slice::<Value>(&world.server.request(path).body).expect("valid JSON");
    }
    assert!(world.server.request("/split").text().ends_with(" z"));
    assert!(is_clean(&String::from_utf8_lossy(&world.server.messages()[0])));
    for path in ["/history", "/padded", "/gzip", "/env", "/own", "/split", "/ws"] {
        let record = record(&world, path);
        assert!(record["found"].is_object() && record["found"] == record["redacted"], "{record}");
    }
    assert_eq!(world.server.request("/used").header("job-token"), Some(job));
    let own = world.server.request("/own").text();
    assert!(own.contains(build) && !own.contains(job), "{own}");
    assert_eq!(record(&world, "/own")["found"], json!({"environment": 2}));
    assert_eq!(alert(&world, "gateway.secret")["level"], "warning");
    let names_it =
        |record: &Value| record["message"].as_str().is_some_and(|it| it.contains("$DB_PASSWORD"));
    world.daemon.wait_for_record_where("an alert that names the variable", names_it);
    assert!(!world.daemon.log_lines().concat().contains(&token));
}

#[test]
fn a_blocked_secret_gets_an_answer_that_says_why_and_a_reported_one_goes_on() {
    let world = World::start(&profile("inspect = ['api.test']\non_secret = 'block'"));
    let seen = python(
        &world,
        "status, text, _ = call('/small', TOKEN); print(status, 'holds a secret' in text, TOKEN in text)
print(call('/late', 'x ' * 3_000_000 + TOKEN + ' x' * 1_000_000)[0], call('/clean', 'hello')[0])
socket_ = ws.WebSocket('wss://api.test/ws'); socket_.send(TOKEN + ' ')
try: socket_.receive()
except EOFError as closed: print(closed.args[0])",
    );
    assert_eq!(seen, "403 True False\n403 200\n1008");
    assert!(world.server.requests("/small").is_empty() && world.server.messages().is_empty());
    let late = world.server.request("/late");
    assert!(!late.is_whole && !late.text().contains("ghp_"));
    assert_eq!(record(&world, "/late")["refused"], "secret");

    let reporting = "inspect = ['api.test']\non_secret = 'report'\npersonal = ['email']
        filter_answers = ['secrets', 'internal_addresses']";
    world.reload(&profile(reporting));
    let seen = python(&world, "print(call('/echo', f'{TOKEN} ann@corp.io at 10.1.2.3 ')[1])");
    assert!(world.server.request("/echo").text().starts_with(&token()));
    assert!(seen.contains("ann@corp.io") && !seen.contains(&token()) && !seen.contains("10.1.2.3"));
    let record = record(&world, "/echo");
    assert!(record["found"]["email"] == 1 && record["redacted"].is_null(), "{record}");
}
