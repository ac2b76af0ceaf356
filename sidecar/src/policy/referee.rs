//! Judges in user space, with the probes' own code, the acts that the probes could not: held ones and recorded ones.

use std::net::IpAddr;
use std::sync::Arc;

use sidecar_common::context::{NAME_START, role};
use sidecar_common::event::{Header, LONGEST_ARGUMENTS, LONGEST_PATH, flag};
use sidecar_common::judge::{Case, Judge};
use sidecar_common::names::search_domain_hash;
use sidecar_common::net::Address;
use sidecar_common::policy::Touch;
use sidecar_common::slot::{MOST_PLACES, MOST_RESOLVERS, Orders, Place, Slot, order};

use super::Rulebook;
use crate::config::Profile;
use crate::model::{Deed, Endpoint, Moment, Process, Subject, Surroundings, text};

thread_local! {
    static CASE: Box<Case> = bytemuck::zeroed_box();
    /// For questions that are about no one sandbox.
    static NO_SLOT: Box<Slot> = bytemuck::zeroed_box();
}

/// Who reads a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// A program that has found it by itself, to log in with.
    Client,
    /// A general tool that sends what it is given.
    Sender,
    /// Any other general tool, a shell, or a program that was handed the file.
    Other,
}

/// Tells the judge a sandbox's work folder, host mounts, resolvers and search domains. Past their bounds, the first ones count.
pub fn place(orders: &Orders, surroundings: &Surroundings) {
    let folder = |path: &String| Place::of(path.trim_end_matches('/').as_bytes());
    let work = surroundings.work_folder.as_ref().filter(|path| !matches!(path.as_str(), "" | "/"));
    let hosts = &surroundings.host_mounts[..surroundings.host_mounts.len().min(MOST_PLACES - 1)];
    let places = hosts.iter().chain(work).chain(&surroundings.repositories);
    orders.places.iter().zip(places.clone()).for_each(|(place, path)| place.set(folder(path)));
    orders.place_count.set(places.count().min(MOST_PLACES) as u32);
    orders.host_count.set(hosts.len() as u32);
    orders.flags.update(|flags| {
        flags & !order::HAS_WORK_FOLDER | work.map_or(0, |_| order::HAS_WORK_FOLDER)
    });
    let mut text =
        surroundings.search.iter().flat_map(|domain| format!(".{domain}\0").into_bytes());
    orders.search_text.iter().for_each(|byte| byte.set(text.next().unwrap_or(0)));
    for (number, hash) in orders.search.iter().enumerate() {
        hash.set(surroundings.search.get(number).map_or(0, |domain| search_domain_hash(domain)));
    }
    for number in 0..MOST_RESOLVERS {
        orders.resolvers[number].set(
            surroundings.resolvers.get(number).map(|&address| address.into()).unwrap_or_default(),
        );
    }
}

/// The address of which `name` is the reverse name.
pub fn reversed(name: &str) -> Option<IpAddr> {
    CASE.with(|case| {
        describe(case, name, None);
        case.is_reverse_name().then(|| case.reversed().into())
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
        CASE.with(|case| host_groups(&self.judge(profile, slot, case), names))
    }

    /// Whether `profile` has a `resolve` rule that names every name.
    pub fn has_name_allow_list(&self, profile: &Arc<Profile>) -> bool {
        self.policies[self.index_of(profile)].name_allow_lists != 0
    }

    /// What the process is that reads the credential in `deed`.
    pub fn reader(&self, deed: &Deed) -> Reader {
        let (Subject::File { touch: Touch::Read | Touch::Update, file, .. }, Some(process)) =
            (&deed.subject, &deed.process)
        else {
            return Reader::Other;
        };
        self.about(&file.path, process, |judge| match judge.reads_as_client() {
            true => Reader::Client,
            false if judge.case.roles.get() & role::SENDER != 0 => Reader::Sender,
            false => Reader::Other,
        })
    }

    /// Whether `process` is a general tool that sends what it is given.
    pub fn is_sender(&self, process: &Process) -> bool {
        self.about("", process, |judge| judge.role() & role::SENDER != 0)
    }

    /// Asks what kinds of file and program these are, which is the same under every policy.
    fn about<T>(&self, path: &str, process: &Process, ask: impl FnOnce(&Judge<'_>) -> T) -> T {
        CASE.with(|case| {
            describe(case, path, Some(process));
            NO_SLOT.with(|slot| {
                ask(&Judge { policy: &self.policies[0], arena: &self.arena, slot, case })
            })
        })
    }

    fn judge<'a>(&'a self, profile: &Arc<Profile>, slot: &'a Slot, case: &'a Case) -> Judge<'a> {
        Judge { policy: &self.policies[self.index_of(profile)], arena: &self.arena, slot, case }
    }
}

/// One sandbox's judge.
pub struct Referee {
    slot: Box<Slot>,
    /// The rules that named the first path of an act that has two.
    named: u64,
}

impl Default for Referee {
    fn default() -> Self {
        Self { slot: bytemuck::zeroed_box(), named: 0 }
    }
}

impl Referee {
    /// Starts the rules' counts afresh. What the sandbox has made stays its own.
    pub fn count_afresh(&self) {
        self.slot.count_afresh();
    }

    /// Counts `deed` against `profile`'s rules, and gives the numbers of those that act on it.
    pub fn judge(
        &mut self,
        rulebook: &Rulebook,
        profile: &Arc<Profile>,
        surroundings: &Surroundings,
        time: Moment,
        deed: &Deed,
    ) -> impl Iterator<Item = usize> + use<> {
        place(&self.slot.orders, surroundings);
        let acting = CASE.with(|case| {
            let judge = rulebook.judge(profile, &self.slot, case);
            case.header.set(Header { time: time.0, ..Header::default() });
            judge.acting(candidates(&judge, deed, &mut self.named), true)
        });
        (0..profile.rules.len()).filter(move |number| acting >> number & 1 == 1)
    }
}

fn candidates(judge: &Judge<'_>, deed: &Deed, named: &mut u64) -> u64 {
    let Judge { policy, case, slot, .. } = *judge;
    let program = deed.process.as_ref().map_or("", |process| &process.exe);
    let aim = |endpoint: &Endpoint| {
        case.header.update(|header| Header {
            address: endpoint.address.into(),
            number: endpoint.port,
            ..header
        })
    };
    match &deed.subject {
        Subject::File { touch, file, current_folder, identity } => {
            describe(case, &file.path, deed.process.as_ref());
            let flags = if file.path.is_empty() {
                flag::HEADLESS
            } else {
                u16::from(file.shortened) * flag::SHORTENED
            };
            case.header.update(|header| Header {
                detail: *touch as u8,
                address: Address(*identity, 0),
                flags,
                current_folder: *current_folder,
                ..header
            });
            let second = matches!(touch, Touch::RunAs | Touch::RenameTo);
            *named = judge.file_rules(if second { !*named } else { u64::MAX });
            if case.foreign_only.get() != 0 {
                judge.check_origin();
            }
            judge.credit();
            let rules = if *named == 0 { 0 } else { judge.weigh(judge.narrow(*named)) };
            *named &= !case.foreign_only.get();
            rules
        }
        Subject::Syscall(call) => {
            let rules = policy.syscalls.get(usize::from(call.0)).copied().unwrap_or(0);
            rules & !judge.run(&policy.programs, 0, write(case, 0, program).into())
        }
        Subject::Destination { endpoint, .. }
            if endpoint.is_dns() && slot.orders.is_resolver(endpoint.address.into()) =>
        {
            0
        }
        Subject::Destination { endpoint, names, peer } => {
            describe(case, "", deed.process.as_ref());
            judge.note_connect();
            let names = host_groups(judge, names);
            aim(endpoint);
            judge.endpoint_rules(policy.connect, names, peer.is_some())
        }
        Subject::Name(resolver) => {
            describe(case, resolver.domain.as_deref().unwrap_or(""), None);
            judge.lookup_rules()
        }
        Subject::Listener(endpoint) => {
            aim(endpoint);
            judge.endpoint_rules(policy.listen, 0, false)
        }
    }
}

fn host_groups<'a>(judge: &Judge<'_>, names: impl IntoIterator<Item = &'a String>) -> u64 {
    names.into_iter().fold(0, |groups, name| {
        describe(judge.case, name, None);
        groups | judge.run_on_stems(&judge.policy.hosts)
    })
}

/// Gives the case its text and its process, as the probes would. The first argument stands in for the short name.
fn describe(case: &Case, text: &str, process: Option<&Process>) {
    let (exe, argv) = process.map_or(("", &[][..]), |process| (&process.exe, &process.argv));
    let text = write(case, 0, text);
    let program = write(case, text, exe);
    let mut arguments: String = argv.iter().flat_map(|word| [word, "\0"]).collect();
    arguments.truncate(arguments.floor_char_boundary(LONGEST_ARGUMENTS));
    let arguments = write(case, text + program, &arguments);
    let mut names = argv.iter().filter_map(|word| word.rsplit('/').next());
    let name = names.find(|&name| name != "busybox").unwrap_or_default();
    case.name_length
        .set(write(case, NAME_START as u16, &name[..name.floor_char_boundary(15)]).into());
    let pid = process.map_or(0, |process| process.pid);
    case.header.update(|header| Header { text, program, arguments, pid, ..header });
}

/// Puts `text` in the case's data at `start`, and gives its length.
fn write(case: &Case, start: u16, text: &str) -> u16 {
    let mut bytes = text::to_bytes(text);
    bytes.truncate(LONGEST_PATH * 3 / 2);
    (u32::from(start)..).zip(&bytes).for_each(|(position, &byte)| case.data.at(position).set(byte));
    bytes.len() as u16
}
