//! The `tokens` and `cost` limits, against mocks of the providers.

use std::time::Duration;

use serde_json::json;
use sidecar_tests::gateway::{Model, World, profile};

use crate::support::{alert, program, python};

const ASK: &str = "def body(n, **more): return json.dumps({'model': 'gpt-4o', 'messages': [{'role': 'user', 'content': f'hi {n}'}], **more})
def ask(n, **more): return call('/v1/chat/completions', body(n, **more), host='openai.test')\n";

fn config(on_critical: &str, limit: &str) -> String {
    let rest = "inspect = ['openai.test']\n[profile.gateway.prices]\n'gpt-4o*' = { input = 1000, output = 10000 }";
    let config = profile(&format!("{rest}\n[profile.limits]\n{limit}"));
    config.replacen("match =", &format!("on_critical = '{on_critical}'\nmatch ="), 1)
}

#[test]
fn parallel_requests_do_not_race_past_a_budget_nor_does_a_restart_renew_it() {
    let mut world = World::start(&config("none", "tokens = 500"));
    world.server.set_model(Model { delay: Duration::from_millis(200), ..Model::default() });
    let script = "from concurrent.futures import ThreadPoolExecutor
answers = list(ThreadPoolExecutor(30).map(ask, range(30)))
print([it[0] for it in answers].count(200), {it[2]['x-sidecar-refused'] for it in answers if it[0] == 429})
long = json.dumps({'padding': 'x ' * 3_000_000, **json.loads(body(0))})
print(call('/v1/messages', long, host='openai.test')[0], call('/v1/models', host='openai.test')[0])";
    // Each call uses 120, so the fifth is the first to pass 500.
    assert_eq!(python(&world, &format!("{ASK}{script}")), "5 {'tokens'}\n429 200");
    assert_eq!(world.server.requests("/v1/chat").len(), 5);
    assert_eq!(alert(&world, "limit.tokens")["level"], "critical");

    crate::support::signal_gateway(crate::support::gateway_pid(&world), "KILL");
    world.daemon.wait_for_record(json!({"kind": "gap", "lost": "gateway"}));
    sidecar_tests::wait_until("a new gateway", || world.daemon.get("/readyz").status == 200);
    assert_eq!(python(&world, &format!("{ASK}print(ask(0)[0])")), "429");
    world.daemon.crash();
    world.daemon.restart();
    assert_eq!(python(&world, &format!("{ASK}print(ask(0)[0])")), "429");
}

#[test]
fn a_spent_budget_pauses_the_sandbox_and_a_resume_grants_it_again() {
    // Each call costs 0.3.
    let world = World::start(&config("pause", "cost = 0.5"));
    let script = "n = 0\nwhile n < 4:\n    if ask(n)[0] == 200: n += 1\n    else: time.sleep(0.2)\nprint('done')";
    let agent =
        world.sandbox("spender").start(&["python3", "-c", &program(&format!("{ASK}{script}"))]);
    agent.wait_for_state("paused");
    assert_eq!(world.server.requests("/v1/chat").len(), 2);
    alert(&world, "limit.cost");
    world.daemon.wait_for_record(json!({"kind": "response", "action": "pause"}));
    world.daemon.run(&["resume", "spender"]).success();
    sidecar_tests::wait_until("two more calls", || world.server.requests("/v1/chat").len() == 4);
}

#[test]
fn streamed_and_aborted_calls_are_never_counted_as_zero() {
    let world = World::start(&config("pause", "tokens = 1_000_000"));
    let calls =
        |count| world.daemon.wait_for_records(count, json!({"kind": "request"})).remove(count - 1);
    python(&world, &format!("{ASK}ask(1, stream=True, stream_options={{'include_usage': True}})"));
    let exact = calls(1);
    assert_eq!((&exact["tokens_in"], &exact["tokens_out"]), (&json!(100), &json!(20)), "{exact}");
    assert!(exact["estimated"].is_null() && exact["model"].is_string(), "{exact}");

    python(&world, &format!("{ASK}ask(2, stream=True)"));
    world.server.set_model(Model { hold: Some("never"), ..Model::default() });
    let give_up = "for stream in (True, False):
    text = body(3, stream=stream); peer = dial('openai.test'); peer.settimeout(1)
    peer.sendall(f'POST /v1/chat/completions HTTP/1.1\\r\\nHost: openai.test\\r\\nContent-Length: {len(text)}\\r\\n\\r\\n{text}'.encode())
    try: peer.recv(1)
    except TimeoutError: pass
    peer.close()";
    python(&world, &format!("{ASK}{give_up}"));
    for number in 2..=4 {
        let call = calls(number);
        assert!(call["estimated"] == true && call["tokens_in"].as_u64() > Some(0), "{call}");
        assert_eq!(call["aborted"] == true, number > 2, "{call}");
    }
}
