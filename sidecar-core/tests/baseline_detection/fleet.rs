//! Synthetic sandboxes of one image, observed second by second through the whole pipeline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use sidecar_core::config::{Config, Selection};
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::*;
use sidecar_core::pipeline::{BaselineStatus, Baselines, Effect, Pipeline};
use sidecar_core::policy::Rulebook;

const SECOND: Duration = Duration::from_secs(1);

/// What a sandbox does in each second, from second 1 on.
pub type Work = Box<dyn FnMut(u32, &mut Rng, &mut Second)>;

pub fn work(each: impl FnMut(u32, &mut Rng, &mut Second) + 'static) -> Work {
    Box::new(each)
}

/// `HOST:PORT`, where every name stands for the gateway.
pub fn endpoint(name: &str) -> Endpoint {
    let (host, port) = name.rsplit_once(':').unwrap();
    let domain = host.parse::<std::net::IpAddr>().is_err().then(|| host.to_owned());
    let address = host.parse().unwrap_or([172, 17, 0, 1].into());
    Endpoint { address, port: port.parse().unwrap(), protocol: Protocol::Tcp, domain }
}

fn process(line: &str) -> Process {
    let argv: Vec<String> = line.split(' ').map(Into::into).collect();
    Process { pid: 7, exe: format!("/usr/bin/{}", argv[0]), argv, ..Process::default() }
}

/// One second of a sandbox.
#[derive(Default)]
pub struct Second {
    seen: Vec<Observation>,
    counts: BTreeMap<Signal, u64>,
    calls: BTreeMap<&'static str, u32>,
    cpu: f64,
}

impl Second {
    pub fn count(&mut self, signal: Signal, amount: u32) {
        *self.counts.entry(signal).or_default() += u64::from(amount);
    }

    pub fn call(&mut self, name: &'static str, count: u32) {
        *self.calls.entry(name).or_default() += count;
    }

    pub fn compute(&mut self, cores: f64) {
        self.cpu += cores;
        self.call("brk", 1);
    }

    pub fn read(&mut self, files: u32) {
        self.count(Signal::Opens, files);
        ["openat", "read", "close"].into_iter().for_each(|name| self.call(name, files));
    }

    pub fn write(&mut self, path: &str) {
        self.count(Signal::Writes, 1);
        self.read(1);
        self.file(FileOp::Write, path, "python3");
    }

    pub fn run(&mut self, line: &str, opens: u32) {
        self.count(Signal::Execs, 1);
        self.call("mmap", 40);
        self.compute(0.002);
        self.read(opens);
        self.file(FileOp::Run, &process(line).exe, line);
    }

    fn file(&mut self, op: FileOp, path: &str, line: &str) {
        let file = FilePath { path: path.into(), resolved: true, shortened: false };
        self.did(line, Subject::File { op, file, current_folder: 0, identity: 0 });
    }

    fn did(&mut self, line: &str, subject: Subject) {
        let event = Event { process: Some(process(line)), subject };
        self.seen.push(Observation::Did { event, evaluated: true });
    }

    pub fn connect(&mut self, line: &str, to: &str) {
        self.count(Signal::Connects, 1);
        self.call("connect", 1);
        self.did(line, Subject::destination(endpoint(to), vec![]));
    }

    pub fn refused(&mut self, line: &str, to: &str) {
        self.connect(line, to);
        self.seen.push(Observation::Flow(Box::new(FlowRecord {
            event: Phase::Ended,
            endpoint: endpoint(to),
            inbound: false,
            peer: None,
            process: Some(process(line)),
            traffic: Some(Traffic::default()),
        })));
    }

    /// `count` requests on open connections, each of which sends and receives these bytes.
    pub fn ask(&mut self, line: &str, to: &str, count: u32, (sent, received): (u32, u32)) {
        self.count(Signal::Requests, count);
        self.count(Signal::BytesOut, count * sent);
        self.count(Signal::BytesIn, count * received);
        self.call("sendto", count * 2);
        self.seen.push(Observation::Carried(vec![HostTraffic {
            endpoint: endpoint(to),
            requests: count.into(),
            bytes_out: (count * sent).into(),
            bytes_in: (count * received).into(),
            inbound: false,
            process: Some(process(line)),
        }]));
    }

    /// The same with a connection for each.
    pub fn fetch(&mut self, line: &str, to: &str, count: u32, bytes: (u32, u32)) {
        (0..count).for_each(|_| self.connect(line, to));
        self.ask(line, to, count, bytes);
    }
}

struct Running {
    work: Work,
    age: u32,
    cpu: Duration,
}

/// It has the default config with a warm-up of 100 s, and is a dry run unless it is [`Self::live`].
pub struct Fleet {
    pub pipeline: Pipeline,
    /// The signals that its sandboxes' samples lack.
    pub unseen: Vec<Signal>,
    now: Moment,
    random: Rng,
    running: BTreeMap<CgroupId, Running>,
    started: u64,
    /// The warnings and critical alerts, each with its sandbox and that sandbox's age.
    pub alerts: Vec<(CgroupId, u32, AlertRecord)>,
}

impl Fleet {
    pub fn new(seed: u64) -> Self {
        Self::knowing(Baselines::default(), seed, true)
    }

    /// A fleet with the same baseline and no sandboxes, whose breakers open.
    pub fn live(&self) -> Self {
        let learned = self.pipeline.each_baseline().map(|(key, one)| (key.clone(), one.clone()));
        Self::knowing(learned.collect(), 0, false)
    }

    fn knowing(baselines: Baselines, seed: u64, dry_run: bool) -> Self {
        let config = Config::parse("[[profile]]\nname = 'p'\nbaseline.warmup = '100s'", "test");
        let selection = Selection { all: true, ..Selection::default() };
        let rulebook = Arc::new(Rulebook::new(config.unwrap(), selection).unwrap());
        Self {
            pipeline: Pipeline::new(rulebook, baselines, Vec::new(), dry_run),
            unseen: Vec::new(),
            now: Moment(1 << 40),
            random: Rng::with_seed(seed),
            running: BTreeMap::new(),
            started: 0,
            alerts: Vec::new(),
        }
    }

    pub fn start(&mut self, work: Work) -> CgroupId {
        self.started += 1;
        let (id, name) = (CgroupId(self.started), format!("agent-{}", self.started));
        let description =
            Description { id: name.clone(), name, image: "coder".into(), ..Default::default() };
        let arrival = Arrival { description, age: Duration::ZERO, coverage: Default::default() };
        self.pipeline.observe(self.now, id, Observation::Started(Box::new(arrival)));
        self.running.insert(id, Running { work, age: 0, cpu: Duration::ZERO });
        id
    }

    pub fn end(&mut self, id: CgroupId) {
        self.running.remove(&id);
        self.pipeline.observe(self.now, id, Observation::Ended(Box::default()));
    }

    pub fn end_all(&mut self) {
        Vec::from_iter(self.running.keys().copied()).into_iter().for_each(|id| self.end(id));
    }

    pub fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now = self.now + SECOND;
            for (&id, sandbox) in &mut self.running {
                let mut second = Second::default();
                sandbox.age += 1;
                (sandbox.work)(sandbox.age, &mut self.random, &mut second);
                sandbox.cpu += Duration::from_secs_f64(second.cpu);
                use Signal::*;
                for signal in [Opens, Writes, Deletes, Execs, Connects, Requests, BytesIn, BytesOut]
                {
                    second.count(signal, 0);
                }
                second.counts.retain(|signal, _| !self.unseen.contains(signal));
                if self.unseen.contains(&Requests) {
                    second.seen.retain(|seen| matches!(seen, Observation::Did { .. }));
                }
                let calls = second.calls.iter().filter(|(_, count)| **count > 0);
                let sample = Sample {
                    span: SECOND,
                    counts: second.counts,
                    calls: calls
                        .map(|(name, &count)| (Syscall::named(name).unwrap(), count))
                        .collect(),
                    resources: Resources { cpu: Some(sandbox.cpu), ..Resources::default() },
                    ..Sample::default()
                };
                for seen in second.seen.into_iter().chain([Observation::Sampled(sample.into())]) {
                    self.pipeline.observe(self.now, id, seen);
                }
                for effect in self.pipeline.effects() {
                    if let Effect::Record { body: Body::Alert(alert), .. } = effect
                        && alert.level > Level::Info
                    {
                        self.alerts.push((id, sandbox.age, *alert));
                    }
                }
            }
        }
    }

    /// Runs one more sandbox for `seconds`, and gives its warnings and critical alerts with their times.
    pub fn try_out(&mut self, seconds: u32, work: Work) -> Vec<(u32, AlertRecord)> {
        let id = self.start(work);
        self.pass(seconds);
        self.end(id);
        let own = self.alerts.extract_if(.., |(sandbox, ..)| *sandbox == id);
        own.map(|(_, age, alert)| (age, alert)).collect()
    }

    /// The same, for its first critical alert.
    pub fn trip(&mut self, seconds: u32, work: Work) -> Option<(u32, AlertRecord)> {
        self.try_out(seconds, work).into_iter().find(|(_, alert)| alert.level == Level::Critical)
    }

    pub fn baseline(&self) -> BaselineStatus {
        self.pipeline.baseline_status(self.now).remove(0)
    }
}
