//! One captured connection: where it was meant to go, and what the names that its client gives entitle it to.

use std::sync::Arc;

use sidecar_core::config::Profile;
use sidecar_core::model::text::abridged;
use sidecar_core::model::{Enforcement, Event, Fault, GatewayEvent, Level, Observation, Subject};
use sidecar_core::policy;

use super::inspection::Inspection;
use super::messages::Dialled;
use super::refusal::Refusal;
use super::sandbox::Sandbox;

/// Dropping it tells the daemon that the connection is over, so whatever has yet to report on it holds it.
pub struct Connection {
    pub sandbox: Arc<Sandbox>,
    pub dialled: Dialled,
}

/// How far the gateway looks into traffic.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only its name is checked.
    Name,
    /// Its requests are read.
    Inspect,
}

impl Connection {
    pub fn new(sandbox: Arc<Sandbox>, dialled: Dialled) -> Self {
        Self { sandbox, dialled }
    }

    /// The settings in force now.
    pub fn inspection(&self) -> Arc<Inspection> {
        self.sandbox.state().scanners.inspection.clone()
    }

    /// False in a dry run.
    pub fn enforces(&self) -> bool {
        self.sandbox.state().terms.enforces
    }

    /// The path of the client's program, if it is known.
    pub fn program(&self) -> &str {
        self.dialled.process.as_ref().map_or("", |process| &process.exe)
    }

    /// The names of the address, and the empty one, which stands for the address itself.
    fn known_names(&self) -> impl Iterator<Item = &str> {
        self.dialled.names.iter().map(String::as_str).chain([""])
    }

    /// Whether any site at its address is inspected.
    pub fn may_be_inspected(&self) -> bool {
        let inspection = self.inspection();
        self.known_names().any(|name| inspection.inspects(&self.dialled.named(name)))
    }

    /// Whether it is inspected whatever the client calls it.
    pub fn is_inspected_by_address(&self) -> bool {
        self.inspection().inspects(&self.dialled.named(""))
    }

    /// Whether the sandbox got the address by looking up `name`.
    pub fn was_looked_up_as(&self, name: &str) -> bool {
        self.dialled.names.iter().any(|known| known == name)
    }

    /// How deep to look, if the client calls the server `name`.
    pub fn depth(&self, name: &str) -> Depth {
        let is_inspected = self.inspection().inspects(&self.dialled.named(name));
        if is_inspected { Depth::Inspect } else { Depth::Name }
    }

    /// Checks the `name` that the client gives, as the server's name in TLS or as its `Host`. It may be empty.
    pub fn check_name(&self, name: &str) -> Result<(), Refusal> {
        self.check_connect_rules(name)?;
        let agrees = self.was_looked_up_as(name)
            || self.is_inspected_by_address()
            || self.dialled.has_more_names && !name.is_empty();
        if agrees || self.depth(name) == Depth::Name && !self.may_be_inspected() {
            return Ok(());
        }
        let looked_up = self.dialled.names.last().map_or("another site", String::as_str);
        self.object(Fault::Name, name, disagreement(looked_up, name))
    }

    /// The kernel has evaluated the address under all of its names at once. This evaluates the one that is used.
    fn check_connect_rules(&self, name: &str) -> Result<(), Refusal> {
        let profile = &self.inspection().profile;
        let rules_for = |name: &str| policy::connect_rules(profile, &self.dialled.named(name));
        let mut fired = rules_for(name);
        // A rule that fires under every name has been reported by the kernel. A denial is here only if it was missed.
        let names =
            if self.dialled.names.is_empty() { &[String::new()][..] } else { &self.dialled.names };
        let is_new = |rule: &usize| names.iter().any(|known| !rules_for(known).contains(rule));
        fired.retain(|rule| is_new(rule) || profile.rules[*rule].deny && self.enforces());
        let subject = || Subject::Destination {
            endpoint: self.dialled.endpoint(name),
            names: vec![name.into()],
            peer: self.dialled.peer.clone(),
            peer_profile: self.dialled.peer_profile.clone(),
            is_tls_name: true,
        };
        if name.is_empty() && !fired.is_empty() {
            let site = self.dialled.endpoint(name).domain.unwrap_or_default();
            return self.object(Fault::Name, name, disagreement(&site, name));
        }
        self.conclude(profile, &fired, subject)
    }

    /// Reports the hits on the rules that `fired`, and refuses if one denies or is about to trip the breaker.
    pub fn conclude(
        &self,
        profile: &Profile,
        fired: &[usize],
        subject: impl FnOnce() -> Subject,
    ) -> Result<(), Refusal> {
        if fired.is_empty() {
            return Ok(());
        }
        let (enforces, tripping) = (self.enforces(), self.sandbox.state().terms.tripping);
        let stops = |&&index: &&usize| {
            let rule = &profile.rules[index];
            enforces && (rule.deny || rule.level == Level::Critical && tripping >> index & 1 == 1)
        };
        let stopping = fired.iter().find(stops).map(|&index| &profile.rules[index]);
        let hit = Observation::Hit {
            event: Event { process: self.dialled.process.clone(), subject: subject() },
            rules: fired.iter().map(|&index| profile.rules[index].name.clone()).collect(),
            enforcement: stopping.map_or(Enforcement::Reported, |_| Enforcement::Refused),
        };
        self.sandbox.report(hit, None);
        let Some(rule) = stopping else { return Ok(()) };
        let expected = rule.expected.as_ref().map(|phrase| format!(", and expects {phrase}"));
        let why =
            format!("the rule \"{}\" forbids this{}", rule.name, expected.unwrap_or_default());
        Err(Refusal::new(Fault::Rule, why))
    }

    /// An event of this connection, which was refused. `seen` follows the sandbox's name in the alert.
    pub fn event(&self, fault: Fault, name: &str, seen: String) -> GatewayEvent {
        let (endpoint, process) = (self.dialled.endpoint(name), self.dialled.process.clone());
        let enforcement = Enforcement::Refused;
        GatewayEvent { fault, endpoint, process, seen, enforcement, redacted: false, request: None }
    }

    pub fn report_event(&self, event: GatewayEvent) {
        self.sandbox.report(Observation::Gateway(Box::new(event)), None);
    }

    /// Reports something that was refused.
    pub fn report(&self, fault: Fault, name: &str, seen: String) {
        self.report_event(self.event(fault, name, seen));
    }

    /// Reports what a sandbox did, and refuses it unless this is a dry run.
    pub fn object(&self, fault: Fault, name: &str, seen: String) -> Result<(), Refusal> {
        let (refusal, enforces) =
            (Refusal::new(fault, format!("this sandbox {seen}")), self.enforces());
        let enforcement = if enforces { Enforcement::Refused } else { Enforcement::Reported };
        self.report_event(GatewayEvent { enforcement, ..self.event(fault, name, seen) });
        if enforces { Err(refusal) } else { Ok(()) }
    }

    /// What messages call the server.
    pub fn site(&self, name: &str) -> String {
        let address = || self.dialled.address.to_string();
        self.dialled.endpoint(name).domain.unwrap_or_else(address)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.sandbox.report_closed();
    }
}

/// What a client did that gave `name` to the address that it had for `site`.
fn disagreement(site: &str, name: &str) -> String {
    match name {
        "" => format!("connected to an address of {site}, and gave no Host or TLS name"),
        _ => format!("asked the address of {site} for {}", abridged(name, 100)),
    }
}
