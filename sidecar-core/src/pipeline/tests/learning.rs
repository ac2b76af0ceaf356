//! What the baseline is taught, and what it is not.

use super::*;
use crate::pipeline::Stall;

#[test]
fn the_act_that_breaks_a_rule_is_not_learned_though_it_is_told_before_its_hit() {
    let mut rig = Rig::new(RULES);
    rig.did(file(FileOp::Read, "/data/f"));
    rig.did(file(FileOp::Read, "/low/f"));
    rig.breaks("low");
    rig.run(1, 1);
    assert!(rig.knows(Thing::Read("/data/f")) && !rig.knows(Thing::Read("/low/f")));
}

#[test]
fn nothing_is_learned_from_an_alerting_sandbox_until_it_is_calm_again() {
    let mut rig = Rig::new(RULES);
    let openat = Thing::Syscall(Syscall::named("openat").unwrap());
    rig.breaks("low");
    rig.did(file(FileOp::Run, "/bin/nc"));
    rig.run(20, 50);
    assert!(!rig.knows(Thing::Program("/bin/nc")) && !rig.knows(openat));
    assert_eq!(rig.pipeline.baseline_status(rig.now)[0].learned, 0.0);

    rig.run(20, 50);
    assert!(!rig.knows(Thing::Program("/bin/nc")) && rig.knows(openat));
    assert_eq!(rig.pipeline.baseline_status(rig.now)[0].learned, 10.0);
}

#[test]
fn the_last_event_is_learned_when_the_sandbox_ends_or_the_daemon_stops() {
    let mut rig = Rig::new("");
    rig.did(file(FileOp::Run, "/bin/one"));
    rig.pipeline.flush(rig.now);
    assert!(rig.knows(Thing::Program("/bin/one")));
    rig.did(file(FileOp::Run, "/bin/two"));
    rig.end(ONE);
    assert!(rig.knows(Thing::Program("/bin/two")));
}

#[test]
fn a_whole_profiles_baseline_starts_from_those_of_its_images() {
    let mut rig = Rig::new("");
    rig.run(20, 50);
    rig.end(ONE);
    rig.pipeline.reload(rig.now, rulebook("baseline.by = 'profile'"));
    rig.start(ONE, "later");
    let all = rig.pipeline.baseline_status(rig.now);
    let learned: Vec<_> = all.iter().map(|it| (&*it.image, it.learned)).collect();
    assert_eq!(learned, [("", 20.0), ("coder", 20.0)]);
}

fn baseline(rig: &Rig) -> crate::pipeline::BaselineStatus {
    rig.pipeline.baseline_status(rig.now).remove(0)
}

fn stalls_logged(rig: &Rig) -> Vec<&str> {
    let stalls = rig.records.iter().filter_map(|body| match body {
        Body::Daemon(own) if own.event == "baseline_stalled" => own.details["stalled"].as_str(),
        _ => None,
    });
    stalls.collect()
}

#[test]
fn a_warning_that_keeps_coming_lets_all_but_its_act_be_learned() {
    for seconds in [1, 20] {
        let mut rig = Rig::new(RULES);
        for _ in 0..640 / seconds {
            rig.did(file(FileOp::Read, "/low/f"));
            rig.breaks("low");
            // Behind a backlog, an act is told well after its hit.
            rig.did(file(FileOp::Read, "/data/f"));
            rig.did(file(FileOp::Read, "/low/f"));
            rig.run(seconds, 50);
        }
        assert!(baseline(&rig).warm && stalls_logged(&rig).is_empty());
        assert!(rig.knows(Thing::Read("/data/f")) && !rig.knows(Thing::Read("/low/f")));
    }
}

#[test]
fn short_sandboxes_that_each_hit_a_rule_warm_their_baseline() {
    let mut rig = Rig::new(RULES);
    for _ in 0..70 {
        rig.breaks("low");
        rig.run(10, 50);
        rig.end(ONE);
        rig.start(ONE, "agent");
    }
    assert!(baseline(&rig).warm);
}

#[test]
fn another_rule_stops_learning_afresh() {
    let mut rig = Rig::new(&format!("on_critical = 'none'\n{RULES}"));
    for _ in 0..5 {
        rig.breaks("low");
        rig.run(20, 50);
    }
    rig.breaks("high");
    rig.did(file(FileOp::Run, "/bin/nc"));
    rig.run(10, 50);
    assert!(!rig.knows(Thing::Program("/bin/nc")));
    assert_eq!(baseline(&rig).stalled, Some(Stall::Held));
}

#[test]
fn bursts_that_come_with_a_warning_do_not_widen_a_warm_baseline() {
    let widest = |warns: bool| {
        let mut rig = Rig::new(RULES);
        rig.run(700, 50);
        for _ in 0..100 {
            if warns {
                rig.breaks("low");
            }
            rig.run(2, 400);
            rig.run(18, 50);
        }
        rig.pipeline.each_baseline().next().unwrap().1.band(Signal::Opens).unwrap().mean
    };
    assert!(widest(true) < 51.0 && widest(false) > 55.0);
}

#[test]
fn a_baseline_that_learns_nothing_says_why_and_logs_each_reason_once() {
    let mut rig = Rig::new(RULES);
    rig.run(10, 50);
    assert_eq!(baseline(&rig).warmth(), "learning 1%");
    rig.run(200, 0);
    assert_eq!(
        baseline(&rig).warmth(),
        "learning 1% (stalled: its sandboxes are idle or make no syscalls)"
    );
    rig.run(1, 50);
    assert_eq!(baseline(&rig).stalled, None);
    rig.run(200, 0);
    rig.breaks("low");
    rig.run(100, 0);
    rig.breaks("high");
    rig.run(200, 0);
    assert_eq!(baseline(&rig).stalled, Some(Stall::Paused));
    rig.end(ONE);
    assert_eq!(baseline(&rig).stalled, Some(Stall::Unused));
    assert_eq!(stalls_logged(&rig), ["idle", "paused"]);
}

#[test]
fn one_sandbox_that_teaches_is_enough_and_a_warm_baseline_stalls_only_on_rates() {
    let mut rig = Rig::new(&format!("on_critical = 'none'\n{RULES}"));
    rig.start(CgroupId(2), "agent2");
    rig.states.insert(CgroupId(2), RunState::Paused);
    rig.run(100, 50);
    assert_eq!(baseline(&rig).stalled, None);
    rig.run(600, 50);
    rig.run(100, 0);
    assert_eq!(baseline(&rig).warmth(), "warm");
    let mut rig = Rig::new("on_critical = 'none'");
    rig.run(700, 50);
    rig.run(100, 100_000);
    assert_eq!(
        (baseline(&rig).stalled, stalls_logged(&rig)),
        (Some(Stall::Alerting), vec!["alerting"])
    );
}

#[test]
fn a_baseline_with_no_room_for_more_programs_says_so_once() {
    let mut rig = Rig::new("");
    let word = |number: u32| -> String {
        (0..3).map(|place| char::from(b'g' + (number / 20u32.pow(place) % 20) as u8)).collect()
    };
    (0..4000).for_each(|number| rig.did(file(FileOp::Run, &format!("/bin/{}", word(number)))));
    rig.run(3, 50);
    assert_eq!(baseline(&rig).warmth(), "learning 0% (full: program)");
    let is_told = |body: &&Body| matches!(body, Body::Daemon(own) if own.event == "baseline_full");
    assert_eq!(rig.records.iter().filter(is_told).count(), 1);
}
