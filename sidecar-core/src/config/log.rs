//! The `[log]` table.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::units::{Size, Span};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// How the journal is kept.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, remote = "Self")]
pub struct LogSettings {
    /// The oldest segments are pruned once the log is larger than this.
    pub max_size: Size,
    /// A segment is pruned once its newest record is older than this.
    pub max_age: Span,
    /// A segment is closed at this size. By default a 64th of `max_size`.
    pub segment_size: Option<Size>,
    /// A segment that holds records is closed at this age. By default a day, or with an archive an hour.
    pub segment_age: Option<Span>,
    /// How often new records are sealed. An idle log is sealed anew every sixth time.
    pub checkpoint_every: Span,
    /// The bytes that one sandbox's events may add to the log in a day. By default an eighth of `max_size`.
    pub sandbox_budget: Option<Size>,
    /// Disk space held back for alerts and responses.
    pub reserve: Size,
    /// The signing key is replaced at this age.
    pub rotate_key_after: Option<Span>,
    /// Who may read the state folder. By default, root and `group`.
    pub readers: Option<Readers>,
    /// The group that may read the state folder. By default `sidecar`, if the host has it.
    pub group: Option<Group>,
    /// Where closed segments and checkpoints are copied to.
    pub archive: Option<ArchiveSettings>,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            max_size: Size(1 << 30),
            max_age: Span(Duration::from_secs(90 * DAY)),
            segment_size: None,
            segment_age: None,
            checkpoint_every: Span(Duration::from_secs(10)),
            sandbox_budget: None,
            reserve: Size(4 << 20),
            rotate_key_after: None,
            readers: None,
            group: None,
            archive: None,
        }
    }
}

impl<'de> Deserialize<'de> for LogSettings {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let settings = Self::deserialize(from)?;
        settings.check().map(|()| settings).map_err(serde::de::Error::custom)
    }
}

impl LogSettings {
    /// The age at which a segment is closed. Segments are pruned whole, so this is kept well below `max_age`.
    pub fn segment_lifetime(&self) -> Duration {
        let usual = Duration::from_secs(if self.archive.is_some() { HOUR } else { DAY });
        self.segment_age.map_or(usual, |age| age.0).min(self.max_age.0 / 4)
    }

    /// The most that the log takes of its disk.
    pub fn room(&self) -> u64 {
        self.max_size.0.saturating_add(self.reserve.0)
    }

    /// The size at which a segment is closed.
    pub fn segment_bytes(&self) -> u64 {
        self.segment_size.map_or(self.max_size.0 / 64, |size| size.0)
    }

    /// The bytes that one sandbox's events may add to the log in a day.
    pub fn budget_bytes(&self) -> u64 {
        self.sandbox_budget.map_or(self.max_size.0 / 8, |size| size.0)
    }

    /// Finds values that cannot work, and says which key to change.
    pub fn check(&self) -> Result<(), String> {
        let spans = [
            ("max_age", Some(self.max_age)),
            ("segment_age", self.segment_age),
            ("checkpoint_every", Some(self.checkpoint_every)),
            ("rotate_key_after", self.rotate_key_after),
            ("archive.every", self.archive.as_ref().map(|archive| archive.every)),
            ("archive.lock_for", self.archive.as_ref().and_then(|archive| archive.lock_for)),
        ];
        let sensible = Duration::from_millis(10)..=Duration::from_secs(36_500 * DAY);
        for (key, span) in spans {
            if span.is_some_and(|span| !sensible.contains(&span.0)) {
                return Err(format!("log.{key} must lie between 10ms and 100 years"));
            }
        }
        if self.segment_bytes() < 1024 {
            let (key, least) = self.segment_size.map_or(("max_size", 64), |_| ("segment_size", 1));
            return Err(format!("log.{key} must be at least {least}KiB"));
        }
        if self.segment_bytes() > self.max_size.0 / 2 {
            return Err("log.segment_size must be at most half of log.max_size".into());
        }
        if self.group.is_some() && self.readers.is_some_and(|readers| readers != Readers::Group) {
            return Err("log.group has no effect with this log.readers; remove one of them".into());
        }
        self.archive.as_ref().map_or(Ok(()), ArchiveSettings::check)
    }
}

/// Who may read the state folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readers {
    /// Every user of the host.
    Everyone,
    /// The members of `group`, or without that key, of the group that `log/` has been given.
    Group,
    /// Only the user that the daemon runs as.
    Owner,
}

/// A group of the host's users.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Group {
    /// By its name in `/etc/group`.
    Name(String),
    /// By its id, which also serves in a container and for a group from a directory service.
    Id(u32),
}

impl<'de> Deserialize<'de> for Group {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Number(u32),
            Text(String),
        }
        let is_name = |text: &str| {
            text.starts_with(|c: char| c != '-')
                && !text.contains(|c: char| c == ':' || c == ',' || c.is_control())
        };
        let group = match Written::deserialize(from) {
            Ok(Written::Number(id)) => Some(Self::Id(id)),
            Ok(Written::Text(text)) if is_name(&text) => {
                Some(text.parse().map_or(Self::Name(text), Self::Id))
            }
            _ => None,
        };
        // To chown, the highest id means "leave it as it is".
        group.filter(|group| *group != Self::Id(u32::MAX)).ok_or_else(|| {
            serde::de::Error::custom(
                "log.group must be one group's name or id, such as \"responders\"",
            )
        })
    }
}

/// The `[log.archive]` table: an S3-compatible store.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArchiveSettings {
    /// The bucket, and any prefix within it: `https://s3.eu-west-1.amazonaws.com/BUCKET/PREFIX`.
    pub url: String,
    /// The region that requests are signed for.
    #[serde(default = "ArchiveSettings::default_region")]
    pub region: String,
    /// A file in the AWS credentials format. Without it, the `AWS_*` variables are used.
    pub credentials_file: Option<PathBuf>,
    /// PEM certificates to trust in place of the public roots.
    pub ca_file: Option<PathBuf>,
    /// How often the newest checkpoint is copied, and the longest wait after a failure.
    #[serde(default = "ArchiveSettings::default_every")]
    pub every: Span,
    /// How long Object Lock keeps each object.
    pub lock_for: Option<Span>,
    /// Whether anyone can lift that lock.
    #[serde(default)]
    pub lock_mode: LockMode,
}

impl ArchiveSettings {
    fn default_region() -> String {
        "us-east-1".into()
    }

    fn default_every() -> Span {
        Span(Duration::from_secs(60))
    }

    fn check(&self) -> Result<(), String> {
        let rest = self.url.strip_prefix("https://").or(self.url.strip_prefix("http://"));
        let plain = |c: char| c.is_ascii_alphanumeric() || "-._~/".contains(c);
        match rest.map(|rest| rest.split_once('/').unwrap_or((rest, ""))) {
            Some((host, path))
                if !host.is_empty() && !host.contains('@') && path.chars().all(plain) =>
            {
                Ok(())
            }
            _ => Err(
                "log.archive.url must read like https://HOST/BUCKET/PREFIX, with only letters, \
                digits and -._~ in the bucket and the prefix"
                    .into(),
            ),
        }
    }
}

/// Object Lock's two modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockMode {
    /// A user with the right to bypass the lock can delete the object.
    #[default]
    Governance,
    /// Nobody can delete the object until the lock expires.
    Compliance,
}
