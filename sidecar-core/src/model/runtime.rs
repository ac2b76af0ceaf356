//! The runtimes that give a workload a guest kernel, and how each changes what is measured.

super::named! {
    /// A runtime that gives a workload a guest kernel, which hides its events from the probes.
    pub enum Runtime {
        /// gVisor.
        Gvisor = "gvisor",
        /// A virtual machine.
        Microvm = "microvm",
    }
}

impl Runtime {
    /// Recognises a runtime from an engine's name for it, or from the path of its binary.
    pub fn called(name: &str) -> Option<Self> {
        let name = super::text::base_name(name);
        let words = [
            ("runsc", Self::Gvisor),
            ("gvisor", Self::Gvisor),
            ("kata", Self::Microvm),
            ("firecracker", Self::Microvm),
        ];
        words.into_iter().find(|(word, _)| name.contains(word)).map(|(_, runtime)| runtime)
    }
}

/// What must be allowed for under a runtime. The default is a workload on the host's own kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RuntimeProperties {
    /// The most cores that the runtime uses by itself, while its workload is idle.
    pub idle_cores: f64,
    /// The most cores that it uses while it has paused its workload by itself, with the cgroup still thawed.
    pub paused_cores: f64,
    /// Whether bytes are counted at its interfaces, which also carry the network's background traffic.
    pub has_background_traffic: bool,
    /// Goes before the image in a baseline's key, which is stored. An image that uses other amounts of memory, tasks
    /// and CPU under this runtime needs another baseline there.
    pub baseline_prefix: &'static str,
}

impl RuntimeProperties {
    /// The properties of `runtime`.
    pub fn of(runtime: Option<Runtime>) -> Self {
        match runtime {
            Some(Runtime::Gvisor) => Self {
                // With systrap, its default platform, gVisor uses some 6% of a core even when idle or paused.
                idle_cores: 0.1,
                paused_cores: 0.25,
                has_background_traffic: true,
                baseline_prefix: "gvisor/",
            },
            Some(Runtime::Microvm) => Self { paused_cores: 0.01, ..Self::default() },
            None => Self::default(),
        }
    }
}
