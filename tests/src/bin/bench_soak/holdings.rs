//! What the daemon holds at one time.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use sidecar_tests::bpf;

/// In KiB: all that is resident, and the part that no file backs, which the kernel cannot take back.
const MEMORY: [&str; 2] = ["VmRSS", "RssAnon"];
/// What the allocator may keep, in KiB. Over half an hour, a leak of 1.5 KiB a sandbox passes it.
const MEMORY_SLACK: u64 = 1024;
/// How far a count under load may stray, since a sample can catch sandboxes that have just ended.
const COUNT_SLACK: u64 = 8;
/// Maps of a fixed size whose entries stay until newer ones push them out. They are shown, and not evaluated.
const CACHES: [&str; 2] = ["NAMED", "STREAMS"];

/// Amounts by name. A name in capitals is a kernel map's, and its amount the entries.
#[derive(Clone)]
pub struct Holdings(Vec<(String, u64)>);

fn count_below(folder: &Path) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = |entry: &fs::DirEntry| {
        if entry.path().is_symlink() { 0 } else { count_below(&entry.path()) }
    };
    entries.map(|entry| 1 + below(&entry)).sum()
}

fn entries_of_maps(pins: &Path) -> Result<BTreeMap<String, u64>> {
    let sets = fs::read_dir(pins)?.flatten();
    let mut entries = BTreeMap::new();
    for map in sets.flat_map(|set| fs::read_dir(set.path().join("maps"))).flatten().flatten() {
        let name = map.file_name().to_string_lossy().into_owned();
        entries.extend(bpf::entries(&map.path())?.map(|count| (name, count)));
    }
    ensure!(!entries.is_empty(), "no hash map is pinned in {}", pins.display());
    Ok(entries)
}

impl Holdings {
    /// Those of the daemon `pid`, whose pins are in the folder `pins`.
    pub fn of(pid: u32, pins: &Path) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let mut all = Vec::new();
        for name in MEMORY.into_iter().chain(["Threads"]) {
            let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            let amount = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
            all.push((name.to_owned(), amount.context("the daemon has ended")?));
        }
        let mappings = fs::read_to_string(format!("/proc/{pid}/maps"))?;
        let counts = [
            ("Descriptors", fs::read_dir(format!("/proc/{pid}/fd"))?.count()),
            ("Mapped", mappings.matches("bpf-map").count()),
            ("Pins", count_below(pins)),
        ];
        all.extend(counts.map(|(name, count)| (name.to_owned(), count as u64)));
        all.extend(entries_of_maps(pins)?);
        Ok(Self(all))
    }

    /// The least of each amount among `samples`. A leak raises that, and passing load does not.
    pub fn least(samples: &[Self]) -> Self {
        let mut least = samples[0].clone();
        for sample in samples {
            least.0.iter_mut().zip(&sample.0).for_each(|(low, one)| low.1 = low.1.min(one.1));
        }
        least
    }

    /// The same counts, with the memory of `other`.
    pub fn with_memory_of(&self, other: &Self) -> Self {
        Self([&other.0[..MEMORY.len()], &self.0[MEMORY.len()..]].concat())
    }

    /// Says which amounts have grown since `earlier`.
    pub fn beyond(&self, earlier: &Self, under_load: bool) -> Vec<String> {
        let pairs = self.0.iter().zip(&earlier.0);
        let grown = pairs.filter(|((name, now), (_, then))| match name.as_str() {
            name if CACHES.contains(&name) => false,
            name if MEMORY.contains(&name) => *now > then + MEMORY_SLACK,
            _ => *now > then + if under_load { COUNT_SLACK } else { 0 },
        });
        grown.map(|((name, now), (_, then))| format!("{name} went from {then} to {now}")).collect()
    }

    /// The names, over the columns that it is shown in.
    pub fn heading(&self) -> String {
        self.0.iter().map(|(name, _)| format!("  {name}")).collect()
    }
}

impl fmt::Display for Holdings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, amount)| write!(f, "  {amount:>0$}", name.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(memory: u64, descriptors: u64) -> Holdings {
        let amounts = [("VmRSS", memory), ("RssAnon", 0), ("Descriptors", descriptors)];
        Holdings(amounts.map(|(name, amount)| (name.into(), amount)).into())
    }

    #[test]
    fn a_risen_floor_is_a_leak_and_a_peak_is_not() {
        let start = holding(9000, 20);
        let peaks = Holdings::least(&[holding(20_000, 20), holding(9500, 90)]);
        assert!(peaks.beyond(&start, false).is_empty());
        assert!(holding(9000, 21).beyond(&start, true).is_empty());
        assert_eq!(holding(9000, 21).beyond(&start, false), ["Descriptors went from 20 to 21"]);
        assert_eq!(holding(11_000, 40).beyond(&start, true).len(), 2);
    }
}
