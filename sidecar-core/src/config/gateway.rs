//! The `[profile.gateway]` and `[[profile.secret]]` tables.

use std::path::PathBuf;
use std::time::Duration;

use sidecar_scan::Options;

use super::{EndpointPattern, SecretSource};

crate::model::named! {
    /// What the gateway does with a request that holds a secret.
    #[derive(Default)]
    pub enum OnSecret {
        /// Overwrites the secret, and forwards the rest.
        #[default]
        Redact = "redact",
        /// Refuses the request.
        Block = "block",
        /// Forwards the request as it is.
        Report = "report",
    }
}

/// How a profile's traffic passes the gateway.
#[derive(Clone, Debug, PartialEq)]
pub struct GatewaySettings {
    /// The destinations whose requests are read.
    pub inspect: Vec<EndpointPattern>,
    /// PEM certificates to trust besides the public roots.
    pub upstream_ca: Option<PathBuf>,
    /// What is done with a request that holds a secret.
    pub on_secret: OnSecret,
    /// What requests are scanned for, besides the sandbox's own secrets.
    pub scan: Options,
    /// The variables of a sandbox's environment whose values are no secrets, whatever they look like.
    pub public_variables: Vec<String>,
    /// What is taken out of answers, besides the held secrets. With `keys`, the sandbox's own secrets are too.
    pub filter_answers: Options,
    /// The most bytes in a request's body.
    pub max_body: u64,
    /// How often hosts may be called. The first that matches a host applies.
    pub rates: Vec<RequestRate>,
    /// What models cost.
    pub prices: Vec<Price>,
}

/// How many requests one sandbox may send to each of some hosts.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestRate {
    /// The hosts. Each is counted by itself.
    pub hosts: Vec<EndpointPattern>,
    /// How many requests.
    pub requests: u32,
    /// In what time.
    pub per: Duration,
}

/// What a million tokens of a model cost, in any one currency.
#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    /// The model's name, in which `*` stands for any run of characters.
    pub model: String,
    /// Tokens sent.
    pub input: f64,
    /// Tokens sent that the provider read from its cache.
    pub cached_input: f64,
    /// Tokens received.
    pub output: f64,
}

/// A secret that the gateway holds in a sandbox's place.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldSecret {
    /// What the sandbox sends instead.
    pub placeholder: String,
    /// Where the real value is kept.
    pub source: SecretSource,
    /// The hosts that get the real value.
    pub hosts: Vec<EndpointPattern>,
}
