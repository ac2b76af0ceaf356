//! Converts a CRI runtime's container and pod statuses into a description and details.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sidecar_core::model::{Description, EngineKind, HealthChecks, Pod, Runtime};

use super::messages::{
    Container, ContainerAnswer, ContainerStatus, Image, Mount, Named, PodAnswer, Stored,
};
use crate::engine::names::{address, search_domains};
use crate::engine::{Bind, Details, NameFiles};

/// The runtime-specific JSON in a verbose status.
fn verbose(info: &BTreeMap<String, String>) -> Value {
    info.get("info").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// The cgroup that the kubelet has made for the pod `uid` alone. Under systemd its name has `_` for each `-`.
fn pod_cgroup(pod_info: &Value, uid: &str) -> Option<PathBuf> {
    let path = Path::new(pod_info["config"]["linux"]["cgroup_parent"].as_str()?);
    let name = path.file_name()?.to_str()?.replace('_', "-");
    (!uid.is_empty() && name.contains(uid)).then(|| path.into())
}

/// Part of what CRI will say of a container in containerd's store, unless that only holds a pod's namespaces.
pub fn unlisted(id: &str, stored: Stored) -> Option<(Container, ContainerAnswer)> {
    let spec: Value = serde_json::from_slice(&stored.spec?.value).ok()?;
    let note = |key: &str| {
        spec["annotations"][format!("io.kubernetes.cri.{key}")].as_str().map(String::from)
    };
    let listed = Container {
        id: id.into(),
        pod_sandbox_id: note("sandbox-id").filter(|pod| pod != id)?,
        metadata: note("container-name").map(|id| Named { id }),
        ..Container::default()
    };
    let info = json!({"runtimeType": stored.runtime.unwrap_or_default().id});
    let status =
        ContainerStatus { image: Some(Named { id: stored.image }), ..ContainerStatus::default() };
    Some((
        listed,
        ContainerAnswer { status: Some(status), info: [("info".into(), info.to_string())].into() },
    ))
}

/// Describes the container `listed`, or its whole pod under that container's name and image.
pub fn container(
    socket: &str,
    listed: &Container,
    container: ContainerAnswer,
    pod: PodAnswer,
    image: Option<Image>,
) -> (Description, Details) {
    let (info, pod_info) = (verbose(&container.info), verbose(&pod.info));
    let (status, pod) = (container.status.unwrap_or_default(), pod.status.unwrap_or_default());
    let metadata = pod.metadata.unwrap_or_default();
    let place = Pod {
        namespace: metadata.namespace,
        name: metadata.name,
        uid: metadata.uid,
        container: listed.metadata.clone().unwrap_or_default().id,
    };

    // The kubelet keeps a pod's own volumes, and its `hosts`, in a folder that is named for the pod.
    let own_folder = format!("/pods/{}/", place.uid);
    let bind = |mount: &Mount| Bind {
        destination: mount.container_path.clone(),
        source: mount.host_path.clone().into(),
        writable: !mount.readonly,
    };
    let binds = status.mounts.iter().filter(|mount| !mount.host_path.contains(&own_folder));
    let written = status.mounts.iter().filter(|mount| !mount.readonly);
    let network = pod.network.unwrap_or_default();
    let addresses = network.additional_ips.iter().map(|more| &more.id).chain([&network.ip]);
    let dns = |key: &str| {
        let values = pod_info["config"]["dns_config"][key].as_array().into_iter().flatten();
        values.filter_map(|value| value.as_str())
    };
    let mut names = NameFiles {
        resolvers: dns("servers").filter_map(address).collect(),
        search: search_domains(dns("searches")),
        hosts: Vec::new(),
    };
    let mut mounts = info["runtimeSpec"]["mounts"].as_array().into_iter().flatten();
    let file = mounts.find(|mount| mount["destination"] == "/etc/resolv.conf");
    if let Some(file) =
        file.and_then(|mount| mount["source"].as_str()).filter(|_| names.resolvers.is_empty())
    {
        names = NameFiles::from_resolv_conf(Path::new(file));
    }
    let mut details = Details {
        health_checks: HealthChecks::Unlisted,
        working_dir: info["runtimeSpec"]["process"]["cwd"].as_str().map(Into::into),
        binds: binds.map(bind).collect(),
        addresses: addresses.filter_map(|text| address(text)).collect(),
        names,
        disks: written.map(|mount| mount.host_path.clone().into()).collect(),
        ..Details::default()
    };
    let runtime_type = info["runtimeType"].as_str().unwrap_or_default();
    let pod_cgroup = pod_cgroup(&pod_info, &place.uid);
    let mut description = Description {
        engine: EngineKind::Cri,
        id: listed.id.clone(),
        name: format!("{}/{}/{}", place.namespace, place.name, place.container),
        image: status.image.unwrap_or_default().id,
        labels: pod.labels,
        cgroup: None,
        address: Some(socket.into()),
        runtime: Runtime::called(&pod.runtime_handler).or(Runtime::called(runtime_type)),
        pod: Some(place),
        ..Description::default()
    };
    if let Some(Image { id, repo_tags, repo_digests }) = image {
        let id = format!("sha256:{}", id.trim_start_matches("sha256:"));
        description.add_image_names(repo_tags.into_iter().chain(repo_digests).chain([id]));
    } else {
        let names = [status.image_ref, listed.image_ref.clone()];
        description.add_image_names(names.into_iter().filter(|name| name.contains("sha256:")));
    }
    if description.is_whole_pod() {
        (description.id, description.cgroup) = (listed.pod_sandbox_id.clone(), pod_cgroup);
        details.pid = pod_info["pid"].as_u64().and_then(|pid| pid.try_into().ok());
    }
    (description, details)
}
