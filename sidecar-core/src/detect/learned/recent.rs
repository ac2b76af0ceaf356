//! A sandbox's signals over the last minute, which go with an alert.

use std::collections::VecDeque;

use crate::model::Signal;

const SECONDS: usize = 60;

/// A row for each second, oldest first. Equal rows are kept once, so an idle sandbox has one.
#[derive(Clone, Debug, Default)]
pub struct RecentRows {
    /// The bits of each signal's `f32`, which make NaN equal to itself, and the seconds for which they stood.
    runs: VecDeque<([u32; Signal::COUNT], u8)>,
    seconds: usize,
}

impl RecentRows {
    /// Adds `values` once for each of a tick's `seconds`, and at least once.
    pub fn push(&mut self, values: &[f64; Signal::COUNT], seconds: f64) {
        let row = values.map(|value| (value as f32).to_bits());
        for _ in 0..(seconds.round() as usize).clamp(1, SECONDS) {
            if self.seconds < SECONDS {
                self.seconds += 1;
            } else if self.runs.pop_front_if(|(_, count)| *count == 1).is_none() {
                self.runs[0].1 -= 1;
            }
            match self.runs.back_mut() {
                Some((last, count)) if *last == row => *count += 1,
                _ => self.runs.push_back((row, 1)),
            }
        }
    }

    /// The signal's value in each second.
    pub fn column(&self, signal: Signal) -> impl Iterator<Item = f32> {
        self.runs.iter().flat_map(move |(row, count)| {
            std::iter::repeat_n(f32::from_bits(row[signal as usize]), usize::from(*count))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_minute_comes_back_second_by_second() {
        let (mut random, mut rows, mut all) =
            (fastrand::Rng::with_seed(1), RecentRows::default(), Vec::new());
        for _ in 0..500 {
            let (value, seconds) = (random.u8(..3), [1, 1, 1, 7, 90][random.usize(..5)]);
            rows.push(&[value.into(); Signal::COUNT], seconds as f64);
            all.extend(std::iter::repeat_n(f32::from(value), seconds));
            assert_eq!(
                Vec::from_iter(rows.column(Signal::Cpu)),
                all[all.len().saturating_sub(SECONDS)..]
            );
        }
    }
}
