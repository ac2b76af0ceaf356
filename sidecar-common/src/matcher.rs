//! Finds the rules that an event hits. The probes run this live; the daemon runs it on held and recorded events.

use bytemuck::Zeroable;

use crate::automaton::{Answer, Arena, DEAD, GlobSet};
use crate::bounded::{Buffer, at, repeat};
use crate::event::{Header, MAX_PATH_BYTES, flag};
use crate::net::{Address, capture};
use crate::policy::{FileOp, Policy, folder, list};
use crate::prefix_cache::{PrefixCache, STRIDE};
use crate::slot::{MAX_ALIASES, PathHash, Slot, mode};
use crate::{HASH_START, Shared, hash_step, mix};

/// How many search domains can be suffixes of one name. A Kubernetes pod's nest three deep.
pub(crate) const MAX_STEMS: usize = 4;

/// The event being evaluated, and the matcher's working memory.
#[derive(Zeroable)]
#[repr(C)]
pub struct MatchContext {
    /// The groups that the last text matched.
    pub matches: Shared<u64>,
    /// The groups that name a path below it.
    pub above: Shared<u64>,
    /// The groups that some longer text would match.
    pub reaches: Shared<u64>,
    pub(crate) rules: Shared<u64>,
    pub(crate) excepted: Shared<u64>,
    /// The rules that make an exception of the destination, whatever its name.
    excepted_by_address: Shared<u64>,
    /// Whose the destination is.
    peer: Shared<u64>,
    /// What the gateway does with the last destination, as a [`capture`] value.
    pub capture: Shared<u64>,
    /// The matching rules that exempt the sandbox's own files. [`Matcher::check_origin`] clears it for other files.
    pub foreign_only: Shared<u64>,
    /// The roles of the acting program.
    pub roles: Shared<u64>,
    pub(crate) kinds: Shared<u64>,
    /// The hash of the path.
    pub hash: Shared<u64>,
    /// The hash of the path's basename.
    pub name_hash: Shared<u64>,
    pub(crate) family_hash: Shared<u64>,
    /// The hash of a folder on the path: the process's current one, or the file's own.
    pub(crate) folder_hash: Shared<u64>,
    pub(crate) state: Shared<u32>,
    pub(crate) position: Shared<u32>,
    pub(crate) start: Shared<u32>,
    end: Shared<u32>,
    /// The number of the automaton that is running.
    automaton: Shared<u32>,
    /// One more than the number of the host mount that the file lies on, or 0.
    pub(crate) on_host: Shared<u32>,
    pub(crate) in_work: Shared<u32>,
    in_repository: Shared<u32>,
    /// The length of the acting process's short name.
    pub name_length: Shared<u32>,
    pub(crate) search_position: Shared<u32>,
    pub(crate) stem_start: Shared<u32>,
    pub(crate) stems: [Shared<u32>; MAX_STEMS],
    pub(crate) spelling: Spelling,
    prefixes: PrefixCache,
    /// Whose the file is.
    pub origin: Origin,
    /// The event's header. Its data follow at once, so that both go into a ring in one copy.
    pub header: Shared<Header>,
    /// The event's text, program and arguments.
    pub data: Buffer<32768, MAX_PATH_BYTES>,
}

/// What [`host_files`](crate::host_files) has found out about a path.
#[derive(Zeroable)]
#[repr(C)]
pub struct Origin {
    /// The rules that may still apply.
    pub(crate) rules: Shared<u64>,
    /// The hash of the path.
    pub(crate) path: Shared<u64>,
    /// The hash of a folder on the path that the sandbox made, or 0.
    pub(crate) own_folder: Shared<u64>,
    /// The same for the first path of a rename, which is kept for the second.
    pub moves_own: Shared<u64>,
    /// How much of the path is the folder in which the sandbox started, or 0.
    pub(crate) start_folder: Shared<u32>,
}

/// One way to spell a [command line](crate::command_line), as positions in the context's data.
#[derive(Zeroable)]
#[repr(C)]
pub(crate) struct Spelling {
    /// Where the program's base name starts and ends.
    pub name: Shared<u32>,
    pub name_end: Shared<u32>,
    /// Where the arguments after it start, at the zero before the first, and where they end.
    pub rest: Shared<u32>,
    pub end: Shared<u32>,
}

/// One field of the context's header, as a cell of its own.
#[macro_export]
macro_rules! header {
    ($context:expr, $field:ident) => {
        $context.header.field::<{ core::mem::offset_of!($crate::event::Header, $field) }, _>(
            |header| header.$field,
        )
    };
}

/// An event, and all that is needed to evaluate it.
#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    /// The sandbox's rules.
    pub policy: &'a Policy,
    /// The automata of those rules.
    pub arena: &'a Arena,
    /// The sandbox's state.
    pub slot: &'a Slot,
    /// The event.
    pub context: &'a MatchContext,
}

/// A short hash that distinguishes the context's file from others in a rule's window.
#[inline(always)]
pub(crate) fn tag(context: &MatchContext) -> u16 {
    // A path's last byte changes only a few bits of its hash.
    (mix(context.hash.get()) >> 48) as u16
}

impl Matcher<'_> {
    /// The groups of `globs` that match the context's data from `start` to `end`.
    #[inline(never)]
    pub fn run(&self, globs: &GlobSet, start: u32, end: u32) -> u64 {
        self.scan::<false>(globs, start, end)
    }

    /// What [`Self::run`] gives for [`Policy::paths`] on the context's text. Folders shared with the last path are skipped.
    #[inline(always)]
    pub fn run_on_path(&self) -> u64 {
        let Self { policy, context, .. } = *self;
        let length = header!(context, text).get().into();
        context.prefixes.take(policy.paths_fingerprint, &context.data, length);
        self.scan::<true>(&policy.paths, 0, length)
    }

    #[inline(always)]
    fn scan<const IS_CACHED: bool>(&self, globs: &GlobSet, start: u32, end: u32) -> u64 {
        let Self { arena, context, .. } = *self;
        context.matches.set(0);
        context.above.set(0);
        context.reaches.set(0);
        context.start.set(start);
        context.end.set(end);
        repeat(globs.count, move |number| {
            let automaton = at(&globs.automata, number);
            context.state.set(automaton.start);
            context.position.set(context.start.get());
            if IS_CACHED {
                context.automaton.set(number);
                let (position, state) = context.prefixes.resume(number, automaton.start);
                context.position.set(position);
                context.state.set(state);
            }
            repeat(u16::MAX.into(), move |_| {
                let (position, mut state) = (context.position.get(), context.state.get());
                let left = context.end.get().wrapping_sub(position);
                if IS_CACHED {
                    context.prefixes.note(context.automaton.get(), position, state);
                }
                for offset in 0..STRIDE {
                    if offset == left {
                        break;
                    }
                    state = automaton.step(
                        arena,
                        state,
                        context.data.at(position.wrapping_add(offset)).get(),
                    );
                }
                context.state.set(state);
                context.position.set(position.wrapping_add(STRIDE));
                left > STRIDE && state != DEAD
            });
            let groups = |answer| automaton.groups(arena, context.state.get(), answer);
            context.matches.update(|so_far| so_far | groups(Answer::Matches));
            if context.state.get() != DEAD {
                context.above.update(|so_far| so_far | groups(Answer::Above));
                context.reaches.update(|so_far| so_far | groups(Answer::Reaches));
            }
            true
        });
        context.matches.get()
    }

    /// Those of `rules` that match the context's path and operation. [`Self::narrow`] filters them further.
    ///
    /// Rules for the host's files are left to [`crate::host_files::rules`].
    #[inline(never)]
    pub fn file_rules(&self, rules: u64) -> u64 {
        let Self { policy, context, slot, .. } = *self;
        let op = header!(context, detail).get();
        // Rules that exempt the sandbox's own files need each creation to be recorded.
        context.foreign_only.set(if FileOp::makes(op) { rules & policy.foreign_only } else { 0 });
        let mut rules = rules & at(&policy.by_op, op.into()) & !policy.host_files;
        if slot.config.host_count.get() == 0 {
            rules &= !policy.on_host;
        }
        let flags = header!(context, flags).get();
        if rules | context.foreign_only.get() != 0 && flags & flag::HEADLESS == 0 {
            let mut named = self.run_on_path();
            context.foreign_only.update(|rules| rules & (named | context.above.get()));
            if op == FileOp::RenameFrom as u8 || op == FileOp::RenameTo as u8 {
                named |= context.above.get();
            }
            if flags & flag::SHORTENED != 0 {
                named |= context.reaches.get();
            }
            if slot.alias_count.get() != 0 {
                named |= self.alias_rules();
            }
            rules &= named;
        }
        context.foreign_only.update(|made| made | rules & policy.foreign_only);
        rules
    }

    /// Hashes the path, and returns the rules of any alias that is this path or one of its parents.
    #[inline(never)]
    fn alias_rules(&self) -> u64 {
        let Self { context, slot, .. } = *self;
        context.rules.set(0);
        context.hash.set(HASH_START);
        repeat(u32::from(header!(context, text).get()) + 1, move |position| {
            let is_end = position == header!(context, text).get().into();
            let byte = context.data.at(position).get();
            if is_end || byte == b'/' {
                repeat(MAX_ALIASES as u32, move |number| {
                    let alias = at(&slot.aliases, number);
                    if alias.place.get().0 == context.hash.get() {
                        context.rules.update(|rules| rules | alias.rules.get());
                    }
                    true
                });
            }
            if !is_end {
                context.hash.update(|hash| hash_step(hash, byte));
            }
            true
        });
        context.rules.get()
    }

    /// Makes `rules` also match the context's path, and everything below it.
    #[inline(always)]
    pub fn add_alias(&self, rules: u64) {
        self.alias_rules();
        let alias = at(&self.slot.aliases, self.slot.alias_count.add(1));
        alias.place.set(PathHash(self.context.hash.get()));
        alias.rules.set(rules);
    }

    /// Counts a file that the sandbox created on a host mount, so that one later delete there is exempt.
    #[inline(always)]
    pub fn credit(&self) {
        let made = FileOp::makes(header!(self.context, detail).get());
        if made && self.slot.config.has(mode::UNPLACED) {
            self.slot.made_on_host[0].add(1);
        } else if made && self.policy.on_host != 0 && self.slot.config.host_count.get() != 0 {
            self.place();
            if self.is_on_host() {
                at(&self.slot.made_on_host, self.context.on_host.get()).add(1);
                self.note_repository();
            }
        }
    }

    /// Whether the file lies on a host mount, outside the work folders. Call `place` first.
    #[inline(always)]
    fn is_on_host(&self) -> bool {
        self.context.on_host.get() != 0 && self.context.in_work.get() == 0
    }

    /// Filters `rules` by the file's location and the acting program.
    #[inline(never)]
    pub fn narrow(&self, rules: u64) -> u64 {
        let Self { policy, context, slot, .. } = *self;
        context.rules.set(rules);
        if rules & (policy.in_work | policy.outside_work | policy.on_host | policy.distinct) != 0 {
            self.place();
            let op = header!(context, detail).get();
            let unmade = op == FileOp::Delete as u8 || op == FileOp::RenameFrom as u8;
            if unmade && self.is_on_host() {
                let early = slot.made_on_host[0].get() as i32 > 0;
                let credit = at(&slot.made_on_host, if early { 0 } else { context.on_host.get() });
                if credit.get() as i32 > 0 {
                    credit.add(u32::MAX);
                    context.on_host.set(0);
                }
            }
            // A host mount stays one even if it is the process's current folder, or a `.env` was read there.
            if !self.is_on_host() {
                context.rules.update(|rules| rules & !policy.on_host);
            }
            context.in_work.update(|in_work| in_work | context.in_repository.get());
            let current = header!(context, current_folder).get();
            let mut elsewhere =
                if context.in_work.get() == 0 { policy.in_work } else { policy.outside_work };
            if context.in_work.get() == 0
                && current > 1
                && self.run(&policy.folders, 0, current.into()) & folder::NEVER_WORK == 0
            {
                // Treat the current folder as a work folder. A sweep can visit many, so each counts as one file.
                elsewhere = policy.outside_work & !policy.distinct;
                context.hash.set(context.folder_hash.get());
            }
            context.rules.update(|rules| rules & !elsewhere);
        }
        let start = u32::from(header!(context, text).get());
        let let_off =
            self.run(&policy.programs, start, start + u32::from(header!(context, program).get()));
        context.rules.get() & !let_off
    }

    /// Hashes the path, and finds whether it lies on a host mount and in a work folder.
    #[inline(never)]
    pub(crate) fn place(&self) {
        let Self { policy, context, slot, .. } = *self;
        let length = u32::from(header!(context, text).get());
        let usual = if slot.config.has(mode::HAS_WORK_FOLDER) { 0 } else { folder::USUAL_WORK };
        context.in_work.set(u32::from(
            self.run(&policy.folders, 0, length) & (folder::LISTED_WORK | usual) != 0,
        ));
        context.on_host.set(0);
        context.in_repository.set(0);
        context.hash.set(HASH_START);
        repeat(length, move |position| {
            let byte = context.data.at(position).get();
            if byte == b'/' {
                if position == header!(context, current_folder).get().into() {
                    context.folder_hash.set(context.hash.get());
                }
                repeat(slot.config.place_count.get(), move |number| {
                    if at(&slot.config.places, number).get().0 == context.hash.get() {
                        if number < slot.config.host_count.get() {
                            context.on_host.set(number + 1)
                        } else if number == slot.config.host_count.get()
                            && slot.config.has(mode::HAS_WORK_FOLDER)
                        {
                            context.in_work.set(1)
                        } else {
                            context.in_repository.set(1)
                        }
                    }
                    true
                });
            }
            context.hash.update(|hash| hash_step(hash, byte));
            true
        });
    }

    /// Those of `rules` that match the context's address and port. `names` are the domain groups that resolved to it.
    ///
    /// `peer` is a [`peer`](crate::policy::peer) value. It also sets [`MatchContext::capture`].
    #[inline(never)]
    pub fn endpoint_rules(&self, rules: u64, names: u64, peer: u64) -> u64 {
        let Self { policy, context, .. } = *self;
        context.rules.set(0);
        context.excepted.set(0);
        context.excepted_by_address.set(0);
        context.capture.set(capture::NONE);
        context.matches.set(names);
        context.peer.set(peer);
        repeat(policy.endpoint_count, move |number| {
            let pattern = at(&policy.endpoints, number);
            let (address, port) = (header!(context, address).get(), header!(context, number).get());
            if Address(address.0 & pattern.mask.0, address.1 & pattern.mask.1) == pattern.network
                && (pattern.first_port..=pattern.last_port).contains(&port)
                && (pattern.names == 0
                    || context.matches.get().wrapping_shr(u32::from(pattern.names) - 1) & 1 != 0)
                && u64::from(pattern.peer) <= context.peer.get()
                && (pattern.profile == 0 || pattern.profile == context.peer.get())
            {
                let rule = 1u64.wrapping_shl(pattern.rule.into());
                if pattern.list == list::ANY {
                    context.rules.update(|any| any | rule)
                } else if pattern.list == list::EXCEPT {
                    context.excepted.update(|any| any | rule);
                    if pattern.names == 0 {
                        context.excepted_by_address.update(|any| any | rule)
                    }
                } else {
                    context.capture.set(capture::INSPECT)
                }
            }
            true
        });
        let admitted_by_name = context.excepted.get() & !context.excepted_by_address.get();
        if policy.has_gateway != 0 && rules & context.rules.get() & admitted_by_name != 0 {
            context.capture.update(|capture| capture | capture::CHECK_NAME);
        }
        rules & context.rules.get() & !context.excepted.get()
    }

    /// Those of `rules` that have reached their thresholds. With `count`, this event is first counted as a hit on each.
    #[inline(never)]
    pub fn acting(&self, rules: u64, count: bool) -> u64 {
        let Self { policy, context, slot, .. } = *self;
        context.rules.set(rules);
        context.state.set(count.into());
        repeat(policy.rule_count, move |number| {
            let (rule, threshold) = (1u64.wrapping_shl(number), at(&policy.thresholds, number));
            if context.rules.get() & rule != 0 && threshold.count > 1 {
                let (window, now) = (&at(&slot.rules, number).window, header!(context, time).get());
                if context.state.get() != 0 {
                    window.count(threshold, now, tag(context), policy.distinct & rule != 0);
                }
                if !window.reached(threshold, now) {
                    context.rules.update(|rules| rules & !rule);
                }
            }
            true
        });
        context.rules.get()
    }
}
