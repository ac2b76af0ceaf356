//! Suggestions from made-up baselines, evaluated by the probes' own matcher.

use std::net::SocketAddr;

use fastrand::Rng;
use serde_json::json;
use sidecar_core::config::{BaselineSettings, Selection};
use sidecar_core::detect::learned::{Learning, Thing, Tracker};
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{Endpoint, Event, FileOp, FilePath, Metadata, Moment, Protocol, Subject};
use sidecar_core::policy::{Evaluator, Rulebook};

use super::paths::Paths;
use super::*;

fn key(profile: &str, image: &str) -> BaselineKey {
    BaselineKey { profile: profile.into(), image: image.into() }
}

fn endpoint(address: &str, domain: Option<&str>) -> Endpoint {
    let socket: SocketAddr = address.parse().unwrap();
    let domain = domain.map(Into::into);
    Endpoint { address: socket.ip(), port: socket.port(), protocol: Protocol::Tcp, domain }
}

fn call(name: &str) -> Thing<'_> {
    Thing::Syscall(Syscall::named(name).unwrap())
}

fn baseline<'a>(things: impl IntoIterator<Item = Thing<'a>>) -> Baseline {
    let (mut baseline, settings) = (Baseline::default(), BaselineSettings::default());
    for thing in things.into_iter().chain([call("read"), Thing::Program("/bin/sh")]) {
        baseline.observe_thing(&mut Tracker::default(), &settings, thing, Learning::default());
    }
    baseline
}

fn suggestion<'a>(things: impl IntoIterator<Item = Thing<'a>>) -> Suggestion {
    suggest(&key("p", "coder"), &baseline(things), &[], &Config::default(), true).unwrap()
}

/// Gives a function that says whether an act gets past the suggested rules.
fn evaluate(suggestion: &Suggestion) -> impl Fn(Thing<'_>) -> bool + use<> {
    let config = Config::parse(&suggestion.config, "suggested.toml").unwrap();
    assert!(config.warnings.is_empty(), "{:?}", config.warnings);
    let rulebook = Rulebook::new(config, Selection::default()).unwrap();
    move |thing| {
        let file = |op, path: &str| {
            let file = FilePath { path: path.into(), resolved: true, shortened: false };
            Subject::File { op, file, current_folder: 0, identity: 0 }
        };
        let subject = match thing {
            Thing::Program(path) => file(FileOp::Run, path),
            Thing::Read(path) => file(FileOp::Read, path),
            Thing::Written(path) => file(FileOp::Update, path),
            Thing::Deleted(path) => file(FileOp::RenameFrom, path),
            Thing::Destination(to) => {
                Subject::destination(to.clone(), Vec::from_iter(to.domain.clone()))
            }
            Thing::Name(name) => Subject::Name(endpoint("127.0.0.11:53", Some(name))),
            Thing::Listener(on) => Subject::Listener(on.clone()),
            Thing::Syscall(call) => Subject::Syscall(call),
        };
        let (profile, event) = (&rulebook.config.profiles[0], Event { process: None, subject });
        let mut hits = Evaluator::default().evaluate(
            &rulebook,
            profile,
            &Metadata::default(),
            Moment(1),
            &event,
        );
        hits.all(|number| profile.rules[number].is_default)
    }
}

fn warns(suggestion: &Suggestion, words: &str) -> bool {
    suggestion.warnings.iter().any(|warning| warning.contains(words))
}

#[test]
fn the_profile_allows_the_learned_work_and_its_like_and_nothing_else() {
    let (api, local) = (endpoint("192.0.2.1:443", Some("api.test")), endpoint("[::1]:41000", None));
    let learned = [
        Thing::Program("/usr/bin/python3.12"),
        Thing::Read("/usr/lib/libc.so"),
        Thing::Written("/work/out"),
        Thing::Written("/work/out/a"),
        Thing::Written("/root/.history"),
        Thing::Written("/root/.cache/x"),
        Thing::Deleted("/tmp/a"),
        Thing::Destination(&api),
        Thing::Name("api.test"),
        Thing::Listener(&local),
    ];
    let allows = evaluate(&suggestion(learned));
    let alike = [
        Thing::Program("/usr/bin/python3.13"),
        Thing::Read("/usr/share/x"),
        Thing::Written("/work/new/a"),
    ];
    learned.iter().chain(&alike).for_each(|&thing| assert!(allows(thing), "{thing:?}"));
    for thing in [
        Thing::Program("/usr/bin/curl"),
        Thing::Program("/work/out/a"),
        Thing::Read("/secrets/key"),
        Thing::Written("/usr/lib/libc.so"),
        Thing::Written("/root/.ssh/authorized_keys"),
        Thing::Deleted("/work/out/a"),
        Thing::Destination(&endpoint("192.0.2.1:80", Some("api.test"))),
        Thing::Destination(&endpoint("192.0.2.1:443", None)),
        Thing::Name("x.api.test"),
        Thing::Listener(&endpoint("[::]:41000", None)),
    ] {
        assert!(!allows(thing), "{thing:?}");
    }
}

#[test]
fn any_number_of_odd_paths_gives_a_short_valid_profile_that_covers_them() {
    const NAMES: [&str; 16] = [
        "src", "lib", "out", "my docs ", "a\"b", "x\ny", "[k]", "{p,q}", "*", "é", "v1.2", "..",
        "\\xff", "'''", "#", "zz",
    ];
    let mut rng = Rng::with_seed(4);
    let path = |_| {
        let names: String =
            (0..rng.u8(1..6)).map(|_| format!("/{}", rng.choice(NAMES).unwrap())).collect();
        format!("/{}{names}", rng.choice(["work", "data", "opt"]).unwrap())
    };
    let paths: Vec<String> = (0..1600).map(path).collect();
    let kinds = [Thing::Program, Thing::Read, Thing::Written, Thing::Deleted];
    let things = || paths.iter().zip(kinds.iter().cycle()).map(|(path, kind)| kind(path));
    let suggestion = suggestion(things());
    assert!(!warns(&suggestion, "there is no") && suggestion.config.lines().count() < 450);
    let allows = evaluate(&suggestion);
    things().for_each(|thing| assert!(allows(thing), "{thing:?} under\n{}", suggestion.config));
    assert!(!allows(Thing::Written("/etc/passwd")) && !allows(Thing::Program("/usr/bin/curl")));
}

#[test]
fn patterns_from_an_edited_baseline_stay_text() {
    let paths: Paths =
        ["/a/[b]{c,d}?\\", "/a/\u{1b}[2J\u{202e}", "/a/x***", "/a/../e ", "relative"]
            .into_iter()
            .collect();
    assert_eq!(paths.written(), [r"/a/*\[2J*", "/a/[.][.]/e[ ]", r"/a/\[b\]\{c,d\}\?\\", "/a/x*"]);

    let hostile = key("p", "x\n[daemon]\u{1b}");
    let suggestion = suggest(&hostile, &baseline([]), &[], &Config::default(), false).unwrap();
    assert!(!suggestion.config.contains("\n[daemon]") && !suggestion.config.contains('\u{1b}'));
    let unnamed = suggest(&key("\"\n", ""), &baseline([]), &[], &Config::default(), false);
    assert!(matches!(unnamed, Err(Error::Unnamed(_))));
}

#[test]
fn a_malformed_lookup_allows_nothing() {
    let suggestion =
        suggestion(["", "a b", "a b.com", "a..b", "1.2.3.4", "ok.test"].map(Thing::Name));
    assert!(warns(&suggestion, "leaves out malformed names"));
    let allows = evaluate(&suggestion);
    assert!(allows(Thing::Name("ok.test")) && !allows(Thing::Name("evil.com")));
}

#[test]
fn many_ports_become_a_range_and_too_many_hosts_leave_the_rule_out() {
    let ports: Vec<_> =
        (8000..8400).map(|port| endpoint(&format!("192.0.2.1:{port}"), None)).collect();
    assert!(
        suggestion(ports.iter().map(Thing::Destination)).config.contains("\"192.0.2.1:8000-8399\"")
    );

    let hosts: Vec<_> =
        (0..400).map(|host| endpoint(&format!("[2001:db8::{host}]:80"), None)).collect();
    let suggestion = suggestion(hosts.iter().map(Thing::Destination));
    assert!(warns(&suggestion, "there is no connect rule"));
    assert!(evaluate(&suggestion)(Thing::Destination(&hosts[399])));
}

#[test]
fn a_kind_that_overflowed_gets_no_rule() {
    let mut rng = Rng::with_seed(1);
    let mut name = |_| format!("/w/{}/f", (0..40).map(|_| rng.char('g'..='z')).collect::<String>());
    let paths: Vec<String> = (0..2000).map(&mut name).collect();
    let suggestion = suggestion(paths.iter().map(|path| Thing::Written(path)));
    assert!(warns(&suggestion, "there is no write rule, since the baseline has overflowed"));
    assert!(evaluate(&suggestion)(Thing::Written(&paths[1999])));
}

#[test]
fn a_cold_baseline_only_reports_and_an_empty_one_suggests_nothing() {
    let cold = suggest(&key("p", ""), &baseline([]), &[], &Config::default(), false).unwrap();
    assert!(warns(&cold, "not warm") && !cold.deny && !cold.config.contains("deny = true"));
    let empty = suggest(&key("p", ""), &Baseline::default(), &[], &Config::default(), true);
    assert!(matches!(empty, Err(Error::Empty(_))));
}

#[test]
fn a_baseline_is_chosen_by_profile_and_image_or_the_choices_are_listed() {
    let keys = [key("a", "coder"), key("a", "web:2"), key("b", "coder"), key("c d", "")];
    let keys: Vec<_> = keys.iter().collect();
    let chosen = |profile, image| {
        choose(&keys, profile, image).map(ToString::to_string).map_err(|error| error.to_string())
    };
    assert_eq!(chosen(Some("b"), None).unwrap(), "b/coder");
    assert_eq!(chosen(Some("a"), Some("docker.io/library/coder:3")).unwrap(), "a/coder");
    assert_eq!(chosen(None, Some("web:2")).unwrap(), "a/web:2");
    assert_eq!(chosen(None, Some("")).unwrap(), "c d");
    assert!(
        chosen(None, Some("coder"))
            .unwrap_err()
            .ends_with(":\n--profile a --image coder\n--profile b --image coder")
    );
    assert!(chosen(Some("z"), None).unwrap_err().ends_with("--profile 'c d' --image ''"));
    assert!(matches!(choose(&[], None, None), Err(Error::NoBaseline)));
}

#[test]
fn seccomp_allows_a_refused_attempt_no_more_than_docker_does() {
    let tried =
        ["mount", "keyctl", "io_uring_setup", "clone3", "socket", "vm86", "unknown", "uname"];
    let suggestion = suggestion(tried.map(call));
    let rules = |name: &str| -> Vec<_> {
        let all = suggestion.seccomp["syscalls"].as_array().unwrap().iter();
        all.filter(|rule| rule["names"].as_array().unwrap().contains(&json!(name))).collect()
    };
    for name in ["keyctl", "vm86", "unknown", "olduname", "ptrace", "connect"] {
        assert!(rules(name).is_empty(), "{name}");
    }
    for name in ["uname", "mmap2", "sigreturn", "restart_syscall", "setgroups32"] {
        assert_eq!(rules(name), rules("read"), "{name}");
    }
    for name in ["clone3", "io_uring_setup"] {
        assert!(matches!(rules(name)[..], [only] if only["errnoRet"] == 38), "{name}");
    }
    assert!(
        matches!(rules("mount")[..], [only] if only["includes"]["caps"] == json!(["CAP_SYS_ADMIN"]))
    );
    assert_eq!(rules("clone")[0]["args"][0]["value"], 0x7e02_0000);
    assert!(rules("socket").iter().all(|rule| rule["args"].is_array()));
    assert!(warns(&suggestion, "\"keyctl\""));
}

#[test]
fn the_profile_is_kept_as_written_and_only_its_learned_rules_are_replaced() {
    let text = "\u{feff}[[profile]]\r\nname = 'other'\r[[profile]]\n\u{a0}name = 'p'\non_critical = 'kill'\n\
        work = ['/repo']\n[profile.match]\nnames = 'a-*'\nlabels = { com.example.team = 'ml' }\n\
        [profile.limits]\ntasks = 9\n[[profile.rule]]\nname = 'own'\nopen = ['/x/**']\ndeny = true\n\
        [[profile.rule]]\nname = 'learned-programs'\nexec = '*'\nexcept = '/old'\n";
    let before = Config::parse(text, "sidecar.toml").unwrap();
    let suggestion = suggest(&key("p", "coder"), &baseline([]), &[], &before, true).unwrap();
    let after = Config::parse(&suggestion.config, "suggested.toml").unwrap();
    let ([_, before], [after]) = (&before.profiles[..], &after.profiles[..]) else { panic!() };
    assert_eq!(
        (&after.matching, after.on_critical, &after.work, after.limits),
        (&before.matching, before.on_critical, &before.work, before.limits)
    );
    assert!(after.rules[0].name == "own" && after.rules[0].deny);
    assert!(!suggestion.config.contains("/old") && suggestion.config.contains("/bin/sh"));
}

#[test]
fn other_images_of_the_profile_are_named() {
    let keys = [key("p", "coder"), key("p", "web")];
    let suggestion = suggest(&keys[0], &baseline([]), &keys.each_ref(), &Config::default(), true);
    assert!(warns(&suggestion.unwrap(), "also takes \"web\","));
}

#[test]
fn the_gateway_is_kept_and_so_are_the_profiles_that_it_names() {
    let text = "[[profile]]\nname = 'first'\n[[profile]]\nname = 'p'\n\
        [profile.gateway]\ninspect = ['a.test', '@tools']\npatterns = { ticket = 'T-\\d+' }\n\
        [profile.gateway.prices]\n'gpt-4.1*' = { input = 2, output = 8 }\n\
        [[profile.gateway.rate]]\nhosts = '*'\nrequests = 5\nper = '1m'\n\
        [[profile.secret]]\nplaceholder = 'sidecar-key'\nenv = 'KEY'\nhosts = 'a.test'\n\
        [[profile.rule]]\nname = 'own'\nrequest = 'POST @tools'\n\
        [[profile]]\nname = 'tools'\n[[profile.rule]]\nname = 'theirs'\nexec = 'curl'\n";
    let before = Config::parse(text, "sidecar.toml").unwrap();
    let suggestion = suggest(&key("p", "coder"), &baseline([]), &[], &before, true).unwrap();
    let after = Config::parse(&suggestion.config, "suggested.toml").unwrap();
    let ([_, before, _], [_, after, tools]) = (&before.profiles[..], &after.profiles[..]) else {
        panic!()
    };
    assert_eq!((&after.gateway, &after.secrets), (&before.gateway, &before.secrets));
    assert_eq!(after.rules[0].target, before.rules[0].target);
    assert_eq!([&after.rules[1].name, &tools.rules[0].name], ["learned-programs", "theirs"]);
}
