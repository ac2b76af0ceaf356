//! Reads the `[[engine]]` and `[profile.executor]` tables.

use std::path::PathBuf;

use super::value::{Table, Value};
use super::{Result, Section, secret};
use crate::config::error::quoted;
use crate::config::{EngineSettings, Webhook, bounds, sink_url};
use crate::model::EngineKind::{Cri, Docker, Firecracker, Podman};

pub(super) const ENGINE: Section =
    Section { header: "[[engine]]", keys: &["kind", "socket", "cgroup"] };
const EXECUTOR: Section = Section {
    header: "[profile.executor]",
    keys: &["url", "secret_file", "secret_env", "ca_file"],
};
const KINDS: [&str; 5] = ["docker", "podman", "cri", "containerd", "firecracker"];

pub(super) fn engines(list: Value<'_>) -> Result<Vec<EngineSettings>> {
    let mut engines = Vec::new();
    for value in list.tables("engine")? {
        let (engine, most) = (engine(value)?, bounds::ENGINES);
        if engines.contains(&engine) {
            return Err(value.problem("this engine is named twice; remove one of the two"));
        } else if engines.len() == most {
            return Err(value.problem(format!(
                "the file passes the limit of {most} engines; share them between two daemons"
            )));
        }
        engines.push(engine);
    }
    Ok(engines)
}

fn engine(value: Value<'_>) -> Result<EngineSettings> {
    let table = value.table(&ENGINE)?;
    let name = table.choice("kind", &KINDS)?.ok_or_else(|| {
        value.problem(
            "this engine has no kind; add kind = \"docker\", \"podman\", \"cri\" or \"firecracker\"",
        )
    })?;
    // Of `KINDS`, only "containerd" is not a kind's own name.
    let kind = name.parse().unwrap_or(Cri);
    let usual = match kind {
        Podman => "/run/podman/podman.sock",
        Cri => "/run/containerd/containerd.sock",
        _ => "/srv/jailer/firecracker/*/root/run/firecracker.socket",
    };
    let place = match kind {
        Firecracker => table.read("socket", socket_glob)?,
        _ => table.read("socket", socket)?,
    };
    match (kind, place, table.get("cgroup")) {
        (Firecracker, None, Some(glob)) => Ok(EngineSettings::FirecrackerCgroups(glob.parse()?)),
        (Firecracker, Some(_), Some(glob)) => {
            Err(glob.problem("this engine has a socket and a cgroup; keep one of them"))
        }
        (_, _, Some(glob)) => Err(glob.problem(format!(
            "a {name} engine takes no cgroup; to narrow what is watched, use cgroups in a profile's match"
        ))),
        (Docker, place, None) => Ok(EngineSettings::Docker(place)),
        (_, None, None) => {
            Err(value.problem(format!("this engine has no socket; the usual one is socket = {usual:?}")))
        }
        (Podman, Some(place), None) => Ok(EngineSettings::Podman(place)),
        (Cri, Some(place), None) => Ok(EngineSettings::Cri(place)),
        (_, Some(place), None) => Ok(EngineSettings::FirecrackerSockets(place)),
    }
}

/// The full path of a Unix socket, with or without `unix://`.
pub(super) fn socket(value: Value<'_>) -> Result<PathBuf> {
    value.parse_with(|text| match text.trim_start_matches("unix://") {
        path if path.starts_with('/') => Ok(path.into()),
        _ => Err(format!("{} is no socket on this host; write its full path", quoted(text))),
    })
}

/// One command, or a list of lists.
pub(super) fn gvisor_command(value: Value<'_>, daemon: &Table<'_>) -> Result<Vec<Vec<String>>> {
    let items = value.items();
    let commands = if items.iter().any(|item| item.is_list()) { items } else { vec![value] };
    let commands = commands.into_iter().map(command).collect::<Result<_>>()?;
    daemon.get("gvisor_socket").map(|_| commands).ok_or_else(|| {
        value.problem(
            "the traces have nowhere to go; add gvisor_socket = \"/run/sidecar/gvisor.sock\"",
        )
    })
}

/// A program and its flags, as a list or as one string of words. No shell reads it.
fn command(value: Value<'_>) -> Result<Vec<String>> {
    let mut words = value.items().into_iter().map(Value::text).collect::<Result<Vec<_>>>()?;
    if let [line] = &words[..] {
        words = line.split_whitespace().map(Into::into).collect();
    }
    if words.first().is_none_or(|program| program.is_empty() || program.starts_with('-')) {
        return Err(value.problem(
            "gvisor_command names no program; write it like [\"runsc\", \"--root=/run/docker/runtime-runc/moby\"]",
        ));
    }
    Ok(words)
}

fn socket_glob(value: Value<'_>) -> Result<PathBuf> {
    let path = socket(value)?;
    for name in path.iter().map(|name| name.to_string_lossy()) {
        if name.contains("**") {
            return Err(value.problem("** cannot stand in a socket; write a * for each folder"));
        }
        globset::Glob::new(&name).map_err(|error| {
            value.problem(format!("{} is not a glob: {}", quoted(&name), error.kind()))
        })?;
    }
    Ok(path)
}

pub(super) fn executor(value: Value<'_>) -> Result<Webhook> {
    let table = value.table(&EXECUTOR)?;
    let url = table.read("url", |value| value.parse_with(sink_url))?;
    let url = url.ok_or_else(|| value.problem("this executor has no URL; add url"))?;
    if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err(value.problem("the URL holds a password; remove it, and check the signature"));
    }
    let secret = secret::source(&table, "secret")?.ok_or_else(|| {
        value.problem(
            "this executor is not signed, so anyone could forge it; add secret_file or secret_env",
        )
    })?;
    let ca_file = table.read("ca_file", Value::text)?.map(Into::into);
    Ok(Webhook { url: url.to_string(), secret, ca_file })
}
