//! How both pages show a sandbox's state, a signal and an alert.

use jiff::tz::TimeZone;
use ratatui::prelude::Line;
use sidecar_core::breaker::Position;
use sidecar_core::model::{Level, RunState, Signal, text};
use sidecar_core::pipeline::SandboxStatus;

use super::text::{CRITICAL, FAINT, GOOD, WARNING, line, span};
use crate::cli::top::feed::Alert;
use crate::cli::top::state::State;

/// A sandbox's state and its breaker, in a word.
pub fn condition(one: &SandboxStatus) -> Line<'static> {
    match (one.breaker, one.state) {
        (Position::Open, _) if one.contained => line(CRITICAL, "CONTAINED"),
        (Position::Open, RunState::Stopped) => line(CRITICAL, "STOPPED"),
        (Position::Open, _) => line(CRITICAL, "TRIPPED"),
        (Position::HalfOpen, RunState::Running) => line(WARNING, "half open"),
        (_, RunState::Running) => line(GOOD, "running"),
        (_, state) => line(FAINT, state.name()),
    }
}

/// A value of `signal`, in at most nine columns.
pub fn amount(signal: Signal, value: Option<f64>) -> String {
    match (signal, value) {
        (_, None) => "-".into(),
        (Signal::Cpu, Some(cores)) => format!("{:.0}%", cores * 100.0),
        (_, Some(bytes)) if signal.is_bytes() => text::bytes(bytes.round()),
        (_, Some(count @ 9_999_999.0..)) => format!("{}M", text::number(count / 1e6)),
        (_, Some(count)) => text::number(count),
    }
}

/// A signal's name, with `/s` for a rate.
pub fn signal_name(signal: Signal) -> String {
    let is_rate = !signal.is_gauge() && signal != Signal::Cpu;
    format!("{signal}{}", if is_rate { "/s" } else { "" })
}

/// An alert's time and level, which come before its message.
pub fn alert_prefix(alert: &Alert) -> Line<'static> {
    let zone = TimeZone::system();
    let time = zone.to_datetime(alert.time);
    let today = zone.to_datetime(jiff::Timestamp::now()).date();
    let format = if time.date() == today { "%H:%M:%S " } else { "%b %e   " };
    let level = match alert.record.level {
        Level::Critical => span(CRITICAL, "CRIT "),
        _ => span(WARNING, "WARN "),
    };
    line(FAINT, time.strftime(format).to_string()) + level
}

/// Says why a list of `shown` alerts is empty or incomplete, if it is.
pub fn alerts_notice(state: &State, shown: usize) -> Option<Line<'static>> {
    match &state.log_error {
        Some(why) => Some(line(WARNING, format!("Cannot read the log: {why}"))),
        None if shown == 0 => Some(line(FAINT, "No recent warnings or critical alerts.")),
        None => None,
    }
}
