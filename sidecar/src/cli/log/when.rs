//! Times as people give them: `2h`, `2026-01-05`, `10:30` or a full timestamp.

use jiff::civil::{Date, DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};
use sidecar_core::config::units::Span;

/// The part of the log that a command looks at.
#[derive(clap::Args)]
pub struct Period {
    /// From this time on: an age such as 2h, a local date or time, or a full timestamp
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse(text, &ZonedDateTime::now(), false))]
    pub since: Option<Timestamp>,
    /// Up to this time; a date counts to its end
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse(text, &ZonedDateTime::now(), true))]
    pub until: Option<Timestamp>,
}

fn parse(text: &str, now: &ZonedDateTime, to_end_of_day: bool) -> Result<Timestamp, String> {
    let text = text.trim();
    let local =
        |time: DateTime| Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    let day =
        |date: Date| local(date.to_datetime(if to_end_of_day { Time::MAX } else { Time::MIN }));
    let time = match text {
        "now" => Some(now.timestamp()),
        "today" => day(now.date()),
        "yesterday" => now.date().yesterday().ok().and_then(day),
        _ if text.contains(':') => {
            text.parse().ok().or_else(|| local(civil_time(text, now.date())?))
        }
        _ => text.parse().ok().and_then(day).or_else(|| ago(text, now.timestamp())),
    };
    time.ok_or_else(|| {
        "write an age such as 2h, or a time such as 2026-01-05, 10:30 or 2026-01-05T10:30:00Z"
            .into()
    })
}

/// A date with a time of day, or a time of day alone, which is taken to be `today`'s.
fn civil_time(text: &str, today: Date) -> Option<DateTime> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    // Only strptime takes an hour of one digit.
    let time = Time::strptime("%H:%M", text).or_else(|_| text.parse()).ok()?;
    Some(today.to_datetime(time))
}

fn ago(text: &str, now: Timestamp) -> Option<Timestamp> {
    let Span(age) = text.trim_end_matches("ago").parse().ok()?;
    Some(now.checked_sub(age).unwrap_or_default().max(Timestamp::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_dates_and_times_are_read_in_the_local_zone() {
        let now: ZonedDateTime = "2026-01-05T12:00:00+02:00[+02:00]".parse().unwrap();
        let read = |text, to_end| parse(text, &now, to_end).map(|time| format!("{time:.0}"));
        for (text, time) in [
            ("2h", "2026-01-05T08:00:00Z"),
            ("1h 30m ago", "2026-01-05T08:30:00Z"),
            ("2026-01-04", "2026-01-03T22:00:00Z"),
            ("yesterday", "2026-01-03T22:00:00Z"),
            ("2026-01-04 10:30", "2026-01-04T08:30:00Z"),
            ("9:30", "2026-01-05T07:30:00Z"),
            ("10:30:15", "2026-01-05T08:30:15Z"),
            ("2026-01-04T10:30:00Z", "2026-01-04T10:30:00Z"),
        ] {
            assert_eq!(read(text, false).as_deref(), Ok(time), "{text}");
        }
        assert_eq!(read("2026-01-04", true).unwrap(), "2026-01-04T21:59:59Z");
        assert!(read("2026-13-01", false).is_err() && read("soon", false).is_err());
    }
}
