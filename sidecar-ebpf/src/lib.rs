//! sidecar's probes. They exist only for the BPF target: `cargo xtask ebpf` builds them.
