//! What one program image's handles of communicators stand for.
//!
//! All members must arrive at the same key with no word between them. They make a communicator together, so each has
//! by then made as many from the same parent, or if it has none, with the same members.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use taut_recording::{Communicator, CommunicatorId, CommunicatorKind, EventEncoder, ProcessId};
use taut_wire::Ticks;
use taut_wire::record::NewCommunicator;
use taut_wire::wrapped::{self, HASHED_MEMBERS};

struct Known {
    id: CommunicatorId,
    key: u64,
    children: u64,
}

pub struct Communicators {
    pub process: ProcessId,
    /// Those that wait for their turn among the calls, in order of time.
    joined: VecDeque<NewCommunicator>,
    /// By handle, with the number of its children. Spans need these at once.
    short_names: FxHashMap<u64, (u32, u64)>,
    /// By handle.
    known: FxHashMap<u64, Known>,
    /// Of those with no parent: how many have had the same members, and this rank.
    made: FxHashMap<(u64, u32), u64>,
}

impl Communicators {
    pub fn new(process: ProcessId) -> Self {
        let (joined, short_names, known, made) = Default::default();
        Self { process, joined, short_names, known, made }
    }

    pub fn join(&mut self, members: &NewCommunicator) {
        let origin = self.short_names.get_mut(&members.parent).map(|(name, children)| {
            *children += 1;
            (*name, *children)
        });
        let is_partly_hashed = members.scope == wrapped::CommunicatorKind::Mpi
            && members.size > HASHED_MEMBERS
            && origin.is_some();
        let key = if is_partly_hashed { FxBuildHasher.hash_one((members.key, origin)) } else { members.key };
        let name = match members.scope {
            wrapped::CommunicatorKind::MpiWorld | wrapped::CommunicatorKind::GlooWorld => 0,
            _ => 1 + (key % 999_999) as u32,
        };
        if members.handle != 0 {
            self.short_names.insert(members.handle, (name, 0));
        }
        let place = self.joined.partition_point(|other| other.ticks <= members.ticks);
        self.joined.insert(place, *members);
    }

    /// The same on all ranks: 0 for the world, and otherwise a few digits that stand for its members.
    #[inline]
    pub fn short_name(&self, handle: u64) -> Option<u32> {
        self.short_names.get(&handle).map(|&(name, _)| name)
    }

    #[inline]
    pub fn id(&self, handle: u64) -> Option<CommunicatorId> {
        self.known.get(&handle).map(|known| known.id)
    }

    /// Those whose handles have not been used again.
    pub fn ids(&self) -> impl Iterator<Item = CommunicatorId> {
        self.known.values().map(|known| known.id)
    }

    #[inline]
    pub fn define_before(&mut self, ticks: Ticks, encoder: &mut EventEncoder) {
        while let Some(members) = self.joined.pop_front_if(|members| members.ticks < ticks) {
            self.define(&members, encoder);
        }
    }

    fn define(&mut self, members: &NewCommunicator, encoder: &mut EventEncoder) {
        let (parent, count) = match self.known.get_mut(&members.parent) {
            Some(parent) => (Some(parent.key), &mut parent.children),
            None => (None, self.made.entry((members.key, members.rank)).or_default()),
        };
        *count += 1;
        let key = FxBuildHasher.hash_one((members.key, parent, *count));
        let kind = match members.scope {
            wrapped::CommunicatorKind::MpiWorld => CommunicatorKind::MpiWorld,
            wrapped::CommunicatorKind::Mpi => CommunicatorKind::Mpi,
            wrapped::CommunicatorKind::Nccl => CommunicatorKind::Nccl,
            wrapped::CommunicatorKind::GlooWorld => CommunicatorKind::GlooWorld,
            wrapped::CommunicatorKind::Gloo => CommunicatorKind::Gloo,
        };
        if members.handle != 0 {
            let NewCommunicator { rank, size, side, .. } = *members;
            let id =
                encoder.interner.define(Communicator { process: self.process, kind, key, rank, size, side });
            self.known.insert(members.handle, Known { id, key, children: 0 });
        }
    }
}
