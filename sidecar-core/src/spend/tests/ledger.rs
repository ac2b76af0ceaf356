//! Admission against a budget.

use crate::model::{Fault, Spend, SpendCeiling};
use crate::spend::{Admission, Ledger, Reservation};

fn spend(tokens: u64) -> Spend {
    Spend { tokens, cost: tokens as f64 / 1024.0 }
}

fn ledger(tokens: Option<u64>, cost: Option<f64>) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.set_ceiling(SpendCeiling { tokens, cost, ..SpendCeiling::default() });
    ledger
}

/// Those of fifty parallel calls that may go.
fn burst(ledger: &mut Ledger, wanted: Spend) -> Vec<Reservation> {
    let admitted = (0..50).filter_map(|_| match ledger.admit(wanted) {
        Admission::Go(reservation) => Some(reservation),
        Admission::Wait | Admission::Refuse(_) => None,
    });
    admitted.collect()
}

#[test]
fn parallel_calls_that_look_small_overshoot_by_less_than_one() {
    for (mut ledger, fault) in [
        (ledger(Some(10_000), None), Fault::Tokens),
        (ledger(None, Some(spend(10_000).cost)), Fault::Cost),
    ] {
        let mut rounds = Vec::new();
        for _ in 0..3 {
            let calls = burst(&mut ledger, spend(20));
            rounds.push(calls.len());
            calls.into_iter().for_each(|call| ledger.settle(call, spend(3000)));
        }
        assert_eq!(rounds, [1, 3, 0]);
        assert!(matches!(ledger.admit(spend(1)), Admission::Refuse(found) if found == fault));
    }
}

#[test]
fn a_large_budget_holds_no_call_back() {
    assert_eq!(burst(&mut ledger(Some(5_000_000), Some(5000.0)), spend(64_000)).len(), 50);
    assert_eq!(burst(&mut Ledger::default(), spend(u64::MAX)).len(), 50);
}

#[test]
fn a_call_larger_than_the_budget_goes_alone_and_a_failed_one_teaches_nothing() {
    let mut ledger = ledger(Some(1000), None);
    let call = burst(&mut ledger, spend(64_000)).pop().unwrap();
    assert!(matches!(ledger.admit(spend(1)), Admission::Wait));
    ledger.settle(call, Spend::default());
    assert_eq!(burst(&mut ledger, spend(1)).len(), 1);
}

#[test]
fn a_new_ledger_counts_on_from_what_was_spent_before() {
    let mut ledger = Ledger::default();
    ledger.set_ceiling(SpendCeiling { tokens: Some(1000), cost: None, spent: spend(1000) });
    assert!(matches!(ledger.admit(spend(1)), Admission::Refuse(Fault::Tokens)));
    ledger.set_ceiling(SpendCeiling { tokens: Some(2000), cost: None, spent: spend(1000) });
    assert!(matches!(ledger.admit(spend(1)), Admission::Go(_)));
}
