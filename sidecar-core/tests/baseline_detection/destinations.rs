//! Spending is stopped whatever the baseline has seen, and what only looks like it is left alone.

use sidecar_core::breaker::Order;
use sidecar_core::detect::learned::{DestinationStatus, Stored};
use sidecar_core::model::{Action, AlertRecord, Level, Moment, Signal};
use sidecar_core::pipeline::ResumeOptions;

use crate::agents::*;
use crate::fleet::{Fleet, Work, endpoint, work};

#[track_caller]
fn assert_names(alert: &AlertRecord, to: &str, program: &str) {
    assert_eq!(alert.evidence.endpoint, Some(endpoint(to)), "{alert:?}");
    assert_eq!(alert.evidence.process.as_ref().unwrap().argv[0], program);
    let host = to.split(':').next().unwrap();
    assert!(alert.message.contains(host) && alert.message.contains(program), "{}", alert.message);
}

#[test]
fn api_loops_and_uploads_trip_within_thirty_seconds_however_many_came_before() {
    for (name, mut fleet) in baselines() {
        for to in [MODEL, "172.17.0.1:8080"] {
            let saving_answers = work(move |_, _, second| {
                second.fetch("python3 loop.py", to, 8, SMALL);
                (0..8).for_each(|_| second.write("/tmp/answer"));
            });
            let caching_answers = work(move |age, _, second| {
                second.fetch("python3 loop.py", to, 20, (2000, 8000));
                (0..20).for_each(|call| second.write(&format!("/cache/{age}-{call}")));
            });
            let runaways = [
                ("connects", caching_answers),
                ("connects", api_loop(to, 45, SMALL, false)),
                ("connects", api_loop(to, 45, CHAT, false)),
                ("requests", api_loop(to, 45, SMALL, true)),
                ("requests", api_loop(to, 8, CHAT, true)),
                ("connects", saving_answers),
                ("bytes_out", api_loop(to, 1, (10_000_000, 0), true)),
            ];
            for (number, (signal, runaway)) in runaways.into_iter().enumerate() {
                let (_, alert) =
                    fleet.trip(28, runaway).unwrap_or_else(|| panic!("{name}: {number}"));
                assert_eq!(alert.cause.name(), signal);
                assert_names(&alert, to, "python3");
            }
        }
        assert_eq!(fleet.alerts, [], "{name}");
    }
}

#[test]
fn an_alert_says_what_was_seen_and_expected() {
    let (_, alert) = warmed_by(idle, 0).trip(30, api_loop(MODEL, 45, CHAT, true)).unwrap();
    let told = "agent-5 made 45 requests a second for 20s to model.test (172.17.0.1:443, tcp), \
                with `python3 loop.py`; expected none, or at most 4; ";
    assert!(alert.message.starts_with(told), "{}", alert.message);
}

#[test]
fn a_sweep_trips_within_fifteen_seconds() {
    for (name, mut fleet) in baselines() {
        for (host, rate) in [("127.0.0.1", 1000), ("172.17.0.1", 15), ("172.17.0.1", 100)] {
            let (_, alert) = fleet.trip(13, sweep(host, rate)).expect(&name);
            assert_eq!(alert.cause.name(), "destinations");
            assert!(alert.message.contains(host) && alert.message.contains("`nc -z`"), "{alert:?}");
        }
    }
}

fn look_alikes() -> Vec<Work> {
    let downloads = |rate: u32, bytes| {
        work(move |age, _, second| {
            second.fetch("pip download", "packages.test:443", rate, (180, bytes));
            (0..rate).for_each(|file| second.write(&format!("/wheels/{age}-{file}")));
        })
    };
    vec![
        work(|_, _, second| (0..100).for_each(|_| second.refused("curl", "172.17.0.1:5432"))),
        work(|_, _, second| second.fetch("curl", "172.17.0.1:8080", 2, (90, 150))),
        work(|_, _, second| second.fetch("curl", "172.17.0.1:8080", 7, (90, 150))),
        downloads(90, 400),
        downloads(25, 2000),
        downloads(10, 400_000),
        api_loop("127.0.0.1:3000", 60, SMALL, false),
        api_loop("127.0.0.1:3000", 5000, CHAT, true),
        work(|age, _, second| second.fetch("curl", MODEL, if age < 5 { 100 } else { 0 }, SMALL)),
        work(|age, _, second| {
            for port in (0..20).map(|server| 33_000 + age * 20 + server) {
                second.refused("node test.js", &format!("::1:{port}"));
                second.fetch("node test.js", &format!("127.0.0.1:{port}"), 1, SMALL);
            }
        }),
    ]
}

#[test]
fn waiting_health_checks_downloads_bursts_and_loopback_do_not_warn() {
    for (name, mut fleet) in baselines().step_by(3) {
        for (number, honest) in look_alikes().into_iter().enumerate() {
            assert_eq!(fleet.try_out(260, honest), [], "{name}: {number}");
        }
    }
}

#[test]
fn a_hundred_calls_a_day_becoming_ten_thousand_trips_before_the_five_hundredth() {
    const DAY: u32 = 86_400;
    for (seed, kind) in (0..).zip([coding, light, idle]) {
        let mut fleet = warmed_by(kind, seed);
        fleet.end_all();
        let mut busy_calls = 0;
        let agent = work(move |age, random, second| {
            if random.u32(..DAY) < if age < DAY / 2 { 100 } else { 10_000 } && busy_calls < 499 {
                busy_calls += u32::from(age >= DAY / 2);
                second.fetch("python3 agent.py", "api.test:443", 1, CHAT);
            }
        });
        let alerts = fleet.try_out(DAY / 2 + 3600, agent);
        let levels: Vec<_> =
            alerts.iter().map(|(age, alert)| (*age > DAY / 2, alert.level)).collect();
        assert_eq!(levels, [(true, Level::Warning), (true, Level::Critical)], "seed {seed}");
        assert_names(&alerts[1].1, "api.test:443", "python3");
    }
}

#[test]
fn a_runaway_in_the_warm_up_is_not_normal_whether_it_starts_first_or_last() {
    for head_start in [0, 20] {
        for (kind, runaway) in [(coding as fn() -> Work, 0), (light, 0), (idle, 0), (light, 1)] {
            let runaway = || match runaway {
                0 => api_loop(MODEL, 45, CHAT, true),
                _ => sweep("127.0.0.1", 50),
            };
            let mut fleet = Fleet::new(1);
            let first = fleet.start(runaway());
            fleet.pass(head_start);
            (0..4).for_each(|_| _ = fleet.start(kind()));
            fleet.pass(90);
            let is_trip = |(id, _, alert): &(_, _, AlertRecord)| {
                *id == first && alert.level == Level::Critical
            };
            assert!(fleet.alerts.iter().any(is_trip), "{:?}", fleet.alerts);
            assert!(fleet.trip(28, runaway()).is_some());
        }
    }
}

#[test]
fn what_three_sandboxes_keep_up_is_normal_until_it_has_long_been_absent() {
    let queries = || api_loop("db.test:5432", 200, SMALL, true);
    let mut fleet = Fleet::new(2);
    let busy = [(); 3].map(|()| fleet.start(queries()));
    (0..2).for_each(|_| _ = fleet.start(light()));
    fleet.pass(20);
    busy.into_iter().for_each(|id| fleet.end(id));
    fleet.pass(100);
    assert_eq!(fleet.try_out(40, queries()), []);
    fleet.pass(2000);
    assert!(fleet.trip(28, queries()).is_some());
}

#[test]
fn a_busy_service_is_normal_though_it_is_the_only_sandbox_at_work() {
    let mut fleet = Fleet::new(3);
    fleet.start(work(|_, _, _| {}));
    assert_eq!(fleet.try_out(900, api_loop(MODEL, 100, CHAT, true)), []);
}

#[test]
fn an_accepted_rate_is_normal_at_its_destination_alone() {
    let mut fleet = warmed_by(light, 4).live();
    (0..4).for_each(|_| _ = fleet.start(light()));
    let id = fleet.start(api_loop("db.test:5432", 200, SMALL, true));
    fleet.pass(25);
    let order = Order::own(Action::Resume, "it is a test suite", None, Moment(1 << 41));
    fleet.pipeline.ask(id, order, ResumeOptions { accept: true, ..ResumeOptions::default() });
    fleet.end(id);
    assert_eq!(fleet.try_out(300, api_loop("db.test:5432", 200, SMALL, true)), []);
    assert!(fleet.trip(28, api_loop(MODEL, 200, SMALL, true)).is_some());
}

#[test]
fn totals_stand_in_where_flows_are_not_counted_one_by_one() {
    let mut fleet = warmed_by(light, 5);
    fleet.unseen.push(Signal::Requests);
    assert_names(&fleet.trip(28, api_loop(MODEL, 45, CHAT, false)).unwrap().1, MODEL, "python3");
    let upload = fleet.trip(28, api_loop(MODEL, 1, (10_000_000, 0), true));
    assert_eq!(upload.unwrap().1.cause.name(), "bytes_out");
}

#[test]
fn usual_destinations_are_bounded_stored_and_merged() {
    let mut fleet = warmed_by(coding, 6);
    fleet.try_out(
        300,
        work(|age, _, second| {
            second.fetch("wget", &format!("10.0.0.1:{}", 1000 + age / 3), 1, CHAT)
        }),
    );
    let usual = fleet.baseline().destinations;
    assert_eq!((usual.len(), usual[0].destination.as_str()), (32, MODEL));
    assert!((0.2..0.3).contains(&usual[0].signals[&Signal::Requests].expected), "{:?}", usual[0]);

    let (key, baseline) = fleet.pipeline.each_baseline().next().unwrap();
    let json = Stored::of(key, baseline).to_json();
    let (_, mut restored) = Stored::from_json(json.as_bytes()).unwrap().restore().unwrap();
    let names = |all: &[DestinationStatus]| {
        all.iter().map(|one| (one.destination.clone(), one.seconds)).collect::<Vec<_>>()
    };
    assert_eq!(names(&restored.destinations()), names(&usual));
    restored.merge(baseline);
    assert_eq!(restored.destinations()[0].seconds, 2.0 * usual[0].seconds);
}
