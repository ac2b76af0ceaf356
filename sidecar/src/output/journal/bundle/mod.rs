//! One sandbox's records, each with a proof that the signed log holds it.

mod check;
mod export;
mod proofs;

pub use check::{Checked, verify};
pub use export::Bundle;
use serde::{Deserialize, Serialize};
use sidecar_core::model::SandboxRef;

const FORMAT: &str = "sidecar-bundle";
const VERSION: u32 = 1;

/// A bundle's first line.
#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    v: u32,
    sandbox: SandboxRef,
    /// How many lines follow.
    records: u64,
    key: String,
    checkpoint: String,
    handovers: Vec<String>,
}

/// Each line after the first.
#[derive(Serialize, Deserialize)]
struct Proven {
    /// The stored line, as a string so that its bytes survive any JSON tool.
    record: String,
    proof: Vec<String>,
}
