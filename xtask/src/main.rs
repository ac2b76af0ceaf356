//! Builds, tests and benchmarks sidecar.

fn main() {}
