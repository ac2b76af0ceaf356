//! What the baseline is taught, and what it is not.

use super::*;

#[test]
fn the_act_that_breaks_a_rule_is_not_learned_though_it_is_told_before_its_hit() {
    let mut rig = Rig::new(RULES);
    rig.did(file(Touch::Read, "/data/f"));
    rig.did(file(Touch::Read, "/low/f"));
    rig.breaks("low");
    rig.run(1, 1);
    assert!(rig.knows(Thing::Read("/data/f")) && !rig.knows(Thing::Read("/low/f")));
}

#[test]
fn nothing_is_learned_from_an_alerting_sandbox_until_it_is_calm_again() {
    let mut rig = Rig::new(RULES);
    let openat = Thing::Syscall(Syscall::named("openat").unwrap());
    rig.breaks("low");
    rig.did(file(Touch::Run, "/bin/nc"));
    rig.run(20, 50);
    assert!(!rig.knows(Thing::Program("/bin/nc")) && !rig.knows(openat));
    assert_eq!(rig.pipeline.baseline_status(rig.now)[0].learned, 0.0);

    rig.run(20, 50);
    assert!(!rig.knows(Thing::Program("/bin/nc")) && rig.knows(openat));
    assert_eq!(rig.pipeline.baseline_status(rig.now)[0].learned, 10.0);
}

#[test]
fn the_last_deed_is_learned_when_the_sandbox_ends_or_the_daemon_stops() {
    let mut rig = Rig::new("");
    rig.did(file(Touch::Run, "/bin/one"));
    rig.pipeline.flush(rig.now);
    assert!(rig.knows(Thing::Program("/bin/one")));
    rig.did(file(Touch::Run, "/bin/two"));
    rig.end(ONE);
    assert!(rig.knows(Thing::Program("/bin/two")));
}
