//! The `[[sink]]` tables.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use http::Uri;

use crate::model::Level;

crate::model::named! {
    /// The protocol that a sink speaks.
    pub enum SinkKind {
        /// Alertmanager's API, version 2.
        Alertmanager = "alertmanager",
        /// One HTTP request for each notice.
        Webhook = "webhook",
        /// OpenTelemetry logs over HTTP.
        Otlp = "otlp",
    }
}

crate::model::named! {
    /// What a webhook's body looks like.
    pub enum WebhookFormat {
        /// The record and what it means, for a program.
        Json = "json",
        /// A chat message, for people.
        Slack = "slack",
    }
}

/// Where a secret is kept. It is read when it is needed, so a config never holds one.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    /// In this file.
    File(PathBuf),
    /// In this variable of the daemon's environment.
    Variable(String),
}

impl SecretSource {
    /// The file, if it is kept in one.
    pub fn file(&self) -> Option<&PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Its variable, if it is kept in one.
    pub fn variable(&self) -> Option<&str> {
        if let Self::Variable(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Variable(name) => write!(f, "the variable {name}"),
        }
    }
}

/// Where a sink listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SinkUrl {
    /// As the config gives it.
    Plain(Uri),
    /// Kept elsewhere, since knowing it is enough to post to it.
    Secret(SecretSource),
}

/// How the daemon authenticates to a sink.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SinkLogin {
    /// With a bearer token.
    Token(SecretSource),
    /// With a user's name and password.
    Basic(String, SecretSource),
}

/// One sink.
#[derive(Clone, Debug, PartialEq)]
pub struct SinkSettings {
    /// Names it in metrics, and names its cursor.
    pub name: String,
    /// Its protocol.
    pub kind: SinkKind,
    /// Where it listens.
    pub url: SinkUrl,
    /// The lowest alert level that is sent to the sink.
    pub level: Level,
    /// For a webhook, what the body looks like.
    pub format: WebhookFormat,
    /// PEM certificates to trust in place of the public roots.
    pub ca_file: Option<PathBuf>,
    /// What goes in the `Authorization` header.
    pub login: Option<SinkLogin>,
    /// More headers, such as a vendor's API key.
    pub headers: Option<SecretSource>,
    /// For a webhook, the keys that sign it.
    pub secret: Option<SecretSource>,
    /// Labels added to everything that is sent to the sink.
    pub labels: BTreeMap<String, String>,
    /// How long the repeats of a notice are gathered. Zero sends each by itself.
    pub group_for: Duration,
    /// How often a checkpoint is sent by itself.
    pub checkpoint_every: Option<Duration>,
}

impl SinkSettings {
    /// Whether the sink notifies people directly, as Alertmanager and Slack do.
    pub fn is_for_people(&self) -> bool {
        self.kind == SinkKind::Alertmanager || self.format == WebhookFormat::Slack
    }

    fn sources(&self) -> impl Iterator<Item = &SecretSource> {
        let url = if let SinkUrl::Secret(source) = &self.url { Some(source) } else { None };
        let login = self
            .login
            .as_ref()
            .map(|(SinkLogin::Token(source) | SinkLogin::Basic(_, source))| source);
        [url, login, self.headers.as_ref(), self.secret.as_ref()].into_iter().flatten()
    }

    /// The variables of the environment that hold its secrets.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.sources().filter_map(SecretSource::variable)
    }

    /// The files that hold its secrets and certificates.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.sources().filter_map(SecretSource::file).chain(&self.ca_file)
    }
}

/// Checks a sink's URL. The error never quotes it, since it may be a secret.
pub fn sink_url(text: &str) -> Result<Uri, String> {
    let uri: Option<Uri> = text.parse().ok();
    let is_whole = |uri: &Uri| {
        let after_host = uri.authority().zip(uri.host()).and_then(|(authority, host)| {
            Some(authority.as_str().rsplit_once(host).filter(|_| !host.is_empty())?.1.len())
        });
        matches!(uri.scheme_str(), Some("http" | "https"))
            && after_host.is_some_and(|length| length == 0 || uri.port_u16().is_some())
    };
    uri.filter(is_whole).ok_or_else(|| {
        "the URL cannot be used; write it like https://HOST:PORT/PATH or http://127.0.0.1:9093"
            .into()
    })
}
