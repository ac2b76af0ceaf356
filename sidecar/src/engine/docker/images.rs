//! The names of the engine's images. A container's events tell only the one name or id that it was asked for by.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;

/// The most spellings that are cached. Any other is looked up for each container.
const MAX_CACHED: usize = 65_536;

/// An image's tags and digests, and last its id.
pub type Names = Arc<[String]>;

/// Reads one image of a listing, or an inspection.
pub fn names_in(image: &Value) -> Option<Names> {
    let lists = ["RepoTags", "RepoDigests"].into_iter().filter_map(|key| image[key].as_array());
    let names = lists.flatten().filter_map(Value::as_str).map(String::from);
    Some(names.chain([id(image["Id"].as_str()?)]).collect())
}

/// An image's id with its prefix, which Podman sometimes leaves out.
pub fn id(id: &str) -> String {
    format!("sha256:{}", id.trim_start_matches("sha256:"))
}

/// A question about one image. One that was asked before the images last changed cannot stand in for a later one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub reference: String,
    version: u64,
}

/// A cache of the names, and the lookups of those that it lacks.
#[derive(Default)]
pub struct Images {
    cache: HashMap<String, Names>,
    /// Counts the changes to the engine's images.
    version: u64,
    /// The version for which a listing was last asked.
    listed: Option<u64>,
    /// The containers that wait for each lookup.
    waiting: HashMap<Lookup, Vec<String>>,
    queue: VecDeque<Lookup>,
}

impl Images {
    pub fn get(&self, reference: &str) -> Option<Names> {
        self.cache.get(reference).cloned()
    }

    /// Empties the cache. A tag that is given to one image is taken from another, of which no event tells.
    pub fn changed(&mut self) {
        self.cache.clear();
        self.version += 1;
    }

    /// The same, and repeats the lookups that were lost with the connection.
    pub fn reconnected(&mut self) {
        self.changed();
        self.queue = self.waiting.keys().cloned().collect();
    }

    /// Whether the images should be listed now. The answer goes to [`Self::listed`].
    pub fn begin_listing(&mut self) -> bool {
        self.listed.replace(self.version) != Some(self.version)
    }

    pub fn listed(&mut self, images: Vec<Names>) {
        if self.listed != Some(self.version) {
            return;
        }
        for names in images {
            for name in names.iter() {
                let digits = name.strip_prefix("sha256:");
                let short =
                    [name.strip_suffix(":latest"), digits, digits.and_then(|id| id.get(..12))];
                for spelling in short.into_iter().flatten().chain([name.as_str()]) {
                    self.insert(spelling, names.clone());
                }
            }
        }
    }

    pub fn insert(&mut self, reference: &str, names: Names) {
        if self.cache.len() < MAX_CACHED {
            self.cache.insert(reference.into(), names);
        }
    }

    /// Has `reference` looked up for `container`.
    pub fn ask(&mut self, reference: &str, container: &str) {
        let lookup = Lookup { reference: reference.into(), version: self.version };
        let waiting = self.waiting.entry(lookup.clone()).or_default();
        if waiting.is_empty() {
            self.queue.push_front(lookup);
        }
        if !waiting.iter().any(|id| id == container) {
            waiting.push(container.into());
        }
    }

    /// The next lookup to make, newest first. Its answer goes to [`Self::answered`].
    pub fn next_lookup(&mut self) -> Option<Lookup> {
        self.queue.pop_front()
    }

    /// Gives the containers that waited for `lookup`.
    pub fn answered(&mut self, lookup: &Lookup, names: Option<Names>) -> Vec<String> {
        if let Some(names) = names.filter(|_| lookup.version == self.version) {
            self.insert(&lookup.reference, names);
        }
        self.waiting.remove(lookup).unwrap_or_default()
    }
}
