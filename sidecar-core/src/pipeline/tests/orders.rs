//! What holds for several sandboxes in any order of alerts, commands, replies, meddling and restarts.

use fastrand::Rng;

use super::world::{NAMES, World, profiles};
use super::*;

const BYSTANDER: usize = NAMES.len() - 1;

/// Does one thing to one of `cast`, the containers that this story is about.
fn stir(world: &mut World, rng: &mut Rng, cast: &[usize]) {
    let container = *rng.choice(cast).unwrap();
    let run = rng.choice(world.runs_of(container));
    let action =
        *rng.choice(&[Action::Pause, Action::Kill, Action::Resume, Action::Resume]).unwrap();
    let means = rng.choice([None, Some(Means::Engine), Some(Means::Cgroup)]).unwrap();
    let tenths = *rng.choice(&[1, 2, 10, 60]).unwrap();
    let mut step = |what: String, act: &dyn Fn(&mut World)| {
        world.story += &format!("\n  {} {run:?}: {what}", NAMES[container]);
        act(world);
    };
    match (rng.u8(..26), run) {
        (0..3, Some(run)) if container != BYSTANDER => {
            step("a critical hit".into(), &|world| world.hit(run, "high"))
        }
        (3, Some(run)) => step("a low hit".into(), &|world| world.hit(run, "low")),
        (4..8, _) if container != BYSTANDER => {
            step(format!("asked to {action}"), &|world| world.ask(container, action))
        }
        (8..15, Some(run)) => {
            step(format!("the executor, by {means:?}"), &|world| world.execute(run, means))
        }
        (15, Some(run)) => step("someone else pauses or unpauses it".into(), &|world| {
            let state = &mut world.run(run).state;
            *state = match *state {
                RunState::Running => RunState::Paused,
                RunState::Paused => RunState::Running,
                RunState::Stopped => RunState::Stopped,
            };
        }),
        (16, Some(run)) => step("told to stop".into(), &|world| world.stopping(run)),
        (17, _) => step("stops".into(), &|world| world.stop(container)),
        (18..20, _) => step("starts afresh".into(), &|world| world.start(container)),
        (20..22, Some(run)) => step("its end is heard of".into(), &|world| world.end(run)),
        (22, _) if rng.bool() => step("is replaced".into(), &|world| world.replace(container)),
        (23, _) => step("the daemon restarts".into(), &World::restart_daemon),
        _ => step(format!("{tenths} tenths pass"), &|world| world.wait(SECOND / 10 * tenths)),
    }
}

/// A world after the story that `seed` tells, and how often a sandbox was reported as contained in it.
fn stirred(rulebook: &Arc<Rulebook>, seed: u64) -> (World, usize) {
    let (mut rng, mut world, mut claims) = (Rng::with_seed(seed), World::new(rulebook), 0);
    world.story = format!(" seed {seed}");
    let cast: Vec<_> = (0..rng.u8(1..4)).map(|_| rng.usize(..NAMES.len())).collect();
    for _ in 0..rng.u8(1..100) {
        stir(&mut world, &mut rng, &cast);
        claims += world.check_claims();
    }
    (world, claims)
}

/// Lets the executor succeed and every end be heard of, until nothing more happens.
fn settle(world: &mut World) {
    world.story += "\n  all settles";
    for _ in 0..4 {
        world.wait(10 * SECOND);
        for run in world.runs.keys().copied().collect::<Vec<_>>() {
            while world.runs[&run].acting.is_some() {
                world.execute(run, Some(Means::Engine));
            }
            world.end(run);
        }
    }
}

/// The seeds of a test. `SIDECAR_TEST_STORIES` asks for more of them.
fn seeds(test: u64) -> impl Iterator<Item = u64> {
    let count = std::env::var("SIDECAR_TEST_STORIES").map_or(200, |count| count.parse().unwrap());
    (0..count).map(move |number: u64| number * 3 + test)
}

#[test]
fn no_order_of_events_touches_a_stranger_or_reports_as_contained_what_is_not() {
    let rulebook = profiles();
    let claims: usize = seeds(0).map(|seed| stirred(&rulebook, seed).1).sum();
    assert!(claims > 200, "only {claims} claims were checked");
}

#[test]
fn once_all_is_quiet_each_sandbox_is_held_or_free_and_none_has_slipped_away() {
    let (rulebook, mut promises) = (profiles(), 0);
    for seed in seeds(1) {
        let (mut world, _) = stirred(&rulebook, seed);
        settle(&mut world);
        assert!(world.requests.is_empty(), "a request has no answer:{}", world.story);
        world.check_claims();
        if seed % 2 == 0 {
            world.restart_daemon();
        }
        (0..NAMES.len()).for_each(|container| world.start(container));
        settle(&mut world);
        for (&cgroup, run) in &world.runs {
            let breaker = world.pipeline.breaker(cgroup);
            let is_open = breaker.is_some_and(|breaker| breaker.position() == Position::Open);
            let (name, promised) = (NAMES[run.container], world.containers[run.container].promised);
            let is_paused = run.state == RunState::Paused;
            assert_eq!((run.cut, is_paused), (is_open, is_open), "{name}:{}", world.story);
            assert!(is_open || !promised, "{name} has slipped away:{}", world.story);
            promises += usize::from(promised);
        }
    }
    assert!(promises > 10, "only {promises} sandboxes were to stay contained");
}

#[test]
fn one_resume_frees_a_sandbox_for_good_whatever_came_before() {
    let rulebook = profiles();
    for seed in seeds(2) {
        let (mut world, _) = stirred(&rulebook, seed);
        settle(&mut world);
        (0..NAMES.len()).for_each(|container| world.ask(container, Action::Resume));
        settle(&mut world);
        world.containers.iter_mut().for_each(|container| container.wanted = None);
        world.restart_daemon();
        assert_eq!(world.pipeline.contained().count(), 0, "{}", world.story);
        (0..NAMES.len()).for_each(|container| world.start(container));
        settle(&mut world);
        assert_eq!(world.runs.values().filter(|run| !run.cut).count(), NAMES.len());
    }
}
