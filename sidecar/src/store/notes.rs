//! State that a daemon saves for the next one: which sandboxes its pinned probes watch, and what their numbers mean.
//!
//! The notes lie beside the pins, so they need no disk and last just as long. A BPF filesystem has no plain files, so
//! each note is the target of a symlink.

use std::cell::Cell;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sidecar_core::model::{CgroupId, Description, MAX_MODELS, Metadata, SpendTally};
use sidecar_core::pipeline::SavedUsage;

/// The folder's name holds the format's version.
const FOLDER: &str = "notes-v1";
const ABOUT: &str = "about";
const USAGE: &str = "standing";
const SPEND: &str = "spend";
const MAX_NOTE_BYTES: usize = 4095;
/// The most addresses whose names are noted, over all sandboxes.
const MAX_ADDRESSES: usize = 65536;

/// A watched sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    /// The sandbox's identity.
    pub description: Description,
    /// The sandbox's folders, mounts and resolvers.
    #[serde(rename = "surroundings")]
    pub metadata: Metadata,
}

/// The notes. The default keeps none.
#[derive(Default)]
pub struct Notes {
    folder: Option<PathBuf>,
    addresses: Cell<usize>,
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(path.read_link().ok()?.to_str()?).ok()
}

fn write(path: &Path, note: &impl Serialize) -> Option<()> {
    let draft = path.with_file_name("draft");
    let _ = fs::remove_file(&draft);
    symlink(serde_json::to_string(note).ok()?, &draft).and_then(|()| fs::rename(&draft, path)).ok()
}

fn json_length(value: &impl Serialize) -> usize {
    serde_json::to_string(value).map_or(0, |json| json.len())
}

fn list(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

/// The addresses noted in a sandbox's folder. A BPF filesystem allows no dot in a name.
fn addresses(folder: &Path) -> impl Iterator<Item = (IpAddr, PathBuf)> + use<> {
    list(folder).filter_map(|(name, path)| Some((name.replace('_', ".").parse().ok()?, path)))
}

impl Notes {
    /// The notes in the folder of pins `pins`.
    pub fn open(pins: &Path) -> Self {
        let folder = pins.join(FOLDER);
        let _ = fs::create_dir(&folder);
        let count = list(&folder).map(|(_, sandbox)| addresses(&sandbox).count()).sum();
        Self { folder: Some(folder), addresses: Cell::new(count) }
    }

    /// Whether any notes are kept.
    pub fn are_kept(&self) -> bool {
        self.folder.is_some()
    }

    fn place(&self, name: impl ToString) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(name.to_string()))
    }

    /// Notes a sandbox. What does not fit is left out: its longest labels, and then its last mounts.
    pub fn set_sandbox(&self, cgroup: CgroupId, mut about: About) -> Option<()> {
        let folder = self.place(cgroup.0)?;
        let mut excess = json_length(&about).saturating_sub(MAX_NOTE_BYTES);
        let labels = &mut about.description.labels;
        let mut by_size: Vec<_> = labels
            .iter()
            .map(|(key, value)| (json_length(&(key, value)) - 2, key.clone()))
            .collect();
        by_size.sort();
        while excess > 0 {
            let freed = match by_size.pop() {
                Some((size, key)) => labels.remove(&key).map(|_| size)?,
                None => json_length(&about.metadata.host_mounts.pop()?),
            };
            excess = excess.saturating_sub(freed);
        }
        let _ = fs::create_dir(&folder);
        write(&folder.join(ABOUT), &about)
    }

    /// Saves how much of each limit a sandbox has used, and what it has been granted.
    pub fn set_usage(&self, cgroup: CgroupId, usage: &SavedUsage) -> Option<()> {
        write(&self.place(cgroup.0)?.join(USAGE), usage)
    }

    /// What [`Self::set_usage`] noted.
    pub fn usage(&self, cgroup: CgroupId) -> Option<SavedUsage> {
        read(&self.place(cgroup.0)?.join(USAGE))
    }

    /// Saves a sandbox's tally. Where the models' names do not fit, the smallest models are counted together.
    pub fn set_spend(&self, cgroup: CgroupId, spend: &SpendTally) -> Option<()> {
        let (path, mut spend) = (self.place(cgroup.0)?.join(SPEND), spend.clone());
        for most in (0..MAX_MODELS).rev() {
            if json_length(&spend) <= MAX_NOTE_BYTES {
                break;
            }
            spend.keep_largest(most);
        }
        write(&path, &spend)
    }

    /// What [`Self::set_spend`] noted.
    pub fn spend(&self, cgroup: CgroupId) -> Option<SpendTally> {
        read(&self.place(cgroup.0)?.join(SPEND))
    }

    /// Every noted sandbox, oldest first.
    pub fn sandboxes(&self) -> Vec<(CgroupId, About)> {
        let all = self.folder.iter().flat_map(|folder| list(folder));
        let all = all.filter_map(|(name, path)| {
            Some((CgroupId(name.parse().ok()?), read(&path.join(ABOUT))?))
        });
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|&(cgroup, _)| cgroup);
        all
    }

    /// Removes all that is noted of a sandbox.
    pub fn forget(&self, cgroup: CgroupId) {
        if let Some(folder) = self.place(cgroup.0) {
            self.addresses.set(self.addresses.get().saturating_sub(addresses(&folder).count()));
            let _ = fs::remove_dir_all(folder);
        }
    }

    /// Saves the names that a sandbox resolved to `address`. Empty `names` remove the note.
    pub fn set_names(&self, cgroup: CgroupId, address: IpAddr, names: &[String]) -> Option<()> {
        let path = self.place(cgroup.0)?.join(address.to_string().replace('.', "_"));
        let count = self.addresses.get();
        if names.is_empty() {
            fs::remove_file(path).ok()?;
            self.addresses.set(count.saturating_sub(1));
        } else if path.is_symlink() {
            write(&path, &names)?;
        } else if count < MAX_ADDRESSES {
            write(&path, &names)?;
            self.addresses.set(count + 1);
        }
        Some(())
    }

    /// The names that a sandbox resolved to each address.
    pub fn names(&self, cgroup: CgroupId) -> Vec<(IpAddr, Vec<String>)> {
        let all = self.place(cgroup.0).into_iter().flat_map(|folder| addresses(&folder));
        all.filter_map(|(address, path)| Some((address, read(&path)?))).collect()
    }

    /// Notes the names of the rules in the policy `number`, in the order of their bits.
    pub fn set_rules(&self, number: u32, names: &[String]) -> Option<()> {
        let path = self.place(format!("policy-{number}"))?;
        let _ = fs::remove_file(&path);
        write(&path, &names)
    }

    /// What [`Self::set_rules`] noted.
    pub fn rules(&self, number: u32) -> Option<Vec<String>> {
        read(&self.place(format!("policy-{number}"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: [(&str, &str); 4] = [
        (
            "77/about",
            r#"{"description":{"engine":"docker","id":"ab","name":"agent-7","image":"coder:3","labels":{"team":"a"},"cgroup":"/docker/ab"},"surroundings":{"work_folder":"/code","host_mounts":["/data"],"resolvers":["10.0.0.2"]}}"#,
        ),
        ("77/10_1_2_3", r#"["api.example.com"]"#),
        (
            "77/standing",
            r#"{"allowances":{"totals":[[2.5,2.0],[0.0,0.0],[9.0,0.0],[60.0,0.0]],"leeway":[0.0,0.0],"spent":["limit.idle"]},"muted":[["secrets",{"secs":5,"nanos":0}]]}"#,
        ),
        ("policy-1", r#"["secrets","egress"]"#),
    ];

    fn version_1() -> (tempfile::TempDir, Notes) {
        let pins = tempfile::tempdir().unwrap();
        fs::create_dir_all(pins.path().join("notes-v1/77")).unwrap();
        for (name, note) in V1 {
            symlink(note, pins.path().join("notes-v1").join(name)).unwrap();
        }
        let notes = Notes::open(pins.path());
        (pins, notes)
    }

    #[test]
    fn version_1_opens_whole() {
        let (_pins, notes) = version_1();
        let [(cgroup, about)] = &notes.sandboxes()[..] else { panic!("one sandbox is noted") };
        assert_eq!(serde_json::to_string(about).unwrap(), V1[0].1);
        let address = "10.1.2.3".parse().unwrap();
        assert_eq!(notes.names(*cgroup), [(address, vec!["api.example.com".to_owned()])]);
        assert_eq!(serde_json::to_string(&notes.usage(*cgroup)).unwrap(), V1[2].1);
        assert_eq!(notes.rules(1).unwrap(), ["secrets", "egress"]);
        notes.forget(*cgroup);
        assert_eq!((notes.sandboxes(), notes.addresses.get()), (Vec::new(), 0));
    }

    #[test]
    fn a_tally_with_long_names_is_noted_with_all_its_tokens() {
        let ((_pins, notes), mut spend) = (version_1(), SpendTally::default());
        for number in 1..=MAX_MODELS as u64 {
            let tally = sidecar_core::model::ModelTally { tokens_in: number, ..Default::default() };
            spend.models.insert(format!("{number}{}", "\x01".repeat(98)), tally);
        }
        notes.set_spend(CgroupId(77), &spend).unwrap();
        let noted = notes.spend(CgroupId(77)).unwrap();
        assert_eq!(noted.ranked()[0], spend.ranked()[0]);
        assert_eq!(noted.models.values().map(|model| model.tokens()).sum::<u64>(), 136);
    }

    #[test]
    fn a_sandbox_with_huge_labels_is_noted_with_its_short_ones() {
        let (_pins, notes) = version_1();
        let (_, short) = notes.sandboxes().remove(0);
        let mut long = short.clone();
        long.description.labels.insert("manifest".into(), "\"x\"".repeat(5000));
        notes.set_sandbox(CgroupId(78), long).unwrap();
        assert_eq!(notes.sandboxes()[1], (CgroupId(78), short));
    }
}
