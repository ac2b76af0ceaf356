//! The cgroup layer and the engines, against the real kernel and a private Docker engine.

mod actions;
mod audit;
mod cgroups;
mod discovery;
mod fresh;
mod sampler;
mod throwaway;

use std::time::Duration;

use sidecar::sandbox::{Cgroup, Hierarchy};
use sidecar_tests::{Container, Engine};

const MIB: u64 = 1 << 20;

fn hierarchy() -> Hierarchy {
    Hierarchy::find().unwrap()
}

fn cgroup_of(engine: &Engine, container: &Container) -> Cgroup {
    hierarchy().open(format!("{}/{}", engine.cgroup_parent("containers"), container.id)).unwrap()
}

/// Waits for a condition while the runtime's other tasks go on.
async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    assert!(
        tokio::time::timeout(Duration::from_secs(60), polling).await.is_ok(),
        "waited in vain for {what}"
    );
}
