//! How each kind of sandbox behaves. Other modules ask this, and never what kind a sandbox is.

use std::path::Path;

use sidecar_core::model::{Description, EngineKind, Runtime};

/// What sets a kind of sandbox apart.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// Its workload runs on the host's kernel, where the probes can see, hold and cut it. Under a guest kernel they
    /// see only the runtime, to which no rule applies.
    pub shares_kernel: bool,
    /// An engine sets it up beside its siblings, and reports its folders and resolvers.
    pub has_engine: bool,
    /// Its engine may fill its `resolv.conf` and `hosts` at any time until its first program starts.
    pub fills_name_files: bool,
    /// Its engine reports its cgroup's path. Other containers are found by the id in their cgroup's name.
    pub reports_cgroup: bool,
    /// Its cgroup exists before it does, and may pass to its successor.
    pub borrows_cgroup: bool,
    /// Its cgroup stays when it is removed.
    pub leaves_cgroup: bool,
    /// On a hybrid host it runs outside the v2 tree, until its processes are gathered into a cgroup there.
    pub needs_gathering: bool,
    /// Its engine sends no event when it is paused.
    pub pauses_silently: bool,
    /// The runtime that pauses the workload inside itself, and leaves the cgroup thawed.
    pub paused_inside: Option<Runtime>,
    /// Why it cannot be watched at all.
    pub unwatchable: Option<&'static str>,
}

impl Traits {
    /// The traits of `sandbox`.
    pub fn of(sandbox: &Description) -> Self {
        let (engine, runtime) = (sandbox.engine, sandbox.runtime);
        let is_firecracker = engine == EngineKind::Firecracker;
        let is_whole_pod = sandbox.is_whole_pod();
        let unwatchable = if engine == EngineKind::Cri && runtime == Some(Runtime::Microvm) {
            Some("its pod is a virtual machine, so its work is not done in the container's cgroup")
        } else if is_whole_pod && sandbox.cgroup.is_none() {
            Some("its pod has no cgroup to itself; turn on the kubelet's cgroupsPerQOS")
        } else if is_firecracker && sandbox.cgroup.is_none() {
            Some(
                "it has no v2 cgroup to itself; start the jailer with --cgroup-version 2 and a --cgroup setting, and let the glob name that cgroup",
            )
        } else {
            None
        };
        Self {
            shares_kernel: runtime.is_none(),
            has_engine: engine != EngineKind::Cgroup,
            fills_name_files: runtime.is_none()
                && matches!(engine, EngineKind::Docker | EngineKind::Podman),
            reports_cgroup: is_firecracker || is_whole_pod,
            borrows_cgroup: is_whole_pod,
            leaves_cgroup: is_firecracker,
            needs_gathering: runtime == Some(Runtime::Gvisor),
            pauses_silently: is_firecracker,
            paused_inside: runtime,
            unwatchable,
        }
    }
}

/// The engine to assume for the cgroup at `path`, when none has claimed it.
pub fn likely_engine(path: &Path) -> EngineKind {
    crate::sandbox::container_id(path).map_or(EngineKind::Cgroup, |_| EngineKind::Docker)
}

/// Describes a container that ended before any engine reported it.
pub fn unreported(id: &str, name: &str, cgroup: &Path) -> Description {
    Description {
        engine: EngineKind::Docker,
        id: id.into(),
        name: name.into(),
        cgroup: Some(cgroup.into()),
        ..Description::default()
    }
}
