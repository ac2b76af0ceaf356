//! The pipeline, fed with made-up observations, and with an executor that always succeeds.

mod alerts;
mod calls;
mod commands;
mod containment;
mod ending;
mod gateway;
mod hosts;
mod learning;
mod loops;
mod orders;
mod processes;
mod rates;
mod request_loops;
mod spend;
mod tokens;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Baselines, Effect, Pipeline, ResumeOptions};
use crate::breaker::{Order, Position};
use crate::config::{Config, Selection};
use crate::detect::learned::Thing;
use crate::model::syscall::Syscall;
use crate::model::{
    Action, AlertRecord, Arrival, Body, CgroupId, Description, Endpoint, Enforcement, EngineKind,
    Event, FileOp, FilePath, Level, Means, Moment, Observation, Outcome, Process, Protocol, Report,
    ResponseRecord, RunState, Sample, Signal, Subject,
};
use crate::policy::Rulebook;

const SECOND: Duration = Duration::from_secs(1);
const ONE: CgroupId = CgroupId(1);
const RULES: &str = "
    [[profile.rule]]
    name = 'low'
    open = '/low/'
    [[profile.rule]]
    name = 'high'
    open = '/high/'
    level = 'critical'
";

fn rulebook(profile: &str) -> Arc<Rulebook> {
    let config =
        Config::parse(&format!("[[profile]]\nname = 'p'\n{profile}"), "test.toml").unwrap();
    Arc::new(Rulebook::new(config, Selection { all: true, ..Selection::default() }).unwrap())
}

fn event(subject: Subject) -> Event {
    let process = Process { pid: 7, exe: "/bin/cat".into(), ..Process::default() };
    Event { process: Some(process), subject }
}

fn file(op: FileOp, path: &str) -> Event {
    let file = FilePath { path: path.into(), resolved: true, shortened: false };
    event(Subject::File { op, file, current_folder: 0, identity: 0 })
}

fn endpoint(address: &str) -> Endpoint {
    Endpoint { address: address.parse().unwrap(), port: 443, protocol: Protocol::Tcp, domain: None }
}

fn connect(address: &str) -> Event {
    event(Subject::destination(endpoint(address), Vec::new()))
}

struct Rig {
    pipeline: Pipeline,
    now: Moment,
    states: BTreeMap<CgroupId, RunState>,
    cut: BTreeSet<CgroupId>,
    records: Vec<Body>,
    replies: Vec<Result<ResponseRecord, String>>,
    /// The processes of each command that was ended, and their notice.
    ended: Vec<(Vec<u32>, Option<String>)>,
}

impl Rig {
    /// With one sandbox, under a profile that has these further lines.
    fn new(profile: &str) -> Self {
        Self::with_mode(profile, false)
    }

    fn with_mode(profile: &str, dry_run: bool) -> Self {
        let pipeline = Pipeline::new(rulebook(profile), Baselines::default(), Vec::new(), dry_run);
        let (states, cut, records, replies, ended) = Default::default();
        let mut rig = Self { pipeline, now: Moment(1 << 40), states, cut, records, replies, ended };
        rig.start(ONE, "agent");
        rig
    }

    fn start(&mut self, cgroup: CgroupId, name: &str) {
        let description = Description {
            engine: EngineKind::Docker,
            id: format!("id-{name}"),
            name: name.into(),
            image: "coder".into(),
            labels: BTreeMap::new(),
            ..Description::default()
        };
        self.states.insert(cgroup, RunState::Running);
        let arrival = Arrival { description, age: Duration::ZERO, coverage: Default::default() };
        self.tell(cgroup, Observation::Started(Box::new(arrival)));
    }

    fn end(&mut self, cgroup: CgroupId) {
        self.states.remove(&cgroup);
        self.tell(cgroup, Observation::Ended(Box::default()));
    }

    fn tell(&mut self, cgroup: CgroupId, observation: Observation) {
        self.pipeline.observe(self.now, cgroup, observation);
        self.follow();
    }

    fn follow(&mut self) {
        for effect in self.pipeline.effects() {
            match effect {
                Effect::Record { body, .. } => self.record(body),
                Effect::Cut(cgroup) => _ = self.cut.insert(cgroup),
                Effect::Release(cgroup) => _ = self.cut.remove(&cgroup),
                Effect::EndCommand { cgroup, pids, notice } => {
                    self.ended.push((pids, notice));
                    self.pipeline.command_ended(self.now, cgroup, Ok(()));
                    self.follow();
                }
                Effect::Reply(_, reply) => self.replies.push(reply),
                Effect::Act { cgroup, action, .. } => {
                    let state = match action {
                        Action::Pause => RunState::Paused,
                        Action::Resume | Action::EndCommand => RunState::Running,
                        Action::Kill => RunState::Stopped,
                    };
                    self.states.insert(cgroup, state);
                    let (outcome, means) = (Outcome::Done, Some(Means::Engine));
                    let report =
                        Report { outcome, means, error: None, state, paused_by_other: false };
                    self.pipeline.finish(self.now, cgroup, report);
                    self.follow();
                }
            }
        }
    }

    /// Every alert of every test must be one sentence: what was seen, what was expected, what was done.
    fn record(&mut self, body: Body) {
        if let Body::Alert(alert) = &body {
            let message = &alert.message;
            let (seen, rest) = message
                .split_once("; expected ")
                .or(message.split_once("; rule \""))
                .expect(message);
            let (expected, done) = rest.rsplit_once("; ").expect(message);
            assert!(seen.starts_with("agent") && !expected.is_empty(), "{message}");
            assert!(done.ends_with('.') && !message.contains(". "), "{message}");
        }
        self.records.push(body);
    }

    /// An act that the probes had no rules for.
    fn held(&mut self, event: Event) {
        self.tell(ONE, Observation::Did { event, evaluated: false });
    }

    fn did(&mut self, event: Event) {
        self.tell(ONE, Observation::Did { event, evaluated: true });
    }

    fn hit(&mut self, rule: &str, event: Event, enforcement: Enforcement) {
        self.tell(ONE, Observation::Hit { event, rules: vec![rule.into()], enforcement });
    }

    /// A read in the folder that is named for `rule`.
    fn breaks(&mut self, rule: &str) {
        self.hit(rule, file(FileOp::Read, &format!("/{rule}/f")), Enforcement::Reported);
    }

    /// Lets `seconds` pass, in each of which every running sandbox opens that many files.
    fn run(&mut self, seconds: u32, opens: u32) {
        for _ in 0..seconds {
            self.now = self.now + SECOND;
            for (cgroup, state) in self.states.clone() {
                let opens = if state == RunState::Running { opens } else { 0 };
                let sample = Sample {
                    span: SECOND,
                    counts: [(Signal::Opens, opens.into())].into(),
                    calls: Vec::from_iter(
                        (opens > 0).then(|| (Syscall::named("openat").unwrap(), opens)),
                    ),
                    cut: self.cut.contains(&cgroup),
                    ..Sample::default()
                };
                self.tell(cgroup, Observation::Found(state));
                self.tell(cgroup, Observation::Sampled(Box::new(sample)));
            }
        }
    }

    fn order(&self, action: Action) -> Order {
        Order { by: "root".into(), request: Some(1), ..Order::own(action, "why", None, self.now) }
    }

    fn resume(&mut self, options: ResumeOptions) {
        self.pipeline.ask(ONE, self.order(Action::Resume), options);
        self.follow();
        assert_eq!(self.states[&ONE], RunState::Running, "{:?}", self.replies);
    }

    fn is_open(&self, cgroup: CgroupId) -> bool {
        self.pipeline.breaker(cgroup).unwrap().position() == Position::Open
    }

    fn knows(&mut self, thing: Thing<'_>) -> bool {
        self.pipeline.baselines().iter().any(|(_, baseline)| baseline.knows(thing))
    }

    fn alerts(&self) -> impl Iterator<Item = &AlertRecord> {
        self.records.iter().filter_map(|body| match body {
            Body::Alert(alert) => Some(&**alert),
            _ => None,
        })
    }

    /// Each alert's cause, level and count.
    fn summary(&self) -> Vec<(&str, Level, u64)> {
        self.alerts().map(|alert| (alert.cause.name(), alert.level, alert.count)).collect()
    }

    fn responses(&self) -> Vec<&ResponseRecord> {
        let responses = self.records.iter().filter_map(|body| match body {
            Body::Response(response) => Some(response),
            _ => None,
        });
        responses.collect()
    }
}
