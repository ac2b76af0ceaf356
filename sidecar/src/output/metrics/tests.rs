//! The metrics of a real pipeline, which is fed with observations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use sidecar_core::config::{Config, Selection};
use sidecar_core::model::{
    Arrival, Body, CgroupId, CommandRecord, Description, Enforcement, EngineKind, Entry, Event,
    GapRecord, Moment, Observation, Sample, Signal, Subject, syscall::Syscall,
};
use sidecar_core::pipeline::{Baselines, Effect, Pipeline};
use sidecar_core::policy::Rulebook;

use super::ledger::Ledger;
use super::names::{MAX_NAMES, OTHER};
use super::page::Page;
use super::{catalog, render};

struct Rig {
    pipeline: Pipeline,
    ledger: Ledger,
    now: Timestamp,
}

/// A scrape's series, by name and labels as they are written.
struct Scrape(BTreeMap<String, f64>);

fn rulebook(profile: &str) -> Arc<Rulebook> {
    let text = format!(
        "[[profile]]\nname = '{profile}'\nmatch = {{ names = ['*'] }}\nrule = [\n\
         {{ name = 'odd', syscall = ['getppid'], level = 'warning' }},\n\
         {{ name = 'fatal', syscall = ['getpid'], level = 'critical' }}]"
    );
    Arc::new(Rulebook::new(Config::parse(&text, "test").unwrap(), Selection::default()).unwrap())
}

fn opens(count: u64) -> Box<Sample> {
    let counts = [(Signal::Opens, count)].into();
    Box::new(Sample { span: Duration::from_secs(1), counts, ..Sample::default() })
}

impl Rig {
    fn new() -> Self {
        let pipeline = Pipeline::new(rulebook("coder"), Baselines::default(), Vec::new(), false);
        Self { pipeline, ledger: Ledger::default(), now: Timestamp::UNIX_EPOCH }
    }

    fn observe(&mut self, number: u64, observation: Observation) {
        self.pipeline.observe(Moment(0), CgroupId(number), observation);
        self.count();
    }

    fn count(&mut self) {
        for effect in self.pipeline.effects() {
            if let Effect::Record { sandbox, body, .. } = effect {
                self.ledger.count(&Entry { time: self.now, sandbox, body });
            }
        }
    }

    fn start_as(&mut self, number: u64, name: &str) {
        let description = Description {
            engine: EngineKind::Docker,
            id: number.to_string(),
            name: name.into(),
            image: "coder:3".into(),
            labels: BTreeMap::new(),
            ..Description::default()
        };
        let arrival = Arrival { description, age: Duration::ZERO, coverage: Default::default() };
        self.observe(number, Observation::Started(Box::new(arrival)));
    }

    fn start(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers.into_iter().for_each(|number| self.start_as(number, "agent"));
    }

    fn hit(&mut self, number: u64, rule: &str) {
        let subject = Subject::Syscall(Syscall::named("getpid").unwrap());
        let (event, rules) = (Event { process: None, subject }, vec![rule.into()]);
        self.observe(number, Observation::Hit { event, rules, enforcement: Enforcement::Reported });
        self.pipeline.flush(Moment(0));
        self.count();
    }

    fn scrape(&mut self, room: usize) -> Scrape {
        let listing = self.ledger.list(&self.pipeline, room, Moment(0), self.now);
        let mut page = Page::default();
        render::put_sandboxes(&mut page, &self.ledger.counts, &listing);
        let text = page.into_text().unwrap();
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let series = lines.map(|line| line.rsplit_once(' ').unwrap());
        Scrape(series.map(|(series, value)| (series.into(), value.parse().unwrap())).collect())
    }
}

impl Scrape {
    fn of_profile(&self, name: &str, profile: &str) -> Option<f64> {
        self.0.get(&format!(r#"sidecar_{name}{{profile="{profile}"}}"#)).copied()
    }

    fn opens_of(&self, number: u64) -> Option<f64> {
        let labels = format!(r#"profile="coder",sandbox="agent",id="{number}""#);
        self.0.get(&format!("sidecar_sandbox_opens_total{{{labels}}}")).copied()
    }

    fn listed(&self) -> Vec<u64> {
        let ids =
            self.0.keys().filter_map(|series| series.split(",id=\"").nth(1)?.split('"').next());
        ids.map(|id| id.parse().unwrap()).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

#[test]
fn a_profiles_counter_is_exact_however_scrapes_and_sandboxes_interleave() {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(19));
    let (mut running, mut total) = (BTreeSet::new(), 0);
    for _ in 0..2000 {
        let (number, count) = (random.u64(..40), random.u64(..9));
        if running.insert(number) {
            rig.start([number]);
            continue;
        }
        total += count;
        if random.bool() {
            rig.observe(number, Observation::Sampled(opens(count)));
        } else {
            running.remove(&number);
            rig.observe(number, Observation::Ended(opens(count)));
        }
        assert!(rig.ledger.ended.len() <= 2 * rig.ledger.room);
        assert_eq!(rig.ledger.accounts.len(), running.len());
        if random.u8(..30) == 0 {
            let scrape = rig.scrape(3);
            assert_eq!(scrape.of_profile("opens_total", "coder"), Some(total as f64));
            assert!(scrape.listed().len() <= 3);
        }
    }
}

#[test]
fn a_sandbox_that_a_reload_moves_takes_nothing_from_its_old_profile() {
    let mut rig = Rig::new();
    rig.start([1]);
    rig.observe(1, Observation::Sampled(opens(10)));
    rig.scrape(1);
    rig.pipeline.reload(Moment(0), rulebook("browser"));
    rig.observe(1, Observation::Ended(opens(5)));
    let scrape = rig.scrape(1);
    let totals = ["coder", "browser"].map(|profile| scrape.of_profile("opens_total", profile));
    assert_eq!(totals, [Some(10.0), Some(5.0)]);
}

#[test]
fn a_restart_between_scrapes_continues_the_sandboxs_series() {
    let mut rig = Rig::new();
    rig.start([1]);
    rig.observe(1, Observation::Ended(opens(10)));
    rig.start([1]);
    rig.observe(1, Observation::Sampled(opens(5)));
    let scrape = rig.scrape(5);
    assert_eq!([scrape.opens_of(1), scrape.of_profile("opens_total", "coder")], [Some(15.0); 2]);
}

#[test]
fn the_cap_favours_the_contained_then_the_alerting_then_those_it_has_listed() {
    let mut rig = Rig::new();
    rig.start([5, 6]);
    assert_eq!(rig.scrape(2).listed(), [5, 6]);
    rig.start(1..=4);
    assert_eq!(rig.scrape(2).listed(), [5, 6]);
    rig.hit(4, "odd");
    assert_eq!(rig.scrape(2).listed(), [4, 5]);
    rig.hit(3, "fatal");
    assert_eq!(rig.scrape(2).listed(), [3, 4]);
    assert_eq!(rig.scrape(1).listed(), [3]);
    assert_eq!(rig.scrape(0).listed(), [0; 0]);
}

#[test]
fn an_old_warning_gives_way_to_a_new_one() {
    let mut rig = Rig::new();
    rig.start([1, 2]);
    rig.hit(1, "odd");
    assert_eq!(rig.scrape(1).listed(), [1]);
    rig.now += SignedDuration::from_mins(11);
    rig.hit(2, "odd");
    assert_eq!(rig.scrape(1).listed(), [2]);
}

#[test]
fn a_crowd_of_short_lives_pushes_out_neither_an_alert_nor_a_listed_sandboxs_final_values() {
    let mut rig = Rig::new();
    rig.start([1]);
    rig.scrape(2);
    rig.start(2..100);
    rig.hit(2, "odd");
    (1..100).for_each(|number| rig.observe(number, Observation::Ended(opens(7))));
    let last = rig.scrape(2);
    assert_eq!((last.listed(), last.opens_of(1)), (vec![1, 2], Some(7.0)));
    assert_eq!(rig.scrape(2).listed(), [0; 0]);
}

#[test]
fn a_sandbox_that_ended_long_before_the_first_scrape_is_only_counted() {
    let mut rig = Rig::new();
    rig.start([1]);
    rig.observe(1, Observation::Ended(opens(7)));
    rig.now += SignedDuration::from_hours(1);
    let scrape = rig.scrape(2);
    assert_eq!((scrape.listed(), scrape.of_profile("opens_total", "coder")), (vec![], Some(7.0)));
}

#[test]
fn a_contained_sandbox_that_stops_stays_tripped_after_its_counters_expire() {
    let mut rig = Rig::new();
    rig.start([1]);
    rig.hit(1, "fatal");
    rig.observe(1, Observation::Ended(opens(7)));
    let tripped =
        r#"sidecar_sandbox_tripped{profile="coder",sandbox="agent",id="1",cause="fatal"}"#;
    for opens in [Some(7.0), None] {
        let scrape = rig.scrape(2);
        assert_eq!((scrape.opens_of(1), scrape.0.get(tripped)), (opens, Some(&1.0)));
    }
}

#[test]
fn a_signal_that_cannot_be_had_is_absent() {
    let mut rig = Rig::new();
    rig.start([1]);
    rig.observe(1, Observation::Sampled(opens(0)));
    let scrape = rig.scrape(1);
    assert_eq!(scrape.opens_of(1), Some(0.0));
    for word in ["connects", "cpu", "memory_bytes", "tasks", "disk", "score"] {
        assert_eq!(scrape.0.keys().find(|series| series.contains(word)), None);
    }
}

#[test]
fn a_file_counts_once_though_the_commands_around_its_own_have_it_too() {
    let mut rig = Rig::new();
    rig.start([1]);
    let sandbox = Some(Arc::new(rig.pipeline.glances().next().unwrap().sandbox.clone()));
    for (number, parent, deleted, exit_code) in
        [(3, Some(2), 5, Some(1)), (2, Some(1), 6, Some(0)), (1, None, 8, None)]
    {
        let mut command = CommandRecord { number, parent, exit_code, ..CommandRecord::default() };
        command.files.counts.deleted = deleted;
        let body = Body::Command(command.into());
        rig.ledger.count(&Entry { time: rig.now, sandbox: sandbox.clone(), body });
    }
    let Scrape(scrape) = rig.scrape(1);
    assert_eq!(scrape[r#"sidecar_command_files_total{profile="coder",change="deleted"}"#], 8.0);
    for outcome in ["succeeded", "failed", "unknown"] {
        let series = format!(r#"sidecar_commands_total{{profile="coder",outcome="{outcome}"}}"#);
        assert_eq!(scrape[&series], 1.0);
    }
}

#[test]
fn a_name_stays_text_and_short() {
    let mut rig = Rig::new();
    rig.start_as(1, "a\"} 1\nsidecar_ready 1\\\u{1b}[2J");
    rig.start_as(2, &"é".repeat(5000));
    let scrape = rig.scrape(2);
    let escaped = r#"sandbox="a\"} 1\\nsidecar_ready 1\\\\u{1b}[2J",id="1""#;
    assert!(scrape.0.keys().any(|series| series.contains(escaped)));
    assert!(scrape.0.keys().all(|series| series.chars().count() < 300));
}

#[test]
fn requests_and_spend_are_counted_under_bounded_labels_that_stay_text() {
    let mut rig = Rig::new();
    rig.start([1, 2]);
    assert_eq!(rig.scrape(2).0.keys().find(|series| series.contains("gateway")), None);
    let mut call = |number, model: &str, refused: Option<&str>| {
        let request = serde_json::json!({
            "method": "POST", "domain": "api.test", "address": "192.0.2.1", "port": 443, "path": "/", "status": 200,
            "bytes_out": 0, "bytes_in": 0, "duration": 0.1, "found": { "card": 2 }, "refused": refused,
            "model": model, "tokens_in": 10, "tokens_out": 1, "cost": 0.5, "estimated": number == 2,
        });
        rig.observe(number, Observation::Request(serde_json::from_value(request).unwrap()));
    };
    (0..1000).for_each(|number| call(1, &format!("\"}} 1\n\x1b{number}"), None));
    call(2, "big", Some("upstream"));
    rig.observe(2, Observation::Ended(opens(0)));
    let Scrape(scrape) = rig.scrape(2);
    let calls = scrape.iter().filter(|(series, _)| series.starts_with("sidecar_model_calls"));
    assert_eq!((calls.clone().count(), calls.map(|(_, count)| count).sum()), (18, 1001.0));
    let ended = r#"profile="coder",sandbox="agent",id="2""#;
    for (series, value) in [
        (r#"model_cost_total{profile="coder",model="\"} 1\\n\\u{1b}0"}"#, 0.5),
        (r#"model_tokens_total{profile="coder",model="(other)",direction="in"}"#, 9840.0),
        (r#"gateway_requests_total{profile="coder",outcome="succeeded"}"#, 1000.0),
        (r#"gateway_secrets_total{profile="coder",kind="card"}"#, 2002.0),
        (r#"sandbox_gateway_refusals_total{ENDED,fault="upstream"}"#, 1.0),
        (r#"sandbox_model_estimated_calls_total{ENDED,model="big"}"#, 1.0),
    ] {
        let series = format!("sidecar_{}", series.replace("ENDED", ended));
        assert_eq!(scrape.get(&series), Some(&value), "{series}");
    }
}

#[test]
fn names_past_the_bound_are_counted_together() {
    let mut ledger = Ledger::default();
    for number in 0..1000 {
        let gap = GapRecord { lost: number.to_string(), count: Some(2), message: String::new() };
        ledger.count(&Entry { time: Timestamp::UNIX_EPOCH, sandbox: None, body: Body::Gap(gap) });
    }
    let gaps = &ledger.counts.gaps;
    assert_eq!((gaps.len(), gaps.contains_key(OTHER)), (MAX_NAMES + 1, true));
    assert_eq!(gaps.values().map(|gaps| gaps.things).sum::<u64>(), 2000);
}

#[test]
fn the_reference_has_every_metric_as_it_is_served() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/metrics.md");
    let reference = std::fs::read_to_string(path).unwrap();
    let documented: BTreeSet<_> =
        reference.lines().filter(|line| line.starts_with("| `")).map(str::to_owned).collect();
    let fixed = catalog::FIXED.iter().map(|metric| {
        let labels = metric.own_labels.join(", ");
        format!("| `{}` | {} | {labels} | {} |", metric.name, metric.kind, metric.help)
    });
    let signals = Signal::ALL.iter().map(|&signal| {
        let (all, own) = (catalog::per_profile(signal), catalog::per_sandbox(signal));
        format!("| `{signal}` | `{}` | `{}` | {} | {} |", all.name, own.name, all.kind, all.help)
    });
    let served: BTreeSet<_> = fixed.chain(signals).collect();
    let differences: Vec<_> = served.symmetric_difference(&documented).collect();
    assert!(
        differences.is_empty(),
        "docs/reference/metrics.md lacks, or should not have: {differences:#?}"
    );
}
