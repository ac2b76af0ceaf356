//! Turns what the gateway refused, changed or found into findings.

use crate::detect::detector::{Context, Detector};
use crate::detect::input::Input;
use crate::model::{Enforcer, Evidence, Fault, Finding, GatewayEvent, Level};
use crate::wording;

#[derive(Default)]
pub struct GatewayFaults;

impl Detector for GatewayFaults {
    fn observe(&mut self, input: Input<'_>, _: &mut Context<'_>) -> Vec<Finding> {
        let Input::Gateway(event) = input else { return Vec::new() };
        Vec::from_iter(finding(event))
    }
}

fn finding(event: &GatewayEvent) -> Option<Finding> {
    let expected = match event.fault {
        // These come as a hit on the rule, and as the limit's own finding.
        Fault::Rule | Fault::Tokens | Fault::Cost => return None,
        Fault::Secret => {
            "expected no secret or private data in its traffic (keep keys out of the sandbox with [[profile.secret]], \
             and replace any that got out; name a variable that is no secret under `public_variables`)"
        }
        Fault::Name => {
            "expected the name that was looked up, the TLS name and the Host header to agree (have the client \
             connect by the site's own name)"
        }
        Fault::Rate => {
            "expected it to keep to the host's rate (have the client wait for Retry-After, or raise `requests` under \
             [[profile.gateway.rate]])"
        }
        Fault::Untrusted => {
            "expected it to trust sidecar's CA (mount the file that `sidecar gateway ca` prints, and point the client \
             at it: `sidecar gateway flags` prints the flags for `docker run`)"
        }
        Fault::Upstream => {
            "expected a server that answers, with a certificate that verifies (check the server, or name a private CA \
             in `upstream_ca`)"
        }
        Fault::Input => {
            "expected timely, well-formed TLS and HTTP within the gateway's bounds (raise `max_body` for a larger body, \
             or take a host that speaks no HTTP out of `inspect`)"
        }
    };
    let level = if event.fault == Fault::Rate { Level::Info } else { Level::Warning };
    let program = event.process.as_ref().map(wording::with_program).unwrap_or_default();
    let (name, seen) = (format!("gateway.{}", event.fault), format!("{}{program}", event.seen));
    Some(Finding {
        evidence: Evidence {
            process: event.process.clone(),
            request: event.request.as_ref().map(|line| line.abridged()),
            endpoint: Some(event.endpoint.clone()),
            enforcement: Some(event.enforcement),
            enforcer: if event.redacted { Enforcer::Redaction } else { Enforcer::Gateway },
            ..Evidence::default()
        },
        ..Finding::new(level, name.as_str(), seen, expected)
    })
}
