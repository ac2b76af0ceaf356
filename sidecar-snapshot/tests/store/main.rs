//! Tests of the snapshot store, on real filesystems. They need root.

mod bounds;
mod corruption;
mod crashes;
mod disks;
mod fixture;
mod later;
mod observe;
mod property;
mod pruning;
mod random;
mod sharing;
mod undoing;
mod world;
