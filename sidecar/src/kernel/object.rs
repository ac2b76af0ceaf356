//! Loads the object's programs, and takes them and its maps out, each as its own type.

use aya::maps::{Map, MapData, MapError};
use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf};
use sidecar_common::offsets::CAST_PLACEHOLDER;

use super::btf::Cast;
use super::{Error, refused};

/// Lets aya take a type for which any bits are valid.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// A copy of `object`, in words as its instructions are, with its calls of `bpf_rdonly_cast` linked to this kernel's.
///
/// Without a `cast` the placeholders stay, in code that the verifier finds dead and removes.
pub fn link(object: &[u8], cast: Option<Cast>) -> Vec<u64> {
    const CALL: u64 = 0x85;
    const KERNEL_FUNCTION: u64 = 2 << 12;
    let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(object);
    if let Some(cast) = cast {
        for call in words.iter_mut().filter(|it| **it == CALL | u64::from(CAST_PLACEHOLDER) << 32) {
            *call = CALL | KERNEL_FUNCTION | u64::from(cast.function) << 32;
        }
    }
    words
}

/// Has the kernel verify and load every program but the LSM's.
///
/// That is most of a start's time. `sys_exit` takes about as long as the rest together, so it gets a thread.
pub fn load_programs(object: &mut Ebpf, types: &Btf) -> Result<(), Error> {
    let load = |(hook, program): (&str, &mut Program)| {
        let loaded = match program {
            Program::BtfTracePoint(program) => program.load(hook, types),
            Program::CgroupSockAddr(program) => program.load(),
            Program::CgroupSock(program) => program.load(),
            Program::CgroupSkb(program) => program.load(),
            _ => Ok(()),
        };
        loaded.map_err(refused(format!("load the probe on {hook}")))
    };
    let (slowest, rest): (Vec<_>, Vec<_>) =
        object.programs_mut().partition(|(hook, _)| *hook == "sys_exit");
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, || slowest.into_iter().try_for_each(load));
        let thread = thread.map_err(refused("start a thread"))?;
        rest.into_iter().try_for_each(load)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P, ProgramError>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    object
        .program_mut(name)
        .ok_or_else(|| ProgramError::InvalidName { name: name.into() })?
        .try_into()
}

pub fn take_map<M: TryFrom<Map, Error = MapError>>(
    object: &mut Ebpf,
    name: &str,
) -> Result<M, Error> {
    let map = object.take_map(name).ok_or_else(|| MapError::InvalidName { name: name.into() });
    map.and_then(M::try_from).map_err(refused(format!("use the map {name}")))
}

/// An array whose values are mapped into memory, and so need no type here.
pub fn take_array(object: &mut Ebpf, name: &str) -> Result<MapData, Error> {
    match object.take_map(name) {
        Some(Map::Array(data)) => Ok(data),
        _ => {
            Err(refused(format!("use the map {name}"))(MapError::InvalidName { name: name.into() }))
        }
    }
}
