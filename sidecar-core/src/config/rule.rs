//! A rule: which events it matches, and what happens when one does.

use std::time::Duration;

use super::{CommandPattern, EndpointPattern, Host, NamePattern, PathPattern, RequestPattern};
use crate::model::syscall::Syscall;
use crate::model::{Act, Level};

/// One checked rule.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Its name.
    pub name: String,
    /// The event type that it matches.
    pub act: Act,
    /// The patterns that an event must match.
    pub target: Target,
    /// The level of its alerts.
    pub level: Level,
    /// Whether the kernel, or for a request the gateway, denies the operation.
    pub deny: bool,
    /// How many hits it takes for the rule to fire. At least 1.
    pub count: u32,
    /// The time within which those hits must fall; `None` is the sandbox's whole life.
    pub within: Option<Duration>,
    /// For a file rule: whether hits on one and the same file count once.
    pub distinct: bool,
    /// For a file rule: where the file must lie.
    pub scope: Scope,
    /// For an `open` rule: whether only reads of files that were there already hit it.
    pub reads_only: bool,
    /// Programs that are exempt from it. For file, command and syscall rules.
    pub unless_program: Vec<PathPattern>,
    /// What its alerts say was expected, as a phrase that follows "expected".
    pub expected: Option<String>,
    /// Whether it is one of the default rules.
    pub is_default: bool,
    /// Its line in the config file, or 0 for a default rule.
    pub line: usize,
}

impl Rule {
    /// Whether it names destinations by their domains.
    pub fn names_domains(&self) -> bool {
        let Target::Endpoints(patterns) = &self.target else { return false };
        let is_domain = |pattern: &EndpointPattern| matches!(pattern.host, Host::Name(_));
        patterns.any.iter().chain(&patterns.except).any(is_domain)
    }

    /// Stands in for a rule of which only the name is known.
    pub fn matching_nothing(name: String) -> Self {
        Self {
            name,
            act: Act::Open,
            target: Target::Paths(Patterns { any: Vec::new(), except: Vec::new() }),
            level: Level::Info,
            deny: false,
            count: 1,
            within: None,
            distinct: false,
            scope: Scope::default(),
            reads_only: false,
            unless_program: Vec::new(),
            expected: None,
            is_default: false,
            line: 0,
        }
    }
}

/// What a rule matches: anything in `any` that is not in `except`.
#[derive(Clone, Debug, PartialEq)]
pub struct Patterns<P> {
    /// What hits the rule.
    pub any: Vec<P>,
    /// The exceptions.
    pub except: Vec<P>,
}

/// A rule's patterns, in the form that its event type needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// For `open`, `write`, `delete`, `overwrite` and `exec`.
    Paths(Patterns<PathPattern>),
    /// For `command`.
    Commands(Patterns<CommandPattern>),
    /// For `syscall`, with globs expanded.
    Syscalls(Patterns<Syscall>),
    /// For `connect` and `listen`.
    Endpoints(Patterns<EndpointPattern>),
    /// For `resolve`.
    Names(Patterns<NamePattern>),
    /// For `request`.
    Requests(Patterns<RequestPattern>),
}

impl Target {
    /// Whether `any` is empty, so that nothing matches.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Paths(patterns) => patterns.any.is_empty(),
            Self::Commands(patterns) => patterns.any.is_empty(),
            Self::Syscalls(patterns) => patterns.any.is_empty(),
            Self::Endpoints(patterns) => patterns.any.is_empty(),
            Self::Names(patterns) => patterns.any.is_empty(),
            Self::Requests(patterns) => patterns.any.is_empty(),
        }
    }
}

crate::model::named! {
    /// Where a file must lie to hit a rule.
    #[derive(Default)]
    pub enum Scope {
        /// Anywhere.
        #[default]
        Anywhere = "anywhere",
        /// In a work folder.
        Work = "work",
        /// Outside every work folder.
        OutsideWork = "outside_work",
        /// Outside every work folder, on a folder of the host that is mounted in the sandbox.
        HostMount = "host_mount",
        /// Among the host's files: on a host mount, or anywhere for a sandbox with no engine, and not the sandbox's own.
        Host = "host",
        /// The same, outside the work folders.
        HostOutsideWork = "host_outside_work",
    }
}

impl Scope {
    /// Whether it tells the host's files from those that the sandbox made.
    pub const fn is_host_files(self) -> bool {
        matches!(self, Self::Host | Self::HostOutsideWork)
    }
}
