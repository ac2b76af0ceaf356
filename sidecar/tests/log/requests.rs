//! Requests in the log: their room in it, and how `log show`, the report and a bundle tell of them.

use serde_json::{Value, json};
use sidecar_core::model::Entry;

use crate::support::*;

/// A download by the command 7, with the fields of `more` in place of its own.
fn request(name: &str, more: Value) -> Entry {
    let mut fields = json!({
        "kind": "request", "method": "GET", "domain": "pypi.test", "address": "192.0.2.1", "port": 443, "path": "/a.whl",
        "status": 200, "bytes_out": 0, "bytes_in": 2048, "duration": 0.02, "command": 7,
    });
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Entry { time: "2020-01-05T10:00:00Z".parse().unwrap(), ..entry(name, fields) }
}

fn call(model: &str) -> Value {
    json!({ "model": model, "tokens_in": 1200, "tokens_out": 30, "cost": 0.0033, "estimated": true })
}

fn refusal() -> Value {
    json!({ "method": "PUT", "status": 403, "refused": "rule" })
}

fn report(log: &Log) -> String {
    let ran = log.run(&["report", "a", "--output", "-"]);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[test]
fn downloads_are_folded_and_what_matters_among_them_is_shown() {
    let log = Log::new("");
    let secret =
        json!({ "found": { "card": 1, "github_token": 2 }, "redacted": { "github_token": 2 } });
    let counts = json!({ "created": 0, "changed": 0, "deleted": 0 });
    let command = json!({
        "kind": "command", "number": 7, "line": "pip install x", "exit_code": 0, "duration": 2, "execs": 1, "connects": 1,
        "process": { "pid": 1, "exe": "/bin/pip", "argv": [] },
        "files": { "created": [], "changed": [], "deleted": [], "counts": counts },
    });
    let downloads = || (0..300).map(|_| json!({}));
    let story = downloads().chain([refusal(), secret, call("big")]).chain(downloads());
    log.write(story.chain([command]).map(|more| request("a", more)));

    let shown = log.run(&["show"]).stdout;
    let lines: Vec<_> = shown.lines().skip(5).map(|line| line.split_at(35).1).collect();
    let expected = [
        "request   #7 200 in 20ms: GET pypi.test/a.whl; sent 0 B, received 2 KiB",
        "request   #7 403 refused (rule) in 20ms: PUT pypi.test/a.whl; sent 0 B, received 2 KiB",
        "request   #7 200 in 20ms, redacted github_token ×2, let through card: GET pypi.test/a.whl; sent 0 B, received 2 KiB",
        "request   #7 200 in 20ms: GET pypi.test/a.whl; big, 1,200 tokens in and 30 out, cost 0.0033 (estimated)",
        "request   … 595 more (pypi.test ×595); --kind request lists them",
        "command   #7 exit 0 after 2s: pip install x",
        "  made    603 requests (1 refused, 1 with secrets); 1 call to a model, 1,200 tokens in and 30 out, cost 0.0033 (100% estimated)",
    ];
    assert_eq!(lines, expected);
    assert_eq!(log.run(&["show", "--kind=request", "--sandbox=a"]).stdout.lines().count(), 604);

    let page = report(&log);
    assert_eq!(page.matches("pypi.test/a.whl").count(), 2, "{page}");
    assert!(page.contains("redacted github_token ×2") && page.contains("<code>big</code>"));
    assert_eq!(log.run(&["export", "a", "--output", "bundle"]).code, 0);
    assert_eq!(log.run(&["verify", "bundle"]).code, 0);
}

#[test]
fn a_flood_of_requests_is_counted_and_leaves_room_for_everything_else() {
    let log = Log::new("max_size = '1m'");
    let spend = json!({ "requests": 40_002, "calls": 1, "models": { "big": { "calls": 1, "tokens_in": 98_765 } } });
    let flood = std::iter::repeat_n(request("a", json!({})), 40_000);
    log.write(flood.chain([
        request("quiet", json!({})),
        request("a", refusal()),
        request("a", call("big")),
        exec("a", "x"),
        alert("a", "critical", 1),
        entry("a", json!({ "kind": "sandbox", "event": "ended", "spend": spend })),
    ]));

    let (kept, gaps) = (log.records("request"), log.records("gap"));
    let lost: u64 = gaps.iter().map(|gap| gap["count"].as_u64().unwrap()).sum();
    assert!(lost > 39_000 && lost + kept.len() as u64 == 40_003, "{lost}");
    let [.., quiet, refused, call] = &kept[..] else { panic!("{kept:?}") };
    assert_eq!(
        [&quiet["sandbox"]["name"], &refused["refused"], &call["model"]],
        ["quiet", "rule", "big"]
    );
    assert_eq!([log.records("exec").len(), log.records("alert").len()], [1, 1]);
    let page = report(&log);
    assert!(page.contains("40,002 requests") && page.contains(">98,765<"), "{page}");
}

#[test]
fn a_requests_text_stays_text_and_short() {
    let (log, text) = (Log::new(""), format!("<script>\x1b[2J\n\u{202e}{}", "x".repeat(100_000)));
    let hostile = json!({
        "method": text, "domain": text, "path": text, "model": text, "tokens_in": 1, "tokens_out": 1, "found": { "<script>": 1 },
    });
    log.write(std::iter::repeat_n(request("a", hostile), 7));
    assert!(log.lines().iter().all(|line| line.len() < 4096));
    let (shown, page) = (log.run(&["show"]).stdout, report(&log));
    assert!(shown.lines().count() == 7 && shown.contains("2 more with secrets"), "{shown}");
    assert!(!page.contains("<script>") && page.contains("script&#62;"), "{page}");
    for output in [shown, page] {
        assert!(output.contains(r"\u{1b}[2J\n\u{202e}") && !output.contains(['\x1b', '\u{202e}']));
    }
}
