//! The limits on tokens and cost, and the ceilings that they give the gateway.

use super::calls::{GATEWAY, call, failed, last_message, levels, send};
use super::processes::{MAIN, Machine};
use super::*;
use crate::model::{Capability, Coverage, EventKind, Fault, RequestRecord, Spend, SpendCeiling};

fn limited(limits: &str) -> Rig {
    Rig::new(&format!("{limits}\n{GATEWAY}"))
}

fn ceiling(rig: &Rig) -> SpendCeiling {
    rig.pipeline.thresholds(ONE).spend_ceiling
}

fn refusal() -> RequestRecord {
    RequestRecord { refused: Some(Fault::Tokens), ..failed(429) }
}

#[test]
fn passing_a_limit_trips_and_a_resume_grants_it_again() {
    let mut rig = limited("limits = { tokens = 1000, cost = 2.5 }");
    send(&mut rig, call(900, 100));
    rig.run(5, 1);
    assert_eq!(rig.summary(), []);
    send(&mut rig, call(150, 50));
    rig.run(1, 1);
    assert!(rig.is_open(ONE));
    assert!(
        last_message(&rig)
            .starts_with("agent spent 1,200 tokens on large; expected at most 1,000,")
    );

    // A call that was under way ends during the pause.
    send(&mut rig, call(700, 100));
    rig.run(5, 1);
    rig.resume(ResumeOptions::default());
    let spent = Spend { tokens: 2000, cost: 2.0 };
    assert_eq!(ceiling(&rig), SpendCeiling { tokens: Some(3000), cost: Some(2.5), spent });
    send(&mut rig, call(500, 100));
    rig.run(1, 1);
    assert_eq!(
        rig.summary(),
        [("limit.tokens", Level::Critical, 1), ("limit.cost", Level::Critical, 1)]
    );
    assert!(last_message(&rig).contains("a cost of 2.60 on large; expected at most 2.50"));
}

#[test]
fn a_refusal_trips_unless_it_was_for_the_ceiling_before_a_resume() {
    let mut rig = limited("limits.tokens = 1000");
    send(&mut rig, call(900, 100));
    send(&mut rig, refusal());
    rig.run(1, 1);
    assert!(last_message(&rig).contains("1,000 tokens on large, and its next call was refused"));
    rig.resume(ResumeOptions::default());
    send(&mut rig, refusal());
    rig.run(5, 1);
    assert!(!rig.is_open(ONE));

    // The records of what used up the second allowance were lost.
    send(&mut rig, refusal());
    rig.run(1, 1);
    assert!(rig.is_open(ONE));
    rig.resume(ResumeOptions::default());
    assert_eq!(ceiling(&rig).tokens, Some(3000));
}

#[test]
fn a_profile_that_only_observes_keeps_its_ceiling_and_alerts_once() {
    let mut rig = limited("on_critical = 'none'\nlimits.tokens = 1000");
    send(&mut rig, call(900, 100));
    for _ in 0..5 {
        send(&mut rig, refusal());
        rig.run(3, 1);
    }
    assert_eq!(levels(&rig, "limit.tokens"), [Level::Critical]);
    assert_eq!(ceiling(&rig).reached_by(ceiling(&rig).spent), Some(Fault::Tokens));
}

#[test]
fn a_muted_limit_has_no_ceiling() {
    let mut rig = limited("limits = { tokens = 1000, cost = 50 }");
    send(&mut rig, call(2000, 0));
    rig.run(1, 1);
    rig.resume(ResumeOptions { mute: Some(10 * SECOND), ..ResumeOptions::default() });
    assert_eq!((ceiling(&rig).tokens, ceiling(&rig).cost), (None, Some(50.0)));
    rig.run(11, 1);
    assert_eq!(ceiling(&rig).tokens, Some(3000));
}

#[test]
fn what_was_spent_outlasts_the_daemon() {
    let mut first = limited("limits.tokens = 1000");
    send(&mut first, call(600, 100));
    let note = serde_json::to_string(&first.pipeline.saved_usage(ONE)).unwrap();
    let mut second = limited("limits.tokens = 1000");
    second.pipeline.restore(ONE, serde_json::from_str(&note).unwrap());
    assert_eq!(ceiling(&second), ceiling(&first));
    send(&mut second, call(300, 1));
    second.run(1, 1);
    assert!(second.is_open(ONE));
}

#[test]
fn tokens_are_absent_where_requests_are_not_seen() {
    let total_at_end = |mut rig: Rig| {
        rig.run(5, 1);
        rig.end(ONE);
        let Some(Body::Sandbox(end)) = rig.records.last() else { panic!("no end record") };
        (end.totals.get("tokens").and_then(|total| total.as_u64()), levels(&rig, "limit.tokens"))
    };
    assert_eq!(total_at_end(Rig::new("")), (None, vec![]));
    assert_eq!(total_at_end(limited("limits.tokens = 5")), (Some(0), vec![]));
    let mut unseen = limited("limits.tokens = 5");
    let coverage = Coverage::from_iter([(EventKind::Requests, Capability::Unseen)]);
    unseen.tell(ONE, Observation::Covered(coverage));
    assert_eq!(total_at_end(unseen), (None, vec![Level::Warning]));
}

#[test]
fn a_call_in_the_last_second_is_counted_and_alerts() {
    let mut rig = limited("limits.tokens = 1000");
    rig.run(2, 1);
    send(&mut rig, call(1000, 234));
    rig.tell(ONE, Observation::Ended(Box::new(Sample { span: SECOND / 10, ..Sample::default() })));
    let Some(Body::Sandbox(end)) = rig.records.last() else { panic!("no end record") };
    assert_eq!(end.totals["tokens"], 1234.into());
    assert_eq!(levels(&rig, "limit.tokens"), [Level::Critical]);
}

#[test]
fn a_request_has_its_command_though_the_client_has_exited() {
    let mut machine = Machine::new(GATEWAY, "python3 agent.py");
    let pid = machine.start(MAIN, "sh -c curl~model.test");
    let process = Some(Process { pid, ..Process::default() });
    machine.rig.did(Event { process: process.clone(), ..connect("192.0.2.1") });
    let request = RequestRecord { process, ..call(1, 1) };
    send(&mut machine.rig, request.clone());
    machine.exit(pid, 0);
    send(&mut machine.rig, request);
    let numbers = machine.rig.records.iter().filter_map(|body| match body {
        Body::Request(request) => request.command,
        _ => None,
    });
    assert_eq!(numbers.collect::<Vec<_>>(), [machine.commands()[0].number; 2]);
}
