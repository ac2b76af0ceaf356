//! A stored line, read back.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};
use sidecar_core::model::{Body, CommandRecord, Level, RequestRecord, SandboxRef};

/// A record of any kind, also of one that this version does not know.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Record {
    /// The record's number in the log, from 0.
    pub seq: u64,
    /// When it happened.
    pub time: Timestamp,
    /// Its kind.
    pub kind: String,
    /// The sandbox that it is about.
    #[serde(default)]
    pub sandbox: Option<SandboxRef>,
    /// Every other field but `v` and `prev`.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

impl Record {
    /// Reads a stored line, or gives `None` if it is not a record.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut record: Self = serde_json::from_slice(line).ok()?;
        record.fields.remove("v");
        record.fields.remove("prev");
        Some(record)
    }

    /// What it says, if this version knows its kind and shape.
    pub fn body(&self) -> Option<Body> {
        let mut fields = self.fields.clone();
        fields.insert("kind".into(), self.kind.clone().into());
        serde_json::from_value(fields.into()).ok()
    }

    /// The field `name`, if it is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name)?.as_str()
    }

    /// The id of the sandbox that it is about.
    pub fn sandbox_id(&self) -> Option<&str> {
        self.sandbox.as_ref().map(|sandbox| sandbox.id.as_str())
    }

    /// The command that it tells of, or that it blames if it is an alert.
    pub fn command(&self) -> Option<CommandRecord> {
        match self.kind.as_str() {
            "command" => CommandRecord::deserialize(&self.fields).ok(),
            "alert" => CommandRecord::deserialize(self.fields.get("command")?).ok(),
            _ => None,
        }
    }

    /// The request that it tells of.
    pub fn request(&self) -> Option<RequestRecord> {
        (self.kind == "request").then(|| RequestRecord::deserialize(&self.fields).ok())?
    }

    /// An alert's level.
    pub fn level(&self) -> Option<Level> {
        self.text("level")?.parse().ok()
    }
}
