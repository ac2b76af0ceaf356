//! Lets a young baseline outgrow a runaway that it took for normal.
//!
//! Each time that its age doubles, the first half of its life is compared with the second. The first is forgotten if a
//! good part of it lies far beyond anything in the second.

use super::stats::ColumnStats;

/// How far beyond, as a ratio.
const FAR: f64 = 10.0;
/// The share of the first half's seconds. Less is a job that comes now and then, and more is the work itself.
const RUNAWAY_SHARE: std::ops::Range<f64> = 0.03..0.5;
/// The seconds learned after which a baseline is no longer young. Its averages have not begun to fade by then.
const YOUTH: u32 = 86_400;

/// What had been learned at some age, in active seconds.
#[derive(Clone, Debug, Default)]
pub struct Generations(Option<(f64, Vec<ColumnStats>)>);

impl Generations {
    /// Reviews `columns` if a warm baseline's `age` has doubled, and returns whether they changed.
    pub fn review(&mut self, columns: &mut Vec<ColumnStats>, age: f64) -> bool {
        if self.0.as_ref().is_some_and(|(then, _)| age < 2.0 * then) {
            return false;
        }
        let seconds = columns.iter().map(|column| column.windows[0].count()).max().unwrap_or(0);
        let mut has_changed = false;
        if let Some((_, earlier)) = self.0.take().filter(|_| seconds <= 4 * YOUTH) {
            let later: Vec<_> =
                columns.iter().zip(&earlier).map(|(all, earlier)| all.without(earlier)).collect();
            has_changed = earlier.iter().zip(&later).any(|(earlier, later)| {
                let (earlier, later) = (&earlier.windows[0], &later.windows[0]);
                let beyond = earlier.share_above(later.reached_by(0.01) + FAR.ln());
                later.count() > 0 && RUNAWAY_SHARE.contains(&beyond)
            });
            if has_changed {
                *columns = later;
            }
        }
        self.0 =
            Some(if seconds <= YOUTH { (age, columns.clone()) } else { (f64::MAX, Vec::new()) });
        has_changed
    }
}
