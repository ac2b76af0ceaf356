//! Evaluates in user space, with the probes' matcher, the events that the probes could not: buffered and recorded ones.

use std::net::IpAddr;
use std::sync::Arc;

use sidecar_common::event::{Header, MAX_ARGUMENT_BYTES, MAX_PATH_BYTES, flag};
use sidecar_common::kinds::{NAME_START, role};
use sidecar_common::matcher::{MatchContext, Matcher};
use sidecar_common::names::search_domain_hash;
use sidecar_common::net::Address;
use sidecar_common::policy::{FileOp, peer};
use sidecar_common::slot::{MAX_PLACES, MAX_RESOLVERS, PathHash, SandboxConfig, Slot, mode};
use sidecar_common::{command_line, host_files};

use super::Rulebook;
use crate::config::Profile;
use crate::model::{Endpoint, Event, Metadata, Moment, Process, Subject, text};

thread_local! {
    static CONTEXT: Box<MatchContext> = bytemuck::zeroed_box();
    /// An empty slot, for queries that concern no particular sandbox.
    static NO_SLOT: Box<Slot> = bytemuck::zeroed_box();
}

/// The kind of program that reads a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialReader {
    /// A program that found the credential by itself, to log in with.
    Client,
    /// A general tool that sends what it is given.
    Sender,
    /// Any other general tool, a shell, or a program that was handed the file.
    Other,
}

/// Writes a sandbox's work folders, host mounts, resolvers and search domains to `config`. Excess ones are dropped.
pub fn place(config: &SandboxConfig, metadata: &Metadata) {
    let folder = |path: &String| PathHash::of(path.trim_end_matches('/').as_bytes());
    let work = metadata.work_folder.as_ref().filter(|path| !matches!(path.as_str(), "" | "/"));
    let hosts = &metadata.host_mounts[..metadata.host_mounts.len().min(MAX_PLACES - 1)];
    let places = hosts.iter().chain(work).chain(&metadata.repositories);
    config.places.iter().zip(places.clone()).for_each(|(place, path)| place.set(folder(path)));
    config.place_count.set(places.count().min(MAX_PLACES) as u32);
    config.host_count.set(hosts.len() as u32);
    config.start_folder.set(metadata.start_folder.as_ref().map(folder).unwrap_or_default());
    let modes = work.map_or(0, |_| mode::HAS_WORK_FOLDER)
        | if metadata.is_on_host { mode::ON_HOST } else { 0 };
    config.flags.update(|flags| flags & !(mode::HAS_WORK_FOLDER | mode::ON_HOST) | modes);
    let mut text = metadata.search.iter().flat_map(|domain| format!(".{domain}\0").into_bytes());
    config.search_text.iter().for_each(|byte| byte.set(text.next().unwrap_or(0)));
    for (number, hash) in config.search.iter().enumerate() {
        hash.set(metadata.search.get(number).map_or(0, |domain| search_domain_hash(domain)));
    }
    for number in 0..MAX_RESOLVERS {
        config.resolvers[number]
            .set(metadata.resolvers.get(number).map(|&address| address.into()).unwrap_or_default());
    }
}

/// The address that the reverse-DNS name `name` stands for.
pub fn reversed(name: &str) -> Option<IpAddr> {
    CONTEXT.with(|context| {
        describe(context, name, None);
        context.is_reverse_name().then(|| context.reversed().into())
    })
}

impl Rulebook {
    /// The groups of `profile`'s domains that `names` belong to.
    pub fn host_groups<'a>(
        &self,
        profile: &Arc<Profile>,
        slot: &Slot,
        names: impl IntoIterator<Item = &'a String>,
    ) -> u64 {
        CONTEXT.with(|context| host_groups(&self.matcher(profile, slot, context), names))
    }

    /// Whether `profile` has a `resolve` rule that matches `*`, which makes its `except` an allow-list.
    pub fn has_name_allow_list(&self, profile: &Arc<Profile>) -> bool {
        self.policies[self.index_of(profile)].name_allow_lists != 0
    }

    /// Classifies the process that reads the credential in `event`.
    pub fn reader(&self, event: &Event) -> CredentialReader {
        let (Subject::File { op: FileOp::Read | FileOp::Update, file, .. }, Some(process)) =
            (&event.subject, &event.process)
        else {
            return CredentialReader::Other;
        };
        self.about(&file.path, process, |matcher| match matcher.reads_as_client() {
            true => CredentialReader::Client,
            false if matcher.context.roles.get() & role::SENDER != 0 => CredentialReader::Sender,
            false => CredentialReader::Other,
        })
    }

    /// Whether `process` is a general tool that sends what it is given.
    pub fn is_sender(&self, process: &Process) -> bool {
        self.about("", process, |matcher| matcher.role() & role::SENDER != 0)
    }

    /// Runs `ask` on a matcher loaded with `path` and `process`. Any policy will do: all classify them alike.
    fn about<T>(&self, path: &str, process: &Process, ask: impl FnOnce(&Matcher<'_>) -> T) -> T {
        CONTEXT.with(|context| {
            describe(context, path, Some(process));
            NO_SLOT.with(|slot| {
                ask(&Matcher { policy: &self.policies[0], arena: &self.arena, slot, context })
            })
        })
    }

    fn matcher<'a>(
        &'a self,
        profile: &Arc<Profile>,
        slot: &'a Slot,
        context: &'a MatchContext,
    ) -> Matcher<'a> {
        Matcher {
            policy: &self.policies[self.index_of(profile)],
            arena: &self.arena,
            slot,
            context,
        }
    }
}

/// Evaluates one sandbox's events, and keeps the counts of its rules.
pub struct Evaluator {
    slot: Box<Slot>,
    /// The rules that matched the first path of a two-path operation, such as a rename.
    named: u64,
    /// Not 0 if the first path of the last rename was in a folder of the sandbox's own.
    moves_own: u64,
}

impl Default for Evaluator {
    fn default() -> Self {
        Self { slot: bytemuck::zeroed_box(), named: 0, moves_own: 0 }
    }
}

impl Evaluator {
    /// Resets the rule counters. The record of which files the sandbox created is kept.
    pub fn reset_counts(&self) {
        self.slot.reset_counts();
    }

    /// Counts `event` against `profile`'s rules, and returns the indexes of the rules that fire.
    pub fn evaluate(
        &mut self,
        rulebook: &Rulebook,
        profile: &Arc<Profile>,
        metadata: &Metadata,
        time: Moment,
        event: &Event,
    ) -> impl Iterator<Item = usize> + use<> {
        place(&self.slot.config, metadata);
        let acting = CONTEXT.with(|context| {
            let matcher = rulebook.matcher(profile, &self.slot, context);
            context.header.set(Header { time: time.0, ..Header::default() });
            context.origin.moves_own.set(self.moves_own);
            let rules = candidates(&matcher, event, &mut self.named);
            self.moves_own = context.origin.moves_own.get();
            matcher.acting(rules, true)
        });
        (0..profile.rules.len()).filter(move |number| acting >> number & 1 == 1)
    }
}

fn candidates(matcher: &Matcher<'_>, event: &Event, named: &mut u64) -> u64 {
    let Matcher { policy, context, slot, .. } = *matcher;
    let program = event.process.as_ref().map_or("", |process| &process.exe);
    let set_endpoint = |endpoint: &Endpoint| {
        context.header.update(|header| Header {
            address: endpoint.address.into(),
            number: endpoint.port,
            ..header
        })
    };
    match &event.subject {
        Subject::File { op, file, current_folder, identity } => {
            describe(context, &file.path, event.process.as_ref());
            let flags = if file.path.is_empty() {
                flag::HEADLESS
            } else {
                u16::from(file.shortened) * flag::SHORTENED
            };
            context.header.update(|header| Header {
                detail: *op as u8,
                address: Address(*identity, 0),
                flags,
                current_folder: *current_folder,
                ..header
            });
            let is_run = *op == FileOp::Run;
            let commands =
                if is_run && policy.command != 0 { command_line::rules(matcher) } else { 0 };
            // gVisor gives its first program by a bare name, which an allow-list of paths would wrongly refuse.
            if is_run && !file.resolved {
                return commands;
            }
            let second = matches!(op, FileOp::RunAs | FileOp::RenameTo);
            let wanted = if second { !*named } else { u64::MAX };
            let matched = matcher.file_rules(wanted) | host_files::rules(matcher, wanted);
            if context.foreign_only.get() != 0 {
                matcher.check_origin();
            }
            matcher.credit();
            host_files::note(matcher);
            let rules = match matched {
                0 => 0,
                _ => matcher.weigh(host_files::narrow(matcher, matcher.narrow(matched))),
            };
            host_files::settle(matcher, rules);
            // A rename's overwrite comes between its two paths.
            if *op != FileOp::Overwrite {
                *named = matched & !context.foreign_only.get();
            }
            rules | commands
        }
        Subject::Syscall(call) => {
            let calls = [Some(*call), call.whole()].into_iter().flatten();
            let rules = calls.filter_map(|call| policy.syscalls.get(usize::from(call.0)));
            let rules = rules.fold(0, |all, rules| all | rules);
            rules & !matcher.run(&policy.programs, 0, write(context, 0, program).into())
        }
        Subject::Destination { endpoint, .. }
            if endpoint.is_dns() && slot.config.is_resolver(endpoint.address.into()) =>
        {
            0
        }
        Subject::Destination { endpoint, names, peer, peer_profile, .. } => {
            describe(context, "", event.process.as_ref());
            matcher.note_connect();
            let names = host_groups(matcher, names);
            set_endpoint(endpoint);
            let unnamed = if peer.is_some() { peer::UNKNOWN } else { peer::NONE };
            let peer = peer_profile.as_deref().map_or(unnamed, peer::under);
            matcher.endpoint_rules(policy.connect, names, peer)
        }
        Subject::Request(_) => 0,
        Subject::Name(resolver) => {
            describe(context, resolver.domain.as_deref().unwrap_or(""), None);
            matcher.lookup_rules()
        }
        Subject::Listener(endpoint) => {
            set_endpoint(endpoint);
            matcher.endpoint_rules(policy.listen, 0, peer::NONE)
        }
    }
}

fn host_groups<'a>(matcher: &Matcher<'_>, names: impl IntoIterator<Item = &'a String>) -> u64 {
    names.into_iter().fold(0, |groups, name| {
        describe(matcher.context, name, None);
        groups | matcher.run_on_stems(&matcher.policy.hosts)
    })
}

/// Loads a path or name, and a process, into the context as the probes would. `argv[0]` stands in for `comm`.
fn describe(context: &MatchContext, text: &str, process: Option<&Process>) {
    let (exe, argv) = process.map_or(("", &[][..]), |process| (&process.exe, &process.argv));
    let text = write(context, 0, text);
    let program = write(context, text, exe);
    let mut arguments: String = argv.iter().flat_map(|word| [word, "\0"]).collect();
    arguments.truncate(arguments.floor_char_boundary(MAX_ARGUMENT_BYTES));
    let arguments = write(context, text + program, &arguments);
    let mut names = argv.iter().map(|word| text::base_name(word));
    let name = names.find(|&name| name != "busybox").unwrap_or_default();
    context
        .name_length
        .set(write(context, NAME_START as u16, &name[..name.floor_char_boundary(15)]).into());
    let pid = process.map_or(0, |process| process.pid);
    context.header.update(|header| Header { text, program, arguments, pid, ..header });
}

/// Puts `text` in the context's data at `start`, and gives its length.
fn write(context: &MatchContext, start: u16, text: &str) -> u16 {
    let mut bytes = text::to_bytes(text);
    bytes.truncate(MAX_PATH_BYTES * 3 / 2);
    (u32::from(start)..)
        .zip(&bytes)
        .for_each(|(position, &byte)| context.data.at(position).set(byte));
    bytes.len() as u16
}
