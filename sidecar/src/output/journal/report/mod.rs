//! One self-contained HTML page on an incident.

mod changes;
mod chart;
mod commands;
mod escape;
mod events;
mod incident;
mod page;
mod processes;
mod repeats;
mod spend;
mod summary;
mod table;

use std::path::Path;

use super::error::Error;
use super::read::Subject;
use super::verify::{Outside, Verdict, verify_against};

/// A finished page.
pub struct Report {
    /// The page. It has no scripts, and loads nothing.
    pub html: String,
    /// The verdict on the log that the page was made from. The page shows it too.
    pub verdict: Verdict,
}

impl Report {
    /// Verifies the log, and reports on the subject's last trip.
    pub fn new(state_dir: &Path, subject: &Subject, outside: &Outside) -> Result<Self, Error> {
        let mut incident = incident::Incident::gather(state_dir, subject)?;
        let verification = verify_against(state_dir, outside)?;
        incident.pruned_before = subject.pruned_before(state_dir, verification.pruned)?;
        let changes = || changes::ChangesSection::new(state_dir, &subject.sandbox.id);
        let changes = incident.has_snapshot.then(changes);
        Ok(Self {
            html: page::Page::new(subject, &incident, changes, &verification).to_string(),
            verdict: verification.verdict,
        })
    }
}
