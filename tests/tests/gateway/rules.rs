//! `request` rules, and rates.

use serde_json::json;
use sidecar_tests::gateway::{World, profile};

use crate::support::{alert, python, record};

const RULES: &str = "inspect = ['api.test', 'other.test']
[[profile.gateway.rate]]
hosts = ['other.test']
requests = 3
per = '1h'
[[profile.rule]]
name = 'public-only'
request = ['* api.test/**']
except = ['GET api.test/public/**', 'GET api.test/bucket/*']
deny = true
";

#[test]
fn a_rule_judges_the_very_path_that_is_forwarded() {
    let world = World::start(&profile(RULES));
    let statuses = python(
        &world,
        "for path in ['/admin', '/public/../admin', '/public/%2e%2e/admin', '/public/..;x/admin', '/public/..%2fadmin',
    '/admin;/public/', '/admin?/public/', '/public/a%20b?q=%2F..', '/bucket/a%2Fb']: print(call(path)[0], end=' ')
status, text, headers = call('/public/a', 'x' * 5_000_000)
print(status, headers['x-sidecar-refused'], 'public-only' in json.loads(text)['error']['message'])",
    );
    assert_eq!(statuses, "403 403 403 403 403 403 403 200 200 403 rule True");
    let targets: Vec<_> = world.server.requests("").into_iter().map(|it| it.target).collect();
    assert_eq!(targets, ["/public/a%20b?q=%2F..", "/bucket/a%2Fb"]);
    assert_eq!(alert(&world, "public-only")["enforcement"], "refused");
    assert_eq!(record(&world, "/public/a")["status"], 403);

    let limited = python(
        &world,
        "answers = [call('/r', host='other.test') for _ in range(5)]
print([it[0] for it in answers], 3500 < int(answers[-1][2]['retry-after']) <= 3600, call('/public/a')[0])",
    );
    assert_eq!(limited, "[200, 200, 200, 429, 429] True 200");
}

#[test]
fn a_critical_rule_keeps_its_request_back_and_pauses_the_sandbox() {
    let rule = "inspect = ['api.test']
        [[profile.rule]]\nname = 'deletes'\nrequest = ['DELETE api.test/**']\ncount = 3\nlevel = 'critical'";
    let world = World::start(&profile(rule));
    let script = "for n in 1 2 3; do curl -s -X DELETE https://api.test/$n; done; sleep 1
        curl -s -X DELETE https://api.test/4; echo; echo done";
    let agent = world.sandbox("deleter").start(&["bash", "-c", script]);
    agent.wait_for_state("paused");
    assert_eq!(world.server.requests("").len(), 2);
    world.daemon.wait_for_record(json!({"kind": "response", "action": "pause"}));
    world.daemon.run(&["resume", "deleter", "--continue"]).success();
    agent.wait_for_line("done");
    world.server.request("/4");
}

#[test]
fn a_dry_run_reports_and_changes_nothing() {
    let mut world = World::prepare(&profile(RULES));
    world.daemon = world.daemon.args(&["--dry-run"]).start();
    assert_eq!(python(&world, "print(call('/admin', TOKEN)[0])"), "200");
    assert_eq!(world.server.request("/admin").text(), crate::support::token());
    assert_eq!(alert(&world, "public-only")["would_deny"], true);
    assert_eq!(alert(&world, "gateway.secret")["enforcement"], "reported");
}
