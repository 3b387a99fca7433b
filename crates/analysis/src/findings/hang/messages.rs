//! What each rank had sent, received and joined when a job stalled.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use taut_recording::{Communicator, CommunicatorKind, Error, Part, Phase, Recording, Way};

const KEPT_COLLECTIVES: usize = 64;
/// For each part. With more, nothing is said of its unreceived messages.
const MAX_CHANNELS: usize = 1 << 20;

/// The key of a communicator, the sender's and the receiver's ranks in it, and the tag.
pub type Channel = (u64, u32, u32, i32);

#[derive(Clone, Copy)]
pub struct Collective<'a> {
    pub number: u64,
    pub name: &'a str,
    /// None for one that has not returned.
    pub bytes: Option<u64>,
}

#[derive(Default)]
pub struct Messages<'a> {
    /// The messages that were sent and not received.
    pub unreceived: BTreeMap<Channel, i64>,
    /// By the key of a communicator and the rank in the job: the latest collectives, in order.
    pub collectives: BTreeMap<u64, BTreeMap<u32, VecDeque<Collective<'a>>>>,
    /// By the key of a communicator and a rank in it.
    pub job_ranks: FxHashMap<(u64, u32), u32>,
    pub kinds: FxHashMap<u64, CommunicatorKind>,
}

fn of_part<'a>(part: &'a Part, until: u64) -> Result<Messages<'a>, Error> {
    let (catalog, mut own, mut balances) =
        (&part.catalog, Messages::default(), FxHashMap::<Channel, i64>::default());
    let job_rank =
        |communicator: &Communicator| catalog[communicator.process].rank.unwrap_or(communicator.rank);
    for communicator in
        catalog.communicators.iter().filter(|communicator| communicator.side == 0 && communicator.size > 1)
    {
        own.job_ranks.insert((communicator.key, communicator.rank), job_rank(communicator));
        own.kinds.insert(communicator.key, communicator.kind);
        own.collectives.entry(communicator.key).or_default().entry(job_rank(communicator)).or_default();
    }
    part.transfers().read(usize::MAX, |transfer| {
        let (route, is_posted) =
            (catalog[transfer.route], matches!(transfer.phase, Phase::Post | Phase::Whole));
        let communicator @ &Communicator { key, rank, .. } = &catalog[route.communicator];
        match route.way {
            _ if !is_posted || transfer.call.end > until || balances.len() > MAX_CHANNELS => {}
            Way::Send { peer, tag } => {
                *balances.entry((key, rank, peer, transfer.tag(tag))).or_default() += 1
            }
            Way::Receive { peer, tag } => {
                *balances.entry((key, peer, rank, transfer.tag(tag))).or_default() -= 1
            }
            Way::Collective => {
                if let Some(latest) =
                    own.collectives.get_mut(&key).and_then(|members| members.get_mut(&job_rank(communicator)))
                {
                    latest.drain(..latest.len().saturating_sub(KEPT_COLLECTIVES));
                    latest.push_back(Collective {
                        number: transfer.number,
                        name: &catalog[transfer.call.name],
                        bytes: Some(transfer.bytes),
                    });
                }
            }
            Way::Unnumbered { .. } => {}
        }
    })?;
    let is_whole = balances.len() <= MAX_CHANNELS && catalog.excerpt_has_totals.is_none();
    own.unreceived.extend(balances.into_iter().filter(|_| is_whole));
    Ok(own)
}

impl<'a> Messages<'a> {
    pub fn of(recording: &'a Recording, until: u64) -> Result<Self, Error> {
        let mut all = Self::default();
        for own in
            recording.parts.par_iter().map(|part| of_part(part, until)).collect::<Result<Vec<_>, _>>()?
        {
            own.unreceived
                .into_iter()
                .for_each(|(channel, count)| *all.unreceived.entry(channel).or_default() += count);
            own.collectives
                .into_iter()
                .for_each(|(key, members)| all.collectives.entry(key).or_default().extend(members));
            all.job_ranks.extend(own.job_ranks);
            all.kinds.extend(own.kinds);
        }
        all.unreceived.retain(|_, count| *count > 0);
        Ok(all)
    }

    pub fn name_of(&self, key: u64) -> String {
        let size = self.collectives.get(&key).map_or(0, BTreeMap::len);
        match self.kinds.get(&key) {
            Some(CommunicatorKind::MpiWorld) => "MPI_COMM_WORLD".into(),
            Some(CommunicatorKind::GlooWorld) => "the default group".into(),
            Some(CommunicatorKind::Gloo) => format!("a group of {size} ranks"),
            Some(CommunicatorKind::Nccl) => format!("an NCCL communicator of {size} ranks"),
            _ => format!("a communicator of {size} ranks"),
        }
    }
}
