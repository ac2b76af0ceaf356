//! Finds the latest stretch of commands that holds only a few different ones.

use crate::model::Moment;

/// The most different commands in a cycle.
pub const MAX_CYCLE: usize = 4;

/// One command of a cycle.
#[derive(Clone)]
pub struct Repeated {
    pub key: u64,
    pub line: String,
    pub runs: u32,
    /// How many of its last runs in a row have failed.
    pub failures: u32,
    /// When its first and its last run began.
    pub started: (Moment, Moment),
    /// Whether its last run looked like a wait for a server or a background job.
    pub is_waiting: bool,
}

/// The longest stretch of commands, up to the last one, that has at most some number of different ones.
#[derive(Clone, Default)]
pub struct Streak<T> {
    /// In the order of their first runs.
    pub commands: Vec<Repeated>,
    /// What the caller noted as the first of them ended.
    pub at_start: T,
}

impl<T> Streak<T> {
    /// How often each of its commands has run, at least.
    pub fn rounds(&self) -> u32 {
        self.commands.iter().map(|command| command.runs).min().unwrap_or(0)
    }

    /// The command that has failed most often in a row, and for how many of the rounds.
    pub fn failing(&self) -> Option<(&Repeated, u32)> {
        let worst = self.commands.iter().max_by_key(|command| command.failures)?;
        Some((worst, worst.failures.min(self.rounds())))
    }

    /// When its first command began.
    pub fn since(&self) -> Moment {
        self.commands.first().map_or(Moment::default(), |command| command.started.0)
    }
}

/// The streaks of one, two, three and four different commands.
#[derive(Default)]
pub struct Streaks<T> {
    by_size: [Streak<T>; MAX_CYCLE],
    /// The keys of the last few different commands, newest first.
    recent: Vec<u64>,
    last_was_new: bool,
}

impl<T: Clone + Default> Streaks<T> {
    /// Adds `run`, which has run once. Returns whether it is none of the last few different commands.
    pub fn add(&mut self, run: &Repeated, now: &T) -> bool {
        self.last_was_new = !self.recent.contains(&run.key);
        self.recent.retain(|&key| key != run.key);
        self.recent.truncate(MAX_CYCLE - 1);
        self.recent.insert(0, run.key);
        // The longest goes first, as it may start again from the next shorter one as that stood before this run.
        for room in (0..MAX_CYCLE).rev() {
            if let Some(known) =
                self.by_size[room].commands.iter_mut().find(|known| known.key == run.key)
            {
                *known = Repeated {
                    runs: known.runs.saturating_add(1),
                    failures: run.failures * known.failures.saturating_add(1),
                    started: (known.started.0, run.started.1),
                    ..run.clone()
                };
                continue;
            }
            let mut streak = room
                .checked_sub(1)
                .map(|shorter| self.by_size[shorter].clone())
                .unwrap_or_default();
            if streak.commands.is_empty() {
                streak.at_start = now.clone();
            }
            streak.commands.push(run.clone());
            self.by_size[room] = streak;
        }
        self.last_was_new
    }

    /// Counts afresh if it has begun to repeat. Its commands do not become new again, or two launchers that take turns
    /// would interrupt each other for ever.
    pub fn interrupt(&mut self) {
        if !self.last_was_new {
            self.by_size = Default::default();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Streak<T>> {
        self.by_size.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_streak_is_the_longest_ending_with_so_few_different_commands() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let (mut streaks, mut keys, kinds) =
                (Streaks::<()>::default(), Vec::new(), random.u64(1..7));
            for _ in 0..40 {
                let key = random.u64(..kinds);
                keys.push(key);
                let started = Default::default();
                let run = Repeated {
                    key,
                    line: String::new(),
                    runs: 1,
                    failures: 0,
                    started,
                    is_waiting: false,
                };
                streaks.add(&run, &());
                for (streak, most) in streaks.iter().zip(1..) {
                    let mut seen = std::collections::BTreeSet::new();
                    let fits = |key: &&u64| {
                        seen.insert(**key);
                        seen.len() <= most
                    };
                    let expected = keys.iter().rev().take_while(fits).count();
                    let runs: u32 = streak.commands.iter().map(|command| command.runs).sum();
                    assert_eq!(runs as usize, expected, "{keys:?}");
                }
            }
        }
    }
}
