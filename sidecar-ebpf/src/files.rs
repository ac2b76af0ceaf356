//! Evaluates and reports acts on files, for the tracepoints and the LSM hooks alike.

use sidecar_common::bounded::at;
use sidecar_common::event::flag;
use sidecar_common::header;
use sidecar_common::net::Address;
use sidecar_common::policy::{FileOp, PROVISIONAL};
use sidecar_common::slot::{Allowance, Counter, mode};

use crate::kernel::{self, OFFSETS, Pointer, Snapshot, follow, place};
use crate::maps::{CONTROL, Find};
use crate::path::{CURRENT_FOLDER, PATH_MAX, private_mount};
use crate::probe::{Probe, Timing};
use crate::sandbox;

const FILES_A_SECOND: u16 = 64;
const FOLDERS_A_SECOND: u16 = 2048;

const FMODE_READ: u32 = 1;
pub const FMODE_WRITE: u32 = 2;
const FMODE_CREATED: u32 = 1 << 20;
pub const O_TRUNC: u32 = 0o1000;
const O_DIRECTORY: u32 = 0o200000;
const O_PATH: u32 = 0o10000000;
/// `MNT_NS_INTERNAL`: the mount of pipes, of sockets, or of an overlay's own layers.
const INTERNAL_MOUNT: u64 = -22i64 as u64;

/// What to do with an act, besides evaluating it.
pub mod also {
    /// Send it to the daemon, unless it is a repeat.
    pub const REPORT: u32 = 1;
    /// It is an open, and is counted as sent or dropped.
    pub const OPEN: u32 = 2;
    /// Refuse it, if a rule denies it, and do not kill.
    pub const REFUSE: u32 = 4;
    /// Another hook counts it as a hit.
    pub const UNCOUNTED: u32 = 8;
}

/// How the open `file` was opened, if that can read or change it. `flags` adds to those that the file keeps.
#[inline(always)]
fn opened_as(file: &Snapshot, flags: u32) -> Option<FileOp> {
    let mode = file.number(kernel::setting(&OFFSETS.file_mode));
    let flags = file.number(kernel::setting(&OFFSETS.file_flags)) | flags;
    let writes = mode & FMODE_WRITE != 0 || flags & O_TRUNC != 0;
    Some(match () {
        () if flags & O_PATH != 0 => return None,
        () if mode & FMODE_CREATED != 0 => FileOp::Create,
        () if writes && mode & FMODE_READ != 0 && flags & O_TRUNC == 0 => FileOp::Update,
        () if writes => FileOp::Write,
        () if flags & O_DIRECTORY != 0 => FileOp::Reach,
        () => FileOp::Read,
    })
}

/// Stands for the file with this inode, under any name. It is never 0, and never the key of a process.
#[inline(never)]
pub fn identity(inode: u64) -> u64 {
    let device = u64::from(follow!(inode, inode_filesystem, filesystem_device as u32));
    let place = (device << 32) | u64::from(follow!(inode, inode_generation as u32));
    let number = follow!(inode, inode_number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (number ^ place).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1 << 63
}

impl Probe {
    /// Fetches an open file, and says how it was opened, if that can read or change it.
    #[inline(always)]
    pub fn fetch_file(&self, file: u64, flags: u32) -> Option<FileOp> {
        self.scratch.walk.file.take(file, kernel::offsets().file_extent());
        opened_as(&self.scratch.walk.file, flags)
    }

    /// Takes the fetched file as the act's, unless it has no name in any mount namespace.
    #[inline(always)]
    pub fn take_file(&self) -> bool {
        let (walk, path) = (&self.scratch.walk, kernel::setting(&OFFSETS.file_path));
        let mount = walk.file.pointer(path);
        self.take_dentry(mount, walk.file.pointer(path + 8));
        !walk.stayed_on(mount)
            || follow!(private_mount(mount), mount_namespace as u64) != INTERNAL_MOUNT
    }

    /// Takes `dentry` on `mount` as the act's file.
    #[inline(always)]
    pub fn take_dentry(&self, mount: u64, dentry: u64) {
        let walk = &self.scratch.walk;
        walk.climb(mount, dentry);
        walk.make_text(self.context());
        header!(self.context(), cookie).set(dentry);
    }

    /// Evaluates the act on the file in the context's text by `rules`, and gives the rules that named the file.
    #[inline(never)]
    pub fn check_file(&self, op: FileOp, rules: u64, also: u32) -> u64 {
        let (context, matcher) = (self.context(), &self.matcher);
        header!(context, detail).set(op as u8);
        // What follows has many branches. Values that are read back from memory do not multiply them for the verifier.
        self.scratch.arguments[7].set(also.into());
        let also = |what: u32| self.scratch.arguments[7].get() as u32 & what != 0;

        let named = matcher.file_rules(rules);
        if context.foreign_only.get() != 0 || self.sends_every_file() {
            self.identify();
        }
        if also(also::REPORT) {
            matcher.credit();
            if self.is_news(also(also::OPEN)) {
                self.describe();
                if header!(context, detail).get() == FileOp::Run as u8 {
                    self.add_arguments();
                }
                let counter = match (self.offer(false), also(also::OPEN)) {
                    (true, true) => Some(Counter::OpensSent),
                    (false, true) => Some(Counter::OpensDropped),
                    (false, false) => Some(Counter::EventsDropped),
                    (true, false) => None,
                };
                if let Some(counter) = counter {
                    sandbox::count(matcher.slot, counter, 1);
                }
            }
        }
        if named != 0 {
            self.describe();
            let acting = matcher.acting(self.weigh(matcher.narrow(named)), !also(also::UNCOUNTED));
            if acting != 0 && (!also(also::UNCOUNTED) || self.denies(acting)) {
                self.add_arguments();
                self.conclude::<true>(
                    acting,
                    if also(also::REFUSE) { Timing::Before } else { Timing::After },
                );
            }
        }
        named & !context.foreign_only.get()
    }

    /// Adds the identity of the context's file, if it has been resolved, and has the matcher check its origin.
    #[inline(never)]
    fn identify(&self) {
        let context = self.context();
        let inode = follow!(header!(context, cookie).get(), dentry_inode as u64);
        // A rename's target may still be the file that it replaces.
        let is_known = inode != 0 && header!(context, detail).get() != FileOp::RenameTo as u8;
        header!(context, address).set(Address(if is_known { identity(inode) } else { 0 }, 0));
        if context.foreign_only.get() != 0 {
            self.matcher.check_origin();
        }
    }

    /// Those of `rules` that are left once the file's origin and the kind of act count.
    #[inline(always)]
    fn weigh(&self, rules: u64) -> u64 {
        let policy = self.matcher.policy;
        if rules & (policy.lenient | policy.credentials) != 0 {
            self.add_name();
            self.add_arguments();
            if rules & policy.credentials != 0 {
                self.follow_credential(rules);
            }
        }
        self.matcher.weigh(rules)
    }

    /// Whether the last act was refused, or its process killed.
    #[inline(always)]
    pub fn stopped(&self) -> bool {
        header!(self.context(), flags).get() & (flag::REFUSED | flag::KILLED) != 0
    }

    /// Evaluates a program by its resolved path, and then by the name that it was started by, if that is given.
    #[inline(always)]
    pub fn run_program(&self, file: u64, name: u64, rules: u64, also: u32) {
        let path = place!(file, file_path);
        self.take_dentry(follow!(path, path_mount as u64), follow!(path, path_dentry as u64));
        let rules = rules & !self.check_file(FileOp::Run, rules, also);
        let wanted = rules & self.matcher.policy.by_op[FileOp::RunAs as usize] != 0
            || self.sends_every_file();
        if name != 0 && wanted && !self.stopped() {
            self.scratch.walk.spell(
                self.context(),
                CURRENT_FOLDER,
                Pointer::Kernel(name),
                PATH_MAX,
            );
            self.flag(flag::UNRESOLVED);
            self.check_file(FileOp::RunAs, rules, also);
        }
    }

    #[inline(always)]
    fn describe(&self) {
        self.stamp();
        self.name_process();
        self.scratch.walk.note_current_folder(self.context());
    }

    #[inline(always)]
    fn sends_every_file(&self) -> bool {
        u32::from(header!(self.context(), policy).get()) == PROVISIONAL
            || self.matcher.slot.config.has(mode::EVERY_FILE)
    }

    /// Whether the daemon should hear of the act: it wants each exec, each folder, and a sample of the files opened.
    #[inline(never)]
    fn is_news(&self, open: bool) -> bool {
        let (context, slot) = (self.context(), self.matcher.slot);
        let op = header!(context, detail).get();
        if op == FileOp::Run as u8 || self.sends_every_file() {
            return true;
        }
        // The daemon's last beat is near enough, and reading the clock would cost a tenth of an open.
        let now = CONTROL.find(&0).map_or(0, |control| control.last_beat.get());
        // `None` if it was seen lately, and otherwise whether the allowance lets it through.
        let unseen = |key: u64, allowance: &Allowance, most: u16| {
            let hash = (key ^ u64::from(op)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let (mark, tag) = (at(&slot.seen, (hash >> 55) as u32), (hash >> 39) as u16 | 1);
            if mark.get() == tag {
                return None;
            }
            let allowed = allowance.take(now, most);
            if allowed {
                mark.set(tag);
            }
            Some(allowed)
        };
        if op == FileOp::RunAs as u8 {
            return false;
        }
        let folder = unseen(!self.scratch.walk.folder.get(), &slot.new_folders, FOLDERS_A_SECOND);
        if !open {
            return folder == Some(true);
        }
        // A file is news again every few seconds, so that what a sandbox loops over is among its last opens.
        let period = now >> 32 << 8;
        let file = unseen(header!(context, cookie).get() ^ period, &slot.new_files, FILES_A_SECOND);
        if file == Some(false) && folder != Some(true) {
            sandbox::count(slot, Counter::OpensShed, 1);
        }
        folder == Some(true) || file == Some(true)
    }
}

/// The rules that the tracepoints evaluate programs by. Where there are LSM hooks, those have refused what is denied,
/// unless the program is a first one, whose rules may have come only since.
#[inline(always)]
pub fn program_rules(probe: &Probe) -> u64 {
    let slot = probe.matcher.slot;
    let is_first = slot.config.has(mode::START_CUT) && slot.cut.get() != 0;
    if crate::lsm::is_active() && !is_first { !probe.matcher.policy.deny } else { u64::MAX }
}

/// The rules that the tracepoints evaluate file acts by: none, where the LSM hooks have done it.
#[inline(always)]
pub fn portable_rules() -> u64 {
    if crate::lsm::is_active() { 0 } else { u64::MAX }
}
