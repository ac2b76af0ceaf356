//! From a critical alert to a contained sandbox, and back.

use super::*;

const LIFETIME: &str = "[profile.limits]\nlifetime = '10s'";

#[test]
fn clocks_stop_while_a_sandbox_is_paused_by_anyone() {
    let mut rig = Rig::new(&format!("{LIFETIME}\n{RULES}"));
    rig.run(3, 1);
    rig.breaks("high");
    rig.run(100, 1);
    rig.resume(ResumeOptions::default());
    rig.run(3, 1);
    rig.states.insert(ONE, RunState::Paused);
    rig.run(100, 1);
    rig.states.insert(ONE, RunState::Running);
    rig.run(3, 1);
    assert!(!rig.is_open(ONE));
    rig.run(2, 1);
    assert_eq!(rig.summary().last(), Some(&("limit.lifetime", Level::Critical, 1)));
}

#[test]
fn a_resume_after_a_limit_grants_that_allowance_afresh() {
    let mut rig = Rig::new(LIFETIME);
    for _ in 0..3 {
        rig.run(9, 1);
        assert!(!rig.is_open(ONE));
        rig.run(2, 1);
        assert!(rig.is_open(ONE));
        rig.resume(ResumeOptions::default());
    }
}

#[test]
fn a_muted_rule_holds_nothing_until_its_running_time_is_over() {
    let mut rig = Rig::new(RULES);
    rig.breaks("high");
    rig.resume(ResumeOptions { accept: false, mute: Some(10 * SECOND), command: None });
    assert_eq!(rig.pipeline.thresholds(ONE).muted, 0b10);
    rig.breaks("high");
    rig.breaks("low");
    rig.run(9, 1);
    assert_eq!(rig.summary()[1..], [("high", Level::Info, 1), ("low", Level::Warning, 1)]);
    rig.run(1, 1);
    assert_eq!(rig.pipeline.thresholds(ONE).muted, 0);
    rig.breaks("high");
    assert!(rig.is_open(ONE));
}

#[test]
fn hits_that_came_while_it_was_open_do_not_undo_the_resume() {
    let mut rig = Rig::new(RULES);
    (0..5).for_each(|_| rig.breaks("high"));
    rig.resume(ResumeOptions::default());
    rig.run(5, 1);
    assert!(!rig.is_open(ONE));
    assert_eq!(rig.summary(), [("high", Level::Critical, 1), ("high", Level::Critical, 4)]);
}

#[test]
fn a_profile_kills_at_once_or_after_kill_after() {
    for (key, seconds) in [("on_critical = 'kill'", 0), ("kill_after = '5s'", 5)] {
        let mut rig = Rig::new(&format!("{key}\n{RULES}"));
        rig.breaks("high");
        rig.run(seconds, 1);
        assert_eq!(rig.states[&ONE], RunState::Stopped, "{key}");
        rig.end(ONE);
        assert_eq!(rig.pipeline.contained().count(), 0);
    }
}

#[test]
fn a_dry_run_and_a_profile_that_only_observes_touch_nothing() {
    let observing = Rig::new(&format!("on_critical = 'none'\n{RULES}"));
    for (mut rig, outcomes) in
        [(Rig::with_mode(RULES, true), &[Outcome::DryRun][..]), (observing, &[])]
    {
        (0..100).for_each(|_| rig.breaks("high"));
        rig.run(2, 1);
        assert!(rig.cut.is_empty() && rig.states[&ONE] == RunState::Running);
        assert_eq!(rig.summary(), [("high", Level::Critical, 1), ("high", Level::Critical, 99)]);
        assert_eq!(rig.responses().iter().map(|one| one.outcome).collect::<Vec<_>>(), outcomes);
    }
}

#[test]
fn a_contained_sandbox_that_restarts_is_contained_again_whichever_news_comes_first() {
    let again = CgroupId(2);
    for end_comes_first in [true, false] {
        let mut rig = Rig::new(RULES);
        rig.breaks("high");
        if end_comes_first {
            rig.end(ONE);
            assert_eq!(rig.pipeline.dormant().len(), 1);
        }
        rig.start(again, "agent");
        assert!(rig.cut.contains(&again));
        rig.end(ONE);
        rig.run(1, 1);
        assert_eq!((rig.states[&again], rig.pipeline.contained().count()), (RunState::Paused, 1));
        assert!(rig.alerts().last().unwrap().message.contains("`sidecar resume agent`"));
    }
}

#[test]
fn a_stopped_sandbox_that_was_resumed_starts_freely() {
    let mut rig = Rig::new(RULES);
    rig.breaks("high");
    rig.end(ONE);
    let order = rig.order(Action::Resume);
    rig.pipeline.release_dormant(order.since, "id-agent", order, None);
    rig.start(CgroupId(2), "agent");
    assert!(!rig.is_open(CgroupId(2)) && rig.replies[0].is_ok());
}

#[test]
fn requests_are_answered_when_their_sandbox_ends_or_is_gone() {
    let mut rig = Rig::new("");
    rig.pipeline.ask(ONE, rig.order(Action::Pause), ResumeOptions::default());
    rig.pipeline.ask(ONE, rig.order(Action::Kill), ResumeOptions::default());
    rig.pipeline.effects();
    rig.end(ONE);
    rig.pipeline.ask(ONE, rig.order(Action::Kill), ResumeOptions::default());
    rig.follow();
    assert_eq!(rig.replies.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn a_cut_by_the_kernel_ends_in_an_open_breaker_or_a_release_each_time() {
    let mut rig = Rig::new(RULES);
    rig.pipeline.reload(rig.now, rulebook(""));
    for _ in 0..3 {
        rig.cut.insert(ONE);
        rig.breaks("high");
        rig.run(2, 1);
        assert!(rig.cut.is_empty() && !rig.is_open(ONE));
    }
    assert_eq!(rig.records.iter().filter(|body| matches!(body, Body::Gap(_))).count(), 3);

    // The hit itself found no room in the ring.
    rig.pipeline.reload(rig.now, rulebook(RULES));
    rig.cut.insert(ONE);
    rig.tell(ONE, Observation::UnsentHits { rule: "high".into(), count: 1 });
    rig.run(5, 1);
    assert!(rig.cut.contains(&ONE) && rig.is_open(ONE));
}

#[test]
fn a_reload_applies_new_rules_and_keeps_a_sandbox_contained() {
    let mut rig = Rig::new("");
    rig.held(file(FileOp::Read, "/high/key"));
    assert!(!rig.is_open(ONE));
    rig.pipeline.reload(rig.now, rulebook(RULES));
    rig.held(file(FileOp::Read, "/high/key"));
    rig.pipeline.reload(rig.now, rulebook("on_critical = 'none'"));
    rig.run(5, 1);
    assert!(rig.pipeline.breaker(ONE).unwrap().contains());
}

#[test]
fn a_reload_that_arms_a_profile_catches_a_sandbox_that_was_already_past_its_limit() {
    let mut rig = Rig::new(&format!("on_critical = 'none'\n{LIFETIME}"));
    rig.run(20, 1);
    rig.pipeline.reload(rig.now, rulebook(LIFETIME));
    rig.run(11, 1);
    assert!(rig.is_open(ONE));
}
