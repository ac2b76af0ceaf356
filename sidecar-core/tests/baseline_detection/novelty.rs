//! New things are noticed, and repeated work stops being new.

use globset::GlobBuilder;
use sidecar_core::config::Config;
use sidecar_core::detect::learned::{Learning, NoveltyCheck, Thing, ThingKind, Tracker};
use sidecar_core::model::Signal::Opens;
use sidecar_core::model::{Endpoint, Level, Protocol};

use crate::sim::{Bench, looping, plus};

fn meet(bench: &mut Bench, tracker: &mut Tracker, thing: Thing<'_>) -> NoveltyCheck {
    bench.baseline.observe_thing(tracker, &bench.settings, thing, bench.learning)
}

/// A different word of letters for each number, which normalising leaves alone.
fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'g')).collect()
}

#[test]
fn what_varies_from_run_to_run_is_normalised_into_a_rule_glob_that_matches_it() {
    let cases = [
        (Thing::Read("/etc/passwd"), "/etc/*"),
        (Thing::Read("/init"), "/*"),
        (Thing::Read("/proc/4711/task/4712/stat"), "/proc/*/task/*/**"),
        (Thing::Read("/usr/lib/python3.11/json/a/b.py"), "/usr/lib/python*/json/**"),
        (Thing::Written("/tmp/pip-build-x8a/setup.py"), "/tmp/**"),
        (Thing::Written("/work/tmpqzkwvbyx/a"), "/work/tmp*/*"),
        (Thing::Written("/work/.git/objects/ab/cd"), "/work/.git/**"),
        (Thing::Written("/runs/job-f81d4fae-7dec-11d0-a765-00a0c91e6bf6/out"), "/runs/job-*/*"),
        (Thing::Deleted("/work/build-Xk3pQz/a.o"), "/work/build-*/*"),
        (Thing::Deleted("/work/a[b]*\"{c}/d"), "/work/a*/*"),
        (Thing::Program("/usr/bin/cc"), "/usr/bin/cc"),
        (Thing::Program("/usr/bin/dd"), "/usr/bin/dd"),
        (Thing::Program("/usr/bin/base64"), "/usr/bin/base*"),
        (Thing::Program("/usr/bin/sha256sum"), "/usr/bin/sha*"),
        (Thing::Program("/usr/bin/7z"), "/usr/bin/7z"),
        (Thing::Program("/usr/bin/python3.11"), "/usr/bin/python*"),
        (
            Thing::Program("/w/target/debug/deps/app-9f86d081884c7d65"),
            "/w/target/debug/deps/**/app-*",
        ),
        (Thing::Name("api.openai.com"), "api.openai.com"),
        (Thing::Name("d1x9k2ab.cloudfront.net"), "*.cloudfront.net"),
        (Thing::Name("host1234.com"), "host1234.com"),
    ];
    for (thing, pattern) in cases {
        assert_eq!(thing.normalised().1, pattern);
        let (Thing::Read(text)
        | Thing::Written(text)
        | Thing::Deleted(text)
        | Thing::Program(text)
        | Thing::Name(text)) = thing
        else {
            unreachable!()
        };
        let act = if matches!(thing, Thing::Name(_)) { "resolve" } else { "open" };
        let rule = format!(
            "[[profile]]\nname = 'p'\n[[profile.rule]]\nname = 'r'\n{act} = ['{pattern}']\nlevel = 'info'"
        );
        Config::parse(&rule, "suggested.toml").unwrap();
        let glob = GlobBuilder::new(pattern).literal_separator(true).build().unwrap();
        assert!(glob.compile_matcher().is_match(text), "{pattern} misses {text}");
    }
}

#[test]
fn endpoints_go_by_name_and_lose_ports_that_the_kernel_picked() {
    let normalised = |address: &str, port, domain: Option<&str>| {
        let (address, domain) = (address.parse().unwrap(), domain.map(String::from));
        Thing::Destination(&Endpoint { address, port, protocol: Protocol::Tcp, domain })
            .normalised()
            .1
    };
    assert_eq!(normalised("192.0.2.1", 443, Some("PyPI.org.")), "pypi.org:443");
    assert_eq!(normalised("127.0.0.1", 45_678, None), "127.0.0.1:*");
    assert_eq!(normalised("::1", 8080, None), "[::1]:8080");
}

#[test]
fn repeated_work_stops_the_baseline_growing() {
    let (mut bench, mut tracker) = (Bench::new("", 0), Tracker::default());
    let mut new = Vec::new();
    for _ in 0..1000 {
        let (pid, hash) = (bench.random.u32(..), bench.random.u64(1 << 60..));
        let paths =
            [format!("/proc/{pid}/stat"), format!("/w/{hash:x}/a"), format!("/w/run-{pid}.d/a")];
        new.push(
            paths
                .map(|path| meet(&mut bench, &mut tracker, Thing::Read(&path)).new)
                .contains(&true),
        );
    }
    assert!(new[0] && !new[1..].contains(&true));
}

#[test]
fn novelty_is_info_once_warm_and_only_a_few_at_a_time() {
    let cold = meet(&mut Bench::new("", 0), &mut Tracker::default(), Thing::Program("/bin/nc"));
    assert_eq!(cold, NoveltyCheck { new: true, finding: None });

    let (mut bench, mut tracker) = (Bench::steady("", 18, 1), Tracker::default());
    let finding = meet(&mut bench, &mut tracker, Thing::Program("/bin/nc")).finding.unwrap();
    assert_eq!((finding.level, finding.cause.name()), (Level::Info, "novelty.program"));
    assert_eq!(meet(&mut bench, &mut tracker, Thing::Program("/bin/nc")), NoveltyCheck::default());
    let more =
        (0..100).filter_map(|n| meet(&mut bench, &mut tracker, Thing::Name(&word(n))).finding);
    assert_eq!(more.count(), 4);
}

#[test]
fn what_an_alerting_sandbox_meets_is_learned_only_if_accepted() {
    let (mut bench, mut tracker) = (Bench::steady("", 18, 2), Tracker::default());
    let thing = Thing::Deleted("/data/a");
    bench.learning = Learning::Suspended;
    assert!(meet(&mut bench, &mut tracker, thing).finding.is_some());
    assert_eq!(meet(&mut bench, &mut tracker, thing), NoveltyCheck { new: true, finding: None });
    bench.baseline.accept(&mut tracker);
    assert!(bench.baseline.knows(thing));
}

#[test]
fn a_full_set_says_so() {
    let (mut bench, mut tracker) = (Bench::new("", 3), Tracker::default());
    for number in 0..20_000 {
        meet(&mut bench, &mut tracker, Thing::Name(&word(number)));
    }
    let names = bench.baseline.known(ThingKind::Name);
    assert!(names.overflowed() && (1000..10_000).contains(&names.patterns().len()));
    assert!(!bench.baseline.known(ThingKind::Program).overflowed());
}

#[test]
fn novelty_adds_weight_to_a_rate() {
    let warnings = |novel: bool| {
        let (mut bench, mut tracker) = (Bench::steady("", 100, 4), Tracker::default());
        let just_under = bench.baseline.band(Opens).unwrap().warning * 0.9;
        if novel {
            meet(&mut bench, &mut tracker, Thing::Program("/bin/nc"));
        }
        let work = |_, _: &mut _| plus(looping(1.0), &[(Opens, just_under - 50.0)]);
        bench.track(&mut tracker, 8, work).count(Level::Warning)
    };
    assert_eq!((warnings(false), warnings(true)), (0, 1));
}
