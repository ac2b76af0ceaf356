//! The view and its keys, on made-up updates. `tests/tests/ops` has them in a terminal, on a daemon.

use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::prelude::{Buffer, Rect, Span};
use serde_json::{Value, json};
use sidecar_core::pipeline::CommandChoice;

use super::feed::Update;
use super::state::{Intent, State};
use super::view::draw;
use crate::api::Status;

const HOSTILE: &str = "a\x1b[2J\x07\r\n\u{9b}\u{202e}日本語e\u{301}\u{301}";

fn sandbox(name: &str, breaker: &str) -> Value {
    let counts = json!({ "created": 0, "changed": 1, "deleted": 0 });
    let command = json!({
        "number": 1, "line": format!("run {name}"), "process": { "pid": 1, "exe": name, "argv": [] }, "exit_code": 3,
        "duration": 2, "execs": 1, "connects": 0, "files": { "created": [], "changed": [], "deleted": [], "counts": counts },
    });
    let tripped =
        json!({ "line": format!("wipe {name}"), "pids": [2], "destructive": name == "wiper" });
    json!({
        "commands": { "succeeded": 0, "failed": 1, "latest": [command] },
        "command": (breaker == "open").then_some(tripped),
        "loop": { "commands": [name], "rounds": 12, "failing": true },
        "id": format!("id-{name}"), "name": name, "image": name, "profile": "coder", "state": "running",
        "breaker": breaker, "contained": false, "reason": (breaker == "open").then(|| format!("{name} ran away")),
        "coverage": {}, "alerts": {"critical": 123_456}, "totals": {}, "syscalls": {},
        "signals": {"syscalls": {"value": 1e12, "high": 0.0}, "opens": {"value": 0.0}},
    })
}

fn spending(mut sandbox: Value, model: &str) -> Value {
    let tally = json!({ "calls": 2, "tokens_in": 1200, "tokens_out": 34, "cost": 1.5 });
    sandbox["spend"] = tally.clone();
    sandbox["spend"]["requests"] = json!(3);
    sandbox["spend"]["models"] = json!({ model: tally });
    sandbox
}

fn status(sandboxes: &[Value]) -> Status {
    let status = json!({
        "version": "0", "ready": true, "problems": [], "tier": "lsm", "dry_run": false,
        "sandboxes": sandboxes, "unwatched": [], "baselines": [],
        "engines": [], "unmatched": [], "sinks": [], "warnings": [],
    });
    serde_json::from_value(status).unwrap()
}

fn tell(state: &mut State, sandboxes: &[Value]) {
    state.apply(Update::Status(Ok(status(sandboxes).into())), Instant::now());
}

fn send(state: &mut State, event: Event) -> Option<Intent> {
    state.apply(Update::Terminal(event), Instant::now())
}

fn press(state: &mut State, key: KeyCode) -> Option<Intent> {
    send(state, Event::Key(key.into()))
}

fn type_in(state: &mut State, keys: &str) -> Vec<Intent> {
    let key = |c| if c == '\r' { KeyCode::Enter } else { KeyCode::Char(c) };
    keys.chars().filter_map(|c| press(state, key(c))).collect()
}

/// The screen's rows. A wide character is followed by the blank cell that it covers.
fn rows(state: &mut State, width: u16, height: u16, now: Instant) -> Vec<String> {
    let mut screen = Buffer::empty(Rect::new(0, 0, width, height));
    draw(state, now, &mut screen);
    let rows = screen.content.chunks(width.into());
    for row in rows.clone() {
        for (column, cell) in row.iter().enumerate() {
            assert!(column + Span::raw(cell.symbol()).width() <= row.len(), "{screen:?}");
        }
    }
    rows.map(|row| row.iter().map(|cell| cell.symbol()).collect()).collect()
}

fn screen(state: &mut State, now: Instant) -> String {
    rows(state, 80, 24, now).join("\n")
}

#[test]
fn every_page_fits_every_size_and_holds_no_control_character() {
    let mut all = vec![spending(sandbox(&HOSTILE.repeat(3), "open"), &HOSTILE.repeat(3))];
    all.extend((0..5).map(|number| sandbox(&format!("agent-{number}"), "closed")));
    for keys in ["", "G", "r", "\r", "\rG"] {
        let mut state = State::new(status(&all), Instant::now());
        type_in(&mut state, keys);
        for width in (1..30).chain([47, 61, 80, 300]) {
            for height in [1, 2, 3, 4, 12, 17, 50] {
                let rows = rows(&mut state, width, height, Instant::now());
                assert_eq!(rows.len(), usize::from(height));
                let footer = if keys == "r" { "? y/n" } else { "q quit" };
                assert!(width < 7 || rows.last().unwrap().contains(footer), "{rows:?}");
                for text in rows {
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
    for modifier in [KeyModifiers::ALT, KeyModifiers::CONTROL] {
        type_in(&mut state, "r");
        assert_eq!(send(&mut state, Event::Key(KeyEvent::new(KeyCode::Char('y'), modifier))), None);
    }
    assert_eq!(type_in(&mut state, "r"), []);
    assert_eq!(send(&mut state, Event::Paste("yes".into())), None);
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
    press(&mut state, KeyCode::End);
    press(&mut state, KeyCode::Up);
    tell(&mut state, &all[5..]);
    assert!(screen(&mut state, Instant::now()).contains("> agent-58 "));
}

#[test]
fn both_pages_show_the_tripped_command_then_the_loop_then_the_latest() {
    let mut state = State::new(status(&[sandbox("a", "open")]), Instant::now());
    for keys in ["", "\r"] {
        type_in(&mut state, keys);
        let screen = screen(&mut state, Instant::now());
        let places =
            ["Tripped by: wipe a", "Loop: 12 rounds of `a`", "exit 3", "run a  changed 1 file"]
                .map(|text| screen.find(text));
        assert!(places[0].is_some() && places.is_sorted(), "{screen}");
    }
}

#[test]
fn spend_is_shown_by_sandbox_and_by_model_once_there_is_any() {
    let mut state = State::new(status(&[sandbox("a", "closed")]), Instant::now());
    let words = |state: &mut State| {
        screen(state, Instant::now()).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let before = words(&mut state);
    assert!(["TOKENS", "COST", "Gateway"].iter().all(|word| !before.contains(word)), "{before}");
    tell(&mut state, &[spending(sandbox("a", "closed"), "big")]);
    for (keys, expected) in [
        ("", "TOKENS COST"),
        ("", " 1,234 1.50 "),
        ("", "Gateway: 3 requests; 2 calls to models"),
        ("\r", "ESTIMATED big 2 1,200 34 1.50 0%"),
    ] {
        type_in(&mut state, keys);
        assert!(words(&mut state).contains(expected), "{}", screen(&mut state, Instant::now()));
    }
}

#[test]
fn a_destructive_command_needs_a_choice_and_a_yes() {
    let mut state = State::new(status(&[sandbox("wiper", "open")]), Instant::now());
    assert_eq!(type_in(&mut state, "r"), []);
    assert!(screen(&mut state, Instant::now()).contains("e ends that command, c lets it go on"));
    assert_eq!(type_in(&mut state, "yencn"), []);
    for (keys, choice) in [("ey", CommandChoice::End), ("cy", CommandChoice::Continue)] {
        let [Intent::Act(question)] = &type_in(&mut state, keys)[..] else {
            panic!("nothing was asked for")
        };
        assert_eq!(question.command, Some(choice));
    }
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
    assert!(
        later.contains("NO ANSWER  these figures are 9s old") && !later.contains("ready"),
        "{later}"
    );
}
