//! The kernel's matcher against globset, on seeded random patterns and paths.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fastrand::Rng;
use globset::{GlobBuilder, GlobSet};

use super::{Rig, rule};
use crate::config::{PathPattern, Target};
use crate::model::text;

const PIECES: [&str; 18] = [
    "a", "b", "ab", ".", "é", "-", "?", "*", "[ab]", "[!a]", "[^b]", "[a-c]", "[]a]", "[a-]",
    "\\*", "\\[", "\\\\", "{a,b.}",
];
const PATH_PIECES: [&[u8]; 15] = [
    b"a",
    b"a",
    b"b",
    b"ab",
    b"c",
    b".",
    "é".as_bytes(),
    b"-",
    b"*",
    b"[",
    b"]",
    b"\\",
    b"\n",
    b"\xff",
    b"\xc3",
];

fn pattern(rng: &mut Rng) -> String {
    let name = |rng: &mut Rng| loop {
        if rng.u8(..5) == 0 {
            break "**".to_owned();
        }
        let name: String = (0..rng.u8(1..4)).map(|_| rng.choice(PIECES).unwrap()).collect();
        if !name.contains("**") && name != ".." {
            break name;
        }
    };
    let names: Vec<String> = (0..rng.u8(1..4)).map(|_| name(rng)).collect();
    format!("{}{}", rng.choice(["/", "/", ""]).unwrap(), names.join("/"))
}

fn path(rng: &mut Rng) -> Vec<u8> {
    let mut path = Vec::new();
    let depth = if rng.u8(..8) == 0 { 20 } else { 4 };
    for _ in 0..rng.u8(1..=depth) {
        path.extend(b"/");
        (0..rng.u8(1..3)).for_each(|_| path.extend(rng.choice(PATH_PIECES).unwrap()));
    }
    path
}

fn glob_set(patterns: &[PathPattern]) -> GlobSet {
    let glob = |pattern: &PathPattern| {
        GlobBuilder::new(&pattern.0).literal_separator(true).backslash_escape(true).build().unwrap()
    };
    GlobSet::new(patterns.iter().map(glob)).unwrap()
}

/// Compares the two on `rules` random rules, and gives the number of automata and of hits.
fn compare(seed: u64, rules: usize) -> (u32, usize) {
    let mut rng = Rng::with_seed(seed);
    let mut list = |least| {
        let patterns = (0..rng.u8(least..3)).map(|_| format!("'{}'", pattern(&mut rng)));
        patterns.collect::<Vec<_>>().join(", ")
    };
    let config: String = (0..rules)
        .map(|n| rule(&format!("r{n}"), &format!("open = [{}]\nexcept = [{}]", list(1), list(0))))
        .collect();
    let mut rig = Rig::with_rules(&config);
    let sets: Vec<_> = rig
        .profile
        .rules
        .iter()
        .map(|rule| match &rule.target {
            Target::Paths(paths) => {
                (rule.name.clone(), glob_set(&paths.any), glob_set(&paths.except))
            }
            other => panic!("{other:?}"),
        })
        .collect();
    let mut hits = 0;
    for _ in 0..300 {
        let bytes = path(&mut rng);
        let path = OsStr::from_bytes(&bytes);
        let expected: Vec<String> = sets
            .iter()
            .filter(|(_, any, except)| any.is_match(path) && !except.is_match(path))
            .map(|(name, ..)| name.clone())
            .collect();
        assert_eq!(rig.read(&text::from_bytes(&bytes)), expected, "{path:?} under\n{config}");
        hits += expected.len();
    }
    (rig.rulebook.policies()[0].paths.count, hits)
}

#[test]
fn the_matcher_agrees_with_globset() {
    let hits: usize = (0..25).map(|seed| compare(seed, 6).1).sum();
    assert!(hits > 1000, "only {hits} hits were compared");
}

#[test]
fn the_matcher_agrees_with_globset_across_split_automata() {
    for seed in 100..102 {
        let (automata, hits) = compare(seed, 40);
        assert!(automata > 1 && hits > 300, "{automata} automata, {hits} hits");
    }
}
