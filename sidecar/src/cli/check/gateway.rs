//! What `sidecar check` says of a profile's gateway. It opens no secret, and only tells where each is kept.

use serde_json::{Value, json};
use sidecar_core::config::{EndpointPattern, HeldSecret, Profile, RequestRate};
use sidecar_core::model::text;
use sidecar_scan::Options;

/// A line for each thing that the gateway does for `profile`.
pub fn lines(profile: &Profile) -> Vec<String> {
    let Some(gateway) = &profile.gateway else { return Vec::new() };
    let list = |hosts: &[EndpointPattern]| written(hosts).join(", ");
    let mut lines = Vec::new();
    if gateway.inspect.is_empty() {
        lines.push("Gateway: checks TLS names, and inspects no host".into());
    } else {
        lines.push(format!("Gateway: inspects {}", list(&gateway.inspect)));
        lines.push(format!(
            "Scans: requests of up to {} for {}; on_secret = {}",
            text::bytes(gateway.max_body as f64),
            kinds(&gateway.scan).join(", "),
            gateway.on_secret
        ));
    }
    let filters = kinds(&gateway.filter_answers);
    lines.extend((!filters.is_empty()).then(|| format!("Filters: {}", filters.join(", "))));
    lines.extend(gateway.upstream_ca.iter().map(|file| format!("Upstream CA: {}", file.display())));
    lines.extend(gateway.rates.iter().map(|RequestRate { hosts, requests, per }| {
        format!("Rate: {requests} in {} to each of {}", text::span(*per), list(hosts))
    }));
    let models: Vec<_> = gateway.prices.iter().map(|price| price.model.as_str()).collect();
    lines.extend((!models.is_empty()).then(|| format!("Prices: {}", models.join(", "))));
    lines.extend(profile.secrets.iter().map(|HeldSecret { placeholder, source, hosts }| {
        format!("Secret: {placeholder}, from {source}, for {}", list(hosts))
    }));
    lines
}

/// The gateway's settings, or null.
pub fn settings(profile: &Profile) -> Value {
    let rate = |it: &RequestRate| json!({ "hosts": written(&it.hosts), "requests": it.requests, "per": it.per.as_secs_f64() });
    profile.gateway.as_ref().map_or(Value::Null, |gateway| {
        json!({
            "inspect": written(&gateway.inspect),
            "upstream_ca": gateway.upstream_ca,
            "on_secret": gateway.on_secret,
            "scan": kinds(&gateway.scan),
            "filter_answers": kinds(&gateway.filter_answers),
            "max_body": gateway.max_body,
            "rates": gateway.rates.iter().map(rate).collect::<Vec<_>>(),
            "priced_models": gateway.prices.iter().map(|price| &price.model).collect::<Vec<_>>(),
        })
    })
}

/// Each secret's placeholder, source and hosts.
pub fn secrets(profile: &Profile) -> Value {
    let secret = |HeldSecret { placeholder, source, hosts }: &HeldSecret| {
        let (file, env) = (source.file(), source.variable());
        json!({ "placeholder": placeholder, "file": file, "env": env, "hosts": written(hosts) })
    };
    profile.secrets.iter().map(secret).collect()
}

fn written(hosts: &[EndpointPattern]) -> Vec<String> {
    hosts.iter().map(ToString::to_string).collect()
}

fn kinds(options: &Options) -> Vec<String> {
    let switches = [
        (options.keys, "secrets"),
        (options.stack_traces, "stack_traces"),
        (options.internal_addresses, "internal_addresses"),
    ];
    let built_in = switches.into_iter().filter(|&(on, _)| on).map(|(_, name)| name.to_owned());
    let personal = options.personal.iter().map(|kind| format!("{kind:?}").to_lowercase());
    built_in.chain(personal).chain(options.patterns.iter().map(|(name, _)| name.clone())).collect()
}
