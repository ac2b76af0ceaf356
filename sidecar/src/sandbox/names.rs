//! Recognises the cgroups of containers and pods by their names.

use std::path::Path;

const RUNTIME_PREFIXES: [&str; 5] = ["docker-", "libpod-", "cri-containerd-", "crio-", "nerdctl-"];

/// The id of the container that the cgroup at `path` is, or lies in. Of nested containers, the outermost.
pub fn container_id(path: &Path) -> Option<&str> {
    path.iter().filter_map(|name| name.to_str()).find_map(|name| {
        let name = name.strip_suffix(".scope").unwrap_or(name);
        // containerd under cgroupfs, when handed a systemd name, makes `SLICE:cri-containerd:ID`.
        let id = RUNTIME_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
        let id = id.or_else(|| Some(name.split_once(":cri-containerd:")?.1)).unwrap_or(name);
        (id.len() == 64 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')))
            .then_some(id)
    })
}

/// The cgroup that holds the container at `path` and its future siblings. Each pod has a parent of its own.
pub fn siblings_root(path: &Path) -> Option<&Path> {
    pods_root(path).or(path.parent()).filter(|root| root.parent().is_some())
}

/// The kubelet's cgroup for all its pods, if `path` lies in that.
pub fn pods_root(path: &Path) -> Option<&Path> {
    path.ancestors().find(|above| {
        let name = above.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.trim_end_matches(".slice").ends_with("kubepods")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_runtimes_name_for_a_container_gives_its_id() {
        let id = "0123456789abcdef".repeat(4);
        let of = |form: &str| container_id(Path::new(&form.replace("ID", &id))).map(str::to_owned);
        for form in [
            "/docker/ID",
            "/any/parent/ID/child",
            "/system.slice/docker-ID.scope",
            "/user.slice/user-1000.slice/user@1000.service/user.slice/docker-ID.scope",
            "/machine.slice/libpod-ID.scope/container",
            "/libpod_parent/libpod-ID",
            "/kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope",
            "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
            "/kubepods.slice/crio-ID.scope",
            &format!("/docker/ID/docker/{}", "f".repeat(64)),
        ] {
            assert_eq!(of(form).as_ref(), Some(&id), "{form}");
        }
        for form in [
            "/",
            "/docker",
            "/libpod-conmon-ID.scope",
            "/crio-conmon-ID.scope",
            "/ID0",
            "/x-ID.mount",
        ] {
            assert_eq!(of(form), None, "{form}");
        }
    }
}
