//! Turns groups of globs into one deterministic automaton's table.

use std::collections::HashMap;

use sidecar_common::automaton::ANSWER_CELLS;

use super::glob::{self, Bytes, Token, Tokens};

/// Globs that share one result bit, such as one rule's patterns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GlobGroup {
    pub any: Vec<Tokens>,
    pub except: Vec<Tokens>,
    /// Whether to also report the ancestor folders named in `any`.
    pub above: bool,
}

/// An automaton's cells, as [`sidecar_common::automaton::Automaton`] reads them.
pub struct TransitionTable {
    pub cells: Vec<u16>,
    pub stride: u32,
}

/// The first state. State 0 is the dead one.
pub const START: u32 = 1;

/// Beyond this many trie nodes no table can fit, since states are numbered in 16 bits.
const MAX_NODES: usize = 1 << 17;

const ANY: usize = 0;
const EXCEPT: usize = 1;
const ABOVE: usize = 2;

/// A node in a trie of globs. Each list of each group has its own trie.
#[derive(Default)]
struct TrieNode {
    /// The groups that the trie belongs to.
    groups: u64,
    role: usize,
    accepts: bool,
    /// Whether any further text is accepted too.
    absorbs: bool,
    edges: Vec<(Bytes, u32)>,
    /// Nodes that are reached without reading a byte.
    skips: Vec<u32>,
}

#[derive(Default)]
struct Tries {
    nodes: Vec<TrieNode>,
    roots: Vec<u32>,
}

impl Tries {
    fn new(groups: &[GlobGroup]) -> Option<Self> {
        let mut tries = Self::default();
        for (number, group) in
            groups.iter().enumerate().filter(|(number, group)| !groups[..*number].contains(group))
        {
            let same = groups.iter().enumerate().skip(number).filter(|(_, other)| *other == group);
            let mask = same.fold(0, |mask, (number, _)| mask | 1 << number);
            tries.add(mask, ANY, &group.any)?;
            tries.add(mask, EXCEPT, &group.except)?;
            if group.above {
                tries.add(mask, ABOVE, &group.any)?;
            }
        }
        Some(tries)
    }

    fn add(&mut self, groups: u64, role: usize, globs: &[Tokens]) -> Option<()> {
        let new_node = |nodes: &mut Vec<TrieNode>| {
            nodes.push(TrieNode { groups, role, ..TrieNode::default() });
            nodes.len() as u32 - 1
        };
        let nodes = &mut self.nodes;
        let root = new_node(nodes);
        self.roots.push(root);
        let mut children = HashMap::new();
        for glob in globs {
            let glob = if role == ABOVE { glob::through_last_slash(glob) } else { glob };
            let end = glob.iter().fold(root, |from, &token| {
                nodes[from as usize].accepts |=
                    role == ABOVE && token == glob::SLASH && from != root;
                *children.entry((from, token)).or_insert_with(|| {
                    let to = new_node(nodes);
                    match token {
                        Token::One(bytes) => nodes[from as usize].edges.push((bytes, to)),
                        Token::Many(bytes) => {
                            nodes[from as usize].skips.push(to);
                            nodes[to as usize].edges.push((bytes, to));
                        }
                        Token::Folders => {
                            let inside = new_node(nodes);
                            nodes[from as usize].skips.extend([to, inside]);
                            nodes[inside as usize]
                                .edges
                                .extend([(Bytes::ALL, inside), (Bytes::of([b'/']), to)]);
                        }
                    }
                    to
                })
            });
            nodes[end as usize].accepts |= role != ABOVE;
            nodes[end as usize].absorbs |= glob.last() == Some(&Token::Many(Bytes::ALL));
            if nodes.len() > MAX_NODES {
                return None;
            }
        }
        Some(())
    }

    /// Turns `set` into a DFA state: adds its epsilon closure, and drops nodes that can no longer change the result.
    ///
    /// Without the dropping, each pattern like `**/name/**` would double the number of states.
    fn settle(&self, set: &mut Vec<u32>) {
        let mut absorbed = [0; 3];
        let mut next = 0;
        while let Some(&number) = set.get(next) {
            let node = &self.nodes[number as usize];
            set.extend(&node.skips);
            absorbed[node.role] |= if node.absorbs { node.groups } else { 0 };
            next += 1;
        }
        set.sort_unstable();
        set.dedup();
        if absorbed != [0; 3] {
            let mut kept = [0; 3];
            set.retain(|&number| {
                let node = &self.nodes[number as usize];
                let stands_for_all = node.absorbs && kept[node.role] & node.groups == 0;
                kept[node.role] |= if stands_for_all { node.groups } else { 0 };
                let overruled = node.role != EXCEPT && absorbed[EXCEPT] & node.groups != 0;
                !overruled && (stands_for_all || absorbed[node.role] & node.groups == 0)
            });
        }
    }

    /// Gives bytes that no glob tells apart the same class, and returns each byte's class and each class's first byte.
    fn classes(&self) -> ([u16; 256], Vec<u8>) {
        let sets: std::collections::HashSet<Bytes> =
            self.nodes.iter().flat_map(|node| &node.edges).map(|&(bytes, _)| bytes).collect();
        let (mut known, mut firsts) = (HashMap::new(), Vec::new());
        let classes = std::array::from_fn(|byte| {
            let membership: Vec<bool> = sets.iter().map(|set| set.contains(byte as u8)).collect();
            *known.entry(membership).or_insert_with(|| {
                firsts.push(byte as u8);
                firsts.len() as u16 - 1
            })
        });
        (classes, firsts)
    }
}

/// Builds the table for up to 64 groups, or gives up at `most_cells`.
pub fn build(groups: &[GlobGroup], most_cells: usize) -> Option<TransitionTable> {
    let tries = Tries::new(groups)?;
    let (classes, firsts) = tries.classes();
    let stride = ANSWER_CELLS + firsts.len();
    let most_states = (most_cells.saturating_sub(256) / stride).min(u16::MAX.into());
    // States that each stand for very many nodes cost time and memory long before they cost cells.
    let mut effort = most_cells * 32;

    let mut start = tries.roots.clone();
    tries.settle(&mut start);
    let mut states = vec![Vec::new(), start];
    let mut numbers: HashMap<Vec<u32>, u16> = HashMap::from([(Vec::new(), 0)]);
    let mut classes_of: HashMap<Bytes, Vec<usize>> = HashMap::new();
    let (mut answers, mut rows) = (Vec::new(), Vec::new());
    let mut targets = vec![Vec::new(); firsts.len()];
    while let Some(state) = states.get_mut(rows.len()).map(std::mem::take) {
        let mut accepted = [0; 3];
        for node in state.iter().map(|&number| &tries.nodes[number as usize]) {
            accepted[node.role] |= if node.accepts { node.groups } else { 0 };
            for &(bytes, to) in &node.edges {
                let members =
                    || (0..firsts.len()).filter(|&class| bytes.contains(firsts[class])).collect();
                classes_of
                    .entry(bytes)
                    .or_insert_with(members)
                    .iter()
                    .for_each(|&class| targets[class].push(to));
            }
        }
        let mut row = Vec::with_capacity(firsts.len());
        for target in &mut targets {
            effort = effort.checked_sub(target.len())?;
            tries.settle(target);
            row.push(numbers.get(target).copied().unwrap_or_else(|| {
                numbers.insert(target.clone(), states.len() as u16);
                states.push(target.clone());
                states.len() as u16 - 1
            }));
            target.clear();
            if states.len() > most_states {
                return None;
            }
        }
        answers.push([accepted[ANY] & !accepted[EXCEPT], accepted[ABOVE]]);
        rows.push(row);
    }

    let reaches = reach(&answers, &rows);
    let mut cells: Vec<u16> = classes.iter().map(|class| class + ANSWER_CELLS as u16).collect();
    let slash = usize::from(classes[usize::from(b'/')]);
    for ((row, [matches, above]), &reach) in rows.iter().zip(answers).zip(&reaches) {
        // An `except` exempts a folder only if it covers everything that the group matches inside it.
        let above = above & reaches[usize::from(row[slash])];
        cells.extend(
            [matches, above, reach]
                .iter()
                .flat_map(|mask| [0, 16, 32, 48].map(|shift| (mask >> shift) as u16)),
        );
        cells.extend(row);
    }
    Some(TransitionTable { cells, stride: stride as u32 })
}

/// For each state, the groups that match there or after more text.
fn reach(answers: &[[u64; 2]], rows: &[Vec<u16>]) -> Vec<u64> {
    let mut reaches: Vec<u64> = answers.iter().map(|&[matches, _]| matches).collect();
    let mut grew = true;
    while std::mem::take(&mut grew) {
        for (state, row) in rows.iter().enumerate().rev() {
            let all =
                row.iter().fold(reaches[state], |all, &next| all | reaches[usize::from(next)]);
            grew |= all != reaches[state];
            reaches[state] = all;
        }
    }
    reaches
}
