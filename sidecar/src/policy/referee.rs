//! Judges in user space, with the probes' own code, the acts that the probes could not: held ones and recorded ones.

use std::sync::Arc;

use sidecar_common::event::{Header, LONGEST_PATH, flag};
use sidecar_common::judge::{Case, Judge};
use sidecar_common::policy::Touch;
use sidecar_common::slot::{MOST_PLACES, MOST_RESOLVERS, Orders, Place, Slot, order};

use super::Rulebook;
use crate::config::Profile;
use crate::model::{Deed, Endpoint, Moment, Subject, Surroundings, text};

thread_local! {
    static CASE: Box<Case> = bytemuck::zeroed_box();
}

/// Tells the judge a sandbox's work folder, host mounts and resolvers. Past their bounds, the first ones count.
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
    for number in 0..MOST_RESOLVERS {
        orders.resolvers[number].set(
            surroundings.resolvers.get(number).map(|&address| address.into()).unwrap_or_default(),
        );
    }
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
        Subject::File { touch, file, current_folder } => {
            let text = write(case, 0, &file.path);
            let flags = if file.path.is_empty() {
                flag::HEADLESS
            } else {
                u16::from(file.shortened) * flag::SHORTENED
            };
            let program = write(case, text, program);
            case.header.update(|header| Header {
                detail: *touch as u8,
                text,
                program,
                flags,
                current_folder: *current_folder,
                ..header
            });
            let second = matches!(touch, Touch::RunAs | Touch::RenameTo);
            *named = judge.file_rules(if second { !*named } else { u64::MAX });
            judge.credit();
            if *named == 0 { 0 } else { judge.narrow(*named) }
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
            let names = host_groups(judge, names);
            aim(endpoint);
            judge.endpoint_rules(policy.connect, names, peer.is_some())
        }
        Subject::Name(resolver) => judge.run(
            &policy.lookups,
            0,
            write(case, 0, resolver.domain.as_deref().unwrap_or("")).into(),
        ),
        Subject::Listener(endpoint) => {
            aim(endpoint);
            judge.endpoint_rules(policy.listen, 0, false)
        }
    }
}

fn host_groups<'a>(judge: &Judge<'_>, names: impl IntoIterator<Item = &'a String>) -> u64 {
    names.into_iter().fold(0, |groups, name| {
        groups | judge.run(&judge.policy.hosts, 0, write(judge.case, 0, name).into())
    })
}

/// Puts `text` in the case's data at `start`, and gives its length.
fn write(case: &Case, start: u16, text: &str) -> u16 {
    let mut bytes = text::to_bytes(text);
    bytes.truncate(LONGEST_PATH * 3 / 2);
    (u32::from(start)..).zip(&bytes).for_each(|(position, &byte)| case.data.at(position).set(byte));
    bytes.len() as u16
}
