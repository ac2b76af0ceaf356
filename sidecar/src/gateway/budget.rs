//! Admits a sandbox's calls to models, while its `tokens` and `cost` limits last.

use std::time::Duration;

use sidecar_core::model::{Fault, Spend, SpendCeiling};
use sidecar_core::spend::{Admission, Ledger, Reservation};
use tokio::sync::watch;

use super::refusal::Refusal;

/// How long a call waits for those under way to settle, when they may use up what is left.
const SETTLING_TIMEOUT: Duration = Duration::from_secs(120);

/// A ledger whose changes can be waited for.
#[derive(Default)]
pub struct Budget(watch::Sender<Ledger>);

impl Budget {
    pub fn set_ceiling(&self, ceiling: SpendCeiling) {
        self.0.send_modify(|ledger| ledger.set_ceiling(ceiling));
    }

    /// Reserves `wanted` for a call. The reservation must be settled.
    pub async fn admit(&self, wanted: Spend) -> Result<Reservation, Refusal> {
        let mut changes = self.0.subscribe();
        let deadline = tokio::time::Instant::now() + SETTLING_TIMEOUT;
        loop {
            let mut admission = Admission::Wait;
            self.0.send_if_modified(|ledger| {
                admission = ledger.admit(wanted);
                false
            });
            match admission {
                Admission::Go(reservation) => return Ok(reservation),
                Admission::Refuse(limit) => return Err(Refusal::used_up(limit)),
                Admission::Wait => {}
            }
            if tokio::time::timeout_at(deadline, changes.changed()).await.is_err() {
                let why = "calls that are under way may use up the rest of this sandbox's budget";
                return Err(Refusal::new(Fault::Rate, why).retry_after(Duration::from_secs(5)));
            }
        }
    }

    pub fn settle(&self, reservation: Reservation, used: Spend) {
        self.0.send_modify(|ledger| ledger.settle(reservation, used));
    }
}
