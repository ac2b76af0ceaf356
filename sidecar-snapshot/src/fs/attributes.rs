//! Reads extended attributes, which include ACLs, and sets an inode's metadata.

use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::open::path_of;
use super::stat::Stat;

/// Names and values, sorted by name.
pub type Xattrs = Box<[(Vec<u8>, Vec<u8>)]>;

/// The most that one inode's extended attributes may hold.
const MAX_XATTR_BYTES: usize = 256 << 10;

/// The security module labels each new file, and lets nobody take the label off.
const LABEL: &[u8] = b"security.selinux";

pub fn xattr_bytes(xattrs: &Xattrs) -> usize {
    xattrs.iter().map(|(name, value)| name.len() + value.len()).sum()
}

/// The extended attributes of an open file or a handle.
pub fn read_xattrs(file: impl AsFd) -> Result<Xattrs> {
    let (mut xattrs, mut total) = (Vec::new(), 0);
    for name in xattr_names(&file)? {
        let path = path_of(&file);
        let size = fs::getxattr_query(&path, &name[..])?;
        let value = sized(size, |buffer| fs::getxattr(&path, &name[..], buffer))?;
        total += name.len() + value.len();
        if total > MAX_XATTR_BYTES {
            return Err(Errno::TOOBIG);
        }
        xattrs.push((name, value));
    }
    xattrs.sort();
    Ok(xattrs.into())
}

/// Whether two sets are the same, but for a label that only `now` has.
pub fn same_xattrs(old: &Xattrs, now: &Xattrs) -> bool {
    old == now || old.iter().eq(now.iter().filter(|(name, _)| name != LABEL))
}

/// Gives an inode the owner, extended attributes and mode of a saved one.
pub fn set_access(file: impl AsFd, stat: &Stat, xattrs: &Xattrs) -> Result<()> {
    let path = path_of(&file);
    let is_link = stat.raw_type().is_symlink();
    let now = Stat::of(&file)?;
    // A change of owner clears setuid bits and capabilities, so it comes first.
    if (now.uid, now.gid) != (stat.uid, stat.gid) {
        let (uid, gid) = (Uid::from_raw(stat.uid), Gid::from_raw(stat.gid));
        fs::chownat(&file, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
    }
    let present = read_xattrs(&file)?;
    for (name, _) in &present {
        if name != LABEL && !xattrs.iter().any(|(saved, _)| saved == name) {
            fs::removexattr(&path, &name[..])?;
        }
    }
    for (name, value) in xattrs.iter().filter(|xattr| !present.contains(xattr)) {
        fs::setxattr(&path, &name[..], value, XattrFlags::empty())?;
    }
    if is_link { Ok(()) } else { fs::chmod(&path, Mode::from_raw_mode(stat.permissions())) }
}

pub fn set_mtime(file: impl AsFd, (seconds, fraction): (i64, u32)) -> Result<()> {
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
        last_modification: Timespec { tv_sec: seconds, tv_nsec: fraction.into() },
    };
    fs::utimensat(CWD, path_of(&file), &times, AtFlags::empty())
}

fn xattr_names(file: impl AsFd) -> Result<Vec<Vec<u8>>> {
    let size = match fs::flistxattr_query(&file) {
        Err(Errno::BADF) => fs::listxattr_query(path_of(&file)),
        result => result,
    };
    let size = if size == Err(Errno::NOTSUP) { 0 } else { size? };
    let list = sized(size, |buffer| fs::listxattr(path_of(&file), buffer))?;
    Ok(list.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(Vec::from).collect())
}

/// Has `call` fill a buffer of `size`, unless that is 0.
fn sized(size: usize, call: impl Fn(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    let mut buffer = vec![0; size];
    if !buffer.is_empty() {
        let length = call(&mut buffer)?;
        buffer.truncate(length);
    }
    Ok(buffer)
}
