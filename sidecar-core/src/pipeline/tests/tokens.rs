//! Tokens against their baseline.

use super::calls::{GATEWAY, call, last_message, levels, send};
use super::*;
use crate::detect::learned::Stored;

fn cold() -> Rig {
    Rig::new(&format!("baseline.warmup = '1m'\n{GATEWAY}"))
}

/// Makes one call with an unrelated prompt of `tokens` each second, until the sandbox is paused.
fn spend(rig: &mut Rig, seconds: u32, tokens: u64) {
    for _ in 0..seconds {
        if !rig.is_open(ONE) {
            send(rig, call(tokens, 50));
        }
        rig.run(1, 50);
    }
}

/// A baseline that is steady, and has seen only small calls.
fn light() -> Rig {
    let mut rig = cold();
    spend(&mut rig, 120, 200);
    rig
}

#[test]
fn spending_far_beyond_the_usual_warns_and_then_trips() {
    let mut rig = light();
    spend(&mut rig, 15, 30_000);
    assert_eq!(levels(&rig, "tokens"), [Level::Warning]);
    spend(&mut rig, 5, 30_000);
    assert!(rig.is_open(ONE));
    let seen = "agent spent 30,050 tokens a second for 20s at model.test";
    assert!(last_message(&rig).starts_with(seen), "{}", last_message(&rig));

    rig.resume(ResumeOptions { accept: true, ..ResumeOptions::default() });
    spend(&mut rig, 600, 30_000);
    assert_eq!(levels(&rig, "tokens").len(), 2);
}

#[test]
fn seldom_large_calls_trip_within_minutes() {
    let mut rig = light();
    for _ in 0..25 {
        send(&mut rig, call(150_000, 50));
        rig.run(12, 50);
    }
    assert_eq!(levels(&rig, "tokens"), [Level::Warning, Level::Critical]);
}

#[test]
fn what_an_image_has_always_spent_is_usual_and_is_stored() {
    // The second baseline is warm before its first call.
    for seconds_before in [0, 300] {
        let mut rig = cold();
        rig.run(seconds_before, 50);
        spend(&mut rig, 600, 30_000);
        assert_eq!(levels(&rig, "tokens"), []);

        let (key, baseline) = rig.pipeline.each_baseline().next().unwrap();
        let json = Stored::of(key, baseline).to_json();
        let (_, restored) = Stored::from_json(json.as_bytes()).unwrap().restore().unwrap();
        assert!((restored.band(Signal::Tokens).unwrap().mean - 30_050.0).abs() < 1.0);
    }
}

#[test]
fn an_agent_with_growing_histories_and_sub_agents_is_never_paused() {
    for seed in 0..12 {
        let mut rig = if seed % 2 == 0 { light() } else { cold() };
        let mut random = fastrand::Rng::with_seed(seed);
        let mut histories = vec![if seed % 3 == 0 { 100_000 } else { 8000 }];
        for _ in 0..1200 {
            match random.u32(..90) {
                0 => histories.resize(random.usize(3..9), histories[0].min(100_000)),
                1 => histories.truncate(1),
                2 => rig.run(random.u32(5..60), 50),
                _ => {}
            }
            for history in &mut histories {
                if random.u32(..3) == 0 {
                    let written = random.u64(50..1500);
                    send(&mut rig, call(*history, written));
                    *history += written + random.u64(20..6000);
                    *history = if *history > 190_000 { 20_000 } else { *history };
                }
            }
            rig.run(1, 50);
        }
        assert!(!rig.is_open(ONE), "seed {seed}: {}", last_message(&rig));
    }
}

#[test]
fn a_swarm_of_growing_histories_trips() {
    let mut rig = light();
    for second in 0..300 {
        (0..20).for_each(|agent| send(&mut rig, call(100_000 + agent * 10 + second * 300, 10)));
        rig.run(1, 50);
    }
    assert_eq!(levels(&rig, "tokens"), [Level::Warning, Level::Critical]);
}
