//! Finds out whether sidecar works on this host, by trying each part for real.

pub(super) mod command;
mod gateway;
mod host;
mod setup;
mod subject;
mod trial;

use std::path::Path;

use serde::Serialize;
use sidecar_core::config::Config;
use sidecar_core::model::Enforcement;
use sidecar_core::policy::Rulebook;
pub use subject::act;

use crate::cli::control;
use crate::kernel::Tier;

sidecar_core::model::named! {
    /// How a check ended.
    pub enum CheckResult {
        /// It works.
        Ok = "ok",
        /// It works, with a limit worth knowing of.
        Note = "note",
        /// It does not work.
        Failed = "failed",
        /// It could not be tried, since an earlier check failed.
        Untried = "untried",
    }
}

/// One thing that was tried.
#[derive(Debug, Serialize)]
pub struct Check {
    /// The check's one-word name.
    pub name: &'static str,
    /// The result.
    pub verdict: CheckResult,
    /// What was found.
    pub detail: String,
    /// How to fix it.
    pub fix: Option<String>,
}

/// The results of all the checks.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// The tier that the probes loaded on.
    pub tier: Option<Tier>,
    /// The config's denials that this host can only answer by killing, as `PROFILE/RULE`.
    pub answered_by_killing: Vec<String>,
    /// The checks, in order.
    pub checks: Vec<Check>,
}

impl Check {
    fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, verdict: CheckResult::Ok, detail: detail.into(), fix: None }
    }

    /// Like every error of ours, `text` says what happened and, after a semicolon, what to do.
    fn of(verdict: CheckResult, name: &'static str, text: impl ToString) -> Self {
        let text = text.to_string();
        let (detail, fix) =
            text.split_once("; ").map_or((&*text, None), |(what, fix)| (what, Some(fix)));
        Self { name, verdict, detail: detail.into(), fix: fix.map(String::from) }
    }

    fn note(name: &'static str, text: impl ToString) -> Self {
        Self::of(CheckResult::Note, name, text)
    }

    fn failed(name: &'static str, text: impl ToString) -> Self {
        Self::of(CheckResult::Failed, name, text)
    }
}

/// Runs every check. With no `config_file`, it checks the config of the daemon on `state_dir`, if one runs.
pub async fn examine(state_dir: &Path, config_file: Option<&Path>) -> anyhow::Result<Report> {
    let running = control::status(state_dir);
    // A daemon in a container names a file that is not here.
    let its_file = running.as_ref().ok().and_then(|status| status.config.as_deref());
    let config_file = config_file.or(its_file.filter(|file| file.exists()));
    let rulebook = config_file
        .map_or_else(|| Ok(Config::default()), Config::load)
        .and_then(|config| Rulebook::new(config, Default::default()));

    let mut report = Report::default();
    let (kernel, (cgroups, hierarchy)) = (host::kernel(), host::cgroups());
    let hierarchy = hierarchy.filter(|_| kernel.verdict != CheckResult::Failed);
    report.checks.extend([kernel, cgroups]);
    report.checks.extend(hierarchy.is_some().then(host::capabilities));
    report.checks.extend(setup::config(&rulebook));
    let config = rulebook.map(|rulebook| rulebook.config).unwrap_or_default();
    report.checks.push(setup::state_folder(state_dir, &config));
    report.checks.extend(setup::engines(&config, hierarchy.as_ref(), running.as_ref().ok()).await);
    report.checks.extend(setup::daemon(state_dir, &running, &config));
    report.checks.extend(gateway::checks(state_dir, &config));

    report.checks.extend(hierarchy.is_some().then(|| host::pins(running.as_ref().ok())));
    match hierarchy {
        Some(hierarchy) => trial::run(hierarchy, config.daemon.tier, &mut report).await?,
        None => report.checks.push(Check::of(
            CheckResult::Untried,
            "probes",
            "they need the kernel and the cgroups",
        )),
    }
    report.note_killing(&config);
    Ok(report)
}

impl Report {
    fn note_killing(&mut self, config: &Config) {
        for profile in config.profiles.iter().filter(|_| self.tier.is_some()) {
            let rules = profile.rules.iter();
            let killing = rules
                .filter(|rule| Tier::enforcement(self.tier, rule) == Some(Enforcement::Killed));
            self.answered_by_killing
                .extend(killing.map(|rule| format!("{}/{}", profile.name, rule.name)));
        }
        if !self.answered_by_killing.is_empty() {
            let rules = self.answered_by_killing.join(", ");
            self.checks.push(Check::note(
                "rules",
                format!("these denials kill the process here: {rules}"),
            ));
        }
    }
}
