//! The scanners for one sandbox's traffic.

use std::sync::Arc;

use sidecar_scan::{Known, Scanner};

use super::inspection::Inspection;

/// A profile's settings, and scanners that also know one sandbox's secrets. A request keeps those that it began with.
pub struct Scanners {
    pub inspection: Arc<Inspection>,
    /// For requests.
    pub requests: Scanner,
    /// For the answers of hosts that get no held secret.
    pub answers: Scanner,
    /// For those of hosts that do. Only these know the real values: a host that could time what is held back of its
    /// answers could guess one byte by byte.
    pub answers_with_held: Scanner,
}

impl Scanners {
    pub fn new(inspection: Arc<Inspection>, environment: &[Known]) -> Self {
        let is_placeholder = |known: &Known| {
            let holds = |text: &str| memchr::memmem::find(&known.value, text.as_bytes()).is_some();
            inspection.secrets().any(|(held, _)| holds(&held.placeholder))
        };
        let is_public = |known: &Known| {
            let mut public = inspection.settings.public_variables.iter();
            public.any(|name| Some(name.as_str()) == sidecar_scan::variable_of(&known.kind))
        };
        let own = environment.iter().filter(|it| !is_placeholder(it) && !is_public(it));
        let own: Vec<_> = own.cloned().collect();
        let mut hidden =
            if inspection.settings.filter_answers.keys { own.clone() } else { Vec::new() };
        let answers = Scanner::new(inspection.answer_rules.clone(), &hidden);
        let held = |(_, value): (_, &str)| Known { kind: "held".into(), value: value.into() };
        hidden.extend(inspection.secrets().map(held));
        Self {
            requests: Scanner::new(inspection.request_rules.clone(), &own),
            answers,
            answers_with_held: Scanner::new(inspection.answer_rules.clone(), &hidden),
            inspection,
        }
    }
}
