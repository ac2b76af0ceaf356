//! A sandbox's state in the kernel, which the daemon maps.

use bytemuck::{Pod, Zeroable};

use crate::made::Made;
use crate::net::Address;
use crate::own_files::OwnFiles;
use crate::policy::MAX_RULES;
use crate::share::Queue;
use crate::taint::Taint;
use crate::window::Window;
use crate::{HASH_START, Shared, hash_step, syscall};

/// The version of the maps' layouts and meanings. A daemon reuses pinned maps only if their version is the same.
pub const LAYOUT: u32 = 5;
/// The number of copies of the counters, so that CPUs seldom share one.
pub const SHARDS: usize = 2;
/// The most work folders and host mounts of one sandbox.
pub const MAX_PLACES: usize = 16;
/// The most resolvers of one sandbox.
pub const MAX_RESOLVERS: usize = 4;
/// The most search domains of one sandbox.
pub const MAX_SEARCH_DOMAINS: usize = 8;
/// The bytes kept of a sandbox's search domains.
pub const SEARCH_TEXT: usize = 128;
/// The most scripts that can be waiting for their interpreters to open them.
pub const MAX_SCRIPTS: usize = 32;
/// The most held processes that are remembered by id.
pub const MAX_HELD: usize = 32;
/// The most processes that can wait for a denial's notice.
pub const MAX_DOOMED: usize = 8;
/// The most new names of denied files that are remembered.
pub const MAX_ALIASES: usize = 8;
/// The most network namespaces of one sandbox in which the gateway listens.
pub const MAX_NAMESPACES: usize = 4;
/// Stands for the slot of a cgroup that has none.
pub const NO_SLOT: u32 = u32::MAX;

/// The bits of [`SandboxConfig::flags`].
pub mod mode {
    /// The sandbox is a container, whose runtime's set-up does not count as the workload.
    pub const CONTAINER: u32 = 1;
    /// Rules that deny are enforced.
    pub const DENY: u32 = 2;
    /// A critical hit cuts the network and holds the process.
    pub const HOLD: u32 = 4;
    /// Every file operation is sent, repeats too.
    pub const EVERY_FILE: u32 = 8;
    /// The sandbox has a working directory, so the usual names of work folders do not count.
    pub const HAS_WORK_FOLDER: u32 = 16;
    /// The sandbox starts cut off and held: it was contained when it last ran, or it awaits the daemon. Its release ends this.
    pub const START_CUT: u32 = 32;
    /// The engine has not yet reported the sandbox's mounts, so any new file may lie on a host mount.
    pub const UNPLACED: u32 = 64;
    /// Sending a credential must not hold the sandbox, since a resume has muted that finding.
    pub const MAY_SEND_CREDENTIALS: u32 = 128;
    /// No engine has given the sandbox a filesystem of its own, so every file is on the host.
    pub const ON_HOST: u32 = 256;
}

/// What the daemon tells the probes about one sandbox.
#[derive(Zeroable)]
#[repr(C)]
pub struct SandboxConfig {
    /// The number of the sandbox's policy.
    pub policy: Shared<u32>,
    /// [`mode`] bits.
    pub flags: Shared<u32>,
    /// The policy that a reload is about to apply, for which DNS answers are recorded too. Otherwise the current one.
    pub next_policy: Shared<u32>,
    /// How often the policy has been set. Open flows are evaluated again when this changes.
    pub revision: Shared<u32>,
    /// The critical rules that must not hold the sandbox.
    pub muted: Shared<u64>,
    /// The most live tasks allowed, or 0 for any number.
    pub task_ceiling: Shared<u64>,
    /// The most bytes that it may have sent, or 0 for any number.
    pub byte_ceiling: Shared<u64>,
    /// While a loop is suspected: reads of files that have changed since this Unix time are sent. Otherwise 0.
    pub changed_since: Shared<u64>,
    /// The resolvers that its engine gave it.
    pub resolvers: [Shared<Address>; MAX_RESOLVERS],
    /// The [hashes](crate::names::search_domain_hash) of the search domains that its engine gave it.
    pub search: [Shared<u64>; MAX_SEARCH_DOMAINS],
    /// As many of those domains as fit, each after a dot and ended by a zero.
    pub search_text: [Shared<u8>; SEARCH_TEXT],
    /// How many of [`Self::places`] are in use.
    pub place_count: Shared<u32>,
    /// How many of them are host mounts. Those come first.
    pub host_count: Shared<u32>,
    /// The host mounts, then the working directory if any, then the repositories that count as work folders.
    pub places: [Shared<PathHash>; MAX_PLACES],
    /// The folder in which `sidecar run` started its command, or 0.
    pub start_folder: Shared<PathHash>,
}

impl SandboxConfig {
    /// Whether all of these [`mode`] bits are set.
    #[inline(always)]
    pub fn has(&self, flags: u32) -> bool {
        self.flags.get() & flags == flags
    }

    /// Whether `address` is one of its resolvers.
    #[inline(always)]
    pub fn is_resolver(&self, address: Address) -> bool {
        address != Address::NONE && self.resolvers.iter().any(|resolver| resolver.get() == address)
    }
}

/// A folder, by the hash of its path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct PathHash(pub u64);

impl PathHash {
    /// The folder at `path`, which has no final slash.
    pub fn of(path: &[u8]) -> Self {
        Self(path.iter().copied().fold(HASH_START, hash_step))
    }
}

/// A file's or folder's new path after a denied link or rename, which the probes could only answer by killing.
#[derive(Zeroable)]
#[repr(C)]
pub struct Alias {
    /// The new path.
    pub place: Shared<PathHash>,
    /// The rules that matched the old path, and now match the new one too.
    pub rules: Shared<u64>,
}

/// A script whose interpreter has started, and has yet to open it.
#[derive(Zeroable)]
#[repr(C)]
pub struct Script {
    /// The process, or 0 while this is free.
    pub pid: Shared<u32>,
    /// Hashes of two basenames: of the path that was executed, and of the latest symlink target.
    pub names: [Shared<u32>; 2],
    /// A hash of the path that was executed, which has been evaluated already.
    pub started_as: Shared<u32>,
}

/// What is counted besides syscalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Syscalls that returned an error.
    Failed,
    /// Files opened.
    Opens,
    /// Files opened for writing.
    Writes,
    /// Files and folders deleted.
    Deletes,
    /// Programs started.
    Execs,
    /// Processes and threads made.
    Forks,
    /// Outbound flows begun.
    Connects,
    /// Requests on outbound flows: the first send, and each that follows a reply.
    Requests,
    /// DNS queries.
    Lookups,
    /// Payload bytes received.
    BytesIn,
    /// Payload bytes sent.
    BytesOut,
    /// Opens that were sent to the daemon.
    OpensSent,
    /// Opens that should have been sent, but found no room in the ring.
    OpensDropped,
    /// Opens of files not seen lately that came too fast to be sent.
    OpensShed,
    /// Other events that found no room in the ring.
    EventsDropped,
    /// Bytes that tasks had written to disk by the time that they ended.
    WrittenByEnded,
}

/// One shard of a sandbox's counters.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct Shard {
    /// By [`Counter`].
    pub counters: [Shared<u64>; 16],
    /// By syscall. They wrap, so the daemon reads them every second.
    pub calls: [Shared<u32>; syscall::COUNT],
}

/// What is remembered of one rule.
#[derive(Zeroable)]
#[repr(C)]
pub struct RuleState {
    /// Its recent hits.
    pub window: Window,
    /// The rate limit on its events.
    pub allowance: Allowance,
    /// The hits for which no event was sent, by policy generation. The daemon reads and resets them.
    pub unsent: [Shared<u32>; 2],
}

/// A rate limiter: lets a number of events through in each second.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct Allowance(Shared<u32>);

impl Allowance {
    /// Uses up one of the `most` for the second that `now` lies in, if one is left.
    #[inline(always)]
    pub fn take(&self, now: u64, most: u16) -> bool {
        let second = ((now >> 30) as u32) << 16;
        let used = self.0.get().wrapping_sub(second);
        if used >= 1 << 16 {
            self.0.set(second | 1);
        } else if used < most.into() {
            self.0.add(1);
        } else {
            return false;
        }
        true
    }
}

/// Everything that the probes keep about one sandbox. It fills whole pages, so that it can be mapped alone.
#[derive(Zeroable)]
#[repr(C, align(4096))]
pub struct Slot {
    /// Its cgroup's id, or 0 while the slot is free.
    pub cgroup: Shared<u64>,
    /// How many of the runtime's set-up processes are in it.
    pub set_up: Shared<u32>,
    /// 1 while its network is cut and new programs are held.
    pub cut: Shared<u32>,
    /// How many of [`Self::doomed`] are in use. Every syscall reads this, so it lies beside the others that do.
    pub doomed_count: Shared<u32>,
    /// 1 once it has chosen the signal that a descriptor sends when it is ready.
    pub signals_on_io: Shared<u32>,
    /// How many more of its opens and `stat`s are noted in [`Self::found`].
    pub looks_left: Shared<u32>,
    /// 1 if one of its tasks has left a syscall, or ended, since the daemon last cleared this.
    pub has_run: Shared<u32>,
    /// What the daemon has told the probes.
    pub config: SandboxConfig,
    /// The counters.
    pub shards: [Shard; SHARDS],
    /// Bytes put in each ring.
    pub sent: [Shared<u64>; 2],
    /// Bytes that the daemon has taken from each ring.
    pub taken: [Shared<u64>; 2],
    /// Live tasks, as forks less exits. The daemon corrects it.
    pub tasks: Shared<u64>,
    /// When the sandbox last sent a packet with its resolver's address and port as the source.
    pub forged: Shared<u64>,
    /// The cookies of the network namespaces in which the gateway listens for it.
    pub gateway_namespaces: [Shared<u64>; MAX_NAMESPACES],
    /// The loopback port of those listeners, or 0 while there is no gateway.
    pub gateway_port: Shared<u32>,
    /// How many files it has made and not yet deleted: before its mounts were known, and then on each host mount.
    pub made_on_host: [Shared<u32>; MAX_PLACES],
    /// Its cgroup's depth.
    pub level: Shared<u32>,
    /// 1 if that depth did not fit in [`levels`](crate::control::Control::levels).
    pub is_unlisted: Shared<u32>,
    /// One more than the depth of the outermost user namespace in which it has started a program, or 0.
    pub user_depth: Shared<u32>,
    /// How many of [`Self::scripts`] are in use.
    pub script_count: Shared<u32>,
    /// Where the search for a free entry in [`Self::scripts`] starts.
    pub next_script: Shared<u32>,
    /// 1 once it has hit a rule, after which a new flow wakes the daemon at once.
    pub has_hit: Shared<u32>,
    /// 1 once the daemon has been told that the sandbox exceeded a ceiling.
    pub over_ceiling: Shared<u32>,
    /// How many processes have been held.
    pub held_count: Shared<u32>,
    /// The ids of the held processes.
    pub held: [Shared<u32>; MAX_HELD],
    /// Each held process's parent, until it has seen the stop. 0 for a traced process, whose stops go to its tracer.
    pub held_parents: [Shared<u32>; MAX_HELD],
    /// The marks of the [doomed](crate::doomed) processes.
    pub doomed: [Shared<u64>; MAX_DOOMED],
    /// How many aliases it has made.
    pub alias_count: Shared<u32>,
    /// The latest aliases.
    pub aliases: [Alias; MAX_ALIASES],
    /// The rate limit on events for files not seen lately.
    pub new_files: Allowance,
    /// The rate limit on events for folders not seen lately.
    pub new_folders: Allowance,
    /// Hashes of the files and folders seen lately.
    pub seen: [Shared<u16>; 512],
    /// By rule.
    pub rules: [RuleState; MAX_RULES],
    /// By [`Table`](crate::share::Table).
    pub queues: [Queue; 4],
    /// By the low bits of a client's process id: that id, and the tag of the one credential that it has read.
    pub first_reads: [Shared<u64>; 16],
    /// The scripts that are starting.
    pub scripts: [Script; MAX_SCRIPTS],
    /// The files that the sandbox created, among those that a rule would otherwise match.
    pub own_files: OwnFiles,
    /// Where its credentials have gone.
    pub taint: Taint,
    /// What it has made among the host's files.
    pub made: Made,
    /// Hashes of paths at which it has lately found a file.
    pub found: [Shared<u32>; 32],
    /// For each of [`Self::held`] that is a parent: its waiting thread's id, and below it the call's first argument.
    pub held_waits: [Shared<u64>; MAX_HELD],
}

/// The first page of a [`Slot`], as far as it is the same in every [`LAYOUT`].
#[derive(Zeroable)]
#[repr(C, align(4096))]
pub struct Front {
    _before: [u32; 3],
    /// [`Slot::cut`].
    pub cut: Shared<u32>,
}

const _: () = assert!(size_of::<Slot>() == 20480);
const _: () = assert!(core::mem::offset_of!(Slot, cut) == core::mem::offset_of!(Front, cut));

impl Slot {
    /// Forgets the rules' recent hits, and the credentials that are being tracked.
    pub fn reset_counts(&self) {
        self.rules.iter().for_each(|rule| rule.window.clear());
        self.first_reads.iter().for_each(|first| first.set(0));
        self.taint.clear();
    }

    /// Whether the sandbox has neither hit a rule nor passed a ceiling.
    pub fn is_innocent(&self) -> bool {
        self.has_hit.get() == 0 && self.over_ceiling.get() == 0
    }

    /// The sum of `counter` over the shards.
    #[inline(always)]
    pub fn total(&self, counter: Counter) -> u64 {
        self.shards
            .iter()
            .fold(0, |sum, shard| sum.wrapping_add(shard.counters[counter as usize].get()))
    }
}

/// The first 16 digits of a container's id: the key under which its [`SandboxConfig`] waits for its cgroup.
pub type ContainerKey = [u8; 16];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_runs_out_and_comes_back_in_the_next_second() {
        let allowance = Allowance::zeroed();
        let taken = |now| (0..10).filter(|_| allowance.take(now, 3)).count();
        assert_eq!([taken(5 << 30), taken((5 << 30) + 9), taken(6 << 30)], [3, 0, 3]);
    }
}
