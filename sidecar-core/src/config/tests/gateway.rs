//! The gateway's tables, its secrets, and `request` rules.

use sidecar_scan::Personal;

use super::*;

/// Its last line is the fourth of the file.
const GATEWAY: &str = "[profile.gateway]\ninspect = ['*.a.test', 'b.test:8443']\n";

fn secret(placeholder: &str, hosts: &str) -> String {
    format!("[[profile.secret]]\nplaceholder = '{placeholder}'\nenv = 'KEY'\nhosts = {hosts}\n")
}

#[test]
fn an_empty_gateway_table_inspects_nothing_and_still_holds_the_start() {
    let profile = profile("on_critical = 'none'\ndefault_rules = false\n[profile.gateway]");
    let gateway = profile.gateway.as_ref().unwrap();
    assert!(gateway.inspect.is_empty() && gateway.scan.keys && !gateway.filter_answers.keys);
    assert_eq!((gateway.on_secret, gateway.max_body), (OnSecret::Redact, 1 << 30));
    assert!(profile.enforces() && profile.must_hold_start(true));
}

#[test]
fn every_key_of_the_gateway_is_read() {
    let config = config(&format!(
        "{HEAD}{GATEWAY}upstream_ca = '/nowhere/ca.pem'\non_secret = 'block'\nmax_body = '1MiB'
        personal = ['email', 'card']\npatterns = {{ ticket = ' T-[0-9]+' }}
        filter_answers = ['secrets', 'stack_traces']
        [[profile.gateway.rate]]\nhosts = '*'\nrequests = 5\nper = '1m'
        [profile.gateway.prices]\n'z*' = {{ input = 2.5, output = 10 }}
        a = {{ input = 1, output = 2, cached_input = 0 }}
        [[profile.secret]]\nplaceholder = 'from-a-file'\nfile = '/nowhere/key'\nhosts = 'b.test'\n{}",
        secret("from-a-variable", "'api.*.test'")
    ));
    let gateway = config.profiles[0].gateway.as_ref().unwrap();
    let ports: Vec<_> = gateway.inspect.iter().map(|pattern| pattern.ports.clone()).collect();
    assert_eq!(ports, [80..=80, 443..=443, 8443..=8443]);
    assert_eq!((gateway.on_secret, gateway.max_body), (OnSecret::Block, 1 << 20));
    assert_eq!(gateway.scan.personal, [Personal::Card, Personal::Email]);
    assert_eq!(gateway.scan.patterns, [("ticket".into(), " T-[0-9]+".into())]);
    let filters = &gateway.filter_answers;
    assert!(filters.keys && filters.stack_traces && !filters.internal_addresses);
    assert_eq!((gateway.rates[0].requests, gateway.rates[0].per.as_secs()), (5, 60));
    let prices = gateway.prices.iter().map(|it| (&*it.model, it.input, it.cached_input, it.output));
    assert_eq!(prices.collect::<Vec<_>>(), [("z*", 2.5, 2.5, 10.0), ("a", 1.0, 0.0, 2.0)]);
    assert_eq!(config.profiles[0].secrets[0].hosts[0].ports, 0..=u16::MAX);
    assert_eq!(config.secret_variables().collect::<Vec<_>>(), ["KEY"]);
    assert_eq!(config.missing_files().len(), 2);
    assert_eq!(config.warnings, []);
}

#[test]
fn a_fault_in_the_gateways_tables_is_named_with_its_line() {
    let request = |pattern| format!("[[profile.rule]]\nname = 'r'\nrequest = '{pattern}'");
    for (tables, line, words) in [
        ("inspects = []".into(), 5, "did you mean \"inspect\""),
        ("personal = ['cards']".into(), 5, "did you mean \"card\""),
        ("patterns = ['a']".into(), 5, "needs a name"),
        (
            "[profile.gateway.patterns]\na = 'a'\nb = 'b('".into(),
            7,
            "\"b\" cannot be used: unclosed group; ",
        ),
        ("patterns = { a = 'a*' }".into(), 5, "\"a\" cannot be used"),
        ("max_body = 0".into(), 5, "cannot be zero"),
        ("placeholder = 'x'".into(), 5, "belongs under [[profile.secret]]"),
        ("[profile.limits]\non_secret = 'block'".into(), 6, "belongs under [profile.gateway]"),
        ("[[profile.gateway.rate]]\nhosts = '*'\nrequests = 1".into(), 5, "has no per"),
        ("prices = { a = { input = -1, output = 1 } }".into(), 5, "not a price"),
        ("prices = { a = { input = nan, output = 1 } }".into(), 5, "not a price"),
        ("prices = { a = { input = 1 } }".into(), 5, "no output price"),
        ("prices = { gpt-4.1 = { input = 1 } }".into(), 5, "\"gpt-4.1\""),
        ("[[profile.secret]]\nvalue = 'hunter2'".into(), 6, "would put a secret"),
        (secret("hunter2", "'b.test'"), 6, "8 to 256"),
        (secret("hunter2 again", "'b.test'"), 6, "in a header"),
        (secret("long-enough", "[]"), 5, "no hosts"),
        (secret("long-enough", "'*:443'"), 8, "any host"),
        (secret("long-enough", "'*.*'"), 8, "any host"),
        (secret("long-enough", "['b.test', 'a.test']"), 8, "\"a.test\" is never inspected"),
        (secret("long-enough", "'b.test:443'"), 8, "never inspected"),
        (secret("long-enough", "'b.test'") + &secret("long-enough-2", "'b.test'"), 9, "line 5"),
        (request("b.test/**"), 7, "\"* b.test/**\""),
        (request("GET /x"), 7, "\"GET */x\""),
        (request("GET,PUT b.test"), 7, "not a method"),
        (request("GET b.test/x?key=hunter2"), 7, "query"),
        (request("GET https://me:hunter2@b.test/"), 7, "URL"),
        (request("GET b.test/a**"), 7, "whole part"),
        (request("GET b.test/../a"), 7, "\"..\""),
    ] {
        let error = error(&format!("{HEAD}{GATEWAY}{tables}"));
        let is_right = error.starts_with(&format!("t.toml:{line}: ")) && error.contains(words);
        assert!(is_right && !error.contains("hunter2"), "{tables}: {error}");
    }
    for tables in [secret("long-enough", "'b.test'"), request("* b.test")] {
        assert!(error(&format!("{HEAD}{tables}")).contains("add [profile.gateway]"));
    }
}

#[test]
fn a_rule_or_a_rate_for_hosts_that_are_not_inspected_gets_a_warning() {
    let config = config(&format!(
        "{HEAD}{GATEWAY}[[profile.gateway.rate]]\nhosts = '*.c.test'\nrequests = 1\nper = 1
        [[profile.rule]]\nname = 'r'\nrequest = '* b.test:80'"
    ));
    let found = config.warnings.iter().map(|it| (it.line, it.message.contains("not inspected")));
    assert_eq!(found.collect::<Vec<_>>(), [(5, true), (9, true)]);
}
