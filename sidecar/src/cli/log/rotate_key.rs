//! `sidecar log rotate-key`.

use std::io::{Write, stdout};

use super::{Common, Exit};
use crate::output::journal;

pub fn run(common: &Common) -> anyhow::Result<Exit> {
    let key = journal::rotate_key(&common.state_dir)?;
    if common.json {
        writeln!(stdout(), "{}", serde_json::json!({ "key": key.to_string() }))?;
    } else {
        writeln!(
            stdout(),
            "The log is now signed by\n  {key}\nCopies of its earlier public keys still verify it."
        )?;
    }
    Ok(Exit::DONE)
}
