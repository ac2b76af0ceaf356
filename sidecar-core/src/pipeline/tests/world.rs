//! A model of a host with several containers, its engine and its daemon. Each effect is checked as it is followed.

use super::*;

const PROFILES: [(&str, &str); 4] = [
    ("pauses", ""),
    ("kills", "on_critical = 'kill'"),
    ("waits", "kill_after = '3s'"),
    ("observes", "on_critical = 'none'"),
];
/// Nothing is ever asked about the bystander, which shares a profile, and no profile matches the stranger.
pub const NAMES: [&str; 7] =
    ["pauses-a", "pauses-b", "kills", "waits", "observes", "stranger", "pauses-bystander"];

pub struct Container {
    pub id: String,
    /// When its containment was last asked for, unless a resume or a kill has since been asked for and done.
    pub wanted: Option<u64>,
    /// Whether it was reported as contained, and nothing has been asked about it since.
    pub promised: bool,
    /// Its newest run that the daemon knows.
    pub newest: Option<CgroupId>,
}

/// One run of a container, from its start until the daemon has heard of its end.
pub struct Run {
    pub container: usize,
    pub state: RunState,
    /// The state that the pipeline was last given.
    pub told: RunState,
    pub cut: bool,
    /// The action that the executor has, the `paused_by` that came with it, and once it is done its report.
    pub acting: Option<(Action, Option<Means>, Option<Report>)>,
}

pub struct World {
    pub pipeline: Pipeline,
    pub containers: Vec<Container>,
    pub runs: BTreeMap<CgroupId, Run>,
    /// The container that each unanswered request is for, and the run.
    pub requests: BTreeMap<u64, (usize, Option<CgroupId>)>,
    /// What has happened, for a failure's message.
    pub story: String,
    rulebook: Arc<Rulebook>,
    now: Moment,
    /// Gives ids, and the order of requests.
    counter: u64,
}

pub fn profiles() -> Arc<Rulebook> {
    let profile = |(name, key)| {
        format!(
            "[[profile]]\nname = '{name}'\nmatch = {{ names = ['{name}*'] }}\ndefault_rules = false\n{key}\n{RULES}"
        )
    };
    let config = Config::parse(&PROFILES.map(profile).concat(), "test.toml").unwrap();
    Arc::new(Rulebook::new(config, Selection::default()).unwrap())
}

impl World {
    pub fn new(rulebook: &Arc<Rulebook>) -> Self {
        let container =
            |name: &str| Container { id: name.into(), wanted: None, promised: false, newest: None };
        let mut world = Self {
            pipeline: Pipeline::new(rulebook.clone(), Baselines::default(), Vec::new(), false),
            containers: NAMES.map(container).into(),
            runs: BTreeMap::new(),
            requests: BTreeMap::new(),
            story: String::new(),
            rulebook: rulebook.clone(),
            now: Moment(1 << 40),
            counter: 0,
        };
        (0..NAMES.len()).for_each(|container| world.start(container));
        world
    }

    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn run(&mut self, cgroup: CgroupId) -> &mut Run {
        self.runs.get_mut(&cgroup).unwrap()
    }

    fn tell(&mut self, cgroup: CgroupId, observation: Observation) {
        self.pipeline.observe(self.now, cgroup, observation);
        self.follow();
    }

    fn follow(&mut self) {
        for effect in self.pipeline.effects() {
            match effect {
                Effect::Cut(cgroup) => self.touch(cgroup, "cut").cut = true,
                Effect::Release(cgroup) => self.run(cgroup).cut = false,
                Effect::Act { cgroup, action, paused_by } => {
                    let run = match action {
                        Action::Resume => self.run(cgroup),
                        _ => self.touch(cgroup, action.name()),
                    };
                    let earlier = run.acting.replace((action, paused_by, None));
                    assert!(earlier.is_none(), "actions overlap:{}", self.story);
                }
                Effect::Reply(request, reply) => {
                    let (container, cgroup) = self.requests.remove(&request).expect("one answer");
                    let container = &mut self.containers[container];
                    let frees = reply.is_ok_and(|response| {
                        response.action != Action::Pause && response.outcome == Outcome::Done
                    });
                    if frees && cgroup == container.newest {
                        container.wanted.take_if(|wanted| *wanted <= request);
                    }
                }
                Effect::Record { .. } | Effect::EndCommand { .. } => {}
            }
        }
    }

    /// The run in `cgroup`, which is about to suffer `what`.
    fn touch(&mut self, cgroup: CgroupId, what: &str) -> &mut Run {
        let Run { container, state, .. } = self.runs[&cgroup];
        let is_due = self.containers[container].wanted.is_some() && NAMES[container] != "stranger";
        let name = NAMES[container];
        assert!(
            is_due || state == RunState::Stopped,
            "nothing asked to {what} {name}:{}",
            self.story
        );
        self.run(cgroup)
    }

    fn announce(&mut self, cgroup: CgroupId) {
        let container = self.runs[&cgroup].container;
        let description = Description {
            engine: EngineKind::Docker,
            id: self.containers[container].id.clone(),
            name: NAMES[container].into(),
            image: "coder".into(),
            labels: BTreeMap::new(),
            ..Description::default()
        };
        self.containers[container].newest = Some(cgroup);
        let arrival = Arrival { description, age: Duration::ZERO, coverage: Default::default() };
        self.tell(cgroup, Observation::Started(Box::new(arrival)));
    }

    /// Starts a container afresh. The end of its last run may be heard of later.
    pub fn start(&mut self, container: usize) {
        self.stop(container);
        let (cgroup, state) = (CgroupId(self.next()), RunState::Running);
        self.runs.insert(cgroup, Run { container, state, told: state, cut: false, acting: None });
        self.announce(cgroup);
    }

    pub fn stop(&mut self, container: usize) {
        let runs = self.runs.values_mut().filter(|run| run.container == container);
        runs.for_each(|run| run.state = RunState::Stopped);
    }

    /// Tells the pipeline of a run's end, if it has ended.
    pub fn end(&mut self, cgroup: CgroupId) {
        if self.runs[&cgroup].state == RunState::Stopped {
            self.tell(cgroup, Observation::Ended(Box::default()));
            let run = self.runs.remove(&cgroup).unwrap();
            self.containers[run.container].newest.take_if(|newest| *newest == cgroup);
        }
    }

    /// Removes a container, and starts another under its name.
    pub fn replace(&mut self, container: usize) {
        self.stop(container);
        self.runs_of(container).into_iter().for_each(|cgroup| self.end(cgroup));
        self.pipeline.forget(&self.containers[container].id);
        let id = format!("{}-{}", NAMES[container], self.next());
        self.containers[container] = Container { id, wanted: None, promised: false, newest: None };
        self.start(container);
    }

    pub fn runs_of(&self, container: usize) -> Vec<CgroupId> {
        let runs = self.runs.iter().filter(|(_, run)| run.container == container);
        runs.map(|(&cgroup, _)| cgroup).collect()
    }

    /// Reports a hit, which may have waited in the ring while its run ended.
    pub fn hit(&mut self, cgroup: CgroupId, rule: &str) {
        let container = self.runs[&cgroup].container;
        if rule == "high" && NAMES[container] != "observes" {
            self.containers[container].wanted = Some(self.next());
        }
        let (event, rules) = (file(FileOp::Read, &format!("/{rule}/f")), vec![rule.into()]);
        self.tell(cgroup, Observation::Hit { event, rules, enforcement: Enforcement::Reported });
    }

    pub fn ask(&mut self, container: usize, action: Action) {
        let request = self.next();
        let order = Order { request: Some(request), ..Order::own(action, "why", None, self.now) };
        let Container { id, wanted, promised, newest } = &mut self.containers[container];
        let is_dormant = self.pipeline.idle_dormant().any(|contained| contained.sandbox.id == *id);
        match (*newest, action) {
            (Some(cgroup), _) => self.pipeline.ask(cgroup, order, ResumeOptions::default()),
            (None, Action::Resume) if is_dormant => {
                self.pipeline.release_dormant(order.since, id, order, None)
            }
            (None, _) => return,
        }
        *promised &= action == Action::Pause;
        *wanted = if action == Action::Resume { *wanted } else { Some(request) };
        self.requests.insert(request, (container, *newest));
        self.follow();
    }

    /// Takes an action one step on: does it as `carry_out` would if `means` worked, or hands over its report.
    pub fn execute(&mut self, cgroup: CgroupId, means: Option<Means>) {
        let run = self.run(cgroup);
        let Some((action, paused_by, report)) = run.acting.take() else { return };
        if let Some(report) = report {
            run.told = report.state;
            self.pipeline.finish(self.now, cgroup, report);
            return self.follow();
        }
        let wanted = match action {
            Action::Pause => RunState::Paused,
            Action::Resume | Action::EndCommand => RunState::Running,
            Action::Kill => RunState::Stopped,
        };
        let already = action == Action::Pause && run.state == wanted;
        if means.is_some() && run.state != RunState::Stopped {
            run.state = wanted;
        }
        let report = Report {
            outcome: if run.state == wanted { Outcome::Done } else { Outcome::Failed },
            means: if already { paused_by } else { means },
            error: None,
            state: run.state,
            paused_by_other: already && paused_by.is_none(),
        };
        run.acting = Some((action, paused_by, Some(report)));
    }

    pub fn stopping(&mut self, cgroup: CgroupId) {
        self.tell(cgroup, Observation::Stopping);
    }

    /// Lets `span` pass, then looks at every run and samples it.
    pub fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
        for cgroup in self.runs.keys().copied().collect::<Vec<_>>() {
            let run = self.run(cgroup);
            let (state, cut) = (run.state, run.cut);
            run.told = state;
            self.tell(cgroup, Observation::Found(state));
            self.tell(
                cgroup,
                Observation::Sampled(Box::new(Sample { span, cut, ..Sample::default() })),
            );
        }
    }

    /// Kills the daemon and starts another. The kernel keeps its cuts, and the executor's work is lost.
    pub fn restart_daemon(&mut self) {
        let contained = self.pipeline.contained().collect();
        self.pipeline =
            Pipeline::new(self.rulebook.clone(), Baselines::default(), contained, false);
        self.requests.clear();
        self.runs.retain(|_, run| run.state != RunState::Stopped);
        self.containers.iter_mut().for_each(|container| container.newest = None);
        for cgroup in self.runs.keys().copied().collect::<Vec<_>>() {
            let run = self.run(cgroup);
            (run.acting, run.told) = (None, RunState::Running);
            self.announce(cgroup);
        }
    }

    /// Checks every claim that a sandbox is contained, and counts them.
    pub fn check_claims(&mut self) -> usize {
        let mut claims = 0;
        for (&cgroup, run) in &self.runs {
            let Some(status) = self.pipeline.status_of(cgroup, self.now) else { continue };
            if status.contained {
                // What someone else does to a sandbox is only known at the next look.
                let is_held = run.cut && run.told == RunState::Paused;
                assert!(is_held, "{} is not contained:{}", status.sandbox.name, self.story);
                let container = &mut self.containers[run.container];
                let is_asked = self.requests.values().any(|(asked, _)| *asked == run.container);
                let is_to_stay = ["pauses", "observes"].contains(&&*status.sandbox.profile);
                container.promised |= is_to_stay && !is_asked && container.newest == Some(cgroup);
                claims += 1;
            }
        }
        claims
    }
}
