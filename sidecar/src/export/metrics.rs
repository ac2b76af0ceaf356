//! The daemon's Prometheus metrics.

use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TextEncoder};

use crate::daemon::Status;
use crate::model::{Body, Entry};

/// The counters that outlive sandboxes. Clones share them.
#[derive(Clone)]
pub struct Metrics {
    alerts: IntCounterVec,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl Metrics {
    /// Counters at zero.
    pub fn new() -> Self {
        let alerts = IntCounterVec::new(
            Opts::new("sidecar_alerts_total", "Alerts raised."),
            &["profile", "level"],
        );
        Self { alerts: alerts.expect("the name and labels are valid") }
    }

    /// Counts a record on its way to the journal.
    pub fn count(&self, entry: &Entry) {
        if let (Body::Alert(alert), Some(sandbox)) = (&entry.body, &entry.sandbox) {
            self.alerts.with_label_values(&[sandbox.profile.as_str(), alert.level.name()]).inc();
        }
    }

    /// The text of a scrape.
    pub fn render(&self, status: &Status) -> String {
        let render = || {
            let registry = Registry::new();
            let ready = GaugeVec::new(
                Opts::new("sidecar_ready", "1 if a sandbox started now is watched."),
                &[],
            )?;
            ready.with_label_values::<&str>(&[]).set(status.ready.into());
            registry.register(Box::new(ready))?;
            registry.register(Box::new(self.alerts.clone()))?;
            TextEncoder::new().encode_to_string(&registry.gather())
        };
        render().unwrap_or_default()
    }
}
