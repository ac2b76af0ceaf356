//! The guard against filling a disk.
//!
//! Bytes written are not growth, since a database or a build rewrites the same space all day. Nor is a fall in free
//! space, which may be a neighbour's doing. Growth is what shows in both at about the same time.

use std::time::Duration;

use super::Verdict;
use super::measure::Window;
use crate::model::{Level, text};

const GIB: f64 = (1u64 << 30) as f64;
const WARNING: f64 = 5.0 * GIB;
const CRITICAL: f64 = 20.0 * GIB;
const SECONDS_TO_FULL: f64 = 30.0;
/// Space is taken when a file is written, and the write is charged at writeback, about half a minute later.
const LAG_SECONDS: f64 = 60.0;
/// Where free space is not known, a write counts as growth for about this long.
const UNCONFIRMED_SECONDS: f64 = 3600.0;

#[derive(Debug, Default)]
pub struct Disk {
    growth: f64,
    free: Option<f64>,
    /// Recent writes, and recent falls in free space, that the other has not confirmed yet.
    unmatched_writes: f64,
    unmatched_fall: f64,
    writes: Window<3>,
    fall: Window<3>,
    /// Since a resume, the free space above which a filling disk is let be.
    leeway: Option<f64>,
}

impl Disk {
    pub fn note(&mut self, written: Option<f64>, free: Option<u64>, span: Duration) {
        let fade = |seconds: f64| (-span.as_secs_f64() / seconds).exp();
        let (written, before) = (written.unwrap_or(0.0), self.free);
        self.free = free.map(|free| free as f64);
        let Some(free) = self.free else {
            self.growth = self.growth * fade(UNCONFIRMED_SECONDS) + written;
            return;
        };
        let fall = before.map_or(0.0, |before| before - free);
        self.writes.push(span, written);
        self.fall.push(span, fall);
        self.leeway = self.leeway.filter(|&leeway| free < leeway * 4.0);

        self.unmatched_writes = self.unmatched_writes * fade(LAG_SECONDS) + written;
        self.unmatched_fall = self.unmatched_fall * fade(LAG_SECONDS) + fall;
        // Negative when space was freed.
        let matched = self.unmatched_fall.min(self.unmatched_writes);
        self.growth = (self.growth + matched).max(0.0);
        self.unmatched_fall -= matched;
        self.unmatched_writes -= matched.max(0.0);
    }

    pub fn renew(&mut self) {
        let leeway = self.is_filling().then(|| self.free.unwrap_or(0.0) / 2.0);
        *self = Self { leeway, ..Self::default() };
    }

    pub fn guard(&self) -> Verdict {
        if self.is_filling() {
            let (rate, free) = (text::bytes(self.rate()), text::bytes(self.free.unwrap_or(0.0)));
            let seen = format!("was filling a disk at {rate} a second, with {free} left");
            return Verdict::past(
                Level::Critical,
                seen,
                format!("the disk to be over {SECONDS_TO_FULL}s from full"),
            );
        }
        let (level, most) = match self.growth {
            CRITICAL.. => (Level::Critical, CRITICAL),
            WARNING.. => (Level::Warning, WARNING),
            _ if self.rate() > 0.0 => return Verdict::Near,
            _ => return Verdict::inside(self.growth, WARNING),
        };
        let expected =
            format!("under {}, or a disk_written limit that allows for more", text::bytes(most));
        Verdict::past(level, format!("added {} to the disk", text::bytes(self.growth)), expected)
    }

    /// The bytes a second by which this sandbox keeps filling the disk.
    fn rate(&self) -> f64 {
        self.fall.steady().min(self.writes.mean())
    }

    fn is_filling(&self) -> bool {
        let most = (self.rate() * SECONDS_TO_FULL).min(self.leeway.unwrap_or(f64::INFINITY));
        self.free.is_some_and(|free| free < most)
    }
}
