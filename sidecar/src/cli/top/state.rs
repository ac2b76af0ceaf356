//! What the view knows, and what each update and key does to it.

use std::collections::VecDeque;
use std::time::Instant;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use sidecar_core::breaker::Position;
use sidecar_core::model::{Action, SandboxRef, Signal};
use sidecar_core::pipeline::{CommandChoice, SandboxStatus};

use super::feed::{Alert, MAX_ALERTS, Update};
use super::history::History;
use crate::api::Status;

/// An action that awaits confirmation. It keeps a copy of its sandbox, since the list changes meanwhile.
#[derive(Debug, PartialEq)]
pub struct Question {
    pub action: Action,
    pub sandbox: SandboxRef,
    /// For a resume: what becomes of the command that tripped it.
    pub command: Option<CommandChoice>,
}

/// What an update asks the main loop to do.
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
    pub last_answer: Instant,
    /// Why the daemon has been unreachable since that status.
    pub daemon_error: Option<String>,
    pub history: History,
    /// Oldest first.
    pub alerts: VecDeque<Alert>,
    /// Why the log cannot be read.
    pub log_error: Option<String>,
    /// The signal that the list charts.
    pub signal: Signal,
    pub busiest_first: bool,
    /// The selected sandbox, as last seen.
    pub selected: Option<SandboxStatus>,
    pub inspecting: bool,
    /// The first row shown, and how many fit. The view keeps both in range.
    pub scroll: usize,
    pub page: usize,
    pub question: Option<Question>,
    /// How the last action ended, until the next key.
    pub outcome: Option<Result<String, String>>,
    /// Until the user selects a row, the selection stays on the first, where a trip appears.
    user_has_selected: bool,
}

impl State {
    pub fn new(status: Status, now: Instant) -> Self {
        let mut state = Self {
            status,
            last_answer: now,
            daemon_error: None,
            history: History::default(),
            alerts: VecDeque::new(),
            log_error: None,
            signal: Signal::Syscalls,
            busiest_first: false,
            selected: None,
            inspecting: false,
            scroll: 0,
            page: 1,
            question: None,
            outcome: None,
            user_has_selected: false,
        };
        state.history.record(&state.status.sandboxes);
        state.sort();
        state
    }

    pub fn apply(&mut self, update: Update, now: Instant) -> Option<Intent> {
        match update {
            Update::Status(Ok(status)) => {
                (self.status, self.last_answer, self.daemon_error) = (*status, now, None);
                self.history.record(&self.status.sandboxes);
                self.sort();
            }
            Update::Status(Err(why)) => {
                self.daemon_error = Some(why);
                self.history.record_gap();
            }
            Update::Alerts(Ok(alerts)) => {
                self.alerts.extend(alerts);
                self.alerts.drain(..self.alerts.len().saturating_sub(MAX_ALERTS));
                self.log_error = None;
            }
            Update::Alerts(Err(why)) => self.log_error = Some(why),
            Update::Acted(outcome) => self.outcome = Some(outcome),
            Update::Terminal(Event::Key(key)) => return self.press(key),
            Update::Terminal(Event::Resize(..)) => return Some(Intent::Redraw),
            Update::Terminal(_) => {}
            Update::End => return Some(Intent::Quit),
        }
        None
    }

    /// The index of the selected sandbox in the list. `None` once it has ended.
    pub fn selected_index(&self) -> Option<usize> {
        let id = &self.selected.as_ref()?.sandbox.id;
        self.status.sandboxes.iter().position(|one| one.sandbox.id == *id)
    }

    /// Sorts the list, with open breakers first, and finds the selected sandbox in it.
    fn sort(&mut self) {
        let rank = |one: &SandboxStatus| match one.breaker {
            Position::Open => 0,
            Position::HalfOpen => 1,
            Position::Closed => 2,
        };
        let load = |one: &SandboxStatus| match one.signals.get(&self.signal) {
            Some(signal) if self.busiest_first => signal.value,
            _ => 0.0,
        };
        self.status.sandboxes.sort_by(|one, other| {
            let by_rank = rank(one).cmp(&rank(other));
            let by_load = load(other).total_cmp(&load(one));
            by_rank.then(by_load).then(one.sandbox.name.cmp(&other.sandbox.name))
        });
        match self.selected_index().filter(|_| self.user_has_selected) {
            None if self.inspecting => {}
            index => self.selected = self.status.sandboxes.get(index.unwrap_or(0)).cloned(),
        }
    }

    fn press(&mut self, key: KeyEvent) -> Option<Intent> {
        use KeyCode::{Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up};
        // Esc and a key that arrive in one read are reported as that key with Alt.
        if key.modifiers.contains(KeyModifiers::ALT) {
            self.press(Esc.into());
        }
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        if control && key.code == Char('c') {
            return Some(Intent::Quit);
        }
        self.outcome = None;
        if let Some(question) = self.question.take() {
            if control || !matches!(key.code, Char('y' | 'Y')) {
                return None;
            }
            let Question { action, sandbox, .. } = &question;
            self.outcome = Some(Ok(format!("asking the daemon to {action} {}…", sandbox.name)));
            return Some(Intent::Act(question));
        }
        let page = self.page.max(1) as isize;
        match key.code {
            Char('z') if control => return Some(Intent::Suspend),
            Char('l') if control => return Some(Intent::Redraw),
            // A line feed.
            Char('j') if control => return self.press(Enter.into()),
            _ if control => {}
            Char('q') => return Some(Intent::Quit),
            Up | Char('k') => self.move_by(-1),
            Down | Char('j') => self.move_by(1),
            PageUp => self.move_by(-page),
            PageDown | Char(' ') => self.move_by(page),
            Home | Char('g') => self.move_by(isize::MIN),
            End | Char('G') => self.move_by(isize::MAX),
            Char('r') => self.ask(Action::Resume, None),
            Char('e') => self.ask(Action::Resume, Some(CommandChoice::End)),
            Char('c') => self.ask(Action::Resume, Some(CommandChoice::Continue)),
            Char('p') => self.ask(Action::Pause, None),
            Esc | Enter | Left if self.inspecting => self.inspect(false),
            _ if self.inspecting => {}
            Enter => self.inspect(self.selected.is_some()),
            Left | Char('h') => self.cycle_signal(Signal::COUNT - 1),
            Right | Char('l') => self.cycle_signal(1),
            Char('s') => self.busiest_first = !self.busiest_first,
            _ => {}
        }
        self.sort();
        None
    }

    fn move_by(&mut self, rows: isize) {
        if self.inspecting {
            self.scroll = self.scroll.saturating_add_signed(rows);
        } else if let Some(index) = self.selected_index() {
            let index = index.saturating_add_signed(rows).min(self.status.sandboxes.len() - 1);
            self.selected = Some(self.status.sandboxes[index].clone());
            self.user_has_selected = true;
        }
    }

    fn inspect(&mut self, inspecting: bool) {
        (self.inspecting, self.scroll) = (inspecting, 0);
        self.user_has_selected |= inspecting;
    }

    fn cycle_signal(&mut self, steps: usize) {
        self.signal = Signal::ALL[(self.signal as usize + steps) % Signal::COUNT];
    }

    fn ask(&mut self, action: Action, choice: Option<CommandChoice>) {
        let Some(SandboxStatus { sandbox, breaker, command, .. }) = &self.selected else { return };
        let refusal = match (action, *breaker == Position::Open) {
            _ if self.selected_index().is_none() => "has ended",
            (Action::Resume, false) => "is not contained",
            (Action::Pause, true) => "is already contained",
            _ if choice.is_some() && command.is_none() => {
                "was not tripped by one command; r resumes it"
            }
            _ if choice.is_none() && command.as_ref().is_some_and(|it| it.destructive) => {
                "was destroying files: e ends that command, c lets it go on"
            }
            _ => {
                self.user_has_selected = true;
                self.question =
                    Some(Question { action, sandbox: sandbox.clone(), command: choice });
                return;
            }
        };
        self.outcome = Some(Err(format!("{} {refusal}", sandbox.name)));
    }
}
