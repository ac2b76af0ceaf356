//! Where observations come from. Each source yields events and samples, and declares what it can see and deny.
//!
//! `docs/internals/extending.md` shows how to add one.

mod all;
mod api;
mod cgroup;
mod gateway;
mod probes;
mod recording;

pub use all::Sources;
pub use api::{Discovered, Source, SourceEvent, SourceSetup, Update};
pub use gateway::Gateway;
pub use recording::Recording;

/// Declares the module of each source that needs nothing but the [`Source`] trait, and lists its `open` function.
macro_rules! sources {
    ($($name:ident,)+) => {
        $(pub(crate) mod $name;)+
        const OTHERS: &[api::Open] = &[$($name::open),+];
    };
}

sources! {
    gvisor,
    interfaces,
}
