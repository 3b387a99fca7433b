//! A key for each communicator that all its members arrive at without talking to each other.
//!
//! It is a hash of who they are. The collector adds how many with that hash came before, which is the same for
//! all members, since they make their communicators together.

use super::library::{Abi, Handle, ask};
use crate::system;
use crate::wrappers::hash;
use core::ffi::c_int;
use taut_wire::record::Members;
use taut_wire::wrapped::Scope;

/// Finding a member in the world takes a search, so a large group is known by this many, evenly spaced.
const PROBES: usize = 1024;
const BATCH: usize = 64;

/// Frees the group.
///
/// # Safety
/// Both are valid groups.
unsafe fn hash_of(abi: &Abi, mut group: Handle, world: Handle) -> u64 {
    // SAFETY: the caller's promise, and the ranks lie within the group.
    unsafe {
        let size = ask(abi.group_size, group) as usize;
        let probes = size.min(PROBES);
        let key = (0..probes).step_by(BATCH).fold(size as u64, |key, first| {
            let ranks: [c_int; BATCH] =
                core::array::from_fn(|probe| ((first + probe) * size / probes.max(1)) as c_int);
            let (count, mut in_world) = ((probes - first).min(BATCH), [0; BATCH]);
            (abi.translate)(group, count as c_int, ranks.as_ptr(), world, in_world.as_mut_ptr());
            hash(key, in_world.map(|rank| rank as u64))
        });
        (abi.free_group)(&mut group);
        key
    }
}

/// Of `handle`, which has the members of `like`.
///
/// # Safety
/// MPI is initialised, and `like` is a valid communicator.
pub unsafe fn members(abi: &Abi, handle: Handle, like: Handle) -> Members {
    // SAFETY: the caller's promise.
    unsafe {
        let mut world = ask(abi.group, abi.world);
        let own = hash_of(abi, ask(abi.group, like), world);
        let remote = (ask(abi.is_inter, like) != 0).then(|| hash_of(abi, ask(abi.remote_group, like), world));
        (abi.free_group)(&mut world);
        let job = system::variable(c"PMIX_NAMESPACE")
            .unwrap_or_default()
            .to_bytes()
            .iter()
            .map(|&byte| byte.into());
        let other = remote.unwrap_or(0);
        Members {
            handle: handle as u64,
            key: hash(hash(1, job), [own.min(other), own.max(other)]),
            parent: 0,
            ticks: crate::arena::ticks(),
            rank: ask(abi.rank, like) as u32,
            size: ask(abi.size, like) as u32,
            side: remote.map_or(0, |remote| 1 + u8::from(own > remote)),
            scope: if handle == abi.world { Scope::MpiWorld } else { Scope::Mpi },
        }
    }
}
