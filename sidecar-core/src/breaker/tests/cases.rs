//! One case for each promise that the breaker makes.

use std::time::Duration;

use super::World;
use crate::breaker::{Breaker, Position};
use crate::model::Action::{Kill, Pause, Resume};
use crate::model::{AlertId, Means, Outcome, RunState};

const TEN_SECONDS: Option<Duration> = Some(Duration::from_secs(10));

fn contained(on_rate: bool) -> World {
    let mut world = World::new(false);
    world.trip(Pause, on_rate);
    world.succeed();
    world
}

#[test]
fn a_trip_cuts_the_network_then_pauses_and_is_contained_only_once_checked() {
    let mut world = World::new(false);
    world.trip(Pause, false);
    assert!(world.cut && !world.breaker.contains());
    assert_eq!(world.breaker.position(), Position::Open);
    world.succeed();
    assert!(world.cut && world.breaker.contains());
    assert_eq!(world.responses[0].answers, Some(AlertId(1)));
    world.trip(Pause, false);
    assert_eq!(world.actions, [Pause]);
}

#[test]
fn the_means_that_paused_is_remembered_for_the_resume() {
    let mut world = World::new(false);
    world.trip(Pause, false);
    world.reply(Some(Means::Cgroup));
    world.ask(Resume);
    assert_eq!(world.acting, Some((Resume, Some(Means::Cgroup))));
    assert!(!world.breaker.contains());
}

#[test]
fn a_pause_that_fails_is_tried_again_behind_the_cut_and_never_becomes_a_kill() {
    let mut world = World::new(false);
    world.trip(Pause, false);
    for tries in 1..4 {
        world.reply(None);
        world.wait(49);
        assert!(world.cut && !world.breaker.contains());
        assert_eq!(world.actions, vec![Pause; tries]);
        world.wait(1);
    }
    world.succeed();
    world.wait(100_000);
    assert_eq!((world.actions, world.escapes), (vec![Pause; 4], 0));
}

#[test]
fn kill_after_ends_a_tripped_sandbox_and_not_one_that_a_person_paused() {
    let (mut tripped, mut asked) = (contained(false), World::new(false));
    asked.ask(Pause);
    asked.succeed();
    for world in [&mut tripped, &mut asked] {
        world.profile.kill_after = TEN_SECONDS;
        world.wait(99);
        assert_eq!(world.actions, [Pause]);
        world.wait(1);
        world.succeed();
    }
    assert_eq!((tripped.state, tripped.breaker.position()), (RunState::Stopped, Position::Closed));
    assert!(asked.breaker.contains());
}

#[test]
fn a_resume_half_opens_it_and_an_unbroken_quiet_spell_closes_it() {
    let mut world = contained(false);
    world.ask(Resume);
    world.succeed();
    world.wait(500);
    world.breaker.advance(Duration::from_secs(1), false, &world.profile);
    world.wait(599);
    assert_eq!((world.breaker.position(), world.cut), (Position::HalfOpen, false));
    world.wait(1);
    assert_eq!(world.breaker.position(), Position::Closed);
}

#[test]
fn a_resume_that_fails_leaves_it_open_and_cut() {
    let mut world = contained(false);
    world.ask(Resume);
    world.reply(None);
    assert!(world.cut && world.breaker.contains());
}

#[test]
fn resume_after_frees_a_rate_trip_once_and_a_second_trip_stays_open() {
    let mut world = contained(true);
    world.profile.resume_after = TEN_SECONDS;
    world.wait(100);
    world.succeed();
    assert_eq!(world.breaker.position(), Position::HalfOpen);
    world.trip(Pause, true);
    world.succeed();
    world.wait(1000);
    assert_eq!(world.actions, [Pause, Resume, Pause]);
}

#[test]
fn resume_after_frees_no_rule_trip_and_undoes_nobodys_pause() {
    let (on_rule, mut also_asked, mut by_other) =
        (contained(false), contained(true), World::new(false));
    also_asked.ask(Pause);
    also_asked.succeed();
    by_other.state = RunState::Paused;
    by_other.trip(Pause, true);
    by_other.succeed();
    for (case, mut world) in [on_rule, also_asked, by_other].into_iter().enumerate() {
        world.profile.resume_after = TEN_SECONDS;
        world.wait(1000);
        assert!(!world.actions.contains(&Resume), "case {case}");
    }
}

#[test]
fn a_sandbox_that_someone_else_unpauses_or_restarts_is_contained_again() {
    for states in [&[RunState::Running][..], &[RunState::Stopped, RunState::Running]] {
        let mut world = contained(false);
        for &state in states {
            world.state = state;
            world.wait(3);
            assert!(world.cut && !world.breaker.contains());
        }
        world.succeed();
        assert!(world.breaker.contains());
        assert_eq!((world.escapes, world.responses[1].answers), (1, Some(AlertId(2))));
    }
}

#[test]
fn a_reopened_breaker_cuts_at_once_and_leaves_a_paused_sandbox_as_it_is() {
    let mut world = contained(false);
    (world.breaker, world.cut) =
        (Breaker::reopened(world.breaker.trip().unwrap().clone(), world.now), false);
    world.wait(10);
    assert!(world.cut && world.breaker.contains());
    assert_eq!((world.actions, world.escapes), (vec![Pause], 0));
}

#[test]
fn a_sandbox_that_is_being_stopped_may_run_for_a_while_also_if_the_stop_crossed_the_pause() {
    let mut world = World::new(false);
    world.trip(Pause, false);
    world.breaker.allow_stop(world.now);
    world.succeed();
    world.state = RunState::Running;
    world.wait(149);
    assert!(world.cut && world.acting.is_none());
    world.wait(1);
    assert_eq!(world.actions, [Pause, Pause]);
}

#[test]
fn a_sandbox_that_someone_else_paused_is_left_alone() {
    let mut world = World::new(false);
    (world.state, world.profile.kill_after) = (RunState::Paused, TEN_SECONDS);
    world.wait(1000);
    world.ask(Resume);
    assert_eq!((world.actions, world.refusals), (Vec::new(), 1));
}

#[test]
fn a_trip_during_a_resume_is_acted_on_after_it_whatever_else_waits() {
    let mut world = contained(false);
    world.ask(Resume);
    world.ask(Kill);
    world.trip(Pause, false);
    world.succeed();
    world.reply(None);
    world.succeed();
    assert_eq!(world.actions, [Pause, Resume, Kill, Pause]);
    assert!(world.cut && world.breaker.contains());
}

#[test]
fn requests_past_the_bound_are_refused_and_an_ended_sandbox_answers_the_rest() {
    let mut world = World::new(false);
    (0..20).for_each(|_| world.ask(Pause));
    assert_eq!((world.refusals, world.unanswered.len()), (11, 9));
    world.breaker.abandon(world.now);
    world.follow();
    assert!(world.unanswered.is_empty());
    assert!(world.responses.iter().all(|response| response.outcome == Outcome::Failed));
}
