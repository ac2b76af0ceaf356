//! The tamper-evident log: writing, sealing, verifying and querying it.
