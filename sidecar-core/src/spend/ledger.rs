//! Admits one sandbox's calls to models, so that parallel calls cannot race past its budget.

use std::collections::BTreeMap;

use crate::model::{Fault, Spend, SpendCeiling};

/// The least that a call is expected to use until one has shown what this sandbox's calls are like.
const FIRST_CALL_TOKENS: u64 = 32_000;

/// Whether a call may be sent.
#[derive(Debug)]
#[must_use]
pub enum Admission {
    /// Yes.
    Go(Reservation),
    /// The calls under way may use up the budget. Ask again when one is settled, or the ceiling changes.
    Wait,
    /// The budget is used up.
    Refuse(Fault),
}

/// A call's hold on the budget, which lasts until it is settled.
#[derive(Debug)]
#[must_use]
pub struct Reservation(u64);

/// What a sandbox has spent, and what its calls under way may spend.
#[derive(Debug, Default)]
pub struct Ledger {
    ceiling: SpendCeiling,
    spent: Spend,
    largest_call: Option<Spend>,
    /// One entry for each call under way, so the gateway's bound on those bounds it.
    open: BTreeMap<u64, Spend>,
    next_id: u64,
}

impl Ledger {
    /// Sets where calls are refused, and catches up with what was spent before this ledger began.
    pub fn set_ceiling(&mut self, ceiling: SpendCeiling) {
        self.spent = self.spent.max(ceiling.spent);
        self.ceiling = ceiling;
    }

    /// Decides on a call. Its own size plays no part, so that a small budget still serves a large `max_tokens`.
    pub fn admit(&mut self, wanted: Spend) -> Admission {
        if let Some(fault) = self.ceiling.reached_by(self.spent) {
            return Admission::Refuse(fault);
        }
        let promised = self.open.values().fold(self.spent, |sum, &open| sum + self.expected(open));
        if self.ceiling.reached_by(promised).is_some() {
            return Admission::Wait;
        }
        self.next_id += 1;
        self.open.insert(self.next_id, wanted);
        Admission::Go(Reservation(self.next_id))
    }

    /// Ends a call, with what it used. Do this before the call is reported, or the next ceiling counts it too.
    pub fn settle(&mut self, reservation: Reservation, used: Spend) {
        self.open.remove(&reservation.0);
        self.spent = self.spent + used;
        if used.tokens > 0 {
            self.largest_call = Some(self.largest_call.unwrap_or_default().max(used));
        }
    }

    /// A body says little of what its call uses: the context may be stored, and an image named by its URL.
    fn expected(&self, wanted: Spend) -> Spend {
        wanted.max(self.largest_call.unwrap_or_else(|| Spend {
            tokens: FIRST_CALL_TOKENS,
            cost: wanted.cost / wanted.tokens.max(1) as f64 * FIRST_CALL_TOKENS as f64,
        }))
    }
}
