//! Bounds the values that a label can take.

use std::collections::BTreeMap;

/// The most values that a label of these counts can take, over all reloads. Later ones are counted as [`OTHER`].
pub const MAX_NAMES: usize = 256;
/// No profile or rule can have this name.
pub const OTHER: &str = "(other)";

/// The value under `name`, which is made if there is room, and else the one under [`OTHER`].
pub fn bounded<'a, T>(
    map: &'a mut BTreeMap<String, T>,
    name: &str,
    new: impl FnOnce() -> T,
) -> &'a mut T {
    let name = if map.len() < MAX_NAMES || map.contains_key(name) { name } else { OTHER };
    map.entry(name.into()).or_insert_with(new)
}
