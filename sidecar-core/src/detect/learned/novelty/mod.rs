//! The programs, syscalls, folders and destinations that a baseline has seen.

mod normalise;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::syscall::Syscall;
use crate::model::{Endpoint, named};

/// The most that one kind's patterns may take.
const MAX_BYTES: usize = 64 * 1024;
/// What a pattern takes in memory, besides its text.
const OVERHEAD: usize = 40;

named! {
    /// A kind of thing that can be new to a baseline.
    pub enum ThingKind {
        /// A program that was started.
        Program = "program",
        /// A syscall that was made.
        Syscall = "syscall",
        /// A folder in which a file was read.
        Read = "read",
        /// A folder in which a file was written.
        Written = "write",
        /// A folder from which something was deleted.
        Deleted = "delete",
        /// A host and port that was sent to.
        Destination = "destination",
        /// A name that was looked up.
        Name = "name",
        /// An address and port that was listened on.
        Listener = "listener",
    }
}

/// Something that a sandbox used. Paths are those of files, of which only the folder is kept, except for a program.
#[derive(Clone, Copy, Debug)]
pub enum Thing<'a> {
    /// A program that it started.
    Program(&'a str),
    /// A syscall that it made.
    Syscall(Syscall),
    /// A file that it opened to read.
    Read(&'a str),
    /// A file that it opened to write.
    Written(&'a str),
    /// A file or folder that it deleted.
    Deleted(&'a str),
    /// An endpoint that it sent to.
    Destination(&'a Endpoint),
    /// A name that it looked up.
    Name(&'a str),
    /// An endpoint that it listened on.
    Listener(&'a Endpoint),
}

impl Thing<'_> {
    /// The kind, and the normalised pattern that also matches similar items.
    pub fn normalised(self) -> (ThingKind, String) {
        match self {
            Self::Program(path) => (ThingKind::Program, normalise::program(path)),
            Self::Syscall(call) => (ThingKind::Syscall, call.name().to_owned()),
            Self::Read(path) => (ThingKind::Read, normalise::folder(path)),
            Self::Written(path) => (ThingKind::Written, normalise::folder(path)),
            Self::Deleted(path) => (ThingKind::Deleted, normalise::folder(path)),
            Self::Destination(to) => (ThingKind::Destination, normalise::endpoint(to)),
            Self::Name(name) => (ThingKind::Name, normalise::domain(name)),
            Self::Listener(on) => (ThingKind::Listener, normalise::endpoint(on)),
        }
    }
}

/// The things of one kind that a baseline has seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Known {
    patterns: BTreeSet<String>,
    overflowed: bool,
    #[serde(skip)]
    bytes: usize,
}

impl Known {
    /// The patterns in order, as a rule would write them. Together they match all that was learned.
    pub fn patterns(&self) -> impl ExactSizeIterator<Item = &str> {
        self.patterns.iter().map(String::as_str)
    }

    /// Whether something was left out for want of room, so that the patterns do not cover all the learned work.
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    fn insert(&mut self, pattern: &str) {
        if self.patterns.contains(pattern) {
            return;
        }
        if self.bytes + pattern.len() + OVERHEAD > MAX_BYTES {
            self.overflowed = true;
        } else {
            self.bytes += pattern.len() + OVERHEAD;
            self.patterns.insert(pattern.to_owned());
        }
    }
}

/// The things of every kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NoveltySets(BTreeMap<ThingKind, Known>);

impl NoveltySets {
    pub fn of(&self, kind: ThingKind) -> &Known {
        static NOTHING: Known = Known { patterns: BTreeSet::new(), overflowed: false, bytes: 0 };
        self.0.get(&kind).unwrap_or(&NOTHING)
    }

    pub fn contains(&self, kind: ThingKind, pattern: &str) -> bool {
        self.of(kind).patterns.contains(pattern)
    }

    pub fn insert(&mut self, kind: ThingKind, pattern: &str) {
        self.0.entry(kind).or_default().insert(pattern);
    }

    pub fn merge(&mut self, other: &Self) {
        for (&kind, theirs) in &other.0 {
            let ours = self.0.entry(kind).or_default();
            ours.overflowed |= theirs.overflowed;
            theirs.patterns().for_each(|pattern| ours.insert(pattern));
        }
    }
}
