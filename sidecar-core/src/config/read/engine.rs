//! Reads the `[[engine]]` tables.

use std::path::PathBuf;

use serde::Deserialize;

use super::context::Result;
use super::scalar::Word;
use super::table::{Section, Table, Tables};
use super::value::Value;
use crate::config::EngineSettings;
use crate::config::bounds::ENGINES;
use crate::config::error::quoted;

pub type List = Tables<Keys, ENGINES>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    kind: Option<Word<Kind>>,
    socket: Option<Value>,
    cgroup: Option<Value>,
}

impl Section for Keys {
    const HEADER: &str = "[[engine]]";
}

crate::model::named! {
    pub enum Kind {
        Docker = "docker",
        Podman = "podman",
        Cri = "cri",
        Containerd = "containerd",
        Firecracker = "firecracker",
    }
}

pub fn engines(list: &List) -> Result<Vec<EngineSettings>> {
    let too_many =
        format!("the file passes the limit of {ENGINES} engines; share them between two daemons");
    let mut engines = Vec::new();
    for table in list.all(too_many)? {
        let engine = engine(table)?;
        if engines.contains(&engine) {
            return Err(table.fault("this engine is named twice; remove one of the two"));
        }
        engines.push(engine);
    }
    Ok(engines)
}

fn engine(table: &Table<Keys>) -> Result<EngineSettings> {
    let Some(Word(kind)) = table.kind else {
        return Err(table.fault(
            "this engine has no kind; add kind = \"docker\", \"podman\", \"cri\" or \"firecracker\"",
        ));
    };
    let read = if kind == Kind::Firecracker { socket_glob } else { socket };
    let path = table.socket.as_ref().map(read).transpose()?;
    if let Some(glob) = &table.cgroup {
        return match (kind, path) {
            (Kind::Firecracker, None) => glob.parse(str::parse).map(EngineSettings::FirecrackerCgroups),
            (Kind::Firecracker, Some(_)) => {
                Err(glob.fault("this engine has a socket and a cgroup; keep one of them"))
            }
            _ => Err(glob.fault(format!(
                "a {kind} engine takes no cgroup; to narrow what is watched, use cgroups in a profile's match"
            ))),
        };
    }
    let missing = |usual: &str| {
        table.fault(format!("this engine has no socket; the usual one is socket = {usual:?}"))
    };
    match kind {
        Kind::Docker => Ok(EngineSettings::Docker(path)),
        Kind::Podman => {
            path.map(EngineSettings::Podman).ok_or_else(|| missing("/run/podman/podman.sock"))
        }
        Kind::Cri | Kind::Containerd => {
            path.map(EngineSettings::Cri).ok_or_else(|| missing("/run/containerd/containerd.sock"))
        }
        Kind::Firecracker => path
            .map(EngineSettings::FirecrackerSockets)
            .ok_or_else(|| missing("/srv/jailer/firecracker/*/root/run/firecracker.socket")),
    }
}

/// The full path of a Unix socket, with or without `unix://`.
pub fn socket(value: &Value) -> Result<PathBuf> {
    value.parse(|text| match text.trim_start_matches("unix://") {
        path if path.starts_with('/') => Ok(path.into()),
        _ => Err(format!("{} is no socket on this host; write its full path", quoted(text))),
    })
}

fn socket_glob(value: &Value) -> Result<PathBuf> {
    let path = socket(value)?;
    for name in path.iter().map(|name| name.to_string_lossy()) {
        if name.contains("**") {
            return Err(value.fault("** cannot stand in a socket; write a * for each folder"));
        }
        globset::Glob::new(&name).map_err(|error| {
            value.fault(format!("{} is not a glob: {}", quoted(&name), error.kind()))
        })?;
    }
    Ok(path)
}
