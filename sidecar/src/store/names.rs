//! Each sandbox's DNS answers and its spend, kept on disk while no probes are loaded.
//!
//! Clients keep addresses for as long as they like, so an allow-list must still know them after a restart.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sidecar_core::model::{CgroupId, SpendTally};

use super::file::{read_versioned, write_atomically};

const FILE: &str = "names.json";
const VERSION: u32 = 1;

/// What one run of one sandbox has looked up and spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedRun {
    /// The sandbox's id.
    pub id: String,
    /// The cgroup of that run.
    pub cgroup: CgroupId,
    /// Each address with its names, oldest first.
    pub addresses: Vec<(IpAddr, Vec<String>)>,
    /// Its requests through the gateway, if it has made any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spend: Option<SpendTally>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    sandboxes: Vec<SavedRun>,
}

/// Reads what the last daemon saved as it stopped.
pub fn load(state_dir: &Path) -> Result<Vec<SavedRun>, String> {
    let path = state_dir.join(FILE);
    let why = match read_versioned::<Stored>(&path, VERSION) {
        Ok(stored) => return Ok(stored.map_or_else(Vec::new, |stored| stored.sandboxes)),
        Err(why) => why,
    };
    Err(format!(
        "cannot read {}: {why}; running sandboxes must look their allowed names up again, and their spend may start from zero",
        path.display()
    ))
}

/// Saves the runs for the next daemon.
pub fn save(state_dir: &Path, sandboxes: Vec<SavedRun>) -> io::Result<()> {
    write_atomically(&state_dir.join(FILE), &serde_json::to_vec(&Stored { v: VERSION, sandboxes })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &str = r#"{"v":1,"sandboxes":[{"id":"ab","cgroup":77,"addresses":[["10.1.2.3",["api.example.com"]]]}]}"#;

    #[test]
    fn version_1_opens_whole_and_a_damaged_file_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE);
        std::fs::write(&path, V1).unwrap();
        save(folder.path(), load(folder.path()).unwrap()).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), V1);
        std::fs::write(&path, &V1[..40]).unwrap();
        assert!(load(folder.path()).unwrap_err().contains(FILE));
    }
}
