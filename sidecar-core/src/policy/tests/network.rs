//! Which destinations, names and listeners hit a rule.

use super::{NONE, Rig, endpoint, rule};
use crate::model::Subject;

#[test]
fn a_domain_is_allowed_at_its_port_and_a_wildcard_leaves_out_its_parent() {
    let except = "['api.example.com:443', '*.git.test:443', 'db.test:5432-5433']";
    let mut rig = Rig::with_rules(&rule("r", &format!("connect = '*'\nexcept = {except}")));
    for (port, name, allowed) in [
        (443, "api.example.com", true),
        (80, "api.example.com", false),
        (443, "xapi.example.com", false),
        (443, "api.example.com.evil.test", false),
        (443, "a.b.git.test", true),
        (443, "git.test", false),
        (443, "notgit.test", false),
        (5433, "db.test", true),
        (443, "db.test", false),
    ] {
        let hits = rig.connect(&format!("192.0.2.1:{port}"), &[name]);
        assert_eq!(hits.is_empty(), allowed, "{name}:{port}");
    }
    assert_eq!(rig.connect("192.0.2.1:443", &[]), ["r"]);
    assert_eq!(rig.connect("192.0.2.1:443", &["other.test", "api.example.com"]), NONE);
}

#[test]
fn a_network_holds_its_addresses_in_either_spelling_and_no_others() {
    let any = "['10.1.0.0/16:5432', '[fd00::/8]:443', '[::ffff:192.0.2.0/121]:80', '0.0.0.0/0:25']";
    let mut rig = Rig::with_rules(&rule("r", &format!("connect = {any}")));
    for address in [
        "10.1.0.0:5432",
        "10.1.255.255:5432",
        "[::ffff:10.1.2.3]:5432",
        "[fdff::1]:443",
        "192.0.2.127:80",
        "203.0.113.9:25",
    ] {
        assert_eq!(rig.connect(address, &[]), ["r"], "{address}");
    }
    for address in [
        "10.2.0.0:5432",
        "10.1.2.3:5433",
        "[::10.1.2.3]:5432",
        "[2001:db8::ffff:10.1.2.3]:5432",
        "[fe00::1]:443",
        "192.0.2.128:80",
        "[2001:db8::1]:25",
    ] {
        assert_eq!(rig.connect(address, &[]), NONE, "{address}");
    }
}

#[test]
fn one_rules_exception_does_not_free_another_rule() {
    let rules = [rule("a", "connect = '*'\nexcept = 'x.test'"), rule("b", "connect = 'x.test'")];
    assert_eq!(Rig::with_rules(&rules.concat()).connect("192.0.2.1:1", &["x.test"]), ["b"]);
}

#[test]
fn connect_rules_leave_out_the_sandboxs_own_resolver() {
    let mut rig = Rig::with_rules(&rule("r", "connect = '*'"));
    rig.metadata.resolvers = vec!["192.0.2.53".parse().unwrap()];
    assert_eq!(rig.connect("192.0.2.53:53", &[]), NONE);
    assert_eq!(rig.connect("192.0.2.53:80", &[]), ["r"]);
    assert_eq!(rig.connect("192.0.2.54:53", &[]), ["r"]);
}

#[test]
fn a_name_outside_a_resolve_allow_list_hits_it() {
    let mut rig = Rig::with_rules(&rule("r", "resolve = '*'\nexcept = ['A.test.', '*.b.test']"));
    for (name, allowed) in [
        ("a.test", true),
        ("x.y.b.test", true),
        ("b.test", false),
        ("x.a.test", false),
        ("", false),
    ] {
        assert_eq!(rig.resolve(name).is_empty(), allowed, "{name}");
    }
}

#[test]
fn listen_and_connect_rules_keep_apart() {
    let rules = [rule("in", "listen = '8000-8009'"), rule("out", "connect = '*:8000'")];
    let mut rig = Rig::with_rules(&rules.concat());
    assert_eq!(rig.evaluate(Subject::Listener(endpoint("[::]:8000"))), ["in"]);
    assert_eq!(rig.evaluate(Subject::Listener(endpoint("0.0.0.0:8010"))), NONE);
    assert_eq!(rig.connect("192.0.2.1:8000", &[]), ["out"]);
}
