//! What holds in any order of alerts, commands, replies and meddling.

use std::time::Duration;

use fastrand::Rng;

use super::World;
use crate::breaker::{Breaker, Position};
use crate::model::{Action, Means, Outcome, RunState};

fn stir(world: &mut World, rng: &mut Rng, dry_run: bool) {
    match rng.u8(..16) {
        0..2 => {
            world.trip(if rng.u8(..4) == 0 { Action::Kill } else { Action::Pause }, rng.bool());
            assert_eq!(world.breaker.is_tripped(), !dry_run, "a trip was lost");
        }
        2..5 => world.ask(rng.choice([Action::Pause, Action::Resume, Action::Kill]).unwrap()),
        5..9 => world.reply(rng.choice([None, Some(Means::Engine), Some(Means::Cgroup)]).unwrap()),
        9..11 => {
            world.state = *rng.choice(RunState::ALL).unwrap();
            world.wait(1);
        }
        11 => world.breaker.allow_stop(world.now),
        12 if rng.u8(..4) == 0 => {
            world.breaker.abandon(world.now);
            world.follow();
            let trip = world.breaker.trip().cloned();
            world.breaker =
                trip.map_or(Breaker::new(dry_run), |trip| Breaker::reopened(trip, world.now));
            (world.state, world.acting, world.cut) = (RunState::Running, None, false);
            world.follow();
        }
        _ => world.wait(rng.u32(1..60)),
    }
}

fn stirred(seed: u64, dry_run: bool) -> World {
    let (mut rng, mut world) = (Rng::with_seed(seed), World::new(dry_run));
    world.profile.resume_after = rng.bool().then_some(Duration::from_secs(2));
    world.profile.kill_after = rng.bool().then_some(Duration::from_secs(4));
    for _ in 0..rng.u8(1..80) {
        stir(&mut world, &mut rng, dry_run);
        let is_contained = world.state == RunState::Paused && world.cut;
        assert!(is_contained || !world.breaker.contains(), "seed {seed}: not contained");
        assert_eq!(world.breaker.is_busy(), world.acting.is_some(), "seed {seed}");
        if world.acting.is_none() {
            assert!(world.unanswered.is_empty(), "seed {seed}: a request has no answer");
            assert_eq!(world.cut, world.breaker.position() == Position::Open, "seed {seed}");
        }
    }
    world
}

#[test]
fn once_all_is_quiet_a_sandbox_is_either_held_or_free() {
    let (mut open, mut free) = (0, 0);
    for seed in 0..2000 {
        let mut world = stirred(seed, false);
        for _ in 0..40 {
            world.succeed();
            world.wait(10);
        }
        assert!(world.acting.is_none() && world.unanswered.is_empty(), "seed {seed}");
        if world.breaker.position() == Position::Open {
            assert!(world.cut && world.state != RunState::Running, "seed {seed}: it runs");
            open += 1;
        } else {
            assert!(!world.cut, "seed {seed}: left cut off");
            free += 1;
        }
    }
    assert!(open > 200 && free > 200, "{open} open, {free} free");
}

#[test]
fn a_dry_run_only_says_what_it_would_do() {
    for seed in 0..200 {
        let world = stirred(seed, true);
        assert!(world.actions.is_empty() && !world.cut, "seed {seed}");
        assert!(world.responses.iter().all(|response| response.outcome == Outcome::DryRun));
    }
}
