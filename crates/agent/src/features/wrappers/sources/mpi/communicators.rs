//! A key for each communicator that all its members arrive at without talking to each other.
//!
//! The key is a hash of the members. The collector adds the key of the parent, and how many communicators were made
//! from that parent before. That count is the same for all members, since they make their communicators together.

use super::library::{Abi, Handle, ask};
use crate::features::wrappers::hash;
use crate::ring::arena;
use crate::sys::Environment;
use core::ffi::c_int;
use taut_wire::record::NewCommunicator;
use taut_wire::wrapped::{CommunicatorKind, HASHED_MEMBERS};

const BATCH: usize = 64;

/// A hash of at most `limit` members, evenly spaced. Frees the group.
///
/// # Safety
/// `group` and `world` are valid groups.
unsafe fn hash_of(abi: &Abi, mut group: Handle, world: Handle, limit: usize) -> u64 {
    // SAFETY: the caller's promise, and the ranks lie within the group.
    unsafe {
        let size = ask(abi.group_size, group) as usize;
        let probes = size.min(limit);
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

/// Describes the communicator `handle`, which has the same members as `like`. `parent` is 0 if it has no parent.
///
/// # Safety
/// MPI is initialised, and `like` is a valid communicator.
pub unsafe fn members(abi: &Abi, handle: Handle, like: Handle, parent: Handle) -> NewCommunicator {
    // Finding a member in the world takes a search. The groups that one call makes from a parent share no member, so
    // a few members tell them apart. The size is enough to identify the world.
    let limit = if parent != 0 || handle == abi.world { HASHED_MEMBERS as usize } else { usize::MAX };
    // SAFETY: the caller's promise.
    unsafe {
        let mut world = ask(abi.group, abi.world);
        let own = hash_of(abi, ask(abi.group, like), world, limit);
        let remote =
            (ask(abi.is_inter, like) != 0).then(|| hash_of(abi, ask(abi.remote_group, like), world, limit));
        (abi.free_group)(&mut world);
        let environment = Environment::current();
        let job = environment.bytes(c"PMIX_NAMESPACE").iter().map(|&byte| byte.into());
        let other = remote.unwrap_or(0);
        NewCommunicator {
            handle: handle as u64,
            key: hash(hash(1, job), [own.min(other), own.max(other)]),
            parent: parent as u64,
            ticks: arena::ticks(),
            rank: ask(abi.rank, like) as u32,
            size: ask(abi.size, like) as u32,
            side: remote.map_or(0, |remote| 1 + u8::from(own > remote)),
            scope: if handle == abi.world { CommunicatorKind::MpiWorld } else { CommunicatorKind::Mpi },
        }
    }
}
