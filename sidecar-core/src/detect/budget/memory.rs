//! The limit on memory, and the guard against running out of it.

use std::time::Duration;

use super::measure::Gauge;
use super::status::{Breach, LimitStatus};
use crate::config::Limit;
use crate::model::{Level, Room, text};

/// Shares of the cgroup's limit.
const WARNING: f64 = 0.8;
const CRITICAL: f64 = 0.9;
/// The host is about to run out with less than this share left, or with less than these seconds' growth.
const HOST_RESERVE: f64 = 0.05;
const HOST_SECONDS: f64 = 5.0;
/// The share of the host's memory from which a sandbox is to blame for a shortage.
const HOST_BLAME: f64 = 0.25;
/// Growth that counts as rising, as shares of memory held: sustained per second, or in total since the last plateau.
const CLIMB: f64 = 0.003;
const CREEP: f64 = 0.02;

#[derive(Debug, Default)]
pub struct MemoryUse {
    pub held: Gauge,
    hard_limit: Option<u64>,
    /// The lowest level at which memory use was flat during the current shortage.
    plateau: Option<f64>,
}

impl MemoryUse {
    pub fn note(&mut self, held: Option<f64>, span: Duration, room: &Room) {
        let before = self.held.now.value;
        self.held.note(held, span);
        self.hard_limit = room.memory_limit;
        let Some(held) = held else { return };
        if !is_near_limit(held, room) && !self.starves_host(held, room) {
            self.plateau = None;
        } else if before.is_some_and(|before| held - before < held * CLIMB) {
            self.plateau = Some(self.plateau.map_or(held, |plateau| plateau.min(held)));
        }
    }

    pub fn make_room(&mut self) {
        self.held.make_room(self.held.now.value.unwrap_or(0.0), self.hard_limit);
    }

    pub fn limit(&mut self, max: f64) -> LimitStatus {
        self.held.settle(max);
        match self.held.now.or_status() {
            Err(status) => status,
            Ok(held) if held <= max.max(self.held.leeway) => LimitStatus::inside(held, max),
            Ok(held) => LimitStatus::Past(Breach::of_limit(Limit::Memory, held, max)),
        }
    }

    pub fn guard(&mut self, room: &Room) -> LimitStatus {
        let Some(held) = self.held.now.value else { return LimitStatus::Near };
        // The host's shortage has no fixed threshold, so leeway ends a fifth below where it was granted.
        self.held.settle(self.held.leeway * 0.8);
        let climbs = self.held.growth.steady() >= held * CLIMB;
        let creeps = self.plateau.is_some_and(|plateau| held - plateau >= held * CREEP);
        let rises = held > self.held.leeway && (climbs || creeps);
        let starves_host = self.starves_host(held, room);
        if rises && starves_host {
            let left = text::bytes(room.host_memory_available.unwrap_or(0) as f64);
            let seen = format!(
                "held {} of memory and rising, with {left} left on the host",
                text::bytes(held)
            );
            return LimitStatus::past(
                Level::Critical,
                seen,
                "it to leave the host enough to run".into(),
            );
        }
        let limit = room.memory_limit.map_or(f64::INFINITY, |limit| limit as f64);
        if held < limit * WARNING {
            return if starves_host {
                LimitStatus::Near
            } else {
                LimitStatus::inside(held, limit * WARNING)
            };
        }
        let (level, trend, share) = match rises && is_near_limit(held, room) {
            true => (Level::Critical, " and rising", CRITICAL),
            false => (Level::Warning, "", WARNING),
        };
        let seen = format!("held {} of memory{trend}", text::bytes(held));
        LimitStatus::past(
            level,
            seen,
            format!("under {:.0}% of its cgroup's limit of {}", share * 100.0, text::bytes(limit)),
        )
    }

    /// Whether the host is about to run out, this sandbox is much of why, and its own limit would not stop it first.
    fn starves_host(&self, held: f64, room: &Room) -> bool {
        let (Some(total), Some(left)) = (room.host_memory, room.host_memory_available) else {
            return false;
        };
        let (total, left) = (total as f64, left as f64);
        left < (total * HOST_RESERVE).max(self.held.growth.steady() * HOST_SECONDS)
            && held >= total * HOST_BLAME
            && room.memory_limit.is_none_or(|limit| limit as f64 - held > left)
    }
}

fn is_near_limit(held: f64, room: &Room) -> bool {
    room.memory_limit.is_some_and(|limit| held >= limit as f64 * CRITICAL)
}
