//! What the gateway sees: requests, what they spend, and what goes wrong with them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Endpoint, Enforcement, Process, Protocol};

/// What a request asks for, and of whom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Its method.
    pub method: String,
    /// The host that it names, in lower case. That may be an address.
    pub domain: String,
    /// The address that it was sent to.
    pub address: IpAddr,
    /// The port.
    pub port: u16,
    /// Its path as it was sent, without the query. Secrets in it are masked before it leaves the gateway.
    pub path: String,
    /// The name of the sandbox that has the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// That sandbox's profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_profile: Option<String>,
}

impl Request {
    /// Where it was sent.
    pub fn endpoint(&self) -> Endpoint {
        let Self { address, port, .. } = *self;
        Endpoint { address, port, protocol: Protocol::Tcp, domain: Some(self.domain.clone()) }
    }

    /// Its method and path.
    pub fn line(&self) -> RequestLine {
        RequestLine { method: self.method.clone(), path: self.path.clone() }
    }
}

/// What an alert tells of a request, besides where it went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestLine {
    /// Its method.
    pub method: String,
    /// Its path, without the query, and with secrets masked.
    pub path: String,
}

impl RequestLine {
    /// The same, short enough to keep with an alert.
    pub fn abridged(&self) -> Self {
        let cut = |text, most| super::text::abridged(text, most).into_owned();
        Self { method: cut(&self.method, 32), path: cut(&self.path, 1024) }
    }
}

/// How often each kind of secret or data was found.
pub type Kinds = BTreeMap<String, u64>;

/// One call through the gateway, once it is over. It holds no header, query or body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestRecord {
    /// What was asked.
    #[serde(flatten)]
    pub request: Request,
    /// The answer's status, unless the client left before there was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The bytes of the request's body, or of the WebSocket messages sent.
    pub bytes_out: u64,
    /// The same, received.
    pub bytes_in: u64,
    /// Seconds from the request's head to the answer's end.
    pub duration: f64,
    /// The process that opened the connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// The number of that process's command. The pipeline fills it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<u64>,
    /// What the request held.
    #[serde(default, skip_serializing_if = "Kinds::is_empty")]
    pub found: Kinds,
    /// What of that was overwritten.
    #[serde(default, skip_serializing_if = "Kinds::is_empty")]
    pub redacted: Kinds,
    /// What was taken out of the answer.
    #[serde(default, skip_serializing_if = "Kinds::is_empty")]
    pub filtered: Kinds,
    /// The placeholders whose real values were put in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placeholders: Vec<String>,
    /// Why the gateway gave the answer itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<Fault>,
    /// Whether either side left before the answer's end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aborted: bool,
    /// For a call to a model, what it used.
    #[serde(flatten)]
    pub usage: Option<ModelUsage>,
    /// A keyed hash of the method, host, path, query and body, which tells when a request is sent again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<u32>,
}

impl RequestRecord {
    /// The record of a call that has got no further than its head.
    pub fn unanswered(request: Request, process: Option<Process>) -> Self {
        Self {
            request,
            status: None,
            bytes_out: 0,
            bytes_in: 0,
            duration: 0.0,
            process,
            command: None,
            found: Kinds::new(),
            redacted: Kinds::new(),
            filtered: Kinds::new(),
            placeholders: Vec::new(),
            refused: None,
            aborted: true,
            usage: None,
            fingerprint: None,
        }
    }
}

/// What one call to a model used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelUsage {
    /// The model, as the answer or else the request names it.
    pub model: String,
    /// Tokens sent, cached ones among them.
    pub tokens_in: u64,
    /// Tokens received, reasoning among them.
    pub tokens_out: u64,
    /// How many of those sent were read from the provider's cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_cached: Option<u64>,
    /// What it cost, if the profile has prices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Whether the answer did not give all of this, so that some is an estimate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

/// What calls to models have used, or may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    /// Tokens, in and out.
    pub tokens: u64,
    /// Their cost.
    pub cost: f64,
}

impl From<&ModelUsage> for Spend {
    fn from(usage: &ModelUsage) -> Self {
        let tokens = usage.tokens_in.saturating_add(usage.tokens_out);
        Self { tokens, cost: usage.cost.unwrap_or(0.0) }
    }
}

impl std::ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), cost: self.cost + other.cost }
    }
}

impl Spend {
    /// The larger tokens and the larger cost.
    pub fn max(self, other: Self) -> Self {
        Self { tokens: self.tokens.max(other.tokens), cost: self.cost.max(other.cost) }
    }
}

/// The spend at which the gateway refuses a sandbox's calls to models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpendCeiling {
    /// In tokens.
    pub tokens: Option<u64>,
    /// In cost.
    pub cost: Option<f64>,
    /// What the sandbox is known to have spent, from which a gateway that has just started counts on.
    #[serde(default)]
    pub spent: Spend,
}

impl SpendCeiling {
    /// The limit that `spend` uses up, if any.
    pub fn reached_by(&self, spend: Spend) -> Option<Fault> {
        if self.tokens.is_some_and(|ceiling| spend.tokens >= ceiling) {
            return Some(Fault::Tokens);
        }
        self.cost.is_some_and(|ceiling| spend.cost >= ceiling).then_some(Fault::Cost)
    }
}

super::named! {
    /// Why the gateway refused or changed something.
    pub enum Fault {
        /// A rule denies it.
        Rule = "rule",
        /// It held a secret.
        Secret = "secret",
        /// The name that was looked up, the TLS name and the `Host` header do not agree.
        Name = "name",
        /// Its host's rate of requests is used up.
        Rate = "rate",
        /// The `tokens` limit is used up.
        Tokens = "tokens",
        /// The `cost` limit is used up.
        Cost = "cost",
        /// The client does not trust the gateway's certificate authority.
        Untrusted = "untrusted",
        /// The server cannot be reached, verified or read.
        Upstream = "upstream",
        /// The client's TLS or HTTP is broken or too slow, or passes a bound.
        Input = "input",
    }
}

/// Something in a sandbox's traffic that is worth an alert. Hits on rules are reported as the probes' are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewayEvent {
    /// What kind of thing it is.
    pub fault: Fault,
    /// The far end.
    pub endpoint: Endpoint,
    /// The process that opened the connection.
    pub process: Option<Process>,
    /// What the sandbox did, as a phrase that follows its name. It is the same for equal events.
    pub seen: String,
    /// Whether the gateway refused it. A secret that was redacted counts as refused.
    pub enforcement: Enforcement,
    /// Whether only what was found was overwritten, and the rest went on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redacted: bool,
    /// The request, if it got as far as one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<RequestLine>,
}
