//! The kernel's description of its types.

use std::collections::BTreeMap;
use std::convert::Infallible;

use sidecar::kernel::btf::{Types, layout};
use sidecar_common::offsets::Offsets;

const INT: u32 = 1;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
/// Other kinds, with the words that follow the first three when they have one member.
const OTHERS: [(u32, usize); 10] =
    [(2, 0), (3, 3), (6, 2), (7, 0), (12, 0), (13, 2), (14, 1), (15, 3), (17, 1), (19, 3)];

/// Writes a blob.
#[derive(Default)]
struct Blob {
    words: Vec<u32>,
    strings: Vec<u8>,
    count: u32,
}

impl Blob {
    fn name(&mut self, name: &str) -> u32 {
        let offset = self.strings.len() as u32;
        self.strings.extend(name.bytes().chain([0]));
        offset
    }

    /// Adds a type, and gives its id.
    fn add(&mut self, name: &str, kind: u32, members: usize, rest: &[u32]) -> u32 {
        let name = self.name(name);
        self.words.extend([name, kind << 24 | members as u32].iter().chain(rest));
        self.count += 1;
        self.count
    }

    /// Adds a struct or a union. Each member is a name, a type and an offset in bytes.
    fn group(&mut self, name: &str, kind: u32, members: &[(&str, u32, u32)]) -> u32 {
        let mut rest = vec![0];
        for &(name, id, offset) in members {
            rest.extend([self.name(name), id, 8 * offset]);
        }
        self.add(name, kind, members.len(), &rest)
    }

    /// Adds a struct that has every member that `paths` lead to.
    fn holding(&mut self, name: &str, paths: &[&str], int: u32) -> u32 {
        let mut members = Vec::new();
        for (member, below) in by_first_name(paths) {
            let id = if below.is_empty() { int } else { self.holding("", &below, int) };
            // The path walker depends on where these lie.
            let offset = match member {
                "mnt" | "d_parent" => 0,
                "len" => 4,
                _ => 8,
            };
            members.push((member, id, offset));
        }
        self.group(name, STRUCT, &members)
    }

    fn bytes(&self) -> Vec<u8> {
        let (types, strings) = (4 * self.words.len() as u32, self.strings.len() as u32);
        let header = [0x1_eb9f, 24, 0, types, types, strings];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&self.words), &self.strings[..]]
            .concat()
    }
}

fn by_first_name<'a>(paths: &[&'a str]) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        let mut names = path.splitn(2, '.');
        groups.entry(names.next().unwrap_or_default()).or_default().extend(names);
    }
    groups
}

/// A blob whose `a.wanted` is wrapped as `recipe` says, and where that member lies.
fn nested(recipe: &[u8]) -> (Vec<u8>, u32) {
    let mut blob = Blob::default();
    let int = blob.add("int", INT, 0, &[4, 32]);
    let (mut inner, mut total) = (blob.group("", STRUCT, &[("wanted", int, 0)]), 0);
    for &byte in recipe {
        let (choice, offset) = (usize::from(byte / 4), u32::from(byte));
        match byte % 4 {
            0 => inner = blob.add("alias", ALIASES[choice % ALIASES.len()], 0, &[inner]),
            1 => {
                let (kind, words) = OTHERS[choice % OTHERS.len()];
                blob.add("a", kind, 1, &vec![0; 1 + words]);
            }
            _ => {
                let members = [("wanted2", int, 1), ("named", inner, 2), ("", inner, offset)];
                inner = blob.group("", if byte % 4 == 2 { STRUCT } else { UNION }, &members);
                total += offset;
            }
        }
    }
    blob.group("a", STRUCT, &[("namesake", int, 0)]);
    blob.group("a", STRUCT, &[("", inner, 0)]);
    (blob.bytes(), total)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut paths = Vec::new();
    let Ok(_) = Offsets::from_fn(|path| {
        paths.extend(path.split('|').next());
        Ok::<_, Infallible>(0)
    });
    let mut kernel = Blob::default();
    let int = kernel.add("int", INT, 0, &[4, 32]);
    by_first_name(&paths).iter().for_each(|(name, below)| _ = kernel.holding(name, below, int));
    assert!(layout(&kernel.bytes()).is_ok(), "the first seed passes for a kernel's");
    vec![kernel.bytes(), nested(&[0, 2, 3, 4, 6]).0, nested(&[1, 5, 9, 21, 29, 2, 2, 2]).0]
}

pub fn check(input: &[u8]) -> bool {
    let (blob, offset) = nested(&input[input.len().saturating_sub(12)..]);
    let types = Types::parse(&blob).expect("a sound blob is read");
    assert_eq!((types.offset("a.wanted"), types.offset("a.absent")), (Some(offset), None));

    let answers = |blob: &[u8]| {
        let types = Types::parse(blob)?;
        let all = layout(blob).map(|it| it.offsets).inspect(|all| assert!(all.suit_the_walker()));
        let all = all.map(|all| bytemuck::bytes_of(&all).to_vec());
        Some((all, ["a.wanted", "a.named.wanted", "a.absent"].map(|path| types.offset(path))))
    };
    let Some(found) = answers(input) else { return false };
    assert!(found.1[2].is_none() || input.windows(7).any(|name| name == b"absent\0"));
    let padded = answers(&[input, b"wanted\0\0\0\0\0\0"].concat());
    assert_eq!(padded, Some(found), "nothing is read from outside the sections");
    true
}
