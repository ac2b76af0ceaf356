//! Snapshots, `diff` and `undo`, through the daemon and a real engine. The store has tests of its own.

mod bounds;
mod refusals;
mod restoring;
mod rig;
mod runs;
