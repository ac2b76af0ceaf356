//! The limits on what calls to models spend, which the gateway enforces between samples.

use std::collections::BTreeMap;

use super::measure::Total;
use super::status::{Breach, LimitStatus};
use super::totals::Totals;
use crate::config::{Limit, Limits};
use crate::model::{Fault, RequestRecord, Spend, SpendCeiling, text};

/// The most models that are remembered for an alert. The least used makes room.
const MAX_MODELS: usize = 16;
/// The ticks in which a refusal may still be for the ceiling before, as just after a resume.
const STALE_TICKS: u8 = 2;

/// What a limit on spend keeps besides its total.
#[derive(Debug, Default)]
struct Account {
    /// What each model has used of the allowance.
    models: BTreeMap<String, f64>,
    /// Whether the gateway has refused a call since the last tick.
    has_refusal: bool,
    /// The ceiling at the last tick, and for how many ticks it has stood.
    ceiling: (f64, u8),
    /// Whether the gateway has enforced that ceiling.
    is_enforced: bool,
}

impl Account {
    fn add(&mut self, model: &str, amount: f64) {
        if self.models.len() == MAX_MODELS && !self.models.contains_key(model) {
            let least = self.models.iter().min_by(|one, other| one.1.total_cmp(other.1));
            let least = least.map(|(model, _)| model.clone()).unwrap_or_default();
            self.models.remove(&least);
        }
        *self.models.entry(model.to_owned()).or_default() += amount;
    }

    /// Takes the last tick's refusals. The gateway's count stands, since some of its records may have been lost.
    fn take_refusals(&mut self, total: &mut Total, max: f64) {
        let ceiling = total.ceiling(max);
        if ceiling != self.ceiling.0 {
            (self.ceiling, self.is_enforced) = ((ceiling, 0), false);
        }
        let is_current = self.ceiling.1 >= STALE_TICKS || total.sum() >= ceiling;
        if std::mem::take(&mut self.has_refusal) && is_current {
            total.add((ceiling - total.sum()).max(0.0));
            self.is_enforced = true;
        }
        self.ceiling.1 = self.ceiling.1.saturating_add(1);
    }

    fn blame(&self) -> Option<String> {
        let (model, _) = self.models.iter().max_by(|one, other| one.1.total_cmp(other.1))?;
        let lead = if self.models.len() > 1 { ", most of all" } else { "" };
        Some(format!("{lead} on {}", text::printable(model)))
    }
}

#[derive(Debug, Default)]
pub struct Spending(BTreeMap<Limit, Account>);

impl Spending {
    /// Counts a call at once, since one may end while its sandbox is paused and yields no ticks.
    pub fn note(&mut self, request: &RequestRecord, totals: &mut Totals) {
        match request.refused {
            Some(Fault::Tokens) => self.account(Limit::Tokens).has_refusal = true,
            Some(Fault::Cost) => self.account(Limit::Cost).has_refusal = true,
            _ => {}
        }
        let Some(usage) = &request.usage else { return };
        let Spend { tokens, cost } = usage.into();
        for (limit, amount) in [(Limit::Tokens, tokens as f64), (Limit::Cost, cost)] {
            if amount > 0.0 {
                totals[limit].add(amount);
                self.account(limit).add(&usage.model, amount);
            }
        }
    }

    pub fn check(&mut self, limit: Limit, max: f64, totals: &mut Totals) -> LimitStatus {
        let account = self.account(limit);
        account.take_refusals(&mut totals[limit], max);
        let mut breach = match totals.check(limit, max) {
            LimitStatus::Past(breach) => breach,
            _ if account.is_enforced => Breach::of_limit(limit, max, max),
            within => return within,
        };
        breach.seen.extend(account.blame());
        if account.is_enforced {
            breach.seen += ", and its next call was refused";
        }
        LimitStatus::Past(breach)
    }

    pub fn renew(&mut self, limit: Limit, totals: &mut Totals) {
        totals[limit].renew();
        self.0.remove(&limit);
    }

    fn account(&mut self, limit: Limit) -> &mut Account {
        self.0.entry(limit).or_default()
    }
}

/// Where the gateway is to refuse calls.
pub fn ceiling(limits: &Limits, totals: &Totals) -> SpendCeiling {
    let (tokens, cost) = (&totals[Limit::Tokens], &totals[Limit::Cost]);
    SpendCeiling {
        tokens: limits.tokens.map(|max| tokens.ceiling(max as f64) as u64),
        cost: limits.cost.map(|max| cost.ceiling(max)),
        spent: Spend { tokens: tokens.sum() as u64, cost: cost.sum() },
    }
}
