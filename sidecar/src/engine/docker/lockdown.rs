//! Asks the engine how a container is locked down.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::models::{ContainerInspectResponse as Inspected, HostConfig};
use sidecar_core::model::{Description, RunState};

use super::client::Client;
use super::{Docker, describe, discovery};
use crate::engine::lockdown::{Lockdown, Network};
use crate::engine::{Bind, Error, within};

const TIME_TO_ANSWER: Duration = Duration::from_secs(15);

impl Docker {
    /// Every container, stopped ones too.
    pub async fn list(&self) -> Result<Vec<(Description, RunState)>, Error> {
        let client = self.client().await?;
        let mut listing = discovery::list(&client, HashSet::new()).await?;
        let images = discovery::list_images(&client).await;
        for (container, _) in &mut listing {
            let names = images.iter().find(|names| names.last() == container.image_id());
            container.add_image_names(names.iter().flat_map(|names| names.to_vec()));
        }
        Ok(listing)
    }

    /// Whether the engine filters the syscalls of a container that names no seccomp profile.
    pub async fn filters_syscalls(&self) -> Result<bool, Error> {
        let info = within(TIME_TO_ANSWER, async { self.client().await?.info().await }).await?;
        let filters = |option: &String| {
            option.starts_with("name=seccomp") && !option.ends_with("=unconfined")
        };
        Ok(info.security_options.iter().flatten().any(filters))
    }

    /// How a container is locked down, or `None` if it is gone. `filtered` is [`Self::filters_syscalls`].
    pub async fn lockdown(&self, id: &str, filtered: bool) -> Result<Option<Lockdown>, Error> {
        within(TIME_TO_ANSWER, async {
            let client = self.client().await?;
            let container = match client.inspect(id).await {
                Err(Error::Refused { status: 404, .. }) => return Ok(None),
                answer => answer?,
            };
            let mut binds = describe::binds(&container);
            binds.extend(binds_in_disguise(&client, &container).await);
            Ok(Some(Lockdown {
                network: network(&client, &container).await,
                binds,
                engine_socket: client.socket().map(Path::to_owned),
                ..settings(&container.host_config.unwrap_or_default(), filtered)
            }))
        })
        .await
    }
}

fn settings(host: &HostConfig, filtered: bool) -> Lockdown {
    let set = |limit: Option<i64>| limit.is_some_and(|limit| limit > 0);
    let capabilities = |list: &Option<Vec<String>>| -> Vec<String> {
        list.iter()
            .flatten()
            .map(|name| name.to_ascii_uppercase().trim_start_matches("CAP_").into())
            .collect()
    };
    let privileged = host.privileged == Some(true);
    let mut options =
        host.security_opt.iter().flatten().filter_map(|option| option.split_once(['=', ':']));
    let profile = options.rfind(|(key, _)| *key == "seccomp").map(|(_, profile)| profile);
    let shared = [("pid", &host.pid_mode), ("ipc", &host.ipc_mode), ("uts", &host.uts_mode)];
    let shared = shared.into_iter().filter(|(_, mode)| mode.as_deref() == Some("host"));
    Lockdown {
        memory_limit: set(host.memory),
        cpu_limit: set(host.nano_cpus) || set(host.cpu_quota),
        pid_limit: set(host.pids_limit),
        read_only_root: host.readonly_rootfs == Some(true),
        seccomp: profile.map_or(filtered && !privileged, |profile| profile != "unconfined"),
        drops_capabilities: !privileged
            && capabilities(&host.cap_drop).iter().any(|name| name == "ALL"),
        added_capabilities: capabilities(&host.cap_add),
        privileged,
        host_namespaces: shared.map(|(name, _)| name).collect(),
        ..Lockdown::default()
    }
}

async fn network(client: &Client, container: &Inspected) -> Network {
    let owner = match describe::network_owner(container) {
        Some(name) => match client.inspect(name).await {
            Ok(owner) => Some(owner),
            Err(_) => return Network::Open(vec![format!("container:{name}")]),
        },
        None => None,
    };
    let is_internal = async |id| {
        client.api.inspect_network(id, None).await.is_ok_and(|it| it.internal == Some(true))
    };
    let mut open = Vec::new();
    for (name, joined) in describe::networks(owner.as_ref().unwrap_or(container)) {
        let id = joined.network_id.as_ref().filter(|id| !id.is_empty()).unwrap_or(name);
        if name == "host" {
            return Network::Host;
        } else if name != "none" && !is_internal(id).await {
            open.push(name.clone());
        }
    }
    open.sort();
    if open.is_empty() { Network::Isolated } else { Network::Open(open) }
}

/// The `local` driver makes a volume of any host folder when it is given `o=bind`.
async fn binds_in_disguise(client: &Client, container: &Inspected) -> Vec<Bind> {
    let mut binds = Vec::new();
    for mount in describe::mounts(container, "volume") {
        if let Some((name, destination)) = mount.name.as_ref().zip(mount.destination.clone())
            && let Ok(volume) = client.api.inspect_volume(name).await
            && volume
                .options
                .get("o")
                .is_some_and(|flags| flags.split(',').any(|flag| flag.ends_with("bind")))
            && let Some(source) = volume.options.get("device").map(PathBuf::from)
        {
            binds.push(Bind { destination, source, writable: mount.rw != Some(false) });
        }
    }
    binds
}
