//! The `[log]` table.

use serde::Deserialize;

/// How the journal is kept.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {}
