//! Hangs among ranks: a dead rank, collectives that do not agree, a message that nothing matches, or a rank that does not come.

use super::messages::{Collective, Messages};
use super::stall::{ABANDONED_NS, STUCK_NS, Stall, Waiter};
use super::{Cause, SAME_COLLECTIVES};
use crate::findings::tally::ranked;
use crate::sites::WaitKind;
use crate::steps::Steps;
use crate::system_code::starts_with_any;
use crate::words::{self, capitalised};
use std::collections::BTreeMap;
use taut_recording::{
    ANY_PEER, ANY_TAG, Awaited, Category, Communicator, CommunicatorKind, Error, Route, Way,
};

/// Ranks that wait for this many steps' time for one that may still come are taken to hang.
const MISSED_STEPS: f64 = 50.0;

struct Job<'a> {
    stall: &'a Stall<'a>,
    /// The thread that stands for each living rank.
    ranks: BTreeMap<u32, &'a Waiter<'a>>,
    messages: Messages<'a>,
}

/// A message or a collective that a rank waits for.
#[derive(Clone, Copy)]
struct Pending<'a> {
    communicator: &'a Communicator,
    way: Way,
}

fn is_communicating(waiter: &Waiter) -> bool {
    let uses_nccl = || waiter.catalog.communicators.iter().any(|own| own.kind == CommunicatorKind::Nccl);
    match (waiter.call, waiter.site.wait) {
        (Some((_, Category::GpuApi)), _) | (None, Some(WaitKind::Gpu)) => uses_nccl(),
        (Some(_), _) => true,
        (None, wait) => matches!(wait, Some(WaitKind::Mpi | WaitKind::Collective)) && !waiter.site.is_in_pool,
    }
}

pub fn cause<'a>(stall: &'a Stall<'a>, steps: Option<&Steps>) -> Result<Option<Cause<'a>>, Error> {
    let mut ranks = BTreeMap::<u32, &Waiter>::new();
    let telling = |waiter: &Waiter| {
        (
            is_communicating(waiter),
            waiter.site.is_users,
            waiter.site.wait != Some(WaitKind::Child),
            waiter.info().index == 0,
        )
    };
    for (rank, waiter) in stall.waiters.iter().filter_map(|waiter| Some((waiter.rank()?, waiter))) {
        ranks
            .entry(rank)
            .and_modify(|own| *own = if telling(waiter) > telling(own) { waiter } else { own })
            .or_insert(waiter);
    }
    let longest_ns = ranks
        .values()
        .filter(|waiter| is_communicating(waiter))
        .map(|waiter| stall.waited_ns(waiter))
        .max()
        .unwrap_or(0);
    let outlasts = |step_count: f64, least_ns: u64| {
        let usual_ns = steps.map_or(stall.time as f64 / 2.0, |steps| step_count * steps.median_seconds * 1e9);
        longest_ns >= least_ns && longest_ns as f64 >= usual_ns
    };
    if longest_ns < ABANDONED_NS
        || !(stall.is_total || steps.is_some() && outlasts(MISSED_STEPS, 10 * STUCK_NS))
    {
        return Ok(None);
    }
    let mut job = Job { stall, ranks, messages: Messages::of(stall.recording, stall.time)? };
    job.add_pending_collectives();
    if let Some(cause) = job.stopped_rank().or_else(|| job.dead_rank()) {
        return Ok(Some(cause));
    }
    // A rank that is only slow looks like one that never comes, until it is far overdue.
    let is_overdue = outlasts(MISSED_STEPS, 2 * STUCK_NS);
    let found = || {
        job.stray_message()
            .or_else(|| job.mismatch())
            .or_else(|| job.skipped_on_gpu().filter(|_| is_overdue))
            .or_else(|| job.chain(is_overdue))
    };
    Ok((longest_ns >= STUCK_NS).then(found).flatten())
}

impl<'a> Job<'a> {
    fn waiting(&self) -> impl Iterator<Item = (u32, &'a Waiter<'a>)> {
        self.ranks
            .iter()
            .map(|(&rank, &waiter)| (rank, waiter))
            .filter(|(_, waiter)| is_communicating(waiter))
    }

    /// Of a call that waits for requests: the receives for which no message has been sent.
    fn pending(&self, waiter: &'a Waiter<'a>) -> Vec<Pending<'a>> {
        let catalog = waiter.catalog;
        let own = catalog
            .long_calls
            .get(&waiter.thread)
            .copied()
            .flatten()
            .filter(|_| waiter.call.is_some_and(|(_, category)| category == Category::Mpi));
        let open = catalog
            .open_receives
            .get(&waiter.info().process)
            .into_iter()
            .flatten()
            .copied()
            .filter(|_| own.is_none());
        let is_unsent = |pending: &Pending| match pending.way {
            Way::Receive { peer, tag } => !self.messages.unreceived.contains_key(&(
                pending.communicator.key,
                peer,
                pending.communicator.rank,
                tag,
            )),
            _ => true,
        };
        let pending = |Route { communicator, way }| Pending { communicator: &catalog[communicator], way };
        own.map(pending).into_iter().chain(open.map(pending).filter(is_unsent)).collect()
    }

    fn add_pending_collectives(&mut self) {
        for (rank, waiter) in Vec::from_iter(self.waiting()) {
            if let (Some(&Pending { communicator, way: Way::Collective }), Some((name, _))) =
                (self.pending(waiter).first(), waiter.call)
                && let Some(latest) = self
                    .messages
                    .collectives
                    .get_mut(&communicator.key)
                    .and_then(|members| members.get_mut(&rank))
            {
                latest.push_back(Collective {
                    number: latest.back().map_or(0, |last| last.number.saturating_add(1)),
                    name,
                    bytes: None,
                });
            }
        }
    }

    fn job_rank(&self, communicator: &Communicator, peer: u32) -> Option<u32> {
        let known = self.messages.job_ranks.get(&(communicator.key, peer)).copied();
        known.or((communicator.kind == CommunicatorKind::MpiWorld && peer != ANY_PEER).then_some(peer))
    }

    fn what(&self, waiter: &'a Waiter<'a>) -> String {
        let Some(&Pending { communicator, way }) = self.pending(waiter).first() else { return waiter.what() };
        let name =
            |peer| self.job_rank(communicator, peer).map_or("any rank".into(), |rank| format!("rank {rank}"));
        let tag = |tag| if tag == ANY_TAG { "any tag".into() } else { format!("tag {tag}") };
        let on = self.messages.name_of(communicator.key);
        match way {
            Way::Receive { peer, tag: own } => {
                format!("{} for {} from {} on {on}", waiter.what(), tag(own), name(peer))
            }
            Way::Send { peer, tag: own } => {
                format!("{} for {} to receive {} on {on}", waiter.what(), name(peer), tag(own))
            }
            _ => format!("{} on {on}", waiter.what()),
        }
    }

    fn links(&self, ranks: impl IntoIterator<Item = u32>) -> Vec<(&'a Waiter<'a>, String)> {
        ranks
            .into_iter()
            .filter_map(|rank| self.ranks.get(&rank))
            .map(|&waiter| (waiter, self.what(waiter)))
            .collect()
    }

    fn stopped_rank(&self) -> Option<Cause<'a>> {
        let ranks = Vec::from_iter(
            self.ranks.iter().filter(|(_, waiter)| waiter.awaited == Awaited::Stopped).map(|(&rank, _)| rank),
        );
        let (other, _) = self
            .waiting()
            .find(|(_, waiter)| waiter.awaited != Awaited::Stopped)
            .filter(|_| !ranks.is_empty())?;
        let title = format!(
            "The other ranks wait for {}, which a signal or a debugger has stopped.",
            words::ranks(ranks.clone())
        );
        let chain = [(self.ranks[&ranks[0]], self.ranks[&ranks[0]].what())]
            .into_iter()
            .chain(self.links([other]))
            .collect();
        Some(Cause {
            title,
            evidence: String::new(),
            remedy: "Let it go on, as with `kill -CONT`",
            chain,
            ranks,
        })
    }

    /// Where a call's peers are not known, any rank may be one.
    fn dead_rank(&self) -> Option<Cause<'a>> {
        let dead = Vec::from_iter(
            self.stall.recording.ranks().into_iter().filter(|rank| !self.ranks.contains_key(rank)),
        );
        let is_dead = |rank: u32| dead.binary_search(&rank).is_ok();
        let involves_dead = |Pending { communicator, way }| match way {
            Way::Send { peer, .. } | Way::Receive { peer, .. } => {
                self.job_rank(communicator, peer).is_none_or(is_dead)
            }
            _ => self
                .messages
                .collectives
                .get(&communicator.key)
                .is_none_or(|members| dead.iter().any(|rank| members.contains_key(rank))),
        };
        let needs_dead = |(_, waiter): &(u32, &'a Waiter<'a>)| {
            let pending = self.pending(waiter);
            pending.is_empty() || pending.into_iter().any(involves_dead)
        };
        let (first, _) = self.waiting().filter(|_| !dead.is_empty()).find(needs_dead)?;
        let title = format!("{} ended, and the others wait.", capitalised(&words::ranks(dead.clone())));
        let remedy = "Find out why it ended, and end the whole job when one rank fails";
        Some(Cause { title, evidence: String::new(), remedy, chain: self.links([first]), ranks: dead })
    }

    /// A receive for which the peer has sent something else.
    fn stray_message(&self) -> Option<Cause<'a>> {
        let stray = |(rank, waiter): (u32, &'a Waiter<'a>)| {
            self.pending(waiter).into_iter().find_map(|Pending { communicator, way }| {
                let Way::Receive { peer, tag } = way else { return None };
                let Communicator { key, rank: own, .. } = *communicator;
                let sent = self
                    .messages
                    .unreceived
                    .range((key, peer, own, i32::MIN)..=(key, peer, own, i32::MAX))
                    .map(|(channel, _)| channel.3);
                let sent =
                    Some(Vec::from_iter(sent)).filter(|sent| !sent.contains(&tag) && tag != ANY_TAG)?;
                Some((rank, self.job_rank(communicator, peer)?, tag, *sent.last()?))
            })
        };
        // A peer that still works may yet send the right message.
        let is_stuck = |peer| self.ranks.get(&peer).is_none_or(|&waiter| is_communicating(waiter));
        let is_receiving = |peer| {
            let mut pending = self.ranks.get(&peer).into_iter().flat_map(|&waiter| self.pending(waiter));
            pending.any(|own| matches!(own.way, Way::Receive { .. }))
        };
        let found = self.waiting().filter_map(stray).filter(|&(_, peer, ..)| is_stuck(peer));
        let (rank, peer, wanted, sent) = found.min_by_key(|&(_, peer, ..)| is_receiving(peer))?;
        let remedy = if is_receiving(peer) {
            "Make the tags agree. If that message is for a later receive, have one rank send first"
        } else {
            "Make the tags of the send and the receive agree"
        };
        let title = format!("Rank {rank} waits for tag {wanted} from rank {peer}, which sent tag {sent}.");
        let evidence = format!("Nothing has received the message with tag {sent}.");
        Some(Cause { title, evidence, remedy, chain: self.links([rank, peer]), ranks: vec![peer] })
    }

    /// The first collective in which some members made another call than the rest, or one of another size.
    fn mismatch(&self) -> Option<Cause<'a>> {
        let has_one_size = |name: &str| {
            ["allreduce", "bcast", "broadcast"].iter().any(|word| name.to_lowercase().ends_with(word))
        };
        self.messages.collectives.iter().find_map(|(&key, members)| {
            let mut by_number = BTreeMap::<u64, Vec<(u32, &Collective)>>::new();
            members.iter().for_each(|(&rank, latest)| {
                latest.iter().for_each(|own| by_number.entry(own.number).or_default().push((rank, own)))
            });
            by_number.into_iter().find_map(|(number, calls)| {
                let all_sized = calls.iter().all(|(_, own)| own.bytes.is_some() && has_one_size(own.name));
                let form = |own: &Collective| {
                    format!(
                        "`{}`{}",
                        own.name,
                        own.bytes
                            .filter(|_| all_sized)
                            .map(|bytes| format!(" of {bytes} bytes"))
                            .unwrap_or_default()
                    )
                };
                // Of two forms with as many ranks, an early end is the likelier mistake, and else the later rank's call.
                let weight = |rank: u32, own: &Collective| {
                    if own.name == "MPI_Finalize" { 0.9 } else { 1.0 - 1e-9 * f64::from(rank) }
                };
                let forms = ranked(calls.iter().map(|&(rank, own)| (form(own), weight(rank, own))));
                let [(usual, _), .., (odd, _)] = &forms[..] else { return None };
                let callers = |wanted: &String| {
                    Vec::from_iter(
                        calls.iter().filter(|(_, own)| form(own) == *wanted).map(|&(rank, _)| rank),
                    )
                };
                let (ranks, others) = (callers(odd), callers(usual));
                let title = format!(
                    "{} called {odd} where {} called {usual}.",
                    capitalised(&words::ranks(ranks.clone())),
                    words::ranks(others.clone())
                );
                let evidence = format!(
                    "That is collective {} on {}, so one side skipped or added a call by then.",
                    number.saturating_add(1),
                    self.messages.name_of(key)
                );
                let remedy = SAME_COLLECTIVES;
                Some(Cause { title, evidence, remedy, chain: self.links([others[0], ranks[0]]), ranks })
            })
        })
    }

    /// NCCL's calls only queue work, so a rank that lags has made fewer of them.
    fn skipped_on_gpu(&self) -> Option<Cause<'a>> {
        let of_nccl = self
            .messages
            .collectives
            .iter()
            .filter(|(key, _)| self.messages.kinds.get(key) == Some(&CommunicatorKind::Nccl));
        of_nccl.into_iter().find_map(|(&key, members)| {
            let made = |rank: &u32| members[rank].back().map_or(0, |last| last.number.saturating_add(1));
            let (ahead, fewest) =
                (*members.keys().rev().max_by_key(|rank| made(rank))?, members.keys().map(made).min()?);
            let missing = members[&ahead].iter().find(|own| own.number >= fewest)?;
            let ranks = Vec::from_iter(members.keys().filter(|rank| made(rank) == fewest).copied());
            let title = format!(
                "{} never called the `{}` that the others wait in.",
                capitalised(&words::ranks(ranks.clone())),
                missing.name
            );
            let evidence = format!(
                "It made {fewest} collectives on {}, and rank {ahead} made {}.",
                self.messages.name_of(key),
                made(&ahead)
            );
            let remedy = SAME_COLLECTIVES;
            Some(Cause { title, evidence, remedy, chain: self.links([ranks[0], ahead]), ranks })
        })
    }

    /// The ranks that a rank waits for. Without a record of its call, those are all that are somewhere else.
    fn needed(&self, waiter: &'a Waiter<'a>) -> Vec<u32> {
        let of_pending = |Pending { communicator, way }| match way {
            Way::Send { peer, .. } | Way::Receive { peer, .. } => {
                Vec::from_iter(self.job_rank(communicator, peer))
            }
            _ => {
                let members = self.messages.collectives.get(&communicator.key).into_iter().flatten();
                members
                    .filter(|(_, latest)| latest.back().is_none_or(|last| last.bytes.is_some()))
                    .map(|(&rank, _)| rank)
                    .collect()
            }
        };
        let known = Vec::from_iter(self.pending(waiter).into_iter().flat_map(of_pending));
        let elsewhere = || {
            let mut others = Vec::from_iter(
                self.ranks
                    .iter()
                    .filter(|(_, other)| other.site.place != waiter.site.place || !is_communicating(other)),
            );
            others.sort_by_key(|(_, other)| is_communicating(other));
            others.into_iter().map(|(&rank, _)| rank).collect()
        };
        if !is_communicating(waiter) {
            Vec::new()
        } else if known.is_empty() {
            elsewhere()
        } else {
            known
        }
    }

    /// Whether a rank that waits for no other will not come. Reading or writing may take long.
    fn is_lost(&self, rank: u32, is_overdue: bool) -> bool {
        const LONGEST_IO_NS: u64 = 60 * STUCK_NS;
        self.ranks.get(&rank).map_or(is_overdue, |waiter| {
            let is_io = matches!(waiter.site.wait, Some(WaitKind::Disk | WaitKind::Read | WaitKind::Write))
                || waiter.call.is_some_and(|(name, _)| starts_with_any(name, &["MPI_File", "MPI_Init"]));
            let mut kin =
                self.stall.waiters.iter().filter(|other| other.rank() == Some(rank) && !other.site.is_idle());
            kin.all(|other| other.is_endless)
                || is_overdue && (!is_io || self.stall.waited_ns(waiter) >= LONGEST_IO_NS)
        })
    }

    /// Follows the waits from rank to rank, until one waits for no rank or they go round.
    fn chain(&self, is_overdue: bool) -> Option<Cause<'a>> {
        let (mut trail, mut places) = (Vec::new(), BTreeMap::new());
        let mut next = self.waiting().next().map(|(rank, _)| rank);
        while let Some(rank) = next.filter(|rank| !places.contains_key(rank)) {
            places.insert(rank, trail.len());
            trail.push(rank);
            next = self.ranks.get(&rank).and_then(|waiter| self.needed(waiter).first().copied());
        }
        let (&last, evidence) = (trail.last()?, String::new());
        Some(match next {
            Some(again) => {
                let mut cycle = trail[places[&again]..].to_vec();
                let company = |rank: &u32| {
                    self.ranks
                        .values()
                        .filter(|other| other.site.place == self.ranks[rank].site.place)
                        .count()
                };
                let is_collective =
                    cycle.iter().all(|rank| self.ranks[rank].site.wait == Some(WaitKind::Collective));
                if is_collective {
                    cycle.sort_by_key(company);
                    let ranks = if company(&cycle[0]) < company(&cycle[cycle.len() - 1]) {
                        vec![cycle[0]]
                    } else {
                        cycle.clone()
                    };
                    let (title, remedy) = ("Ranks wait in different collectives.".into(), SAME_COLLECTIVES);
                    return Some(Cause { title, evidence, remedy, chain: self.links(cycle), ranks });
                }
                let title = format!("Deadlock: {} wait for each other.", words::ranks(cycle.clone()));
                let remedy = "Post receives before sends, as with `MPI_Irecv` or `MPI_Sendrecv`, and match every receive";
                Cause {
                    title,
                    evidence,
                    remedy,
                    chain: self.links(cycle.iter().copied().take(3)),
                    ranks: cycle,
                }
            }
            None if !self.is_lost(last, is_overdue) => return None,
            None if trail.len() == 1 => {
                let (title, remedy) = (
                    "All ranks wait in the same place.".into(),
                    "Check that the call's peers, sizes and network are right on every rank",
                );
                Cause { title, evidence, remedy, chain: self.links([last]), ranks: Vec::new() }
            }
            None => {
                let title = format!("The other ranks wait for rank {last}, which does not come.");
                let evidence = if self.ranks.contains_key(&last) {
                    evidence
                } else {
                    "It is not in the recording.".into()
                };
                Cause {
                    title,
                    evidence,
                    remedy: "Find out why it left the others' path",
                    chain: self.links(trail.iter().rev().copied().take(2)),
                    ranks: vec![last],
                }
            }
        })
    }
}
