//! When a sandbox's `resolv.conf` and `hosts` are read: after its engine has filled them, and before its workload can.
//!
//! Podman and newer versions of Docker fill them after the runtime has made the container, so the one moment that is
//! right for every engine is the start of the first program.

use sidecar_common::slot::Counter;
use sidecar_core::model::{CgroupId, Moment};

use crate::engine::NameFiles;
use crate::registry::{Containers, Origin, Registry, Sandbox};

/// Reads the files as a watch begins, and notes whether they must be read again.
pub fn read_first(sandbox: &mut Sandbox, containers: &Containers) {
    let (files, may_be_early) =
        (containers.name_files(&sandbox.description, None), sandbox.traits().fills_name_files);
    let has_begun = sandbox.slot.total(Counter::Execs) > 0;
    let (is_believed, is_last) = match sandbox.origin {
        // The event of a first program that has begun is yet to be read.
        Origin::Created => (!may_be_early || !has_begun, false),
        Origin::Found => (true, files != NameFiles::default()),
        Origin::Inherited { .. } => {
            (sandbox.is_held_at_start(), has_begun || !sandbox.is_held_at_start())
        }
    };
    if is_believed {
        sandbox.name_files.update(files);
    }
    sandbox.awaits_name_files = may_be_early && !is_last;
}

/// Reads the files for the last time, if the program that `began` is the first of the sandbox `id`. Says whether it was.
pub fn read_last(registry: &mut Registry, id: CgroupId, began: Moment) -> bool {
    let Some(sandbox) = registry.get(id).filter(|it| it.awaits_name_files) else { return false };
    let began = (!sandbox.is_held_at_start()).then_some(began);
    let files = registry.containers().name_files(&sandbox.description, began);
    if let Some(sandbox) = registry.get_mut(id) {
        sandbox.name_files.update(files);
        sandbox.awaits_name_files = false;
    }
    true
}
