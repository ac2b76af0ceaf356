//! Finds secrets and personal data in text and in streams, and overwrites them.

mod options;

pub use options::{Options, Personal};
