//! Converts the engine's events, listings and inspections into descriptions and details.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerInspectResponse as Inspected, ContainerSummary, ContainerSummaryStateEnum,
    EndpointSettings, MountPoint, SystemInfo, SystemInfoCgroupDriverEnum,
};
use sidecar_core::commands::line;
use sidecar_core::model::{Description, EngineKind, HealthChecks, RunState, Runtime, mask};

use crate::engine::names::{EMBEDDED_RESOLVER, address, search_domains};
use crate::engine::{Bind, Details, NameFiles};

/// The resolvers that the engine gives a container when none of the host's is reachable from it.
const LAST_RESORT_RESOLVERS: [Ipv4Addr; 2] = [Ipv4Addr::new(8, 8, 8, 8), Ipv4Addr::new(8, 8, 4, 4)];

/// What Podman adds to the attributes of every event.
const PODMANS_OWN: [&str; 2] = ["containerExitCode", "podId"];

/// Ids go into paths and URLs, so they are checked strictly.
pub fn is_id(id: &str) -> bool {
    fits_in_url(id, "")
}

/// Whether `name` holds only letters, digits and these `marks`, and has no `..` component.
pub fn fits_in_url(name: &str, marks: &str) -> bool {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    plain && (1..=512).contains(&name.len()) && name.split('/').all(|part| part != "..")
}

fn description(
    id: Option<&str>,
    name: Option<&str>,
    image: Option<&str>,
    labels: Option<&HashMap<String, String>>,
) -> Option<Description> {
    let id = id.filter(|id| is_id(id))?;
    Some(Description {
        engine: EngineKind::Docker,
        id: id.into(),
        name: name.map_or(&id[..id.len().min(12)], |name| name.trim_start_matches('/')).into(),
        image: image.unwrap_or_default().into(),
        labels: labels
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
        ..Description::default()
    })
}

/// An event's attributes are the container's labels, mixed with some of the event's own.
pub fn from_event(
    id: &str,
    action: &str,
    mut attributes: HashMap<String, String>,
) -> Option<Description> {
    let (name, image) = (attributes.remove("name"), attributes.remove("image"));
    let own: &[&str] = match action {
        "rename" => &["oldName"],
        "die" | "died" => &["exitCode", "execDuration"],
        _ => &[],
    };
    attributes
        .retain(|key, _| !own.contains(&key.as_str()) && !PODMANS_OWN.contains(&key.as_str()));
    description(Some(id), name.as_deref(), image.as_deref(), Some(&attributes))
}

pub fn from_listing(listed: &ContainerSummary) -> Option<(Description, RunState)> {
    // The other names, such as `/app/db`, are aliases from links.
    let name =
        listed.names.iter().flatten().find(|name| !name.trim_start_matches('/').contains('/'));
    let state = match listed.state {
        Some(ContainerSummaryStateEnum::PAUSED) => RunState::Paused,
        Some(ContainerSummaryStateEnum::RUNNING | ContainerSummaryStateEnum::STOPPING) => {
            RunState::Running
        }
        _ => RunState::Stopped,
    };
    let (id, image) = (listed.id.as_deref(), listed.image.as_deref());
    let mut description = description(id, name.map(String::as_str), image, listed.labels.as_ref())?;
    description.add_image_names(listed.image_id.as_deref().map(super::images::id));
    Some((description, state))
}

pub fn from_inspection(container: &Inspected) -> Option<Description> {
    let config = container.config.as_ref()?;
    description(
        container.id.as_deref(),
        container.name.as_deref(),
        config.image.as_deref(),
        config.labels.as_ref(),
    )
}

pub fn state(container: &Inspected) -> RunState {
    match &container.state {
        Some(state) if state.paused == Some(true) => RunState::Paused,
        Some(state) if state.running == Some(true) && state.restarting != Some(true) => {
            RunState::Running
        }
        _ => RunState::Stopped,
    }
}

/// The engine's own settings, as far as they bear on containers.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub root: Option<PathBuf>,
    systemd: bool,
    pub is_podman: bool,
    /// The runtimes whose guest kernel hides a workload from the probes, by the engine's names for them.
    pub guest_runtimes: HashMap<String, Runtime>,
}

impl Layout {
    pub fn of(info: &SystemInfo) -> Self {
        let root =
            info.docker_root_dir.as_ref().map(PathBuf::from).filter(|root| root.is_absolute());
        let systemd = info.cgroup_driver == Some(SystemInfoCgroupDriverEnum::SYSTEMD);
        let runtimes = info.runtimes.iter().flatten();
        let guest_runtimes = runtimes.filter_map(|(name, runtime)| {
            let by_path = runtime.path.as_deref().and_then(Runtime::called);
            Some((name.clone(), by_path.or(Runtime::called(name))?))
        });
        Self { root, systemd, is_podman: false, guest_runtimes: guest_runtimes.collect() }
    }

    /// Podman lists every runtime that it has heard of, so only its default and those that are installed count.
    pub fn under_podman(mut self, info: &SystemInfo) -> Self {
        let path = |name: &String| info.runtimes.as_ref()?.get(name)?.path.as_ref();
        self.guest_runtimes.retain(|name, _| {
            info.default_runtime.as_ref() == Some(name)
                || path(name).is_some_and(|path| Path::new(path).exists())
        });
        Self { is_podman: true, ..self }
    }

    pub fn runtime_called(&self, name: &str) -> Option<Runtime> {
        self.guest_runtimes.get(name).copied().or(Runtime::called(name))
    }

    /// The engine does not report its own `--cgroup-parent`, so this is a guess.
    pub fn default_parent(&self) -> PathBuf {
        let parent = match (self.is_podman, self.systemd) {
            (false, true) => "/system.slice",
            (false, false) => "/docker",
            (true, true) => "/machine.slice",
            (true, false) => "/libpod_parent",
        };
        parent.into()
    }

    fn parent(&self, asked: &str) -> PathBuf {
        let Some(slice) = asked.strip_suffix(".slice").filter(|_| self.systemd) else {
            return Path::new("/").join(asked);
        };
        // systemd keeps `a-b.slice` in `a.slice`.
        let ends = slice.match_indices('-').map(|(end, _)| end).chain([slice.len()]);
        ends.fold("/".into(), |path: PathBuf, end| path.join(format!("{}.slice", &slice[..end])))
    }
}

/// The container whose network this one shares.
pub fn network_owner(container: &Inspected) -> Option<&str> {
    let owner =
        container.host_config.as_ref()?.network_mode.as_ref()?.strip_prefix("container:")?;
    fits_in_url(owner, "_.-").then_some(owner)
}

/// `network` is the container itself, or its [`network_owner`].
pub fn details(container: &Inspected, network: &Inspected, layout: &Layout) -> Details {
    let host = container.host_config.as_ref();
    let given = |text: Option<&String>| text.filter(|text| !text.is_empty()).cloned();
    let binds = binds(container);
    let volumes = mounts(container, "volume")
        .filter(|mount| mount.rw != Some(false))
        .filter_map(|mount| given(mount.source.as_ref()))
        .map(PathBuf::from)
        .filter(|at| !layout.root.as_ref().is_some_and(|root| at.starts_with(root)));
    let written = binds.iter().filter(|bind| bind.writable).map(|bind| bind.source.clone());

    let addresses = networks(network).flat_map(|(_, on)| [&on.ip_address, &on.global_ipv6_address]);
    let mut addresses: Vec<IpAddr> = addresses.flatten().filter_map(|text| address(text)).collect();
    addresses.sort();

    // Podman has no embedded resolver, and only its files say which others it has chosen.
    let resolvers = if layout.is_podman { Vec::new() } else { resolvers(network) };
    let search = network.host_config.iter().filter_map(|host| host.dns_search.as_ref()).flatten();
    let mut names = NameFiles {
        resolvers,
        search: search_domains(search.map(String::as_str)),
        hosts: Vec::new(),
    };
    if let Some(own) =
        binds.iter().find(|bind| bind.destination == "/etc/resolv.conf" && !bind.writable)
    {
        names = NameFiles::from_resolv_conf(&own.source);
    }
    let extra = network.host_config.iter().filter_map(|host| host.extra_hosts.as_ref()).flatten();
    let hosts = extra.filter_map(|entry| {
        let (name, at) = entry.split_once([':', '='])?;
        Some((name.to_ascii_lowercase(), address(at)?))
    });
    Details {
        health_checks: health_check(container).map(HealthChecks::Line).unwrap_or_default(),
        working_dir: given(
            container.config.as_ref().and_then(|config| config.working_dir.as_ref()),
        ),
        addresses,
        names: NameFiles { hosts: hosts.collect(), ..names },
        network_owner: network.id.clone().filter(|_| network.id != container.id),
        runtime: given(host.and_then(|host| host.runtime.as_ref())),
        pid: container
            .state
            .as_ref()
            .and_then(|state| u32::try_from(state.pid?).ok())
            .filter(|&pid| pid != 0),
        disks: layout.root.iter().cloned().chain(written).chain(volumes).collect(),
        parent: given(host.and_then(|host| host.cgroup_parent.as_ref()))
            .map(|asked| layout.parent(&asked)),
        binds,
    }
}

/// The networks that a container has joined, by name.
pub fn networks(container: &Inspected) -> impl Iterator<Item = (&String, &EndpointSettings)> {
    container.network_settings.iter().filter_map(|settings| settings.networks.as_ref()).flatten()
}

pub fn mounts<'a>(container: &'a Inspected, kind: &'a str) -> impl Iterator<Item = &'a MountPoint> {
    container.mounts.iter().flatten().filter(move |mount| mount.typ.as_deref() == Some(kind))
}

pub fn binds(container: &Inspected) -> Vec<Bind> {
    let binds = mounts(container, "bind").filter_map(|mount| {
        let (destination, source) = (mount.destination.clone()?, mount.source.clone()?.into());
        Some(Bind { destination, source, writable: mount.rw != Some(false) })
    });
    let mut binds: Vec<Bind> = binds.collect();
    binds.sort_by(|a, b| a.destination.cmp(&b.destination));
    binds
}

fn resolvers(container: &Inspected) -> Vec<IpAddr> {
    let Some(host) = &container.host_config else { return Vec::new() };
    let mode = host.network_mode.as_deref().unwrap_or("default");
    let built_in = |name: &str| matches!(name, "" | "default" | "bridge" | "host" | "none");
    let asked = host.dns.iter().flatten().filter_map(|text| address(text));
    if !built_in(mode) || networks(container).any(|(name, _)| !built_in(name)) {
        return vec![EMBEDDED_RESOLVER.into()];
    }
    match (mode, asked.collect::<Vec<_>>()) {
        ("none", _) => Vec::new(),
        (_, asked) if !asked.is_empty() => asked,
        ("host", _) => NameFiles::of_host().resolvers,
        _ => inherited(|file| NameFiles::from_resolv_conf(Path::new(file)).resolvers),
    }
}

/// The host's resolvers that a container on the default bridge can reach.
fn inherited(read: impl Fn(&str) -> Vec<IpAddr>) -> Vec<IpAddr> {
    let mut servers = read("/etc/resolv.conf");
    if servers == [Ipv4Addr::new(127, 0, 0, 53)] {
        servers = read("/run/systemd/resolve/resolv.conf");
    }
    servers.retain(|server| !server.is_loopback());
    if !servers.iter().any(IpAddr::is_ipv4) {
        servers.extend(LAST_RESORT_RESOLVERS.map(IpAddr::from));
    }
    servers
}

/// The line of a container's health check, as its `command` record will have it.
fn health_check(container: &Inspected) -> Option<String> {
    let config = container.config.as_ref()?;
    let (form, words) = config.healthcheck.as_ref()?.test.as_ref()?.split_first()?;
    let mut argv = match form.as_str() {
        "CMD" => Vec::new(),
        "CMD-SHELL" => config.shell.clone().unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()]),
        _ => return None,
    };
    argv.extend_from_slice(words);
    mask::arguments(&mut argv);
    Some(line::as_typed(&argv))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_resolver_on_the_host_gives_way_to_the_servers_behind_it() {
        let host = |stub: &'static str| {
            inherited(|file| {
                vec![address(if file == "/etc/resolv.conf" { stub } else { "192.0.2.1" }).unwrap()]
            })
        };
        assert_eq!(host("127.0.0.53"), [address("192.0.2.1").unwrap()]);
        assert_eq!(host("192.0.2.2"), [address("192.0.2.2").unwrap()]);
        assert_eq!(host("127.0.0.1"), LAST_RESORT_RESOLVERS);
    }

    #[test]
    fn a_slice_lies_in_the_slices_that_its_name_begins_with() {
        let systemd = Layout { systemd: true, ..Layout::default() };
        assert_eq!(systemd.parent("ai-agents.slice"), Path::new("/ai.slice/ai-agents.slice"));
        assert_eq!(Layout::default().parent("agents"), Path::new("/agents"));
    }
}
