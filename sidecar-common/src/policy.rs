//! A profile's rules in the form that the probes read. A set of rules is a mask, with a bit for each.

use bytemuck::{Pod, Zeroable};

use crate::automaton::GlobSet;
use crate::net::Address;
use crate::syscall;
use crate::window::Threshold;

/// The most rules in a policy.
pub const MAX_RULES: usize = 64;
/// The most address and port patterns in a policy.
pub const MAX_ENDPOINTS: usize = 512;
/// The policies of one config: one for each of 32 profiles, and the built-in one.
pub const PER_GENERATION: u32 = 33;
/// The number of the empty policy, which a sandbox has until its engine has identified it.
pub const PROVISIONAL: u32 = 0;
/// The size of the policy map. A reload fills one generation while the other is in use.
pub const PLACES: u32 = 1 + 2 * PER_GENERATION;

/// The generation, 0 or 1, of the policy that has this number.
pub const fn generation_of(number: u32) -> usize {
    (number > PER_GENERATION) as usize
}

/// The operations on a file. A different set of rules applies to each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[repr(u8)]
pub enum FileOp {
    /// Open a file to read it.
    Read,
    /// Open a folder, or connect to a Unix socket.
    Reach,
    /// Open a file that exists, to read and write it.
    Update,
    /// Open a file that exists only to write it, or truncate it.
    Write,
    /// Make a file or a link.
    Create,
    /// Make a folder.
    MakeFolder,
    /// Delete a file or a folder.
    Delete,
    /// Make a hard link to a file.
    LinkFrom,
    /// Rename a file or a folder away from this path.
    RenameFrom,
    /// Move a file or a folder here.
    RenameTo,
    /// Run a program, known by its resolved path.
    Run,
    /// Run a program, known by the name that it was started by.
    RunAs,
    /// Empty, resize or replace a file that exists. The open or the rename that does so is an operation too.
    Overwrite,
    /// Open a folder in order to delete all that is in it, as `rm` does.
    Clear,
}

impl FileOp {
    /// Every operation, by its number.
    pub const ALL: [Self; 14] = [
        Self::Read,
        Self::Reach,
        Self::Update,
        Self::Write,
        Self::Create,
        Self::MakeFolder,
        Self::Delete,
        Self::LinkFrom,
        Self::RenameFrom,
        Self::RenameTo,
        Self::Run,
        Self::RunAs,
        Self::Overwrite,
        Self::Clear,
    ];

    /// Whether the file operation with this number gives a file a name.
    #[inline(always)]
    pub const fn makes(number: u8) -> bool {
        const MAKING: u32 =
            1 << FileOp::Create as u8 | 1 << FileOp::MakeFolder as u8 | 1 << FileOp::RenameTo as u8;
        MAKING.wrapping_shr(number as u32) & 1 != 0
    }
}

/// The groups of [`Policy::folders`].
pub mod folder {
    /// Files in a work folder that the profile lists.
    pub const LISTED_WORK: u64 = 1;
    /// Files in a folder with a name that work folders usually have.
    pub const USUAL_WORK: u64 = 2;
    /// A home or a system folder, which is never a work folder, even as a process's current folder.
    pub const NEVER_WORK: u64 = 4;
}

/// One profile's rules.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Policy {
    /// The rules for each [`FileOp`].
    pub by_op: [u64; 16],
    /// The `connect` rules.
    pub connect: u64,
    /// The `listen` rules.
    pub listen: u64,
    /// The `command` rules.
    pub command: u64,
    /// The rules that deny.
    pub deny: u64,
    /// The critical rules.
    pub critical: u64,
    /// The rules that fire only after several hits, and count each file once.
    pub distinct: u64,
    /// The rules for files in a work folder.
    pub in_work: u64,
    /// The rules for files outside every work folder.
    pub outside_work: u64,
    /// The rules for files on a host mount.
    pub on_host: u64,
    /// The rules for [the host's files](crate::host_files).
    pub host_files: u64,
    /// Those of them that leave out the work folders.
    pub host_outside_work: u64,
    /// The rules that exempt files that the sandbox created.
    pub foreign_only: u64,
    /// The rules that [exempt routine operations](crate::matcher::Matcher::weigh).
    pub lenient: u64,
    /// The rules whose files are tracked as credentials.
    pub credentials: u64,
    /// The rules that exempt mounts and `setns` in a user namespace that the sandbox created.
    pub host_only: u64,
    /// The `resolve` rules that match every name but their exceptions.
    pub name_allow_lists: u64,
    /// The [`peer::under`] value of its profile.
    pub profile: u64,
    /// A hash of the automata in [`Self::paths`], which tells their states from those of any others.
    pub paths_fingerprint: u64,
    /// The rules for each syscall.
    pub syscalls: [u64; syscall::COUNT],
    /// When each rule starts to fire.
    pub thresholds: [Threshold; MAX_RULES],
    /// The patterns of the `connect` and `listen` rules, and of the gateway.
    pub endpoints: [EndpointPattern; MAX_ENDPOINTS],
    /// How many endpoint patterns are in use.
    pub endpoint_count: u32,
    /// Which arena holds the automata: 0 or 1.
    pub generation: u32,
    /// How many rules there are.
    pub rule_count: u32,
    /// From a path to the file rules that match it, but for [`Self::host_files`].
    pub paths: GlobSet,
    /// From a path to the rules of [`Self::host_files`] that match it. They are kept apart, so that no read pays for them.
    pub host_paths: GlobSet,
    /// From a program's path to the rules that exempt it.
    pub programs: GlobSet,
    /// From a path to its [`folder`] groups.
    pub folders: GlobSet,
    /// From a name to the `resolve` rules that match it.
    pub lookups: GlobSet,
    /// From a name to the `resolve` rules that make an exception of it.
    pub allowed_lookups: GlobSet,
    /// From a program's path or short name to its [`role`](crate::kinds::role)s.
    pub roles: GlobSet,
    /// From a path to its [`file_kind`](crate::kinds::file_kind)s.
    pub file_kinds: GlobSet,
    /// From arguments to their [`command`](crate::kinds::command) groups.
    pub commands: GlobSet,
    /// From a name to the groups that [`EndpointPattern::names`] refers to.
    pub hosts: GlobSet,
    /// From a command line to the `command` rules that name it.
    pub command_lines: GlobSet,
    /// From a command line to the `command` rules that make an exception of it.
    pub allowed_command_lines: GlobSet,
    /// From a base name to 1, if that program runs the script that it is given. Empty without `command` rules.
    pub interpreters: GlobSet,
    /// 1 if the profile has a gateway.
    pub has_gateway: u32,
    /// Unused.
    pub padding: u32,
}

/// The lists that an [`EndpointPattern`] can be on.
pub mod list {
    /// What hits a rule.
    pub const ANY: u8 = 0;
    /// A rule's exceptions.
    pub const EXCEPT: u8 = 1;
    /// What the gateway inspects.
    pub const INSPECT: u8 = 2;
}

/// Whose an address is, as the matcher is told it.
pub mod peer {
    use crate::{HASH_START, hash_step};

    /// No other sandbox's.
    pub const NONE: u64 = 0;
    /// Another sandbox's, whose profile is not known.
    pub const UNKNOWN: u64 = 1;

    /// That of a sandbox under `profile`. It is a hash of the name, since a reload can renumber the profiles.
    pub fn under(profile: &str) -> u64 {
        profile.bytes().fold(HASH_START, hash_step) | UNKNOWN
    }
}

/// One pattern of a `connect` or `listen` rule, or of the gateway.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct EndpointPattern {
    /// The network's address.
    pub network: Address,
    /// Its mask.
    pub mask: Address,
    /// 0, or the [`peer::under`] value of the profile whose sandbox must have the address.
    pub profile: u64,
    /// The lowest port.
    pub first_port: u16,
    /// The highest port.
    pub last_port: u16,
    /// The rule's number.
    pub rule: u8,
    /// Which [`list`] it is on.
    pub list: u8,
    /// 0, or one more than the number of the domain group that must have resolved to the address.
    pub names: u8,
    /// 1 if the address must be another sandbox's.
    pub peer: u8,
}
