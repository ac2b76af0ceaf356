//! What calls through the real gateway spend, from `status` to the end record. The provider is a mock.

use serde_json::json;
use sidecar_tests::gateway::World;
use sidecar_tests::{Container, Engine, wait_until};

use crate::support::scrape_until;

/// The tables that give the last profile a gateway. One call uses 100 tokens in and 20 out, and so costs 1.50.
pub const GATEWAY: &str = r#"
[profile.gateway]
inspect = ["openai.test"]
personal = ["email"]
prices = { big = { input = 10000, output = 25000 } }

[[profile.rule]]
name = "no-admin"
request = ["* openai.test/admin"]
deny = true
level = "info"
"#;

/// Breaks a rule, and then calls the model with an e-mail address in the message.
const CALLS: &str = r#"! /bin/wget -qO- http://openai.test/admin &&
    /bin/wget -qO- http://openai.test/v1/chat/completions --header 'Content-Type: application/json' \
    --post-data '{"model": "big", "messages": [{"role": "user", "content": "ask ada@lovelace.org"}]}'"#;

pub fn call_model(agent: &Container) {
    agent.exec(&["sh", "-c", CALLS]).success();
}

fn config() -> String {
    format!("[[profile]]\nname = 'coder'\nmatch = {{ names = ['agent'] }}\n{GATEWAY}")
}

#[test]
fn spend_outlasts_a_stop_and_a_crash_and_is_in_the_end_record() {
    let mut world = World::start(&config());
    let (daemon, agent) = (&mut world.daemon, world.engine.container("agent").idle());
    call_model(&agent);
    scrape_until(daemon, "sidecar_gateway_refusals_total", &[("fault", "rule")], 1.0);
    let metrics =
        scrape_until(daemon, "sidecar_sandbox_model_cost_total", &[("model", "big")], 1.5);
    assert_eq!(metrics.sum("sidecar_gateway_up", &[]), Some(1.0));

    daemon.restart();
    call_model(&agent);
    wait_until("both daemons' calls in the status", || {
        let status = daemon.run(&["status"]).stdout;
        let words = status.split_whitespace().collect::<Vec<_>>().join(" ");
        let shown = ["the gateway is up", "agent 4 2 2 2 200 40 3.00 0%", "big 2 200 40 3.00 0%"];
        shown.iter().all(|text| words.contains(text))
    });
    // The tally is noted at each sample, and this signal shows when one has taken in the call.
    scrape_until(daemon, "sidecar_sandbox_tokens_total", &[], 120.0);
    daemon.crash();
    daemon.restart();
    world.engine.docker(&["rm", "--force", &agent.id]).success();
    let spend = json!({ "requests": 4, "cost": 3.0, "models": { "big": { "tokens_in": 200 } } });
    daemon.wait_for_record(json!({ "kind": "sandbox", "event": "ended", "spend": spend }));
}

#[test]
fn a_run_ends_by_saying_what_it_spent() {
    let world = World::prepare(&config());
    let run = ["run", "--image", Engine::IMAGE, "--network", "bridge", "--", "sh", "-c", CALLS];
    let said = world.daemon.run(&run).expect_code(0).stderr;
    let summary = "sidecar: the run made 2 requests (1 refused, 1 with secrets); 1 call to a model, 100 tokens in and 20 out, cost 1.50";
    assert_eq!(said.lines().last(), Some(summary), "{said}");
}
