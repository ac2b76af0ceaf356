//! The names of the engine's images. A container's events give only the name or id that it was created with.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;

/// The most spellings that are cached. Any other is looked up for each container.
const MAX_CACHED: usize = 65_536;

/// The most earlier names of an image that are kept beside a new tag.
const MAX_IMAGE_NAMES: usize = 1024;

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

/// The common spellings of the image name `name`.
fn spellings(name: &str) -> impl Iterator<Item = &str> {
    let digits = name.strip_prefix("sha256:");
    let short = [name.strip_suffix(":latest"), digits, digits.and_then(|id| id.get(..12))];
    short.into_iter().flatten().chain([name])
}

/// A lookup of one image. A lookup made before the images last changed cannot answer a later one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub reference: String,
    version: u64,
}

/// A cache of image names, and the pending lookups for its misses.
#[derive(Default)]
pub struct Images {
    /// By spelling: the image's names, and the `version` at which they were fetched.
    cache: HashMap<String, (Names, u64)>,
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
        let current = self.cache.get(reference).filter(|(_, version)| *version == self.version);
        current.map(|(names, _)| names.clone())
    }

    /// An image's last known names, even if outdated, for when the engine cannot be asked.
    pub fn last_known(&self, reference: &str) -> Names {
        let names = |key: &str| self.cache.get(key).map(|(names, _)| names);
        let spelled = names(reference);
        // New tags are noted under the id.
        spelled.and_then(|it| names(it.last()?)).or(spelled).cloned().unwrap_or_default()
    }

    /// Marks the whole cache outdated. Tagging one image can untag another, and no event reports that.
    pub fn changed(&mut self) {
        self.version += 1;
    }

    /// Notes for [`Self::last_known`] that the image `id` has been given `tag`. Follows [`Self::changed`].
    pub fn tagged(&mut self, id: &str, tag: &str) {
        let earlier = self.last_known(id);
        let others = earlier.iter().map(String::as_str).filter(|&it| it != tag && it != id);
        let names = others.take(MAX_IMAGE_NAMES).chain([tag, id]).map(String::from).collect();
        let outdated = self.version.wrapping_sub(1);
        for spelling in spellings(id).chain(spellings(tag)) {
            self.store(spelling, Names::clone(&names), outdated);
        }
    }

    /// Clears the cache, and repeats the lookups that were lost with the connection.
    pub fn reconnected(&mut self) {
        self.changed();
        self.cache.clear();
        self.queue = self.waiting.keys().cloned().collect();
    }

    /// Whether the images should be listed now. The answer goes to [`Self::listed`].
    pub fn begin_listing(&mut self) -> bool {
        self.listed.replace(self.version) != Some(self.version)
    }

    pub fn listed(&mut self, images: Vec<Names>) {
        if self.listed != Some(self.version) || images.is_empty() {
            return;
        }
        self.cache.retain(|_, (_, version)| *version == self.version);
        for names in images {
            for spelling in names.iter().flat_map(|name| spellings(name)) {
                self.insert(spelling, names.clone());
            }
        }
    }

    pub fn insert(&mut self, reference: &str, names: Names) {
        self.store(reference, names, self.version);
    }

    fn store(&mut self, reference: &str, names: Names, version: u64) {
        if self.cache.len() < MAX_CACHED || self.cache.contains_key(reference) {
            self.cache.insert(reference.into(), (names, version));
        }
    }

    /// Queues a lookup of `reference` for `container`.
    pub fn ask(&mut self, reference: &str, container: &str) {
        let lookup = Lookup { reference: reference.into(), version: self.version };
        if !self.waiting.contains_key(&lookup) {
            self.queue.push_front(lookup.clone());
        }
        let waiting = self.waiting.entry(lookup).or_default();
        if !waiting.iter().any(|id| id == container) {
            waiting.push(container.into());
        }
    }

    /// Queues a lookup of `reference` for no particular container, behind the lookups that containers wait for.
    pub fn refresh(&mut self, reference: &str) {
        let lookup = Lookup { reference: reference.into(), version: self.version };
        if self.waiting.len() < MAX_CACHED && !self.waiting.contains_key(&lookup) {
            self.waiting.insert(lookup.clone(), Vec::new());
            self.queue.push_back(lookup);
        }
    }

    /// The next lookup to make, newest first. Its answer goes to [`Self::answered`].
    pub fn next_lookup(&mut self) -> Option<Lookup> {
        self.queue.pop_front()
    }

    /// Records the answer to `lookup`, and returns the containers that waited for it.
    pub fn answered(&mut self, lookup: &Lookup, names: Option<Names>) -> Vec<String> {
        match names {
            Some(names) if lookup.version == self.version => {
                names.last().into_iter().for_each(|id| self.insert(id, names.clone()));
                self.insert(&lookup.reference, names);
            }
            // The image may have gained a name before these containers were known to use it.
            Some(names) if self.waiting.get(lookup).is_some_and(|all| !all.is_empty()) => {
                names.last().into_iter().for_each(|id| self.refresh(id));
            }
            _ => {}
        }
        self.waiting.remove(lookup).unwrap_or_default()
    }
}
