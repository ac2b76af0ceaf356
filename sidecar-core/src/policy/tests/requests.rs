//! `request` rules, `connect` rules on TLS names, and rates.

use std::time::Duration;

use super::*;
use crate::config::NamedDestination;
use crate::model::Request;
use crate::policy::{RateLimiter, RequestRules, connect_rules};

fn profile(tables: &str) -> Arc<Profile> {
    Rig::with_rules(&format!("[profile.gateway]\ninspect = '*:*'\n{tables}")).profile
}

fn request(line: &str) -> Request {
    let (method, target) = line.split_once(' ').unwrap();
    let (domain, path) = target.split_at(target.find('/').unwrap());
    Request {
        method: method.into(),
        domain: domain.into(),
        address: [192, 0, 2, 7].into(),
        port: 443,
        path: path.into(),
        peer: None,
        peer_profile: None,
    }
}

fn second(number: u64) -> Moment {
    Moment(1 << 40) + Duration::from_secs(number)
}

fn fires(keys: &str, line: &str) -> bool {
    RequestRules::default().evaluate(&profile(&rule("r", keys)), &request(line), second(0)) == [0]
}

#[track_caller]
fn check_paths(keys: &str, hit: &str, passed: &str) {
    let profile = profile(&rule("r", keys));
    for (paths, expected) in [(hit, 1), (passed, 0)] {
        for path in paths.split_whitespace() {
            let request = request(&format!("GET a.test{path}"));
            let fired = RequestRules::default().evaluate(&profile, &request, second(0));
            assert_eq!(fired.len(), expected, "{path} under {keys}");
        }
    }
}

#[test]
fn a_request_is_matched_by_method_host_port_and_path() {
    for (pattern, line, expected) in [
        ("{post,PUT} *.a.test", "Post x.a.test/any/thing", true),
        ("{post,PUT} *.a.test", "GET x.a.test/", false),
        ("* a.test/**", "GET a.test./", true),
        ("* a.test/**", "GET b.test/", false),
        ("* a.test:80/**", "GET a.test/", false),
        ("* a.test/", "GET a.test/", true),
        ("* a.test/", "GET a.test/x", false),
        ("* */v1/*/keys", "GET a.test/v1/x/keys", true),
        ("* */v1/*/keys", "GET a.test/v1/x/y/keys", false),
        ("* */**/x/**/*.pem", "GET a.test/x/a/x/b.pem", true),
        ("* */**/x/**/*.pem", "GET a.test/a/b.pem", false),
        ("* 192.0.2.0/24", "GET a.test/x", true),
        ("* 192.0.2.0/24:443/x", "GET a.test/x", true),
        ("* 192.0.2.0/24/y", "GET a.test/x", false),
        ("* 192.0.2.7/8", "GET a.test/8", true),
        ("* [fd00::/8]:443/x", "GET a.test/x", false),
        ("* a.test/@é x/**", "GET a.test/%40%C3%A9%20x/y", true),
    ] {
        assert_eq!(fires(&format!("request = '{pattern}'"), line), expected, "{pattern}: {line}");
    }
}

#[test]
fn no_spelling_of_a_path_escapes_a_pattern() {
    check_paths(
        "request = '* a.test/admin/**'",
        r"/admin /admin/ /admin/x /x/../admin /x/%2e%2e/admin /x/%2E%2e/admin/y /x/..%2fadmin /admin;x/y
          /x/..;/admin //admin /./admin /x\..\admin /x/..%5Cadmin /x/%252e%252e%252fadmin /%61dmin /%2561dmin
          /admin%2Fx /ADMIN /admin/../x /x//../admin /x/y//../../../admin /admin%3Fx /admin%00 /admin#x //x/admin
          /x/%%32%65%%32%65/admin /;x/admin /x/.%2e%3b/admin /a%2Fb/../admin",
        "/ /administer /x/admin /x/../y /x%2Fadmin /.well-known/admin /100%",
    );
    check_paths("request = '* a.test/p/a%2Fb'", "/p/a%2fb /p/%61%2Fb /p/a%252Fb/", "/p/a");
}

#[test]
fn no_spelling_of_a_path_sneaks_into_an_exception() {
    check_paths(
        "request = '* a.test'\nexcept = 'GET a.test/public/**'",
        r"/ /public/../x /public/%2e%2e/x /public/%2E./x /public/..%2fx /public/..;/x /public/..\x /public/..%5cx
          /public/%252e%252e/x /public//../x /x/../public/y /%70ublic/x /public%2Fx /public;x/y //public /PUBLIC
          /public/a%2F..%2F..%2Fx /public/..",
        "/public /public/ /public/a/b /public/a/../b /public/a;v=1 /public//a /public/a..b /public/a%20b",
    );
    check_paths(
        "request = '* a.test'\nexcept = '* a.test/**/*.png'",
        "/key;.png /key%00.png",
        "/a/b.png",
    );
}

#[test]
fn an_encoded_slash_inside_a_name_stays_excepted() {
    check_paths(
        "request = '* a.test'\nexcept = '* a.test/{bucket/*,*,simple/*/}'",
        "/bucket/a/b /bucket/..%2Fx%2Fy",
        "/bucket/a%2Fb /@scope%2fname /bucket/http%3A%2F%2Fx%2F100%25%3Ba /simple/pip/ /",
    );
    check_paths("request = '* a.test/admin/**'\nexcept = '* a.test/*'", "/admin%2Fx", "/a%2Fx");
}

#[test]
fn a_path_with_too_many_readings_hits() {
    let path = format!("/public/%{}61", "25".repeat(300));
    check_paths("request = '* a.test/admin'\nexcept = '* a.test/public/*'", &path, "");
    check_paths("request = '* a.test'\nexcept = 'GET a.test'", "", &path);
}

#[test]
fn counts_survive_a_reload_that_leaves_the_rule_alone() {
    let counted =
        |path| rule("r", &format!("request = '* a.test/{path}'\ncount = 3\nwithin = '1m'"));
    let (first, changed) = (profile(&counted("**")), profile(&counted("*")));
    let moved = profile(&(rule("other", "request = '* b.test'") + &counted("**")));
    let (mut rules, request) = (RequestRules::default(), request("GET a.test/x"));
    let steps = [(&first, 0), (&first, 1), (&moved, 2), (&moved, 70), (&moved, 71), (&changed, 72)];
    let fired = steps.map(|(profile, time)| rules.evaluate(profile, &request, second(time)).pop());
    assert_eq!(fired, [None, None, Some(1), None, None, None]);
    rules.evaluate(&changed, &request, second(73));
    rules.reset_counts();
    assert!(rules.evaluate(&changed, &request, second(74)).is_empty());
}

#[test]
fn a_tls_name_is_put_to_the_connect_rules_that_do_not_count() {
    let profile = profile(
        &(rule("listen", "listen = '*'")
            + &rule("many", "connect = '*'\ncount = 2")
            + &rule("egress", "connect = '*'\nexcept = 'a.test:443'")),
    );
    let fired = |line| connect_rules(&profile, &NamedDestination::from(&request(line)));
    assert_eq!((fired("GET a.test/"), fired("GET b.test/")), (vec![], vec![2]));
}

#[test]
fn a_profiles_name_stands_for_its_sandboxes_in_the_matcher_and_in_the_gateway() {
    let mut rig = Rig::of(&format!(
        "[[profile]]\nname = 'Tools: v2'\n[[profile]]\nname = 'p'\ndefault_rules = false\n\
         [profile.gateway]\ninspect = '@Tools: v2'\n{}{}",
        rule("talk", "connect = '@sandboxes'\nexcept = '@Tools: v2:443'"),
        rule("ask", "request = 'GET @Tools: v2/admin'")
    ));
    for (profile, is_tools) in [(Some("Tools: v2"), true), (Some("p"), false), (None, false)] {
        let (peer, peer_profile) = (Some("other".to_owned()), profile.map(String::from));
        let request = Request { peer_profile: peer_profile.clone(), ..request("GET x/admin") };
        let (endpoint, names) = (request.endpoint(), Vec::new());
        let connect =
            Subject::Destination { endpoint, names, peer, peer_profile, is_tls_name: false };
        assert_eq!(rig.evaluate(connect).is_empty(), is_tools);
        assert_eq!(
            RequestRules::default().evaluate(&rig.profile, &request, second(0)) == [1],
            is_tools
        );
    }
}

fn limiter(requests: u32) -> impl FnMut(&str, Moment) -> Result<(), Duration> {
    let rate =
        format!("[[profile.gateway.rate]]\nhosts = '*.test'\nrequests = {requests}\nper = 60");
    let (rates, mut limiter) =
        (profile(&rate).gateway.clone().unwrap().rates, RateLimiter::default());
    move |host, now| limiter.admit(&rates, &(&request(&format!("GET {host}/"))).into(), now)
}

#[test]
fn a_rate_counts_each_host_and_no_refused_request() {
    let (mut admit, wait) = (limiter(2), |seconds| Err(Duration::from_secs(seconds)));
    let answers = [0, 10, 20, 59, 60, 61].map(|time| admit("a.test", second(time)));
    assert_eq!(answers, [Ok(()), Ok(()), wait(40), wait(1), Ok(()), wait(9)]);
    assert_eq!(admit("b.test", second(61)), Ok(()));
    assert!((0..5).all(|_| admit("other.example", second(61)).is_ok()));
}

#[test]
fn a_large_rate_is_never_passed_and_its_wait_is_true() {
    let (mut admit, mut now, mut admitted) = (limiter(1000), second(0), Vec::new());
    while admitted.len() < 5000 {
        now = now + Duration::from_millis(7);
        if let Err(wait) = admit("a.test", now) {
            assert!(admit("a.test", now + (wait - Duration::from_nanos(1))).is_err());
            now = now + wait;
            assert_eq!(admit("a.test", now), Ok(()));
        }
        admitted.push(now);
    }
    assert!(admitted.windows(1001).all(|run| run[1000].since(run[0]).as_secs() >= 60));
    assert!(now < second(255));
}

#[test]
fn a_flood_of_names_does_not_free_a_host_from_its_rate() {
    let mut admit = limiter(1);
    let admitted = (0..2000).filter(|n| admit(&format!("h{n}.test"), second(0)).is_ok()).count();
    assert_eq!(admitted, 1024);
    assert!(admit("h0.test", second(1)).is_err());
    assert_eq!(admit("new.test", second(1)), Err(Duration::from_secs(59)));
    assert_eq!(admit("new.test", second(60)), Ok(()));
}
