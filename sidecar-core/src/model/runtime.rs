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
        let name = name.rsplit('/').next()?;
        let words = [
            ("runsc", Self::Gvisor),
            ("gvisor", Self::Gvisor),
            ("kata", Self::Microvm),
            ("firecracker", Self::Microvm),
        ];
        words.into_iter().find(|(word, _)| name.contains(word)).map(|(_, runtime)| runtime)
    }
}

/// What the detectors must allow for under a runtime. The default is a workload on the host's own kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RuntimeProperties {
    /// The most cores that the runtime uses by itself, while its workload is idle.
    pub idle_cores: f64,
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
                // With systrap, its default platform, an idle gVisor uses some 6% of a core.
                idle_cores: 0.1,
                has_background_traffic: true,
                baseline_prefix: "gvisor/",
            },
            Some(Runtime::Microvm) | None => Self::default(),
        }
    }
}
