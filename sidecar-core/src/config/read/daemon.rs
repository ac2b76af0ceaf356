//! Reads the `[daemon]` table.

use serde::Deserialize;

use super::context::Result;
use super::engine::socket;
use super::scalar::{Flag, Number, Word};
use super::table::Section;
use super::value::Value;
use crate::config::{DaemonSettings, TierChoice, bounds, listen_address};

const MAX_SANDBOXES: u64 = bounds::SANDBOXES as u64;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    listen: Option<Value>,
    max_sandboxes: Option<Number<1, MAX_SANDBOXES>>,
    metrics_sandboxes: Option<Number<0, MAX_SANDBOXES>>,
    tier: Option<Word<TierChoice>>,
    keep_enforcing: Flag,
    gvisor_socket: Option<Value>,
    gvisor_command: Option<Value>,
}

impl Section for Keys {
    const HEADER: &str = "[daemon]";
}

pub fn settings(keys: &Keys) -> Result<DaemonSettings> {
    let usual = DaemonSettings::default();
    Ok(DaemonSettings {
        listen: keys.listen.as_ref().map_or(Ok(usual.listen), |it| it.parse(listen_address))?,
        max_sandboxes: keys.max_sandboxes.map_or(usual.max_sandboxes, |it| it.0 as usize),
        metrics_sandboxes: keys
            .metrics_sandboxes
            .map_or(usual.metrics_sandboxes, |it| it.0 as usize),
        tier: keys.tier.map_or(usual.tier, |it| it.0),
        keep_enforcing: keys.keep_enforcing.0,
        gvisor_socket: keys.gvisor_socket.as_ref().map(socket).transpose()?,
        gvisor_command: gvisor_commands(keys)?,
    })
}

/// One command, or a list of lists.
fn gvisor_commands(keys: &Keys) -> Result<Vec<Vec<String>>> {
    let Some(value) = &keys.gvisor_command else { return Ok(Vec::new()) };
    let commands = if value.items().iter().any(Value::is_list) {
        value.items().iter().map(command).collect::<Result<_>>()?
    } else {
        vec![command(value)?]
    };
    if keys.gvisor_socket.is_none() {
        return Err(value.fault(
            "the traces have nowhere to go; add gvisor_socket = \"/run/sidecar/gvisor.sock\"",
        ));
    }
    Ok(commands)
}

/// A program and its flags, as a list or as one string of words. No shell reads it.
fn command(value: &Value) -> Result<Vec<String>> {
    let mut words = value.items().iter().map(Value::text).collect::<Result<Vec<_>>>()?;
    if let [line] = words[..] {
        words = line.split_whitespace().collect();
    }
    if words.first().is_none_or(|program| program.is_empty() || program.starts_with('-')) {
        return Err(value.fault(
            "gvisor_command names no program; write it like [\"runsc\", \"--root=/run/docker/runtime-runc/moby\"]",
        ));
    }
    Ok(words.into_iter().map(String::from).collect())
}
