//! Attaches the network's programs to the cgroups above sandboxes, and never to the root.

use std::any::Any;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use aya::Ebpf;
use aya::programs::{
    CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, CgroupSock, CgroupSockAddr, ProgramError,
};

use super::load::program;
use super::{Error, refused};

const ADDRESS_HOOKS: [&str; 4] = ["connect4", "connect6", "bind4", "bind6"];
const SOCKET_HOOKS: [&str; 2] = ["sock_create", "sock_release"];
const PACKET_HOOKS: [(&str, CgroupSkbAttachType); 2] =
    [("ingress", CgroupSkbAttachType::Ingress), ("egress", CgroupSkbAttachType::Egress)];
/// Links to one cgroup coexist in this mode, and the kernel refuses the others for links.
const MODE: CgroupAttachMode = CgroupAttachMode::Single;

/// The network's programs, and where they are attached.
pub struct Network {
    attached: BTreeMap<PathBuf, Attachment>,
    /// Holds every program, also the tracepoints'.
    object: Ebpf,
}

struct Attachment {
    folder: OwnedFd,
    _links: Vec<Box<dyn Any>>,
}

impl Attachment {
    /// A link dies with its cgroup, and a new one can be made under the same name.
    fn is_live(&self) -> bool {
        rustix::fs::statat(&self.folder, "cgroup.procs", rustix::fs::AtFlags::empty()).is_ok()
    }
}

impl Network {
    pub(super) fn load(mut object: Ebpf) -> Result<Self, Error> {
        let failed = |hook| refused(format!("load the probe on {hook}"));
        for hook in ADDRESS_HOOKS {
            program(&mut object, hook).and_then(CgroupSockAddr::load).map_err(failed(hook))?;
        }
        for hook in SOCKET_HOOKS {
            program(&mut object, hook).and_then(CgroupSock::load).map_err(failed(hook))?;
        }
        for (hook, _) in PACKET_HOOKS {
            program(&mut object, hook).and_then(CgroupSkb::load).map_err(failed(hook))?;
        }
        Ok(Self { attached: BTreeMap::new(), object })
    }

    /// Whether the programs are attached to the cgroup at `path`, or above it.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.attached.get(above).is_some_and(Attachment::is_live))
    }

    /// Attaches to the cgroup at `path`, open as `folder`. Attachments below it end, or packets would count twice.
    pub fn attach(&mut self, path: &Path, folder: OwnedFd) -> Result<(), Error> {
        let links = self
            .link(folder.as_fd())
            .map_err(refused(format!("attach the network's probes to {}", path.display())))?;
        self.attached.retain(|other, attachment| !other.starts_with(path) && attachment.is_live());
        self.attached.insert(path.into(), Attachment { folder, _links: links });
        Ok(())
    }

    /// Ends the attachment to the cgroup at `path` itself, if there is one.
    pub fn detach(&mut self, path: &Path) {
        self.attached.remove(path);
    }

    fn link(&mut self, cgroup: BorrowedFd<'_>) -> Result<Vec<Box<dyn Any>>, ProgramError> {
        let mut links: Vec<Box<dyn Any>> = Vec::new();
        for hook in ADDRESS_HOOKS {
            let program: &mut CgroupSockAddr = program(&mut self.object, hook)?;
            links.push(Box::new(
                program.attach(cgroup, MODE).and_then(|link| program.take_link(link))?,
            ));
        }
        for hook in SOCKET_HOOKS {
            let program: &mut CgroupSock = program(&mut self.object, hook)?;
            links.push(Box::new(
                program.attach(cgroup, MODE).and_then(|link| program.take_link(link))?,
            ));
        }
        for (hook, direction) in PACKET_HOOKS {
            let program: &mut CgroupSkb = program(&mut self.object, hook)?;
            links.push(Box::new(
                program.attach(cgroup, direction, MODE).and_then(|link| program.take_link(link))?,
            ));
        }
        Ok(links)
    }
}
