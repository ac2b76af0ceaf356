//! The gateway, from inside the unit's restrictions.

use std::fs;

use serde_json::json;
use sidecar_tests::gateway::{KEY, PLACEHOLDER, Received, SECRET, profile};
use sidecar_tests::*;

use crate::engines::{IMAGE, SystemEngine};
use crate::machine::{brought, root};
use crate::unit::Unit;

const RULE: &str = "[[profile.rule]]\nname = 'admin'\nrequest = '* api.test/admin/**'\ndeny = true";
/// Gives a container the guest's curl.
const CURL: &str = "--volume=/usr:/usr:ro --volume=/usr/lib:/lib:ro --volume=/usr/lib64:/lib64:ro";

fn holds_a_key_and_applies_a_rule(engine: &SystemEngine) {
    let files = Scratch::new();
    // The server reads its mock providers' settings at each request.
    files.write("model", "{}");
    let server = files.command(brought("server")).arg(files.path()).start();
    server.wait_for_line("listening");
    root(&format!("umask 077; echo {KEY} > {}", files.join("api.key"))).success();
    let config = profile(&format!("inspect = ['api.test']\n{SECRET}{RULE}"))
        .replace("{ca}", &files.join("ca.pem"))
        .replace("{files}", &files.path().to_string_lossy());
    let unit = Unit::with_profiles(&config);

    let curl = format!("curl -sS -H 'x-api-key: {PLACEHOLDER}' -w '%{{http_code}}\n'");
    let urls = "https://api.test/echo https://api.test/admin/users";
    let words = format!("$(sidecar gateway flags) {CURL} {IMAGE} {curl} {urls}");
    let seen = engine.run("agent", &words).success();
    assert!(seen.contains("200\n") && seen.ends_with("403") && !seen.contains(KEY), "{seen}");

    let requests = fs::read_to_string(files.join("requests")).unwrap();
    let only: Received = serde_json::from_str(&requests).unwrap();
    assert_eq!((only.target.as_str(), only.header("x-api-key")), ("/echo", Some(KEY)));
    unit.wait_for_record(json!({"kind": "request", "path": "/admin/users", "status": 403}));
    unit.assert_only_alerts(&["admin"]);
}

#[test]
fn it_holds_a_key_and_applies_a_rule_under_docker() {
    holds_a_key_and_applies_a_rule(&SystemEngine::docker());
}

#[test]
fn it_holds_a_key_and_applies_a_rule_under_podman() {
    holds_a_key_and_applies_a_rule(&SystemEngine::podman());
}
