//! The view and its keys, on made-up news. `tests/tests/ops` has them in a terminal, on a daemon.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::feed::Update;
use super::keys::{Key, parse};
use super::line::{Line, Tone, sparkline};
use super::state::{Intent, State};
use super::view::draw;
use crate::api::Status;

const HOSTILE: &str = "a\x1b[2J\x07\r\n\u{9b}\u{202e}日本語e\u{301}\u{301}";

fn sandbox(name: &str, breaker: &str) -> Value {
    json!({
        "id": format!("id-{name}"), "name": name, "image": name, "profile": "coder", "state": "running",
        "breaker": breaker, "contained": false, "reason": (breaker == "open").then(|| format!("{name} ran away")),
        "coverage": {}, "alerts": {"critical": 123_456}, "totals": {}, "syscalls": {},
        "signals": {"syscalls": {"value": 1e12, "high": 0.0}, "opens": {"value": 0.0}},
    })
}

fn status(sandboxes: &[Value]) -> Status {
    let status = json!({
        "version": "0", "ready": true, "problems": [], "tier": "lsm", "dry_run": false,
        "sandboxes": sandboxes, "unwatched": [], "baselines": [],
    });
    serde_json::from_value(status).unwrap()
}

fn tell(state: &mut State, sandboxes: &[Value]) {
    state.apply(Update::Status(Ok(status(sandboxes).into())), Instant::now());
}

fn type_in(state: &mut State, keys: &str) -> Vec<Intent> {
    parse(keys.as_bytes()).into_iter().filter_map(|key| state.press(key)).collect()
}

fn plain(line: &Line) -> String {
    line.render(false).replace("\x1b[0m", "").replace("\x1b[1m", "").replace("\x1b[2m", "")
}

fn screen(state: &mut State, now: Instant) -> String {
    draw(state, 80, 24, now).iter().map(|line| plain(line) + "\n").collect()
}

#[test]
fn every_page_fits_every_size_and_holds_no_control_character() {
    let mut all = vec![sandbox(&HOSTILE.repeat(3), "open")];
    all.extend((0..5).map(|number| sandbox(&format!("agent-{number}"), "closed")));
    for keys in ["", "G", "r", "\r", "\rG"] {
        let mut state = State::new(status(&all), Instant::now());
        type_in(&mut state, keys);
        for width in (1..30).chain([47, 61, 80, 300]) {
            for height in [1, 2, 3, 4, 12, 17, 50] {
                let lines = draw(&mut state, width, height, Instant::now());
                assert_eq!(lines.len(), height);
                for line in lines {
                    let text = plain(&line);
                    assert!(line.width() <= width, "{width}x{height}: {text}");
                    assert!(
                        !text.contains(|c: char| c.is_control() || c == '\u{202e}'),
                        "{text:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_yes_is_for_the_sandbox_that_was_asked_about_though_the_list_has_moved() {
    let mut state = State::new(status(&[sandbox("b", "open")]), Instant::now());
    assert_eq!(type_in(&mut state, "rny"), []);
    assert_eq!(type_in(&mut state, "r\x1b[200~yes\x1b[201~"), []);
    tell(&mut state, &[sandbox("a", "open")]);
    let [Intent::Act(question)] = &type_in(&mut state, "y")[..] else {
        panic!("nothing was asked for")
    };
    assert_eq!(question.sandbox.id, "id-b");
}

#[test]
fn a_trip_goes_to_the_top_and_the_choice_stays_in_view() {
    let mut all: Vec<_> =
        (10..60).map(|number| sandbox(&format!("agent-{number}"), "closed")).collect();
    all.push(sandbox("zebra", "open"));
    let mut state = State::new(status(&all), Instant::now());
    assert!(screen(&mut state, Instant::now()).contains("> zebra "));
    type_in(&mut state, "\x1b[F\x1bOA");
    tell(&mut state, &all[5..]);
    assert!(screen(&mut state, Instant::now()).contains("> agent-58 "));
}

#[test]
fn an_inspected_sandbox_that_ends_stays_on_the_screen_and_takes_no_action() {
    let mut state =
        State::new(status(&[sandbox("a", "open"), sandbox("b", "open")]), Instant::now());
    type_in(&mut state, "\r");
    tell(&mut state, &[sandbox("b", "open")]);
    assert!(screen(&mut state, Instant::now()).contains("a  ended"));
    assert_eq!(type_in(&mut state, "ry"), []);
}

#[test]
fn a_daemon_that_has_fallen_silent_is_not_shown_as_ready() {
    let now = Instant::now();
    let mut state = State::new(status(&[]), now);
    assert!(screen(&mut state, now).contains("ready"));
    let later = screen(&mut state, now + Duration::from_secs(9));
    assert!(later.contains("NO ANSWER  this is 9s old") && !later.contains("ready"), "{later}");
}

#[test]
fn bars_are_scaled_to_the_band_and_tell_nothing_from_zero() {
    let values = [Some(9.0), None, Some(0.0), Some(0.01), Some(4.0)];
    assert_eq!(plain(&sparkline(&values, None, 4)), " ▁▂█");
    assert_eq!(plain(&sparkline(&values, Some(14.0), 6)), "▆ ▁▂▃ ");
}

#[test]
fn text_wraps_between_words_below_its_start() {
    let lines = Line::of(Tone::Plain, "> ").wrap(Tone::Plain, "one two three-and-more", 9);
    assert_eq!(
        lines.iter().map(plain).collect::<Vec<_>>(),
        ["> one two", "  three-a", "  nd-more"]
    );
}

#[test]
fn unknown_sequences_are_dropped_whole() {
    assert_eq!(parse(b"\x1b[1;5q\x1b[Bq\x1b"), [Key::Down, Key::Byte(b'q'), Key::Escape]);
}
