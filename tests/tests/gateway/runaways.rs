//! Spending that no limit covers: a request loop, and tokens far beyond their baseline.

use serde_json::json;
use sidecar_tests::gateway::{Model, World, profile};

use crate::support::{program, record};

#[test]
fn one_call_sent_over_and_over_pauses_the_sandbox() {
    let world = World::start(&profile("inspect = ['openai.test']"));
    let ask =
        r#"curl -s https://openai.test/v1/chat/completions -d '{"model":"gpt-4o","messages":[]}'"#;
    let script = format!("for try in $(seq 40); do {ask}; sleep 0.1; done");
    let agent = world.sandbox("stuck").start(&["sh", "-c", &script]);
    agent.wait_for_state("paused");
    for level in ["warning", "critical"] {
        world.daemon.wait_for_record(json!({"kind": "alert", "rule": "loop", "level": level}));
    }
    assert!((20..25).contains(&world.server.requests("/v1/chat").len()));
    let call = record(&world, "/v1/chat/completions");
    assert!(call["command"].is_u64(), "{call}");
}

#[test]
fn tokens_far_beyond_the_baseline_pause_the_sandbox() {
    let world =
        World::start(&profile("inspect = ['openai.test']\n[profile.baseline]\nwarmup = '4s'"));
    let script = "for n in range(300):
    body = json.dumps({'model': 'gpt-4o', 'messages': [{'role': 'user', 'content': str(n)}]})
    call('/v1/chat/completions', body, host='openai.test'); time.sleep(0.5)";
    let agent = world.sandbox("spender").start(&["python3", "-c", &program(script)]);
    world.daemon.wait_for_records(14, json!({"kind": "request"}));
    world.server.set_model(Model { tokens_in: 50_000, ..Model::default() });
    for level in ["warning", "critical"] {
        world.daemon.wait_for_record(json!({"kind": "alert", "signal": "tokens", "level": level}));
    }
    agent.wait_for_state("paused");
}
