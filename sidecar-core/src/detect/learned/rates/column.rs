//! What the rate detectors take as given about a column: its kind, and the windows that it is averaged over.

/// The windows, in seconds. Four of the longest make a day.
pub const WINDOWS: [f64; 7] = [1.0, 5.0, 30.0, 180.0, 900.0, 5400.0, 21_600.0];

/// What kind of number a column holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ColumnKind {
    /// An amount too small to matter.
    pub floor: f64,
    /// Whether it is an amount held, and not a rate.
    pub gauge: bool,
    /// Whether its spread says how bursty the work is.
    pub sets_width: bool,
    /// Whether it rises with almost any work, so that an alert should rather blame another anomalous column.
    pub general: bool,
    /// Whether it counts irreversible harm that can be over within a second, as deletes do.
    pub destroys: bool,
}
