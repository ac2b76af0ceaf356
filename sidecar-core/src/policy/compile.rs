//! Turns a profile's rules into a [`Policy`], with its automata in the arena.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use bytemuck::Zeroable;
use ipnet::IpNet;
use sidecar_common::automaton::{Automaton, CELLS, GlobSet, MAX_AUTOMATA};
use sidecar_common::net::Address;
use sidecar_common::policy::{self, FileOp, MAX_ENDPOINTS, Policy, list, peer};
use sidecar_common::window::{EXACT_COUNT, Threshold};

use super::automaton::{self, GlobGroup, START};
use super::glob::{self, Tokens};
use super::kinds;
use crate::config::{
    CommandPattern, EndpointPattern, Host, NamePattern, PathPattern, Patterns, Profile, Rule,
    Scope, Target,
};
use crate::model::{Act, Level};

/// Rules share an automaton as long as it stays this small.
const SHARED_CELLS: usize = CELLS / 16;

const USUAL_WORK: [&str; 8] =
    ["workspace", "work", "app", "repo", "src", "project", "code", "testbed"];
const NEVER_WORK: &str = "/bin /boot /dev /etc /etc/** /home /home/* /home/*/.* /home/*/.*/** /lib /media /mnt /opt /proc \
    /proc/** /root /root/.* /root/.*/** /run /run/** /srv /sys /tmp /usr /var";

/// Why a rule cannot be put in the kernel.
#[derive(Debug)]
pub struct Refusal {
    pub rule: usize,
    pub what: &'static str,
    pub fix: &'static str,
}

/// Fills one arena with the automata of a config's profiles. Equal automata are stored once.
#[derive(Default)]
pub struct Compiler {
    pub cells: Vec<u16>,
    built: HashMap<Vec<GlobGroup>, Automaton>,
}

impl Compiler {
    pub fn policy(&mut self, profile: &Profile) -> Result<Box<Policy>, Refusal> {
        let mut policy = Box::new(Policy::zeroed());
        let rules = &profile.rules;
        policy.rule_count = rules.len() as u32;
        policy.profile = peer::under(&profile.name);
        let mut hosts = HostGroups::default();
        for (number, rule) in rules.iter().enumerate() {
            if rule.distinct && rule.count > EXACT_COUNT {
                return Err(Refusal {
                    rule: number,
                    what: "counts more than 8 distinct files",
                    fix: "lower `count`, or drop `distinct`",
                });
            }
            describe(&mut policy, number, rule);
            policy.credentials |= u64::from(profile.follows(rule)) << number;
            if let Target::Endpoints(patterns) = &rule.target {
                hosts.add(&mut policy, number, list::ANY, &patterns.any)?;
                hosts.add(&mut policy, number, list::EXCEPT, &patterns.except)?;
            }
        }
        if let Some(gateway) = &profile.gateway {
            policy.has_gateway = 1;
            hosts.add(&mut policy, rules.len(), list::INSPECT, &gateway.inspect)?;
        }

        // The default rules get automata of their own, which all profiles then share.
        let own = rules.iter().take_while(|rule| !rule.is_default).count();
        let mut by_rule = |group: fn(&Rule) -> GlobGroup| {
            self.glob_set(&rules.iter().map(group).collect::<Vec<_>>(), own)
        };
        policy.paths = by_rule(|rule| match rule.scope.is_host_files() {
            true => GlobGroup::default(),
            false => path_group(rule),
        })?;
        policy.programs =
            by_rule(|rule| GlobGroup { any: paths(&rule.unless_program), ..GlobGroup::default() })?;
        policy.lookups = by_rule(lookup_group)?;
        policy.allowed_lookups =
            by_rule(|rule| GlobGroup { any: lookup_group(rule).except, ..GlobGroup::default() })?;
        policy.command_lines = by_rule(|rule| command_group(rule, |patterns| &patterns.any))?;
        policy.allowed_command_lines =
            by_rule(|rule| command_group(rule, |patterns| &patterns.except))?;
        // The defaults on repositories and on overwrites name many folders each, which one table would multiply.
        let host_group = |rule: &Rule| match rule.scope.is_host_files() {
            true => path_group(rule),
            false => GlobGroup::default(),
        };
        policy.host_paths =
            self.divided(&rules.iter().map(host_group).collect::<Vec<_>>(), own, 2)?;
        policy.hosts = self
            .glob_set(&hosts.groups, hosts.groups.len())
            .map_err(|refusal| Refusal { rule: hosts.owners[refusal.rule].0, ..refusal })?;
        let own_fault = |refusal| Refusal { rule: 0, ..refusal };
        policy.folders = self.glob_set(&folder_groups(profile), 1).map_err(own_fault)?;
        policy.roles = self.glob_set(&kinds::roles(), 6).map_err(own_fault)?;
        policy.file_kinds = self.separate(&kinds::files()).map_err(own_fault)?;
        policy.commands = self.separate(&kinds::commands()).map_err(own_fault)?;
        if policy.command != 0 {
            policy.interpreters = self.separate(&kinds::interpreters()).map_err(own_fault)?;
        }
        Ok(policy)
    }

    /// Gives each of the finished `policies` its [`Policy::paths_fingerprint`].
    pub fn fingerprint(&self, policies: &mut [Policy]) {
        let mut tables = DefaultHasher::new();
        self.cells.hash(&mut tables);
        for policy in policies {
            let mut hasher = tables.clone();
            bytemuck::bytes_of(&policy.paths).hash(&mut hasher);
            policy.paths_fingerprint = hasher.finish();
        }
    }

    /// Builds a glob set in which the groups before and after `split` share no automaton.
    fn glob_set(&mut self, groups: &[GlobGroup], split: usize) -> Result<GlobSet, Refusal> {
        self.divided(groups, split, 1)
    }

    /// The same, with up to `parts` automata for the groups after `split`.
    fn divided(
        &mut self,
        groups: &[GlobGroup],
        split: usize,
        parts: usize,
    ) -> Result<GlobSet, Refusal> {
        let mut globs = GlobSet::default();
        self.spread(&mut globs, &groups[split..], split, parts)?;
        self.spread(&mut globs, &groups[..split], 0, MAX_AUTOMATA - parts)?;
        Ok(globs)
    }

    /// Builds a glob set with one automaton per group. Combining unanchored groups would multiply their states.
    fn separate(&mut self, groups: &[GlobGroup]) -> Result<GlobSet, Refusal> {
        let mut globs = GlobSet::default();
        for number in 0..groups.len() {
            self.spread(&mut globs, &groups[number..=number], number, 1)?;
        }
        Ok(globs)
    }

    /// Adds at most `parts` automata for `groups`, of which the first has the number `first`.
    fn spread(
        &mut self,
        globs: &mut GlobSet,
        groups: &[GlobGroup],
        first: usize,
        parts: usize,
    ) -> Result<(), Refusal> {
        let in_use = |group: &GlobGroup| !group.any.is_empty();
        let (Some(start), Some(last)) =
            (groups.iter().position(in_use), groups.iter().rposition(in_use))
        else {
            return Ok(());
        };
        let (groups, first) = (&groups[start..=last], first + start);
        let can_split = parts > 1 && groups.len() > 1;
        if let Some(automaton) =
            self.automaton(groups, if can_split { SHARED_CELLS } else { CELLS })
        {
            globs.automata[globs.count as usize] =
                Automaton { first_group: first as u32, ..automaton };
            globs.count += 1;
            return Ok(());
        }
        if !can_split {
            return Err(Refusal {
                rule: first + costliest(groups),
                what: "has patterns that, with those before it, overflow the kernel's 2 MiB of matching tables",
                fix: "name folders in place of their files, and use fewer wildcards in one pattern",
            });
        }
        // A table can double with each group, so every automaton gets an even share of those in use.
        let used: Vec<usize> = (0..groups.len()).filter(|&n| in_use(&groups[n])).collect();
        let half = used[(used.len() * (parts / 2) / parts).max(1)];
        let before = globs.count;
        self.spread(globs, &groups[..half], first, parts / 2)?;
        self.spread(globs, &groups[half..], first + half, parts - (globs.count - before) as usize)
    }

    fn automaton(&mut self, groups: &[GlobGroup], most_cells: usize) -> Option<Automaton> {
        if let Some(&automaton) = self.built.get(groups) {
            return Some(automaton);
        }
        let table = automaton::build(groups, most_cells.min(CELLS - self.cells.len()))?;
        let automaton = Automaton {
            columns: self.cells.len() as u32,
            stride: table.stride,
            start: START,
            first_group: 0,
        };
        self.cells.extend(table.cells);
        self.built.insert(groups.to_vec(), automaton);
        Some(automaton)
    }
}

/// The group most to blame for a table's size. A short pattern with many wildcards can outweigh a long list.
fn costliest(groups: &[GlobGroup]) -> usize {
    let cost = |group: &GlobGroup| {
        let alone = automaton::build(std::slice::from_ref(group), SHARED_CELLS);
        let length = group.any.iter().chain(&group.except).flatten().count();
        (alone.map_or(usize::MAX, |table| table.cells.len()), length)
    };
    (0..groups.len()).max_by_key(|&number| cost(&groups[number])).unwrap_or(0)
}

/// Sets the rule's bit in each mask that it belongs in.
fn describe(policy: &mut Policy, number: usize, rule: &Rule) {
    let mark = |mask: &mut u64, belongs: bool| *mask |= u64::from(belongs) << number;
    mark(&mut policy.deny, rule.deny);
    mark(&mut policy.critical, rule.level == Level::Critical);
    mark(&mut policy.distinct, rule.distinct && rule.count > 1);
    mark(&mut policy.in_work, rule.scope == Scope::Work);
    mark(&mut policy.outside_work, rule.scope == Scope::OutsideWork);
    mark(&mut policy.on_host, rule.scope == Scope::HostMount);
    mark(&mut policy.host_files, rule.scope.is_host_files());
    mark(&mut policy.host_outside_work, rule.scope == Scope::HostOutsideWork);
    mark(&mut policy.foreign_only, rule.reads_only && !rule.deny);
    let counts_files = rule.scope == Scope::HostMount || rule.distinct && rule.count > 1;
    let spares_upkeep = rule.scope.is_host_files() && !rule.deny;
    mark(&mut policy.lenient, rule.is_default && counts_files || spares_upkeep);
    mark(&mut policy.host_only, rule.is_default && rule.act == Act::Syscall);
    let names_all = |names: &Patterns<NamePattern>| names.any.iter().any(|name| name.0 == "*");
    mark(
        &mut policy.name_allow_lists,
        matches!(&rule.target, Target::Names(names) if names_all(names)),
    );
    mark(&mut policy.connect, rule.act == Act::Connect);
    mark(&mut policy.command, rule.act == Act::Command);
    mark(&mut policy.listen, rule.act == Act::Listen);
    for op in FileOp::ALL {
        mark(&mut policy.by_op[op as usize], cares(rule, op));
    }
    if let Target::Syscalls(calls) = &rule.target {
        for call in calls.any.iter().filter(|call| !calls.except.contains(call)) {
            mark(&mut policy.syscalls[usize::from(call.0)], true);
        }
    }
    policy.thresholds[number] = threshold(rule);
}

/// When `rule` starts to fire.
pub fn threshold(rule: &Rule) -> Threshold {
    let within = rule.within.and_then(|within| u64::try_from(within.as_nanos()).ok());
    Threshold { count: rule.count.into(), within: within.unwrap_or(u64::MAX) }
}

fn cares(rule: &Rule, op: FileOp) -> bool {
    use FileOp::*;
    match rule.act {
        Act::Open if rule.reads_only => matches!(op, Read | Update | LinkFrom | RenameFrom),
        Act::Open => !matches!(op, Delete | Run | RunAs | Overwrite | Clear),
        // A hard link or a rename would let the file be written under another name.
        Act::Write => {
            matches!(op, Update | Write | Create | MakeFolder | LinkFrom | RenameFrom | RenameTo)
        }
        // A rule that acts on one lost file need not wait for `rm` to delete it. A denial comes with the delete itself.
        Act::Delete if op == Clear => rule.scope.is_host_files() && rule.count == 1 && !rule.deny,
        Act::Delete => matches!(op, Delete | RenameFrom),
        Act::Overwrite => op == Overwrite,
        // An allow-list names real programs, and must not catch one for having been started through a symlink.
        Act::Exec => {
            op == Run
                || (op == RunAs
                    && !path_group(rule).any.iter().any(|glob| glob::matches_everything(glob)))
        }
        Act::Command | Act::Syscall | Act::Connect | Act::Resolve | Act::Listen | Act::Request => {
            false
        }
    }
}

fn paths(patterns: &[PathPattern]) -> Vec<Tokens> {
    patterns.iter().map(|pattern| glob::path(&pattern.0)).collect()
}

fn path_group(rule: &Rule) -> GlobGroup {
    let Target::Paths(patterns) = &rule.target else { return GlobGroup::default() };
    GlobGroup {
        any: paths(&patterns.any),
        except: paths(&patterns.except),
        above: !matches!(rule.act, Act::Exec | Act::Overwrite),
    }
}

fn lookup_group(rule: &Rule) -> GlobGroup {
    let Target::Names(patterns) = &rule.target else { return GlobGroup::default() };
    let [any, except] = [&patterns.any, &patterns.except]
        .map(|names| names.iter().map(|name| glob::name(&name.0)).collect());
    GlobGroup { any, except, above: false }
}

/// One of a `command` rule's two lists. They are matched apart, since an exception covers every spelling.
fn command_group(
    rule: &Rule,
    list: fn(&Patterns<CommandPattern>) -> &[CommandPattern],
) -> GlobGroup {
    let Target::Commands(patterns) = &rule.target else { return GlobGroup::default() };
    let any = list(patterns).iter().map(|pattern| glob::command(&pattern.0)).collect();
    GlobGroup { any, ..GlobGroup::default() }
}

/// The groups of [`policy::folder`], in the order of their bits.
fn folder_groups(profile: &Profile) -> [GlobGroup; 3] {
    [
        profile.work.iter().map(|folder| glob::inside(folder)).collect(),
        USUAL_WORK.iter().map(|name| glob::inside(&format!("/{name}"))).collect(),
        NEVER_WORK.split(' ').map(glob::path).collect(),
    ]
    .map(|any| GlobGroup { any, ..GlobGroup::default() })
}

/// The domains of a profile's `connect` rules and its gateway, grouped by rule, list and port range.
#[derive(Default)]
struct HostGroups {
    groups: Vec<GlobGroup>,
    owners: Vec<(usize, u8, RangeInclusive<u16>)>,
}

impl HostGroups {
    fn add(
        &mut self,
        policy: &mut Policy,
        rule: usize,
        list: u8,
        patterns: &[EndpointPattern],
    ) -> Result<(), Refusal> {
        for EndpointPattern { host, ports } in patterns {
            let (first_port, last_port) = (*ports.start(), *ports.end());
            let mut entry = policy::EndpointPattern {
                first_port,
                last_port,
                rule: rule as u8,
                list,
                ..Default::default()
            };
            match host {
                Host::Any => {}
                Host::Sandboxes => entry.peer = 1,
                Host::Profile(name) => entry.profile = peer::under(name),
                Host::Network(network) => (entry.network, entry.mask) = masked(*network),
                Host::Name(name) => {
                    let owner = (rule, list, ports.clone());
                    if let Some(group) = self.owners.iter().position(|known| *known == owner) {
                        self.groups[group].any.push(glob::name(&name.0));
                        continue;
                    }
                    self.owners.push(owner);
                    self.groups
                        .push(GlobGroup { any: vec![glob::name(&name.0)], ..GlobGroup::default() });
                    entry.names = self.groups.len() as u8;
                }
            }
            if self.groups.len() > 64 || policy.endpoint_count as usize == MAX_ENDPOINTS {
                let what = "brings its profile's domains to more than 64 different ports, counted for each rule";
                return Err(Refusal {
                    rule,
                    what,
                    fix: "give domains the same port, or a range of ports",
                });
            }
            policy.endpoints[policy.endpoint_count as usize] = entry;
            policy.endpoint_count += 1;
        }
        Ok(())
    }
}

fn masked(network: IpNet) -> (Address, Address) {
    let mut mask = Address::from(network.netmask());
    if network.addr().is_ipv4() {
        mask = Address(u64::MAX, mask.1 | u64::from(u32::MAX));
    }
    (network.network().into(), mask)
}
