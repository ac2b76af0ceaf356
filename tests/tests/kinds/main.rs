//! Every kind of sandbox, through one conformance test and then what is its own.

mod conformance;
mod docker;
mod faults;
mod firecracker;
mod gvisor;
mod kubernetes;
mod podman;
mod processes;
mod session;
mod webhook;
