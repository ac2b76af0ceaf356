//! Finds hard links that were broken, and files that were joined.

use std::collections::HashMap;

use super::{ChangeKind, Entry, State, What};
use crate::tree::{NodeId, Tree};

/// Matches each saved inode with at most one inode of today, and marks the names that have another. Returns a name
/// for each match.
pub fn compare(
    (old, now): (&Tree, &Tree),
    entries: &mut [Entry],
    order: &[NodeId],
) -> HashMap<(u64, u64), NodeId> {
    let mut names: HashMap<_, u32> = HashMap::new();
    for node in now.nodes.iter().filter(|node| node.stat.is_linked()) {
        *names.entry(node.stat.inode()).or_default() += 1;
    }
    let mut candidates = Vec::new();
    for &id in &order[1..] {
        if let Entry { state: State::Same, old: Some(saved), .. } = entries[id as usize]
            && (old[saved].stat.is_linked() || now[id].stat.is_linked())
        {
            candidates.push((id, &old[saved].stat, &now[id].stat));
        }
    }
    // An inode that is still the original has the first claim.
    candidates.sort_by_key(|(_, saved, stat)| saved.identity() != stat.identity());
    let (mut intact, mut matched) = (HashMap::new(), HashMap::new());
    for (id, saved, stat) in candidates {
        let is_all_inside = names.get(&stat.inode()).is_none_or(|&count| count >= stat.nlink);
        let is_free = !intact.contains_key(&saved.inode()) && !matched.contains_key(&stat.inode());
        if is_free && (is_all_inside || saved.identity() == stat.identity()) {
            intact.insert(saved.inode(), id);
            matched.insert(stat.inode(), saved.inode());
        }
        if matched.get(&stat.inode()) != Some(&saved.inode()) {
            let what = What { links: true, ..What::default() };
            entries[id as usize].state = State::Differs(ChangeKind::Changed(what));
        }
    }
    intact
}
