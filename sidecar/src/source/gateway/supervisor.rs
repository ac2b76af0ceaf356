//! Keeps a gateway running.

use std::time::Duration;

use sidecar_core::model::Moment;

use super::link::{Link, Orders};
use crate::gateway::messages::{Order, Report};
use crate::gateway::settings::Settings;

/// The least time between two starts.
const RESTART_EVERY: Duration = Duration::from_secs(1);
/// After how many ticks with no report a gateway counts as down, and is killed. A daemon that was itself held up has
/// had no ticks, and so blames nobody.
const SILENT_TICKS: (u32, u32) = (30, 100);

#[derive(Default)]
pub struct Supervisor {
    /// `None` until a profile has had a gateway.
    settings: Option<Settings>,
    link: Option<Link>,
    starts: u64,
    started: Option<Moment>,
    has_answered: bool,
    silent_ticks: u32,
    /// Why the last one stopped.
    failure: Option<String>,
}

impl Supervisor {
    pub fn configure(&mut self, settings: Settings) {
        self.orders().inspect(|orders| orders.send(Order::Configure(settings.clone())));
        self.settings = Some(settings);
    }

    /// Ends the gateway, and forgets its secrets.
    pub fn stop(&mut self) {
        *self = Self { starts: self.starts, ..Self::default() };
    }

    pub fn is_wanted(&self) -> bool {
        self.settings.is_some()
    }

    /// The way to the gateway, if its process runs.
    pub fn orders(&self) -> Option<&Orders> {
        self.link.as_ref().map(|link| &link.orders)
    }

    pub fn restarts(&self) -> u64 {
        self.starts.saturating_sub(1)
    }

    /// Starts a gateway if one is due, and says whether it did.
    pub fn start_if_due(&mut self, now: Moment) -> bool {
        let is_due =
            self.link.is_none() && self.started.is_none_or(|it| now.since(it) >= RESTART_EVERY);
        let Some(settings) = self.settings.as_ref().filter(|_| is_due) else { return false };
        (self.started, self.has_answered, self.silent_ticks) = (Some(now), false, 0);
        self.starts += 1;
        match Link::start(self.starts) {
            Ok(link) => self.link.insert(link).orders.send(Order::Configure(settings.clone())),
            Err(error) => self.failure = Some(format!("it cannot be started: {error}")),
        }
        self.link.is_some()
    }

    /// Waits until there may be reports.
    pub async fn readable(&self) {
        match &self.link {
            Some(link) => link.readable().await,
            None => std::future::pending().await,
        }
    }

    /// The reports that have come, or why the gateway has just been lost.
    pub fn read(&mut self) -> Result<Vec<Report>, String> {
        let Some(link) = &mut self.link else { return Ok(Vec::new()) };
        let mut reports = match link.read() {
            Ok(reports) if reports.is_empty() && self.silent_ticks > SILENT_TICKS.1 => {
                return Err(self.lose("it stopped answering".into()));
            }
            Ok(reports) => reports,
            Err(why) => return Err(self.lose(why.into())),
        };
        if let Some(Report::Failed(why)) = reports.pop_if(|it| matches!(it, Report::Failed(_))) {
            return Err(self.lose(why));
        }
        if !reports.is_empty() {
            (self.has_answered, self.silent_ticks) = (true, 0);
        }
        Ok(reports)
    }

    fn lose(&mut self, why: String) -> String {
        self.link = None;
        self.failure.insert(why).clone()
    }

    pub fn tick(&mut self) {
        self.silent_ticks = self.silent_ticks.saturating_add(1);
    }

    /// Why a gateway that is wanted does not serve.
    pub fn problem(&self) -> Option<String> {
        let why = match (&self.link, &self.failure) {
            _ if !self.is_wanted() => return None,
            (Some(_), _) if self.silent_ticks > SILENT_TICKS.0 => "it does not answer",
            (Some(_), _) if self.has_answered => return None,
            (_, Some(failure)) => failure,
            (_, None) => return Some("the gateway is starting".into()),
        };
        Some(format!("the gateway is down, so inspected hosts are refused: {why}"))
    }
}
