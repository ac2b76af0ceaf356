//! What follows from a single act: its record, what it teaches the baseline, and the rules that it hits.

use std::collections::VecDeque;

use super::credentials::Credentials;
use super::{Shortfall, Turn, wording};
use crate::config::Rule;
use crate::detect::learned::Thing;
use crate::model::{
    Body, Cause, Deed, Endpoint, Enforcement, Evidence, FileRecord, Finding, Level, ListenRecord,
    Moment, Process, Subject, Touch, syscall::Syscall,
};

/// How many opens, and how many processes, are remembered for each sandbox.
const REMEMBERED: usize = 48;

/// A sandbox's short memory.
#[derive(Default)]
pub struct Memory {
    /// Recent opens, and whether each has been logged.
    opens: VecDeque<(Moment, FileRecord, bool)>,
    processes: VecDeque<Process>,
    pub credentials: Credentials,
    last_deed: Option<(Moment, Deed)>,
    has_ring: bool,
}

/// Whether `rule` is the critical rule for many of the changes that `other` reports one by one. One alert tells of both.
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

impl Memory {
    /// An open comes without arguments, which the exec of its process, or of the one that forked it, had.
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

    fn note_open(&mut self, time: Moment, deed: &Deed) {
        let (Subject::File { touch, file, .. }, Some(process)) = (&deed.subject, &deed.process)
        else {
            return;
        };
        let write = matches!(touch, Touch::Update | Touch::Write | Touch::Create);
        let same = |(_, open, _): &(_, FileRecord, _)| {
            open.process.pid == process.pid && open.write == write && open.file == *file
        };
        if (write || matches!(touch, Touch::Read | Touch::Reach)) && !self.opens.iter().any(same) {
            remember(
                &mut self.opens,
                (time, FileRecord { process: process.clone(), file: file.clone(), write }, false),
            );
        }
    }
}

impl Turn<'_> {
    pub fn did(&mut self, mut deed: Deed, judged: bool) {
        match (&deed.subject, &deed.process) {
            (Subject::File { touch: Touch::Run, file, .. }, Some(process)) => {
                remember(&mut self.sandbox.memory.processes, process.clone());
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
            _ => self.sandbox.memory.note_open(self.now, &deed),
        }
        if !judged {
            let sandbox = &mut *self.sandbox;
            deed.process = deed.process.map(|process| sandbox.memory.with_arguments(process));
            let (referee, profile) =
                (sandbox.referee.get_or_insert_default(), sandbox.profile.clone());
            let acting = referee.judge(
                &self.commons.rulebook,
                &profile,
                &sandbox.surroundings,
                self.now,
                &deed,
            );
            let applies = |rule: &&Rule| sandbox.shortfall(rule) != Some(Shortfall::CannotApply);
            let rules: Vec<&Rule> =
                acting.map(|number| &profile.rules[number]).filter(applies).collect();
            self.break_rules(&deed, rules, Enforcement::Reported);
            if let Subject::Destination { endpoint, .. } = &deed.subject
                && !self.is_resolver(endpoint)
                && !endpoint.address.is_loopback()
            {
                self.check_sender(&deed);
            }
        }
        self.sandbox.memory.last_deed = Some((self.now, deed));
    }

    pub fn hit(&mut self, deed: &Deed, names: &[String], enforcement: Enforcement) {
        self.sandbox.memory.note_open(self.now, deed);
        let profile = self.sandbox.profile.clone();
        self.break_rules(
            deed,
            profile.rules.iter().filter(|rule| names.contains(&rule.name)).collect(),
            enforcement,
        );
    }

    fn break_rules(&mut self, deed: &Deed, mut rules: Vec<&Rule>, enforcement: Enforcement) {
        rules.sort_by_key(|rule| rule.level);
        for &rule in rules.iter().filter(|rule| !rules.iter().any(|other| outranks(other, rule))) {
            let mut finding = wording::rule_finding(rule, Some(deed), enforcement);
            if enforcement == Enforcement::Reported {
                finding.level = self.weigh_read(rule, deed);
            }
            let (folding, mut count) = (&mut self.sandbox.folding, 1);
            let is_first = folding.last_of(&rule.name).is_none();
            let lesser = rules.iter().filter(|other| outranks(rule, other));
            for other in lesser.filter(|_| is_first || !self.sandbox.breaker.is_tripped()) {
                count += folding.hand_over(&other.name, &mut finding);
                // Where the changes came slowly, a warning has told of the first.
                count = count.max(if is_first { rule.count.into() } else { 1 });
            }
            // Other threads were in mid-call as the first was held.
            if !is_first && finding.evidence.change.is_some() && self.sandbox.breaker.is_tripped() {
                finding.level = Level::Info;
            }
            self.raise_repeatable(finding, count);
        }
    }

    /// Takes hits that the probes only counted.
    pub fn unsent_hits(&mut self, name: &str, count: u32) {
        let profile = self.sandbox.profile.clone();
        let has_taken_over = |rule: &Rule| {
            let mut greater = profile.rules.iter().filter(|other| outranks(other, rule));
            greater.any(|other| self.sandbox.folding.last_of(&other.name).is_some())
        };
        if let Some(rule) =
            profile.rules.iter().find(|rule| rule.name == name && !has_taken_over(rule))
        {
            let like_the_last = self.sandbox.folding.last_of(name).cloned().map(|last| Finding {
                level: if profile.follows(rule) { last.level } else { rule.level },
                ..last
            });
            let finding = like_the_last
                .unwrap_or_else(|| wording::rule_finding(rule, None, Enforcement::Reported));
            self.raise_repeatable(finding, count.into());
        }
    }

    /// Learns from the last deed. That waits for the next news, which may be the same act as a hit on a rule.
    pub fn learn_last_deed(&mut self) {
        if let Some((time, deed)) = self.sandbox.memory.last_deed.take() {
            Turn { sandbox: self.sandbox, commons: self.commons, now: time }.learn(&deed);
        }
    }

    fn is_resolver(&self, endpoint: &Endpoint) -> bool {
        endpoint.is_dns() && self.sandbox.surroundings.resolvers.contains(&endpoint.address)
    }

    fn learn(&mut self, deed: &Deed) {
        let thing = match &deed.subject {
            Subject::File { touch, file, .. } => match touch {
                Touch::Run => Thing::Program(&file.path),
                Touch::Read | Touch::Reach => Thing::Read(&file.path),
                Touch::Update
                | Touch::Write
                | Touch::Create
                | Touch::LinkFrom
                | Touch::RenameTo => Thing::Written(&file.path),
                Touch::Delete | Touch::RenameFrom => Thing::Deleted(&file.path),
                Touch::RunAs => return,
            },
            Subject::Destination { endpoint, .. } if self.is_resolver(endpoint) => return,
            Subject::Destination { endpoint, .. } => Thing::Destination(endpoint),
            Subject::Name(resolver) => Thing::Name(resolver.domain.as_deref().unwrap_or_default()),
            Subject::Listener(endpoint) => Thing::Listener(endpoint),
            // The samples tell of every syscall.
            Subject::Syscall(_) => return,
        };
        self.meet(thing, deed.process.as_ref());
    }

    pub fn meet(&mut self, thing: Thing<'_>, process: Option<&Process>) {
        let (sandbox, baseline) = self.learning();
        let context = sandbox.context();
        if let Some(mut finding) =
            baseline.meet(&mut sandbox.tracker, &sandbox.profile.baseline, thing, context).finding
        {
            finding.evidence.process =
                process.map(|process| sandbox.memory.with_arguments(process.clone()));
            self.raise(finding);
        }
    }

    /// Says, once, that the sandbox has a way to files that the portable tier cannot see.
    pub fn check_blind_spot(&mut self, call: Syscall) {
        let sandbox = &mut *self.sandbox;
        let unseen = sandbox.coverage.get("io_uring").is_some_and(|coverage| coverage == "unseen");
        if call.0 != sidecar_common::syscall::RING_SET_UP
            || !unseen
            || std::mem::replace(&mut sandbox.memory.has_ring, true)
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
                "file acts through syscalls (to forbid rings, deny the syscall io_uring_setup)"
                    .into(),
            evidence: Evidence { syscall: Some("io_uring_setup".into()), ..Evidence::default() },
        });
    }

    /// Logs the opens that led up to an alert.
    pub fn write_opens(&mut self) {
        let memory = &mut self.sandbox.memory;
        let unwritten = memory.opens.iter_mut().filter_map(|(time, open, written)| {
            (!std::mem::replace(written, true)).then(|| (*time, open.clone()))
        });
        for (time, mut open) in unwritten.collect::<Vec<_>>() {
            open.process = self.sandbox.memory.with_arguments(open.process);
            self.record_at(time, Body::Open(open));
        }
    }
}
