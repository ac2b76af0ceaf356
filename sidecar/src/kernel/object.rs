//! Takes programs and maps out of the loaded object, each as its own type.

use aya::Ebpf;
use aya::maps::{Map, MapData, MapError};
use aya::programs::{Program, ProgramError};

use super::{Error, refused};

/// Lets aya take a type for which any bits are valid.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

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
