//! The store's own files.

pub mod claims;
pub mod journal;
pub mod layout;
pub mod manifest;
pub mod pack_reader;
pub mod pack_writer;
pub mod sections;
pub mod stops;
