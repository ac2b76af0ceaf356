//! The open breakers, on disk, so that a contained sandbox stays contained across a restart.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sidecar_core::pipeline::Contained;

use super::file::{read_versioned, write_atomically};

const FILE: &str = "breakers.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    contained: Vec<Contained>,
}

/// The path of the breakers' file.
pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join(FILE)
}

/// Reads the open breakers, and changes nothing.
pub fn read(state_dir: &Path) -> anyhow::Result<Vec<Contained>> {
    let stored = read_versioned::<Stored>(&path(state_dir), VERSION)?;
    Ok(stored.map_or_else(Vec::new, |stored| stored.contained))
}

/// The same for a daemon. A file that cannot be used is set aside, and the error says so.
pub fn load(state_dir: &Path) -> Result<Vec<Contained>, String> {
    let path = path(state_dir);
    let why = match read(state_dir) {
        Ok(contained) => return Ok(contained),
        Err(why) => why,
    };
    let aside = path.with_added_extension("damaged");
    let _ = std::fs::rename(&path, &aside);
    Err(format!(
        "cannot read {}: {why}; it is now {}, and sandboxes that were paused stay so until their engine unpauses them",
        path.display(),
        aside.display()
    ))
}

/// Writes the open breakers.
pub fn save(state_dir: &Path, contained: Vec<Contained>) -> io::Result<()> {
    write_atomically(&path(state_dir), &serde_json::to_vec(&Stored { v: VERSION, contained })?)
}

#[cfg(test)]
mod tests {
    use sidecar_core::model::Means;

    use super::*;

    const V1: &str = include_str!("breakers-v1.json");

    #[test]
    fn version_1_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), V1).unwrap();
        let contained = load(folder.path()).unwrap();
        assert_eq!(
            (contained[0].sandbox.name.as_str(), contained[0].trip.means),
            ("agent-7", Some(Means::Engine))
        );
        save(folder.path(), contained).unwrap();
        assert_eq!(std::fs::read_to_string(folder.path().join(FILE)).unwrap(), V1.trim_end());
    }

    #[test]
    fn a_damaged_file_is_set_aside_and_named() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), &V1[..40]).unwrap();
        assert!(load(folder.path()).unwrap_err().contains("breakers.json.damaged"));
        assert_eq!(load(folder.path()), Ok(Vec::new()));
    }
}
