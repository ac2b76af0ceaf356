//! Attaches the network's programs to the cgroups above sandboxes, and never to the root.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Bound;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use aya::Ebpf;
use aya::programs::links::FdLink;
use aya::programs::{
    CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, CgroupSock, CgroupSockAddr, ProgramError,
};

use super::object::program;
use super::pins::{entries, make_private};
use super::{Error, refused};

const ADDRESS_HOOKS: [&str; 8] = [
    "connect4",
    "connect6",
    "sendmsg4",
    "sendmsg6",
    "getpeername4",
    "getpeername6",
    "bind4",
    "bind6",
];
const SOCKET_HOOKS: [&str; 2] = ["sock_create", "sock_release"];
const PACKET_HOOKS: [(&str, CgroupSkbAttachType); 2] =
    [("ingress", CgroupSkbAttachType::Ingress), ("egress", CgroupSkbAttachType::Egress)];
/// Several links can share a cgroup in this mode, and the kernel refuses the other modes for links.
const MODE: CgroupAttachMode = CgroupAttachMode::Single;
/// The name prefix of a cgroup's folder of pinned links, and the name of the symlink in it to the cgroup.
const PINNED: (&str, &str) = ("cgroup-", "path");

/// The network's programs, and where they are attached.
pub struct Network {
    attached: BTreeMap<PathBuf, Attachment>,
    /// How many attachments there may be before the dead ones are looked for.
    sweep_at: usize,
    /// Where links are pinned.
    pins: Option<PathBuf>,
    /// Holds every program, also the tracepoints'.
    pub(super) object: Ebpf,
}

struct Attachment {
    folder: OwnedFd,
    /// Pinned links need no descriptors.
    _links: Vec<FdLink>,
    pins: Option<PathBuf>,
}

impl Attachment {
    /// Whether the cgroup still exists. A link dies with its cgroup, whose name can then be reused.
    fn is_live(&self) -> bool {
        rustix::fs::statat(&self.folder, "cgroup.procs", rustix::fs::AtFlags::empty()).is_ok()
    }
}

/// The cgroups to which the links pinned in `folder` attach.
pub(super) fn pinned_cgroups(folder: &Path) -> Vec<PathBuf> {
    entries(folder, PINNED.0).iter().flat_map(|one| one.join(PINNED.1).read_link()).collect()
}

impl Network {
    pub(super) fn new(object: Ebpf, pins: Option<PathBuf>) -> Self {
        Self { attached: BTreeMap::new(), sweep_at: 0, pins, object }
    }

    /// Whether the programs are attached to the cgroup at `path`, or above it.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.attached.get(above).is_some_and(Attachment::is_live))
    }

    /// Whether the programs are attached to a cgroup below `path`.
    pub fn is_attached_below(&self, path: &Path) -> bool {
        self.at_or_below(path).any(|(other, attachment)| other != path && attachment.is_live())
    }

    fn at_or_below(&self, path: &Path) -> impl Iterator<Item = (&PathBuf, &Attachment)> {
        let from_here = self.attached.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from_here.take_while(move |(other, _)| other.starts_with(path))
    }

    /// Attaches to the cgroup at `path`, open as `folder`. Attachments below it end, or packets would count twice.
    pub fn attach(&mut self, path: &Path, folder: OwnedFd) -> Result<(), Error> {
        let doing = || format!("attach the network's probes to {}", path.display());
        let mut links = self.link(folder.as_fd()).map_err(refused(doing()))?;
        let mut ended: Vec<_> = self.at_or_below(path).map(|(other, _)| other.clone()).collect();
        if self.attached.len() >= self.sweep_at {
            let dead = self.attached.iter().filter(|(_, attachment)| !attachment.is_live());
            ended.extend(dead.map(|(other, _)| other.clone()));
            self.sweep_at = 2 * self.attached.len().saturating_sub(ended.len()) + 8;
        }
        ended.iter().for_each(|other| self.detach(other));

        let id = rustix::fs::fstat(&folder).map_err(refused(doing()))?.st_ino;
        let pins = self.pins.as_ref().map(|pins| pins.join(format!("{}{id}", PINNED.0)));
        if let Some(pins) = &pins {
            let mut pin = || {
                make_private(pins)?;
                symlink(path, pins.join(PINNED.1))?;
                links.drain(..).enumerate().try_for_each(|(number, link)| {
                    link.pin(pins.join(number.to_string())).map(drop).map_err(std::io::Error::other)
                })
            };
            pin().inspect_err(|_| drop(fs::remove_dir_all(pins))).map_err(refused(doing()))?;
        }
        self.attached.insert(path.into(), Attachment { folder, _links: links, pins });
        Ok(())
    }

    /// Ends the attachment to the cgroup at `path` itself, if there is one.
    pub fn detach(&mut self, path: &Path) {
        let _ = self.attached.remove(path).and_then(|ended| ended.pins).map(fs::remove_dir_all);
    }

    fn link(&mut self, cgroup: BorrowedFd<'_>) -> Result<Vec<FdLink>, ProgramError> {
        let mut links = Vec::new();
        let mut keep = |link: Result<FdLink, _>| {
            links.push(link.map_err(|_| ProgramError::NotAttached)?);
            Ok::<_, ProgramError>(())
        };
        for hook in ADDRESS_HOOKS {
            let program: &mut CgroupSockAddr = program(&mut self.object, hook)?;
            keep(program.attach(cgroup, MODE).and_then(|id| program.take_link(id))?.try_into())?;
        }
        for hook in SOCKET_HOOKS {
            let program: &mut CgroupSock = program(&mut self.object, hook)?;
            keep(program.attach(cgroup, MODE).and_then(|id| program.take_link(id))?.try_into())?;
        }
        for (hook, direction) in PACKET_HOOKS {
            let program: &mut CgroupSkb = program(&mut self.object, hook)?;
            let id = program.attach(cgroup, direction, MODE)?;
            keep(program.take_link(id)?.try_into())?;
        }
        Ok(links)
    }
}
