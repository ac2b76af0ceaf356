//! What the view knows, and what each key does to it.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use sidecar_core::breaker::Position;
use sidecar_core::model::{Action, RunState, SandboxRef, Signal};
use sidecar_core::pipeline::SandboxStatus;

use super::feed::{Alert, Update};
use super::keys::Key;
use crate::api::Status;

/// The most seconds that are kept of each sandbox.
const MAX_SECONDS: usize = 120;
/// The most alerts that are kept, of all sandboxes together.
pub const MAX_ALERTS: usize = 2000;

const CTRL_C: u8 = 3;
const CTRL_L: u8 = 12;
const CTRL_Z: u8 = 26;

/// One second of a sandbox's signals. A missing value is NaN.
type Second = [f32; Signal::COUNT];

/// An action that awaits confirmation. It keeps a copy of its sandbox, since the list changes meanwhile.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub action: Action,
    pub sandbox: SandboxRef,
}

/// What a key press asks the main loop to do.
#[derive(Debug, PartialEq)]
pub enum Intent {
    Quit,
    Suspend,
    Redraw,
    Act(Question),
}

pub struct State {
    /// The daemon's latest status, with its sandboxes in the order shown.
    pub status: Status,
    pub heard: Instant,
    /// Why the daemon has been unreachable since that status.
    pub lost: Option<String>,
    /// Oldest first.
    pub alerts: VecDeque<Alert>,
    /// Why the log cannot be read.
    pub unread: Option<String>,
    /// The signal that the list charts.
    pub signal: Signal,
    pub busiest_first: bool,
    /// The selected sandbox, as last seen.
    pub chosen: Option<SandboxStatus>,
    pub inspecting: bool,
    /// The first row shown, and how many fit. The view keeps both in range.
    pub scroll: usize,
    pub page: usize,
    pub question: Option<Question>,
    /// How the last action ended, until the next key.
    pub outcome: Option<Result<String, String>>,
    history: HashMap<String, VecDeque<Second>>,
    /// Until the user selects a row, the selection stays on the first, where a trip appears.
    has_chosen: bool,
}

impl State {
    pub fn new(status: Status, now: Instant) -> Self {
        let mut state = Self {
            status,
            heard: now,
            lost: None,
            alerts: VecDeque::new(),
            unread: None,
            signal: Signal::Syscalls,
            busiest_first: false,
            chosen: None,
            inspecting: false,
            scroll: 0,
            page: 1,
            question: None,
            outcome: None,
            history: HashMap::new(),
            has_chosen: false,
        };
        state.remember();
        state
    }

    pub fn apply(&mut self, update: Update, now: Instant) {
        match update {
            Update::Status(Ok(status)) => {
                (self.status, self.heard, self.lost) = (*status, now, None);
                self.remember();
            }
            Update::Status(Err(why)) => {
                self.lost = Some(why);
                self.history.values_mut().for_each(|past| add(past, [f32::NAN; Signal::COUNT]));
            }
            Update::Alerts(Ok(alerts)) => {
                self.alerts.extend(alerts);
                self.alerts.drain(..self.alerts.len().saturating_sub(MAX_ALERTS));
                self.unread = None;
            }
            Update::Alerts(Err(why)) => self.unread = Some(why),
            Update::Acted(outcome) => self.outcome = Some(outcome),
            Update::Keys(_) | Update::End(_) => {}
        }
    }

    fn remember(&mut self) {
        let mut before = std::mem::take(&mut self.history);
        for one in &self.status.sandboxes {
            let mut past = before.remove(&one.sandbox.id).unwrap_or_default();
            let value = |place: usize| match one.signals.get(&Signal::ALL[place]) {
                Some(signal) if one.state == RunState::Running => signal.value as f32,
                _ => f32::NAN,
            };
            // The chart of a paused sandbox stands still, since it shows what tripped it.
            if past.is_empty() || one.state == RunState::Running {
                add(&mut past, std::array::from_fn(value));
            }
            self.history.insert(one.sandbox.id.clone(), past);
        }
        self.arrange();
    }

    /// Sorts the list, with open breakers first, and finds the chosen sandbox in it.
    fn arrange(&mut self) {
        let (signal, busiest_first) = (self.signal, self.busiest_first);
        let rank =
            |one: &SandboxStatus| (one.breaker != Position::Open, one.breaker == Position::Closed);
        let load = |one: &SandboxStatus| {
            one.signals.get(&signal).filter(|_| busiest_first).map_or(0.0, |signal| signal.value)
        };
        self.status.sandboxes.sort_by(|one, other| {
            let by_rank = rank(one).cmp(&rank(other));
            by_rank
                .then(load(other).total_cmp(&load(one)))
                .then(one.sandbox.name.cmp(&other.sandbox.name))
        });
        match self.place().filter(|_| self.has_chosen) {
            None if self.inspecting => {}
            place => self.chosen = self.status.sandboxes.get(place.unwrap_or(0)).cloned(),
        }
    }

    /// The index of the selected sandbox in the list. `None` once it has ended.
    pub fn place(&self) -> Option<usize> {
        let id = &self.chosen.as_ref()?.sandbox.id;
        self.status.sandboxes.iter().position(|one| one.sandbox.id == *id)
    }

    /// One signal of one sandbox, oldest first.
    pub fn past(&self, id: &str, signal: Signal) -> Vec<Option<f64>> {
        let seconds = self.history.get(id).into_iter().flatten();
        seconds
            .map(|second| Some(f64::from(second[signal as usize])).filter(|value| !value.is_nan()))
            .collect()
    }

    pub fn press(&mut self, key: Key) -> Option<Intent> {
        self.outcome = None;
        if let Some(question) = self.question.take().filter(|_| key != Key::Byte(CTRL_C)) {
            return matches!(key, Key::Byte(b'y' | b'Y')).then(|| {
                self.outcome =
                    Some(Ok(format!("asked to {} {}…", question.action, question.sandbox.name)));
                Intent::Act(question)
            });
        }
        let page = self.page.max(1) as isize;
        match key {
            Key::Byte(b'q' | CTRL_C) => return Some(Intent::Quit),
            Key::Byte(CTRL_Z) => return Some(Intent::Suspend),
            Key::Byte(CTRL_L) => return Some(Intent::Redraw),
            Key::Up | Key::Byte(b'k') => self.go(-1),
            Key::Down | Key::Byte(b'j') => self.go(1),
            Key::PageUp => self.go(-page),
            Key::PageDown | Key::Byte(b' ') => self.go(page),
            Key::Home | Key::Byte(b'g') => self.go(isize::MIN),
            Key::End | Key::Byte(b'G') => self.go(isize::MAX),
            Key::Byte(b'r') => self.ask(Action::Resume),
            Key::Byte(b'p') => self.ask(Action::Pause),
            Key::Escape | Key::Enter | Key::Left if self.inspecting => self.inspect(false),
            _ if self.inspecting => {}
            Key::Enter => self.inspect(self.chosen.is_some()),
            Key::Left | Key::Byte(b'h') => self.turn(Signal::COUNT - 1),
            Key::Right | Key::Byte(b'l') => self.turn(1),
            Key::Byte(b's') => self.busiest_first ^= true,
            _ => {}
        }
        self.arrange();
        None
    }

    fn go(&mut self, rows: isize) {
        if self.inspecting {
            self.scroll = self.scroll.saturating_add_signed(rows);
        } else if let Some(place) = self.place() {
            let place = place.saturating_add_signed(rows).min(self.status.sandboxes.len() - 1);
            (self.chosen, self.has_chosen) = (Some(self.status.sandboxes[place].clone()), true);
        }
    }

    fn inspect(&mut self, inspecting: bool) {
        (self.inspecting, self.scroll) = (inspecting, 0);
        self.has_chosen |= inspecting;
    }

    fn turn(&mut self, steps: usize) {
        self.signal = Signal::ALL[(self.signal as usize + steps) % Signal::COUNT];
    }

    fn ask(&mut self, action: Action) {
        let Some(SandboxStatus { sandbox, breaker, .. }) = &self.chosen else { return };
        let refusal = match (action, *breaker == Position::Open) {
            _ if self.place().is_none() => "has ended",
            (Action::Resume, false) => "is not contained",
            (Action::Pause, true) => "is contained already",
            _ => {
                self.has_chosen = true;
                return self.question = Some(Question { action, sandbox: sandbox.clone() });
            }
        };
        self.outcome = Some(Err(format!("{} {refusal}", sandbox.name)));
    }
}

fn add(past: &mut VecDeque<Second>, second: Second) {
    if past.len() == MAX_SECONDS {
        past.pop_front();
    }
    past.push_back(second);
}
