//! What a detector is told about its sandbox.

use crate::commands::CommandEvent;
use crate::config::Rule;
use crate::model::syscall::Syscall;
use crate::model::{
    Enforcement, Event, FilePath, FlowRecord, GatewayEvent, HostTraffic, Process, RequestRecord,
    Signal, SnapshotRecord, Tick,
};
use crate::wording;

/// One input to the detectors. Each detector picks the variants that it needs.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// An exec, a file operation, a connect, a lookup or a listener.
    Event {
        event: &'a Event,
        /// Whether the probes had the sandbox's rules at the time.
        evaluated: bool,
    },
    /// The same event again, once any hits on it have been raised. Learn from this, so as not to learn what broke a rule.
    SettledEvent(&'a Event),
    /// An event that matched rules, in the probes or in user space.
    Hit(&'a Hit<'a>),
    /// Hits that the probes counted, and sent no events for.
    UnsentHits { rule: &'a str, count: u32 },
    /// The probes saw `tasks` or `bytes_out` pass its ceiling.
    CeilingPassed { signal: Signal, value: u64, process: Option<&'a Process> },
    /// The probes saw a general-purpose tool send the credential in `file`.
    Exfiltrated { event: &'a Event, file: &'a FilePath, critical: bool },
    /// A command ended, or a file changed.
    Command(&'a CommandEvent),
    /// A flow is long-lived enough to log, or has ended.
    Flow(&'a FlowRecord),
    /// New traffic with one of the sandbox's busiest hosts.
    Carried(&'a HostTraffic),
    /// A call through the gateway is over.
    Request(&'a RequestRecord),
    /// The gateway found something worth an alert.
    Gateway(&'a GatewayEvent),
    /// A snapshot has begun, is late, or is over.
    Snapshot(&'a SnapshotRecord),
    /// Each syscall in a sample.
    Syscall(Syscall),
    /// About a second in which the sandbox ran and was not contained.
    Tick(&'a Tick),
    /// The last sample of a sandbox that ends uncontained. If it ran in that time, a `Tick` follows.
    FinalTick(&'a Tick),
    /// The sandbox has ended. No input follows.
    Ended,
}

/// An event, and the rules that it matched.
pub struct Hit<'a> {
    pub event: &'a Event,
    /// What the kernel or the gateway did about it.
    pub enforcement: Enforcement,
    /// Mildest first.
    rules: Vec<&'a Rule>,
}

impl<'a> Hit<'a> {
    pub fn new(event: &'a Event, mut rules: Vec<&'a Rule>, enforcement: Enforcement) -> Self {
        rules.sort_by_key(|rule| rule.level);
        Self { event, enforcement, rules }
    }

    /// The rules that no other of them outranks, mildest first.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let is_outranked = |rule: &Rule| self.rules.iter().any(|other| outranks(other, rule));
        self.rules.iter().copied().filter(move |rule| !is_outranked(rule))
    }

    /// The matched rules that `rule` outranks.
    pub fn outranked_by(&self, rule: &Rule) -> impl Iterator<Item = &Rule> {
        self.rules.iter().copied().filter(move |other| outranks(rule, other))
    }
}

/// Whether `rule` is a more severe, higher-count version of `other` for the same file changes. One alert covers both.
pub fn outranks(rule: &Rule, other: &Rule) -> bool {
    rule.level > other.level
        && rule.count > other.count
        && wording::is_about_changes(rule)
        && (rule.act, rule.scope, &rule.target) == (other.act, other.scope, &other.target)
        && !other.deny
}
