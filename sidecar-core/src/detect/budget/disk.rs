//! The guard against filling a disk.
//!
//! Bytes written are not growth, since a database or a build rewrites the same space all day. Nor is a fall in free
//! space, which may be a neighbour's doing. Growth is what shows in both at about the same time.

use std::time::Duration;

use super::measure::Window;
use super::status::LimitStatus;
use crate::model::{Level, Room, text};

const GIB: f64 = (1u64 << 30) as f64;
const WARNING: f64 = 5.0 * GIB;
const CRITICAL: f64 = 20.0 * GIB;
const SECONDS_TO_FULL: f64 = 30.0;
/// Space is taken when a file is written, and the write is charged at writeback, about half a minute later.
const LAG_SECONDS: f64 = 60.0;
/// Where free space is not known, a write counts as growth for about this long.
const UNCONFIRMED_SECONDS: f64 = 3600.0;

fn fade(span: Duration, seconds: f64) -> f64 {
    (-span.as_secs_f64() / seconds).exp()
}

/// A sandbox's filesystems. Each is evaluated by itself, since the one that is filling need not be the fullest.
#[derive(Debug, Default)]
pub struct DiskUse {
    each: Vec<FilesystemGrowth>,
    /// A decaying sum of bytes written, which estimates growth on filesystems whose free space is unknown.
    recent_writes: f64,
    knows_any: bool,
}

impl DiskUse {
    pub fn note(&mut self, written: Option<f64>, room: &Room, span: Duration) {
        let written = written.unwrap_or(0.0);
        for (position, free) in room.disks_free().enumerate() {
            if free.is_some() && self.each.len() <= position {
                self.each.resize_with(position + 1, FilesystemGrowth::default);
            }
            if let Some(disk) = self.each.get_mut(position) {
                disk.note(written, free, span);
            }
        }
        let knew_any =
            std::mem::replace(&mut self.knows_any, room.disks_free().any(|free| free.is_some()));
        // Writes that could only have warned must not trip the sandbox because a reading is lost.
        let kept = if knew_any && !self.knows_any { 0.0 } else { fade(span, UNCONFIRMED_SECONDS) };
        let is_unconfirmed = !self.knows_any || room.has_unread_space;
        self.recent_writes = self.recent_writes * kept + if is_unconfirmed { written } else { 0.0 };
    }

    pub fn renew(&mut self) {
        self.each.iter_mut().for_each(FilesystemGrowth::renew);
        self.recent_writes = 0.0;
    }

    pub fn guard(&self) -> LimitStatus {
        let unconfirmed = match self.recent_writes {
            written if !self.knows_any => evaluate_growth(written),
            // These writes may all be rewrites on a disk whose free space is known, so they only warn.
            written @ WARNING.. => LimitStatus::past(
                Level::Warning,
                format!(
                    "wrote {} lately, and has a filesystem whose free space cannot be read",
                    text::bytes(written)
                ),
                expected(WARNING),
            ),
            written => LimitStatus::inside(written, WARNING),
        };
        let rank = |status: &LimitStatus| match status {
            LimitStatus::Past(breach) => (Some(breach.level), true),
            other => (None, matches!(other, LimitStatus::Near)),
        };
        let statuses =
            std::iter::once(unconfirmed).chain(self.each.iter().map(FilesystemGrowth::guard));
        statuses.max_by_key(rank).unwrap_or(LimitStatus::Clear)
    }
}

fn expected(most: f64) -> String {
    format!("under {}, or a disk_written limit that allows for more", text::bytes(most))
}

fn evaluate_growth(growth: f64) -> LimitStatus {
    let (level, most) = match growth {
        CRITICAL.. => (Level::Critical, CRITICAL),
        WARNING.. => (Level::Warning, WARNING),
        _ => return LimitStatus::inside(growth, WARNING),
    };
    LimitStatus::past(level, format!("added {} to the disk", text::bytes(growth)), expected(most))
}

#[derive(Debug, Default)]
struct FilesystemGrowth {
    growth: f64,
    free: Option<f64>,
    /// Recent writes, and recent falls in free space, that the other has not confirmed yet.
    unmatched_writes: f64,
    unmatched_fall: f64,
    writes: Window<3>,
    fall: Window<3>,
    /// The fall in free space over a longer window, since ZFS updates it only every five seconds.
    long_fall: Window<18>,
    /// After a resume, the free space above which a filling disk does not trip the guard again.
    leeway: Option<f64>,
}

impl FilesystemGrowth {
    fn note(&mut self, written: f64, free: Option<u64>, span: Duration) {
        let before = std::mem::replace(&mut self.free, free.map(|free| free as f64));
        let Some(free) = self.free else { return };
        let fall = before.map_or(0.0, |before| before - free);
        self.writes.push(span, written);
        self.fall.push(span, fall);
        self.long_fall.push(span, fall);
        self.leeway = self.leeway.filter(|&leeway| free < leeway * 4.0);

        self.unmatched_writes = self.unmatched_writes * fade(span, LAG_SECONDS) + written;
        self.unmatched_fall = self.unmatched_fall * fade(span, LAG_SECONDS) + fall;
        // Negative when space was freed.
        let matched = self.unmatched_fall.min(self.unmatched_writes);
        self.growth = (self.growth + matched).max(0.0);
        self.unmatched_fall -= matched;
        self.unmatched_writes -= matched.max(0.0);
    }

    fn renew(&mut self) {
        let leeway = self.is_filling().then(|| self.free.unwrap_or(0.0) / 2.0);
        *self = Self { leeway, ..Self::default() };
    }

    fn guard(&self) -> LimitStatus {
        if self.is_filling() {
            let (rate, free) = (text::bytes(self.rate()), text::bytes(self.free.unwrap_or(0.0)));
            let seen = format!("was filling a disk at {rate} a second, with {free} left");
            return LimitStatus::past(
                Level::Critical,
                seen,
                format!("the disk to be over {SECONDS_TO_FULL}s from full"),
            );
        }
        match evaluate_growth(self.growth) {
            LimitStatus::Clear if self.rate() > 0.0 => LimitStatus::Near,
            status => status,
        }
    }

    /// The bytes a second by which this sandbox keeps filling the disk.
    fn rate(&self) -> f64 {
        match self.writes.mean() {
            0.0 => 0.0,
            writes => self.fall.steady().max(self.long_fall.steady_in_steps()).min(writes),
        }
    }

    fn is_filling(&self) -> bool {
        let most = (self.rate() * SECONDS_TO_FULL).min(self.leeway.unwrap_or(f64::INFINITY));
        self.free.is_some_and(|free| free < most)
    }
}
