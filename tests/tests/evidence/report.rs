//! `log report`, as Chromium reads it.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;
use sidecar_core::model::Entry;
use sidecar_tests::{Daemon, Run};

use crate::support::*;

/// Makes the report on `sandbox`, and returns the body of the document that Chromium builds from it.
pub fn rendered(daemon: &Daemon, sandbox: &str, code: i32) -> String {
    let (page, profile) = (daemon.files().join("report.html"), daemon.files().join("chromium"));
    daemon.run(&["log", "report", sandbox, "--output", &page]).expect_code(code);
    let mut chromium = daemon.files().command("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    // A scratch folder needs root, and as root Chromium starts only without its sandbox.
    chromium.args([
        "--no-sandbox",
        &format!("--user-data-dir={profile}"),
        "--dump-dom",
        &format!("file://{page}"),
    ]);
    chromium.run().success().split_once("</head>").unwrap().1.to_owned()
}

/// An incident in which every text that a sandbox can set is `text`.
fn incident(text: &str) -> Vec<Entry> {
    let process =
        |pid, ppid| json!({ "pid": pid, "ppid": ppid, "exe": text, "argv": [text, "child"] });
    let history = json!({ "values": [48, 52, 50, 9000, 90000], "low": 40, "high": 64 });
    let command = |number: u32, line: String| {
        let deleted: Vec<_> = (0..5).map(|file| format!("/{file}/{text}")).collect();
        let counts = json!({ "created": 0, "changed": 0, "deleted": 5 });
        json!({ "kind": "command", "number": number, "line": line, "cwd": text, "process": process(number, 1), "exit_code": 2,
            "duration": 1, "execs": 1, "connects": 0, "files": { "created": [], "changed": [], "deleted": deleted, "counts": counts } })
    };
    let bodies = [
        json!({ "kind": "sandbox", "event": "started" }),
        command(1, format!("test {text}")),
        command(2, format!("test {text}")),
        json!({ "kind": "exec", "process": process(10, 1), "path": text, "resolved": true }),
        json!({ "kind": "exec", "process": process(11, 10), "path": text, "resolved": true }),
        json!({ "kind": "dns", "address": "192.0.2.53", "port": 53, "protocol": "udp", "domain": text, "answers": ["192.0.2.7"] }),
        json!({ "kind": "connect", "event": "ended", "address": "192.0.2.7", "port": 443, "protocol": "tcp", "domain": text,
            "bytes_out": 2048, "bytes_in": 10, "requests": 1, "duration": 0.2 }),
        json!({ "kind": "request", "method": text, "domain": text, "address": "192.0.2.7", "port": 443, "path": text, "status": 200,
            "bytes_out": 1, "bytes_in": 1, "duration": 0.2, "process": process(11, 10), "found": { text: 1 },
            "model": text, "tokens_in": 1200, "tokens_out": 30, "cost": 1.5 }),
        json!({ "kind": "open", "process": process(11, 10), "path": format!("/secrets/{text}"), "resolved": true }),
        json!({ "kind": "gap", "lost": text, "message": format!("Lost {text}") }),
        json!({ "kind": "alert", "level": "critical", "signal": "opens", "detector": text, "value": 90000, "expected": 50, "score": 99,
            "count": 1, "message": format!("{text} ran away"), "history": history, "command": command(3, format!("wipe {text}")),
            "process": process(11, 10), "path": text, "resolved": true }),
        json!({ "kind": "response", "action": "pause", "outcome": "done", "by": text, "reason": text, "error": text, "duration": 0.021 }),
    ];
    bodies.into_iter().map(|body| entry(text, body)).collect()
}

/// The tags of a serialised document, with their attributes' names. In its text, `<` is always escaped.
fn structure(document: &str) -> Vec<String> {
    let tags = document.split('<').skip(1).map(|rest| rest.split('>').next().unwrap());
    tags.map(|tag| tag.split('"').step_by(2).collect()).collect()
}

#[test]
fn the_page_tells_the_whole_incident_and_a_sandboxs_text_stays_text() {
    let hostile = "\"'></title></code></svg><script>document.write(1)</script><img src=x onerror=alert(1)>&amp;\u{202e}<!--";
    let daemon = Daemon::new();
    write(
        &daemon.state_dir(),
        "",
        incident("agent").into_iter().chain(incident(hostile)).chain([exec("neighbour")]),
    );
    let page = rendered(&daemon, "agent", 0);
    for told in [
        "<h1>agent was paused</h1>",
        "agent ran away",
        "pause in 21ms",
        "90,000 opens a second",
        "baseline band, 40 to 64",
        "<polyline points=",
        r#"<i class="elbow"></i><p><code>agent child"#,
        "/secrets/agent",
        "×2, failed each time",
        "<code>/4/agent</code>",
        "192.0.2.7:443",
        "sent 2 KiB",
        "Lost agent",
        r#"<code>agent</code></td><td class="number">1</td><td class="number">1,200</td>"#,
        "200, let through agent",
        ">intact</b>",
    ] {
        assert!(page.contains(told), "{told} is not in {page}");
    }
    let row = |line: &str| page.find(&format!(r#"<code class="line">{line}"#)).unwrap();
    assert!(row("wipe agent") < row("test agent"));
    assert!(!page.contains("neighbour"));
    let outward: BTreeSet<_> = structure(&page)
        .into_iter()
        .filter(|tag| tag.contains("src=") || tag.contains("href="))
        .collect();
    assert_eq!(outward, BTreeSet::new());

    let attacked = rendered(&daemon, hostile, 0);
    assert_eq!(structure(&attacked), structure(&page));
    assert!(
        attacked.contains(r"&lt;img src=x onerror=alert(1)&gt;&amp;amp;\u{202e}&lt;!--"),
        "{attacked}"
    );
}

#[test]
fn a_storm_makes_a_small_page_and_tampering_is_the_first_thing_on_it() {
    let daemon = Daemon::new();
    write(&daemon.state_dir(), "", (0..8000).map(|_| exec("agent")).chain(incident("agent")));
    let segment = daemon.state_dir().join("log/0000000000000000.jsonl");
    fs::write(
        &segment,
        fs::read_to_string(&segment).unwrap().replacen("/usr/bin/cat", "/usr/bin/dog", 1),
    )
    .unwrap();
    let page = rendered(&daemon, "agent", 1);
    assert!(page.contains(
        r#"</header><p class="alarm">The log has been tampered with: the first bad record is 0."#
    ));
    assert!(page.contains("8,002 records") && page.len() < 2 << 20, "{}", page.len());
}
