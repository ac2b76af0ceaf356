//! Trips on a baseline's rates: resuming from them, and the brake.

use super::*;

const USUAL: u32 = 50;
const RUNAWAY: u32 = 100_000;

fn warm(keys: &str) -> Rig {
    let mut rig = Rig::new(&format!("{keys}\n[profile.baseline]\nwarmup = '1m'\n{RULES}"));
    rig.run(120, USUAL);
    assert_eq!(rig.summary(), []);
    rig
}

fn tripped(keys: &str) -> Rig {
    let mut rig = warm(keys);
    rig.run(8, RUNAWAY);
    assert!(rig.is_open(ONE));
    rig
}

#[test]
fn a_runaway_that_is_merely_resumed_trips_again() {
    let mut rig = tripped("");
    assert!(rig.alerts().last().unwrap().history.is_some());
    rig.resume(ResumeOptions::default());
    rig.run(10, RUNAWAY);
    assert!(rig.is_open(ONE));
}

#[test]
fn an_accepted_rate_is_normal_from_then_on() {
    let mut rig = tripped("");
    rig.resume(ResumeOptions { accept: true, mute: None, command: None });
    rig.run(120, RUNAWAY);
    assert_eq!(rig.pipeline.breaker(ONE).unwrap().position(), Position::Closed);
}

#[test]
fn a_muted_rate_trips_again_once_the_mute_is_over() {
    let mut rig = tripped("");
    rig.run(1000, RUNAWAY);
    rig.resume(ResumeOptions { accept: false, mute: Some(120 * SECOND), command: None });
    rig.run(119, RUNAWAY);
    assert!(!rig.is_open(ONE));
    rig.run(10, RUNAWAY);
    assert!(rig.is_open(ONE));
}

#[test]
fn resume_after_gives_a_runaway_one_more_try() {
    let mut rig = tripped("resume_after = '30s'");
    rig.run(300, RUNAWAY);
    let actions: Vec<_> = rig.responses().iter().map(|response| response.action).collect();
    assert_eq!(actions, [Action::Pause, Action::Resume, Action::Pause]);
}

#[test]
fn a_baseline_that_trips_many_sandboxes_disarms_its_rates_for_a_while_and_nothing_else() {
    let mut rig = warm("");
    (2..=7).for_each(|number| rig.start(CgroupId(number), &format!("agent{number}")));
    rig.run(30, USUAL);
    rig.run(20, RUNAWAY);
    assert_eq!(rig.pipeline.contained().count(), 4);
    assert_eq!(rig.summary().iter().filter(|alert| alert.0 == "baseline-brake").count(), 1);
    assert!(rig.pipeline.baseline_status(rig.now)[0].disarmed);

    let (event, last) = (file(FileOp::Read, "/high/key"), CgroupId(7));
    assert!(!rig.is_open(last));
    rig.tell(last, Observation::Did { event, evaluated: false });
    assert!(rig.is_open(last));

    rig.run(560, RUNAWAY);
    assert_eq!(rig.pipeline.contained().count(), 5);
    rig.run(60, RUNAWAY);
    assert_eq!(rig.pipeline.contained().count(), 7);
}
