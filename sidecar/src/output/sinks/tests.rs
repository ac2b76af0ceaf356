//! Notices, groups, the board and the cursor, with the time handed to them and no network.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde_json::{Value, json};
use sidecar_core::config::{Config, SinkKind, sink_url};
use sidecar_core::model::Level;

use super::alertmanager::Board;
use super::cursor::Cursor;
use super::notice::{Notice, Origin, Pauses};
use super::repeats::Repeats;
use super::*;

const V1: &str = include_str!("cursor-v1.json");

fn settings(keys: &str) -> SinkSettings {
    Config::parse(&format!("[[sink]]\nurl = 'http://sink'\n{keys}"), "t").unwrap().sinks.remove(0)
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_767_600_000 + second).unwrap()
}

fn sandbox() -> Value {
    json!({ "id": "7f", "name": "agent-7", "image": "coder:3", "profile": "coder" })
}

fn notice(second: i64, mut record: Value) -> Notice {
    (record["seq"], record["time"], record["sandbox"]) =
        (second.into(), json!(at(second)), sandbox());
    Notice::of(record.to_string().as_bytes(), &mut Pauses::default()).unwrap()
}

fn alert(second: i64, level: &str, path: &str) -> Notice {
    let message = format!("agent-7 read {path}");
    notice(
        second,
        json!({ "kind": "alert", "level": level, "rule": "secrets", "path": path, "count": 1, "message": message }),
    )
}

fn response(second: i64, action: &str, by: &str) -> Notice {
    notice(
        second,
        json!({ "kind": "response", "action": action, "outcome": "done", "by": by, "duration": 0.01 }),
    )
}

/// What the board posts at `second`, given whether the breaker is `open`: when each alert ends.
fn post(board: &mut Board, second: i64, open: bool) -> Vec<i64> {
    let trip = json!({ "action": "pause", "cause": "secrets", "on_rate": false, "reason": "it read a key" });
    let contained = open
        .then(|| serde_json::from_value(json!({ "sandbox": sandbox(), "trip": trip })).unwrap());
    board.follow(contained.as_slice(), Level::Warning, at(second));
    board.sweep(at(second));
    let places = board.due(at(second));
    let origin = Origin { settings: &settings("kind = 'alertmanager'"), host: "h" };
    let body = board.body(&places, &origin, None, at(second));
    board.mark_sent(&places, at(second));
    let end = |alert: &Value| alert["endsAt"].as_str().unwrap().parse::<Timestamp>().unwrap();
    body.as_array()
        .unwrap()
        .iter()
        .map(|alert| end(alert).duration_since(at(0)).as_secs())
        .collect()
}

fn board_after(notices: &[Notice]) -> Board {
    let mut board = Board::default();
    notices.iter().for_each(|notice| board.add(notice, Level::Warning));
    board
}

#[test]
fn an_open_breakers_alert_is_renewed_and_a_warning_lapses() {
    let mut board = board_after(&[alert(0, "warning", "/a"), alert(0, "critical", "/b")]);
    assert_eq!(post(&mut board, 0, true), [300, 300]);
    assert_eq!(post(&mut board, 5, true), [0; 0]);
    assert_eq!(post(&mut board, 20, true), [300, 320]);
    assert_eq!(post(&mut board, 4000, true), [4300]);
    board.add(&response(4001, "resume", "root"), Level::Warning);
    assert_eq!(
        post(&mut board, 4001, true),
        [4001],
        "a list of breakers that lags revives nothing"
    );
    assert_eq!(post(&mut board, 4100, false), [0; 0]);
    assert_eq!(board, Board::default());
}

#[test]
fn a_trip_that_ended_during_an_outage_fires_for_long_enough_to_be_seen() {
    let mut board = board_after(&[alert(0, "critical", "/b"), response(9, "resume", "root")]);
    assert_eq!(post(&mut board, 1000, false), [1060]);
    assert_eq!(post(&mut board, 1061, false), [1060]);
}

#[test]
fn the_daemons_own_kill_resolves_only_an_alert_that_has_had_time_to_page() {
    for (second, end) in [(1, 61), (90, 90)] {
        let mut board = board_after(&[alert(0, "critical", "/b")]);
        post(&mut board, 0, true);
        board.add(&response(second, "kill", "sidecar"), Level::Warning);
        assert_eq!(post(&mut board, second, false), [end]);
    }
}

#[test]
fn repeats_go_out_as_one_and_no_count_is_lost() {
    for (format, expected) in [("json", &[1, 1, 8, 1][..]), ("slack", &[1, 9, 1])] {
        let settings = settings(&format!("kind = 'webhook'\nformat = '{format}'"));
        let (mut repeats, mut outbox) = (Repeats::default(), VecDeque::new());
        for second in 0..10 {
            repeats.add(
                alert(second, "warning", if second == 4 { "/b" } else { "/a" }),
                &settings,
                &mut outbox,
            );
        }
        repeats.add(alert(100, "warning", "/a"), &settings, &mut outbox);
        assert_eq!(outbox.iter().map(|notice| notice.count).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn more_kinds_of_repeats_than_there_are_groups_lose_nothing() {
    let settings = settings("kind = 'webhook'");
    let (mut repeats, mut outbox) = (Repeats::default(), VecDeque::new());
    (0..1200).for_each(|number| {
        repeats.add(alert(0, "warning", &format!("/{}", number / 3)), &settings, &mut outbox)
    });
    repeats.add(response(1, "pause", "root"), &settings, &mut outbox);
    assert_eq!(outbox.pop_back(), Some(response(1, "pause", "root")));
    assert_eq!((outbox.len(), outbox.iter().map(|notice| notice.count).sum()), (800, 1200u64));
}

#[test]
fn a_sandbox_cannot_mention_link_or_format_in_slack() {
    let origin = Origin { settings: &settings("kind = 'webhook'"), host: "h" };
    let body = slack::body(&alert(0, "warning", "/```\n<!channel> <http://a|b> &"), &origin, None);
    let text = body["text"].as_str().unwrap();
    assert!(
        text.ends_with("```\nagent-7 read /ˋˋˋ\\n&lt;!channel&gt; &lt;http://a|b&gt; &amp;\n```"),
        "{text}"
    );
}

#[test]
fn a_protocols_path_is_added_once() {
    for url in ["http://a:1/pre", "http://a:1/pre/", "http://a:1/pre/v1/logs"] {
        assert_eq!(
            client::endpoint(SinkKind::Otlp, &sink_url(url).unwrap()),
            "http://a:1/pre/v1/logs"
        );
    }
    let url = sink_url("https://a?tenant=7").unwrap();
    assert_eq!(client::endpoint(SinkKind::Alertmanager, &url), "https://a/api/v2/alerts?tenant=7");
}

#[test]
fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
    let waits = ["7", "Mon, 05 Jan 2026 08:00:30 GMT", "99999999", "soon"]
        .map(|text| client::retry_after(text, at(0)).map(|wait| wait.as_secs()));
    assert_eq!(waits, [Some(7), Some(30), Some(3600), None]);
}

#[test]
fn version_1_of_the_cursor_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("webhook.json");
    std::fs::write(&path, V1).unwrap();
    let cursor = Cursor::load(&path, 100);
    assert_eq!(
        (cursor.next, &cursor.outbox[0].summary[..], cursor.board.waiting()),
        (42, "agent-7 read /a", 1)
    );
    cursor.save(&path).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), V1.trim_end());
    assert_eq!(Cursor::load(&path, 30).next, 30, "a cursor never lies past the log's end");
}

#[test]
fn a_damaged_cursor_is_set_aside_and_the_sink_is_told() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("webhook.json");
    std::fs::write(&path, &V1[..V1.len() / 2]).unwrap();
    let cursor = Cursor::load(&path, 100);
    assert!(cursor.outbox[0].summary.contains("goes on from record 100"));
    assert!(folder.path().join("webhook.json.damaged").exists());
}

#[test]
fn an_otlp_record_names_the_pod_in_opentelemetrys_own_words() {
    let mut notice = alert(1, "critical", "/key");
    let place =
        json!({ "namespace": "agents", "name": "coder-7", "uid": "u-1", "container": "main" });
    notice.sandbox.as_mut().unwrap().pod = serde_json::from_value(place).unwrap();
    let origin = Origin { settings: &settings("kind = 'otlp'"), host: "h" };
    let body = otlp::body([&notice].into_iter(), &origin, at(1));
    for (key, value) in [
        ("k8s.namespace.name", "agents"),
        ("k8s.pod.name", "coder-7"),
        ("k8s.pod.uid", "u-1"),
        ("k8s.container.name", "main"),
    ] {
        let field = |tag: u8, bytes: &[u8]| [&[tag, bytes.len() as u8], bytes].concat();
        let text = |text: &str| field(0x0a, text.as_bytes());
        let pair = [text(key), field(0x12, &text(value))].concat();
        assert!(body.windows(pair.len()).any(|bytes| bytes == pair), "{key}");
    }
}
