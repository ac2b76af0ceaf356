//! Finds fields' offsets in the kernel's BTF. Rust has no CO-RE, and aya does not expose a struct's members.

use std::cell::Cell;
use std::collections::HashMap;

use sidecar_common::offsets::Offsets;

use super::arch::UNUSED_FIELDS;

/// Where the running kernel describes itself.
pub const PATH: &str = "/sys/kernel/btf/vmlinux";

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;
/// Typedefs, qualifiers and tags, which stand for the type that they name.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
/// How deep aliases and nameless members may nest.
const DEEPEST: usize = 16;
/// How many members one search may visit. This bounds the search through types that contain each other.
const MAX_MEMBERS: u32 = 20_000;

/// The ids of `bpf_rdonly_cast`, which Linux has from 6.2 on, and of the type that the probes cast to.
#[derive(Clone, Copy, Debug)]
pub struct Cast {
    /// The function.
    pub function: u32,
    /// The type.
    pub words: u32,
}

/// What the probes need to know of a kernel.
#[derive(Debug)]
pub struct Layout {
    /// Where its fields are.
    pub offsets: Offsets,
    /// How they can be read with no helper.
    pub cast: Option<Cast>,
}

/// The types of one BTF blob.
pub struct Types<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts. Their ids count from 1.
    starts: Vec<u32>,
    /// The ids of the structs of each name. Drivers have their own under common names.
    structs: HashMap<&'a [u8], Vec<u32>>,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn string(strings: &[u8], offset: u32) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(strings.get(offset as usize..)?).ok()?.to_bytes())
}

impl<'a> Types<'a> {
    /// Reads a blob, unless it is cut short or has a kind of type that is not known.
    pub fn parse(blob: &'a [u8]) -> Option<Self> {
        if word(blob, 0)? & 0xffff != MAGIC {
            return None;
        }
        let body = blob.get(word(blob, 4)? as usize..)?;
        let section =
            |at| body.get(word(blob, at)? as usize..)?.get(..word(blob, at + 4)? as usize);
        let (types, strings) = (section(8)?, section(16)?);
        let (mut starts, mut structs, mut start) = (Vec::new(), HashMap::<_, Vec<_>>::new(), 0);
        while start < types.len() {
            starts.push(start as u32);
            let (kind, members) = kind_and_members(word(types, start + 4)?);
            if kind == STRUCT {
                structs
                    .entry(string(strings, word(types, start)?)?)
                    .or_default()
                    .push(starts.len() as u32);
            }
            start += 12
                + match kind {
                    2 | 7..=12 | 16 | 18 => 0,
                    1 | 14 | 17 => 4,
                    3 => 12,
                    6 | 13 => 8 * members,
                    STRUCT | UNION | 15 | 19 => 12 * members,
                    _ => return None,
                };
        }
        (start == types.len()).then_some(Self { types, strings, starts, structs })
    }

    /// The offset in bytes of `struct.member.member`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        let left = Cell::new(MAX_MEMBERS);
        self.structs.get(name.as_bytes())?.iter().find_map(|&id| {
            let step = |(id, bits): (u32, u32), member| {
                let (id, more) = self.member(id, member, DEEPEST, &left)?;
                Some((id, bits.checked_add(more)?))
            };
            Some(members.split('.').try_fold((id, 0), step)?.1 / 8)
        })
    }

    /// What the probes need in order to read memory with no helper, if this kernel has it.
    pub fn cast(&self) -> Option<Cast> {
        let is_cast = |&start: &u32| {
            word(self.types, start as usize + 4)
                .is_some_and(|it| kind_and_members(it).0 == FUNCTION)
                && self.is_named(start as usize, "bpf_rdonly_cast")
        };
        let function = self.starts.iter().position(is_cast)? as u32 + 1;
        // On every architecture, this struct starts with at least sixteen plain words.
        Some(Cast { function, words: *self.structs.get(&b"pt_regs"[..])?.first()? })
    }

    fn start(&self, id: u32) -> Option<usize> {
        Some(*self.starts.get((id as usize).checked_sub(1)?)? as usize)
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        word(self.types, at).and_then(|offset| string(self.strings, offset))
            == Some(name.as_bytes())
    }

    /// The type and the offset in bits of a member, which may lie in nameless structs and unions.
    fn member(&self, id: u32, name: &str, depth: usize, left: &Cell<u32>) -> Option<(u32, u32)> {
        let (start, depth) = (self.start(id)?, depth.checked_sub(1)?);
        let info = word(self.types, start + 4)?;
        let (kind, members) = kind_and_members(info);
        if ALIASES.contains(&kind) {
            return self.member(word(self.types, start + 8)?, name, depth, left);
        }
        let members = if kind == STRUCT || kind == UNION { members } else { 0 };
        left.set(left.get().checked_sub(members as u32)?);
        (0..members).find_map(|number| {
            let at = start + 12 + 12 * number;
            let inner = word(self.types, at + 4)?;
            let bits =
                word(self.types, at + 8)? & if info >> 31 == 1 { 0xff_ffff } else { u32::MAX };
            if self.is_named(at, name) {
                return Some((inner, bits));
            }
            let (found, more) =
                self.is_named(at, "").then(|| self.member(inner, name, depth, left))??;
            Some((found, bits.checked_add(more)?))
        })
    }
}

fn kind_and_members(info: u32) -> (u32, usize) {
    (info >> 24 & 0x1f, info as usize & 0xffff)
}

/// The layout of the kernel that `blob` describes.
pub fn layout(blob: &[u8]) -> Result<Layout, String> {
    let types =
        Types::parse(blob).ok_or("it is cut short, or in a form that this version cannot read")?;
    let offsets = Offsets::from_fn(|path| match path.split('|').find_map(|it| types.offset(it)) {
        Some(offset) => Ok(offset),
        None if UNUSED_FIELDS.contains(&path) => Ok(0),
        // A kernel can lack IPv6 and I/O accounting, and have its Unix sockets in a module.
        None if [".skc_v6_", ".ioac.", "unix_sock."].iter().any(|part| path.contains(part)) => {
            Ok(0)
        }
        None => Err(format!("it has no field {path}")),
    })?;
    offsets
        .suit_the_walker()
        .then(|| Layout { offsets, cast: types.cast() })
        .ok_or_else(|| "its dentries are laid out in a new way".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_that_the_abi_fixes_are_found_in_the_running_kernel() {
        let blob = std::fs::read(PATH).unwrap();
        let types = Types::parse(&blob).unwrap();
        assert_eq!(types.offset("tcphdr.window"), Some(14));
        assert_eq!(types.offset("iphdr.daddr"), Some(16));
        assert_eq!(types.offset("sockaddr_in.sin_addr.s_addr"), Some(4));
        assert_eq!(types.offset("pt_regs.nothing"), None);
        assert!(layout(&blob).is_ok());
    }

    #[test]
    fn a_search_ends_in_types_that_hold_each_other() {
        let holding = |other| [vec![1, STRUCT << 24 | 40, 0], [0, other, 0].repeat(40)].concat();
        let types = [holding(2), holding(1)].concat();
        let size = 4 * types.len() as u32;
        let words = [vec![MAGIC, 24, 0, size, size, 3], types].concat();
        let blob = [bytemuck::cast_slice(&words), &b"\0a\0"[..]].concat();
        assert_eq!(Types::parse(&blob).unwrap().offset("a.b"), None);
    }

    #[test]
    fn a_blob_that_is_cut_short_is_refused() {
        let blob = std::fs::read(PATH).unwrap();
        for length in [0, 3, 23, 24, 4096, blob.len() / 2] {
            assert!(layout(&blob[..length]).unwrap_err().contains("cut short"));
        }
    }
}
