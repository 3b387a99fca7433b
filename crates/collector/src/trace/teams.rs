//! The waits at the end of OpenMP's parallel regions: from each thread's arrival until its master goes on.

use super::lane::Owner;
use rustc_hash::FxHashMap;
use taut_recording::{Clock, EventEncoder, StringId, ThreadId, Track, TrackId, TrackKind};
use taut_wire::Ticks;
use taut_wire::record::ParallelRegion;
use taut_wire::wrapped::ParallelStep;

/// Past this many entries a table is emptied. It fills only if events are lost, or threads keep coming.
const MAX_KEPT: usize = 1 << 16;

pub struct Wait {
    pub owner: Owner,
    pub place: u64,
    pub start: Ticks,
    pub end: Ticks,
    pub has_unseen_tasks: bool,
}

#[derive(Default)]
pub struct Teams {
    queued: Vec<(ParallelRegion, Owner)>,
    arrived: FxHashMap<u64, Vec<(Owner, Ticks)>>,
    /// A wait is written after its thread has gone on, so it has a track beside the thread's own.
    tracks: FxHashMap<ThreadId, TrackId>,
    pub names: FxHashMap<(u64, bool), StringId>,
}

impl Teams {
    pub fn note(&mut self, team: ParallelRegion, owner: Owner) {
        self.queued.push((team, owner));
    }

    /// Every thread's steps before `horizon` have been noted.
    pub fn waits_until(&mut self, horizon: Ticks) -> Vec<Wait> {
        self.queued.sort_by_key(|(team, _)| team.ticks);
        let (due, mut waits) = (self.queued.partition_point(|(team, _)| team.ticks < horizon), Vec::new());
        for (ParallelRegion { step, team, place, ticks }, owner) in self.queued.drain(..due) {
            let has_unseen_tasks = step == ParallelStep::EndWithTasks;
            let wait = |(owner, start)| Wait { owner, place, start, end: ticks, has_unseen_tasks };
            match step {
                ParallelStep::Arrive => self.arrived.entry(team).or_default().push((owner, ticks)),
                ParallelStep::Depart => {
                    let members = self.arrived.get_mut(&team).into_iter();
                    let own =
                        members.flat_map(|all| all.extract_if(.., |(member, _)| member.tid == owner.tid));
                    waits.extend(own.map(wait));
                }
                _ => waits.extend(self.arrived.remove(&team).into_iter().flatten().map(wait)),
            }
        }
        if self.arrived.len().max(self.tracks.len()).max(self.names.len()) > MAX_KEPT {
            (self.arrived, self.tracks, self.names) = Default::default();
        }
        waits
    }

    pub fn track(&mut self, owner: Owner, encoder: &mut EventEncoder) -> TrackId {
        let (thread, process) = (owner.identity.thread, owner.identity.process);
        let track = Track { process, kind: TrackKind::Thread(thread), clock: Clock::Ticks };
        *self.tracks.entry(thread).or_insert_with(|| encoder.interner.define(track))
    }
}
