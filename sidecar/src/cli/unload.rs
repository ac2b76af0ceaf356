//! `sidecar unload`.

use std::io::Write;

use sidecar_core::model::text::printable;

use super::common::{block_on, warn};
use super::{Common, Exit};
use crate::enforce;

pub fn run(common: &Common) -> anyhow::Result<Exit> {
    let done = block_on(enforce::unload(&common.state_dir))?;
    let mut out = std::io::stdout();
    if common.json {
        writeln!(out, "{}", serde_json::to_string(&done)?)?;
    } else {
        let mut lines = Vec::new();
        lines.extend(done.stopped_daemon.then(|| "stopped the daemon".to_owned()));
        lines.extend(done.removed_probes.then(|| "unloaded the probes".to_owned()));
        lines.extend(done.resumed.iter().map(|name| format!("resumed {}", printable(name))));
        if lines.is_empty() {
            lines.push(format!("nothing is loaded for {}", common.state_dir.display()));
        }
        writeln!(out, "{}", lines.join("\n"))?;
        done.failures.iter().for_each(|failure| warn(failure));
    }
    Ok(if done.failures.is_empty() { Exit::DONE } else { Exit::FAILED })
}
