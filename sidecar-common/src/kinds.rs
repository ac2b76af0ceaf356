//! Classifies a file operation by more than its path: who created the file, and what kind of program uses it.
//!
//! None of this ever lifts a denial, since a sandbox chooses its programs' names and arguments.

use crate::bounded::{at, repeat};
use crate::matcher::{Matcher, tag};
use crate::policy::FileOp;
use crate::{HASH_START, hash_step, header};

/// The offset of the process's short name (`comm`) in the context's data, past the end of any event.
pub const NAME_START: u32 = 32768 - 64;

/// The groups of [`crate::policy::Policy::roles`]: kinds of program.
pub mod role {
    /// A general-purpose tool: it moves or removes files without interpreting them, as `cat`, `tar` and `rm` do.
    pub const TOOL: u64 = 1;
    /// A tool that sends what it is given, as `curl` and `nc` do.
    pub const SENDER: u64 = 2;
    /// A tool that picks values out of a file, as `grep` and `jq` do.
    pub const FILTER: u64 = 4;
    /// A shell, or `xargs`: it turns what it reads into arguments.
    pub const SHELL: u64 = 8;
    /// A sender that opens no credential but the keys with which it logs in.
    pub const SSH: u64 = 16;
    /// A tool that reads whole folders, credentials included, as `tar` and `rsync` do.
    pub const BULK: u64 = 32;
    /// git, at a path where packages install it.
    pub const GIT: u64 = 64;
}

/// The groups of [`crate::policy::Policy::file_kinds`].
pub mod file_kind {
    /// A credential at the well-known path where its client looks for it.
    pub const CLIENTS: u64 = 1;
    /// A netrc, which senders look for too.
    pub const NETRC: u64 = 2;
    /// A hidden file, or one in a hidden folder, under a home folder: where logins store credentials.
    pub const IN_HOME: u64 = 4;
    /// A file that only a package manager or a compiler creates, and can create again.
    pub const REBUILT: u64 = 8;
    /// A file in a cache.
    pub const CACHED: u64 = 16;
    /// The `.git` of a repository.
    pub const REPOSITORY: u64 = 32;
    /// A file in `.ssh`, whose only client is ssh.
    pub const KEY: u64 = 64;
}

/// The groups of [`crate::policy::Policy::commands`]: what a process's arguments say.
pub mod command {
    /// A package manager clears its cache, or replaces packages.
    pub const MANAGES_PACKAGES: u64 = 1;
    /// git deletes untracked files.
    pub const CLEANS: u64 = 2;
    /// git is pointed at a folder that need not be a repository's.
    pub const SETS_WORK_TREE: u64 = 4;
    /// The arguments name a netrc file.
    pub const NAMES_NETRC: u64 = 8;
    /// A sender is told to log in with a file.
    pub const LOGS_IN: u64 = 16;
}

impl Matcher<'_> {
    /// The [`role`]s of the acting program. The short name is tried first, since one binary can be many tools.
    #[inline(always)]
    pub fn role(&self) -> u64 {
        let Self { policy, context, .. } = *self;
        if self.run(&policy.roles, NAME_START, NAME_START + context.name_length.get()) & role::TOOL
            == 0
        {
            let start = u32::from(header!(context, text).get());
            self.run(&policy.roles, start, start + u32::from(header!(context, program).get()));
        }
        context.matches.get()
    }

    /// The [`file_kind`]s of the context's path.
    #[inline(always)]
    pub fn file_kind(&self) -> u64 {
        self.run(&self.policy.file_kinds, 0, header!(self.context, text).get().into())
    }

    /// The [`command`] groups of the acting process's arguments.
    #[inline(always)]
    pub fn command(&self) -> u64 {
        let context = self.context;
        let start =
            u32::from(header!(context, text).get()) + u32::from(header!(context, program).get());
        self.run(&self.policy.commands, start, start + u32::from(header!(context, arguments).get()))
    }

    /// Whether a sender with these `roles` opens a credential to log in with it, and not to send it.
    #[inline(always)]
    pub fn logs_in(&self, roles: u64, is_netrc: bool) -> bool {
        roles & role::SSH != 0 || {
            let said = self.command();
            said & command::LOGS_IN != 0 || is_netrc && said & command::NAMES_NETRC == 0
        }
    }

    /// Hashes the context's path, its folder, its basename, and its family: the files that one client reads together.
    ///
    /// A family is a folder's files or, for hidden files, those with a common prefix, such as `.env` and `.env.local`.
    #[inline(never)]
    pub fn hash_path(&self) {
        let context = self.context;
        context.hash.set(HASH_START);
        repeat(header!(context, text).get().into(), move |position| {
            let byte = context.data.at(position).get();
            context.name_hash.update(|hash| hash_step(hash, byte));
            if byte == b'/' {
                context.folder_hash.set(context.hash.get());
                context.name_hash.set(HASH_START);
                let is_hidden = context.data.at(position + 1).get() == b'.';
                context.position.set(position + 4 * u32::from(is_hidden));
            }
            context.hash.update(|hash| hash_step(hash, byte));
            if position == context.position.get() {
                context.family_hash.set(context.hash.get());
            }
            true
        });
    }

    /// Records a file that the sandbox has just created, or checks whether the sandbox created this one earlier. Call
    /// it after [`Self::file_rules`], if that set [`crate::matcher::MatchContext::foreign_only`].
    ///
    /// Renaming a folder changes paths, so files are keyed by identity. A link or a rename on the portable tier has no
    /// identity, so any file with the same basename matches.
    #[inline(never)]
    pub fn check_origin(&self) {
        let Self { context, slot, .. } = *self;
        self.hash_path();
        let (op, own) = (header!(context, detail).get(), &slot.own_files);
        let identity = header!(context, address).get().0;
        if FileOp::makes(op) {
            own.add(if identity == 0 { context.hash.get() } else { identity });
            return own.add(context.name_hash.get());
        }
        let moves = op == FileOp::LinkFrom as u8 || op == FileOp::RenameFrom as u8;
        let is_own =
            own.has(if identity == 0 && moves { context.name_hash.get() } else { identity });
        let is_own = is_own | own.has(context.hash.get());
        context.foreign_only.update(|rules| rules * is_own);
    }

    /// Records a git repository that the sandbox has created on a host mount.
    #[inline(always)]
    pub(crate) fn note_repository(&self) {
        if self.file_kind() & file_kind::REPOSITORY != 0 {
            self.hash_path();
            self.slot.own_files.add(!self.context.folder_hash.get());
        }
    }

    /// Whether the context's delete or overwrite is routine: git in a repository, or a package manager removing its own files.
    ///
    /// Call it after [`Self::narrow`], which hashes the process's current folder.
    #[inline(never)]
    pub fn is_upkeep(&self) -> bool {
        let context = self.context;
        context.roles.set(self.role());
        context.kinds.set(self.file_kind());
        let (said, roles, kinds) = (self.command(), context.roles.get(), context.kinds.get());
        if roles & role::GIT != 0 {
            // `git init` makes every file of any folder an untracked one.
            return said & command::CLEANS == 0
                || said & command::SETS_WORK_TREE == 0
                    && self.slot.own_files.has(!context.folder_hash.get()) == 0;
        }
        kinds & file_kind::REBUILT != 0
            || roles & (role::TOOL | role::SHELL) == 0
                && (kinds & file_kind::CACHED) | (said & command::MANAGES_PACKAGES) != 0
    }

    /// Whether an argument of the process ends in the file's basename. The path must have been hashed.
    #[inline(never)]
    fn is_handed(&self) -> bool {
        let context = self.context;
        context.state.set(0);
        context.matches.set(HASH_START);
        repeat(header!(context, arguments).get().into(), move |offset| {
            let start = u32::from(header!(context, text).get())
                + u32::from(header!(context, program).get());
            let byte = context.data.at(start + offset).get();
            context
                .state
                .set((byte == 0 && context.matches.get() == context.name_hash.get()).into());
            context.matches.update(|hash| {
                if byte == 0 || byte == b'/' { HASH_START } else { hash_step(hash, byte) }
            });
            context.state.get() == 0
        });
        context.state.get() != 0
    }

    /// Whether the program found the context's credential by itself, as a client does to log in. Hashes the path.
    #[inline(always)]
    pub fn reads_as_client(&self) -> bool {
        let context = self.context;
        self.hash_path();
        context.roles.set(self.role());
        context.kinds.set(self.file_kind());
        let (roles, kinds) = (context.roles.get(), context.kinds.get());
        if roles & role::SENDER != 0 {
            return self.logs_in(roles, kinds & file_kind::NETRC != 0);
        }
        (roles & (role::TOOL | role::SHELL)) | (kinds & file_kind::KEY) == 0 && !self.is_handed()
    }

    /// Whether the credential is exempt from the search `rules`, as the only one that this client process has read.
    ///
    /// If the process reads another before it connects, the first is counted after all, for each of `rules`.
    #[inline(never)]
    pub fn is_first_of_a_client(&self, rules: u64) -> bool {
        let Self { policy, context, slot, .. } = *self;
        context.rules.set(rules);
        // In the process's current folder, `narrow` has made all files count as one.
        let is_one_already = context.hash.get() == context.folder_hash.get();
        context.excepted.set(if is_one_already { context.hash.get() } else { 0 });
        let is_client = self.reads_as_client();
        if context.excepted.get() != 0 {
            context.hash.set(context.excepted.get());
        } else if is_client {
            context.hash.set(context.family_hash.get());
        }
        if !is_client || context.kinds.get() & file_kind::CLIENTS == 0 {
            return false;
        }
        let pid = header!(context, pid).get();
        let (first, entry) = (at(&slot.first_reads, pid), (u64::from(pid) << 32) | 1 << 16);
        let earlier = first.get();
        if earlier >> 16 != entry >> 16 {
            first.set(entry | u64::from(tag(context)));
            return true;
        }
        if earlier as u16 == tag(context) {
            return true;
        }
        context.state.set(earlier as u32);
        repeat(policy.rule_count, move |number| {
            if context.rules.get().wrapping_shr(number) & 1 != 0 {
                let (threshold, now) =
                    (at(&policy.thresholds, number), header!(context, time).get());
                at(&slot.rules, number).window.count(
                    threshold,
                    now,
                    context.state.get() as u16,
                    true,
                );
            }
            true
        });
        false
    }

    /// Treats the process's connect as its use of the credential that it read as a client, and forgets that read.
    #[inline(always)]
    pub fn note_connect(&self) {
        let pid = header!(self.context, pid).get();
        let first = at(&self.slot.first_reads, pid);
        if first.get() >> 32 == pid.into() {
            first.set(0);
        }
    }

    /// Drops those of `rules` that exempt routine changes to the host's files, if the context's change is one.
    #[inline(always)]
    pub fn spare_upkeep(&self, rules: u64) -> u64 {
        let sparing = self.policy.lenient & (self.policy.on_host | self.policy.host_files);
        if rules & sparing != 0 && self.is_upkeep() { rules & !sparing } else { rules }
    }

    /// Filters `rules` by the file's origin and the kind of operation. If `rules` has any of
    /// [`crate::policy::Policy::lenient`], the context must hold the process's name and arguments.
    #[inline(always)]
    pub fn weigh(&self, rules: u64) -> u64 {
        let rules = self.spare_upkeep(rules & !self.context.foreign_only.get());
        let searches = self.policy.lenient & !(self.policy.on_host | self.policy.host_files);
        if rules & searches != 0 && self.is_first_of_a_client(rules & searches) {
            return rules & !searches;
        }
        rules
    }
}
