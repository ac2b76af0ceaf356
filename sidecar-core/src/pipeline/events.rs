//! Handles one event: logs it, adds it to the baseline, and raises findings for the rules that it hits.

use std::collections::VecDeque;

use super::credentials::Credentials;
use super::{Effect, Shortfall, Turn, wording};
use crate::config::{Rule, Scope};
use crate::detect::learned::Thing;
use crate::model::{
    Body, Capability, Cause, Endpoint, Enforcement, Event, EventKind, Evidence, FileOp, FileRecord,
    Finding, Level, ListenRecord, Moment, Process, Subject, syscall::Syscall,
};

/// How many opens, and how many processes, are remembered for each sandbox.
const REMEMBERED: usize = 48;

/// A sandbox's latest opens and processes, kept as context for alerts.
#[derive(Default)]
pub struct History {
    /// Recent opens, and whether each has been logged.
    opens: VecDeque<(Moment, FileRecord, bool)>,
    processes: VecDeque<Process>,
    pub credentials: Credentials,
    last_event: Option<(Moment, Event)>,
    has_ring: bool,
}

/// Whether `rule` is a more severe, higher-count version of `other` for the same file changes. One alert covers both.
fn outranks(rule: &Rule, other: &Rule) -> bool {
    rule.level > other.level
        && rule.count > other.count
        && wording::is_about_changes(rule)
        && (rule.act, rule.scope, &rule.target) == (other.act, other.scope, &other.target)
        && !other.deny
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == REMEMBERED {
        list.pop_front();
    }
    list.push_back(item);
}

impl History {
    /// Open events carry no arguments, so copies them from the exec of the same process or of its parent.
    fn with_arguments(&self, mut process: Process) -> Process {
        let related = |known: &&Process| {
            known.exe == process.exe
                && (known.pid == process.pid || Some(known.pid) == process.ppid)
        };
        if let Some(known) =
            self.processes.iter().rev().find(related).filter(|_| process.argv.is_empty())
        {
            (process.argv, process.argv_shortened) = (known.argv.clone(), known.argv_shortened);
        }
        process
    }

    fn note_open(&mut self, time: Moment, event: &Event) {
        let (Subject::File { op, file, .. }, Some(process)) = (&event.subject, &event.process)
        else {
            return;
        };
        let write = matches!(op, FileOp::Update | FileOp::Write | FileOp::Create);
        let same = |(_, open, _): &(_, FileRecord, _)| {
            open.process.pid == process.pid && open.write == write && open.file == *file
        };
        if (write || matches!(op, FileOp::Read | FileOp::Reach)) && !self.opens.iter().any(same) {
            remember(
                &mut self.opens,
                (time, FileRecord { process: process.clone(), file: file.clone(), write }, false),
            );
        }
    }
}

impl Turn<'_> {
    pub fn did(&mut self, mut event: Event, evaluated: bool) {
        match (&event.subject, &event.process) {
            (Subject::File { op: FileOp::Run, file, .. }, Some(process)) => {
                remember(&mut self.sandbox.history.processes, process.clone());
                self.record(Body::Exec(FileRecord {
                    process: process.clone(),
                    file: file.clone(),
                    write: false,
                }));
            }
            (Subject::Listener(endpoint), Some(process)) => {
                self.record(Body::Listen(ListenRecord {
                    endpoint: endpoint.clone(),
                    process: process.clone(),
                }));
            }
            _ => self.sandbox.history.note_open(self.now, &event),
        }
        if !evaluated {
            let sandbox = &mut *self.sandbox;
            event.process = event.process.map(|process| sandbox.history.with_arguments(process));
            let (evaluator, profile) =
                (sandbox.evaluator.get_or_insert_default(), sandbox.profile.clone());
            let acting = evaluator.evaluate(
                &self.shared.rulebook,
                &profile,
                &sandbox.metadata,
                self.now,
                &event,
            );
            let applies = |rule: &&Rule| sandbox.shortfall(rule) != Some(Shortfall::CannotApply);
            let rules: Vec<&Rule> =
                acting.map(|number| &profile.rules[number]).filter(applies).collect();
            self.break_rules(&event, rules, Enforcement::Reported);
            if let Subject::Destination { endpoint, .. } = &event.subject
                && !self.is_resolver(endpoint)
                && !endpoint.address.is_loopback()
            {
                self.check_sender(&event);
            }
        }
        self.sandbox.history.last_event = Some((self.now, event));
    }

    pub fn hit(&mut self, event: &Event, names: &[String], enforcement: Enforcement) {
        self.sandbox.history.note_open(self.now, event);
        let profile = self.sandbox.profile.clone();
        // The probes learn of a repository only after the first `.env` file in it has been read.
        let in_work =
            event.env_file().is_some_and(|path| self.sandbox.metadata.is_in_repository(path));
        let is_hit = |rule: &&Rule| names.contains(&rule.name);
        let is_excused = |rule: &&Rule| in_work && rule.scope == Scope::OutsideWork && !rule.deny;
        let excused: Vec<&Rule> = profile.rules.iter().filter(is_hit).filter(is_excused).collect();
        let stands_in =
            |rule: &&Rule| !excused.is_empty() && rule.is_default && rule.scope == Scope::Work;
        let rules = profile.rules.iter();
        let rules: Vec<&Rule> =
            rules.filter(|rule| is_hit(rule) && !is_excused(rule) || stands_in(rule)).collect();

        let trips = |rules: &[&Rule]| rules.iter().any(|rule| rule.level == Level::Critical);
        if trips(&excused) && !trips(&rules) && self.sandbox.breaker.trip().is_none() {
            self.shared.effects.push(Effect::Release(self.sandbox.cgroup));
        }
        self.break_rules(event, rules, enforcement);
    }

    fn break_rules(&mut self, event: &Event, mut rules: Vec<&Rule>, enforcement: Enforcement) {
        rules.sort_by_key(|rule| rule.level);
        for &rule in rules.iter().filter(|rule| !rules.iter().any(|other| outranks(other, rule))) {
            let mut finding = wording::rule_finding(rule, Some(event), enforcement);
            if enforcement == Enforcement::Reported {
                finding.level = self.level_of_read(rule, event);
            }
            let (dedup, mut count) = (&mut self.sandbox.dedup, 1);
            let is_first = dedup.last_of(&rule.name).is_none();
            let lesser = rules.iter().filter(|other| outranks(rule, other));
            for other in lesser.filter(|_| is_first || !self.sandbox.breaker.is_tripped()) {
                count += dedup.hand_over(&other.name, &mut finding);
                // If the changes came slowly, an earlier warning reported the first ones. Count those too.
                count = count.max(if is_first { rule.count.into() } else { 1 });
            }
            // Other threads were already in a syscall when the first one was stopped.
            if !is_first && finding.evidence.change.is_some() && self.sandbox.breaker.is_tripped() {
                finding.level = Level::Info;
            }
            self.raise_repeatable(finding, count);
        }
    }

    /// Handles rule hits that the probes counted but sent no events for.
    pub fn unsent_hits(&mut self, name: &str, count: u32) {
        let profile = self.sandbox.profile.clone();
        let has_taken_over = |rule: &Rule| {
            let mut greater = profile.rules.iter().filter(|other| outranks(other, rule));
            greater.any(|other| self.sandbox.dedup.last_of(&other.name).is_some())
        };
        if let Some(rule) =
            profile.rules.iter().find(|rule| rule.name == name && !has_taken_over(rule))
        {
            let like_the_last = self.sandbox.dedup.last_of(name).cloned().map(|last| Finding {
                level: if profile.follows(rule) { last.level } else { rule.level },
                ..last
            });
            let finding = like_the_last
                .unwrap_or_else(|| wording::rule_finding(rule, None, Enforcement::Reported));
            self.raise_repeatable(finding, count.into());
        }
    }

    /// Adds the last event to the baseline. This is deferred, as the next observation may be a rule hit for that event.
    pub fn learn_last_event(&mut self) {
        if let Some((time, event)) = self.sandbox.history.last_event.take() {
            Turn { sandbox: self.sandbox, shared: self.shared, now: time }.learn(&event);
        }
    }

    fn is_resolver(&self, endpoint: &Endpoint) -> bool {
        endpoint.is_dns() && self.sandbox.metadata.resolvers.contains(&endpoint.address)
    }

    fn learn(&mut self, event: &Event) {
        let thing = match &event.subject {
            Subject::File { op, file, .. } => match op {
                FileOp::Run => Thing::Program(&file.path),
                FileOp::Read | FileOp::Reach => Thing::Read(&file.path),
                FileOp::Update
                | FileOp::Write
                | FileOp::Create
                | FileOp::LinkFrom
                | FileOp::RenameTo => Thing::Written(&file.path),
                FileOp::Delete | FileOp::RenameFrom => Thing::Deleted(&file.path),
                FileOp::RunAs => return,
            },
            Subject::Destination { endpoint, .. } if self.is_resolver(endpoint) => return,
            Subject::Destination { endpoint, .. } => Thing::Destination(endpoint),
            Subject::Name(resolver) => Thing::Name(resolver.domain.as_deref().unwrap_or_default()),
            Subject::Listener(endpoint) => Thing::Listener(endpoint),
            // Syscalls are learned from the samples, which count all of them.
            Subject::Syscall(_) => return,
        };
        self.observe_thing(thing, event.process.as_ref());
    }

    pub fn observe_thing(&mut self, thing: Thing<'_>, process: Option<&Process>) {
        let (sandbox, baseline) = self.learning();
        let context = sandbox.context();
        if let Some(mut finding) = baseline
            .observe_thing(&mut sandbox.tracker, &sandbox.profile.baseline, thing, context)
            .finding
        {
            finding.evidence.process =
                process.map(|process| sandbox.history.with_arguments(process.clone()));
            self.raise(finding);
        }
    }

    /// Reports, once, that the sandbox has set up an io_uring, whose file operations the portable tier cannot see.
    pub fn check_blind_spot(&mut self, call: Syscall) {
        let sandbox = &mut *self.sandbox;
        let unseen = sandbox.coverage.of(EventKind::IoUring) == Some(Capability::Unseen);
        if call.0 != sidecar_common::syscall::RING_SET_UP
            || !unseen
            || std::mem::replace(&mut sandbox.history.has_ring, true)
        {
            return;
        }
        let relies_on_files =
            sandbox.profile.rules.iter().any(|rule| !rule.is_default && rule.act.is_on_files());
        self.raise(Finding {
            level: if relies_on_files { Level::Warning } else { Level::Info },
            cause: Cause::rule("io-uring-blind-spot"),
            seen:
                "set up an io_uring, through which opens, writes and deletes go unseen on this host"
                    .into(),
            expected:
                "expected file access through syscalls (to forbid rings, deny the syscall io_uring_setup)"
                    .into(),
            evidence: Evidence { syscall: Some("io_uring_setup".into()), ..Evidence::default() },
        });
    }

    /// Logs the opens that led up to an alert.
    pub fn write_opens(&mut self) {
        let memory = &mut self.sandbox.history;
        let unwritten = memory.opens.iter_mut().filter_map(|(time, open, written)| {
            (!std::mem::replace(written, true)).then(|| (*time, open.clone()))
        });
        for (time, mut open) in unwritten.collect::<Vec<_>>() {
            open.process = self.sandbox.history.with_arguments(open.process);
            self.record_at(time, Body::Open(open));
        }
    }
}
