//! The harness of the end-to-end tests.
//!
//! A test makes an [`Engine`] or a [`TestCgroup`], starts a [`Daemon`] on it, runs [`workload`]
//! inside, and waits for records or metrics. Helpers panic when they fail. All that they make is
//! removed when they are dropped, or when the test process dies. They need root.

pub mod bpf;
mod cgroup;
mod daemon;
mod engine;
pub mod gateway;
mod go;
mod host;
mod http;
mod process;
mod programs;
mod scratch;
mod sys;
mod wait;

pub use cgroup::{TestCgroup, cgroup_root};
pub use daemon::{Daemon, Metrics, Sample, contains};
pub use engine::{Container, Engine, Fault, FaultProxy, PacketCounter, Plan};
pub use go::go_program;
pub use host::PrivateHost;
pub use http::Response;
pub use process::{Output, Process, Run};
pub use programs::{in_guest, installed, sidecar, workload, workload32};
pub use scratch::Scratch;
pub use sys::terminal;
pub use wait::{accept, free_port, wait_for, wait_timeout, wait_until, wait_within};
