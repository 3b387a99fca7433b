//! Splitting the time in MPI into waiting for a late partner and transferring, and counting the messages between
//! ranks.
//!
//! A call waits from its start until the last partner that it needs has posted. A send needs its receiver only if the
//! send was still in progress when the receiver posted, or when the receiver came back into MPI to complete the receive.
//! The rest of the call is transfer time.

use super::overlap::overlaps_ns;
use crate::add;
use crate::filter::{Filter, Selection};
use crate::job::matching::{self, Collectives, Observer, Partner, Posting};
use crate::job::{Endpoint, Links};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_recording::{CommunicatorKind, Error, Needs, Phase, Recording, StringId, TrackKind, Transfer, Way};

/// A receiver that completes its receive sooner than this after the send began has not held the send up.
const AWAY_NS: u64 = 10_000;

#[derive(Clone, Copy, Default)]
pub struct RankWaits {
    pub waiting_ns: u64,
    pub transfer_ns: u64,
    /// How long other ranks waited for this rank.
    pub caused_ns: u64,
    pub last_arrivals: u64,
    /// The time that counts more than once, because several threads were in MPI together.
    pub overlap_ns: u64,
}

#[derive(Default)]
pub struct MpiWaits {
    pub by_rank: FxHashMap<u32, RankWaits>,
    pub by_call: FxHashMap<String, u64>,
    /// By sender and receiver: messages and bytes.
    pub traffic: BTreeMap<(u32, Option<u32>), (u64, u64)>,
    pub linked: u64,
    pub unlinked: u64,
    /// Calls of MPI's collectives of which a member is not recorded.
    pub unsplit: u64,
    /// Receives that end before their send starts.
    pub early: u64,
}

#[derive(Clone, Copy, Default)]
struct RouteSums {
    is_send: bool,
    is_nccl: bool,
    is_collective: bool,
    messages: u64,
    bytes: u64,
    linked: u64,
    waits: RankWaits,
}

/// By part and route: how long other ranks waited for the route.
type CausedWaiting = Vec<Vec<AtomicU64>>;

struct WaitObserver<'a> {
    part: u32,
    /// Selects all ranks, since the waits of the other ranks show how long the chosen ranks were waited for.
    selection: Selection<'a>,
    /// Selects the ranks that the user chose.
    own: Selection<'a>,
    /// A thread other than its process's first has called MPI.
    has_other_threads: bool,
    routes: Vec<RouteSums>,
    by_call: FxHashMap<StringId, u64>,
    caused_ns: &'a CausedWaiting,
    unlinked: u64,
    unsplit: u64,
    early: u64,
}

impl WaitObserver<'_> {
    #[inline(always)]
    fn chosen(&self, transfer: &Transfer) -> Option<(u64, u64)> {
        let call = &transfer.call;
        self.selection.window.clip(call.start, call.end).filter(|_| self.selection.has_work(call.track, None))
    }
}

impl Observer for WaitObserver<'_> {
    const COMPARES_CLOCKS: bool = false;

    #[inline(always)]
    fn on_read(&mut self, transfer: &Transfer) {
        let Some((start, end)) = self.chosen(transfer) else { return };
        let sums = &mut self.routes[transfer.route.0 as usize];
        let catalog = self.selection.catalog;
        self.has_other_threads |= !sums.is_nccl
            && matches!(catalog[transfer.call.track].kind, TrackKind::Thread(thread) if catalog[thread].index > 0);
        if transfer.phase != Phase::End {
            sums.messages += 1;
            add(&mut sums.bytes, transfer.bytes);
        }
        if transfer.phase == Phase::Post && transfer.is_timed && !transfer.shares_call {
            add(&mut sums.waits.transfer_ns, end - start);
        }
    }

    #[inline(always)]
    fn on_matched(&mut self, call: &[Transfer], partners: &[Partner], _: &[Collectives]) {
        let Some((start, end)) = self.chosen(&call[0]) else { return };
        let (true_end, mut awaited, mut is_timed, mut is_known) =
            (call[0].call.end, Posting::default(), false, true);
        let is_own = self.own.has_work(call[0].call.track, None);
        for (transfer, partner) in call.iter().zip(partners) {
            let sums = &mut self.routes[transfer.route.0 as usize];
            let is_receipt = !sums.is_send && transfer.phase != Phase::Peek;
            let needed = match *partner {
                Partner::Unknown => {
                    self.unlinked +=
                        u64::from(transfer.phase != Phase::Peek && !sums.is_collective && is_own);
                    self.unsplit += u64::from(sums.is_collective && !sums.is_nccl && is_own);
                    is_known = false;
                    None
                }
                Partner::Peer(peer) => {
                    sums.linked += u64::from(is_receipt && is_own);
                    self.early += u64::from(
                        is_receipt && transfer.phase == Phase::Whole && !sums.is_nccl && peer.time > true_end,
                    );
                    let was_away = peer.call_start > peer.time.max(start).saturating_add(AWAY_NS);
                    let needs_progress = sums.is_send && was_away && peer.call_start <= true_end;
                    let peer = if needs_progress {
                        Posting { time: peer.time.max(peer.call_start), ..peer }
                    } else {
                        peer
                    };
                    (!sums.is_send || peer.time <= true_end).then_some(peer)
                }
                Partner::Members { last, root, .. } => {
                    sums.waits.last_arrivals +=
                        u64::from(last.by == Endpoint { part: self.part, route: transfer.route.0 });
                    let is_needed = transfer.needs == Needs::All || last.time <= true_end;
                    if is_needed { Some(last) } else { root }
                }
            };
            is_timed |= transfer.is_timed;
            awaited = needed.filter(|needed| needed.time > awaited.time).unwrap_or(awaited);
        }
        if is_timed && is_known {
            let (waiting_ns, waits) =
                (awaited.time.clamp(start, end) - start, &mut self.routes[call[0].route.0 as usize].waits);
            add(&mut waits.transfer_ns, end - start - waiting_ns);
            if waiting_ns > 0 {
                add(&mut waits.waiting_ns, waiting_ns);
                add(self.by_call.entry(call[0].call.name).or_default(), waiting_ns * u64::from(is_own));
                self.caused_ns[awaited.by.part as usize][awaited.by.route as usize]
                    .fetch_add(waiting_ns, Relaxed);
            }
        }
    }
}

impl MpiWaits {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let Self { early, unlinked, unsplit, .. } = *self;
        let warnings = [
            (
                early > 0,
                format!(
                    "{early} receives seem to end before their send starts, so some waits are wrong. A host's clock changed its pace, or a message bypassed Taut"
                ),
            ),
            (
                unlinked > 0,
                format!(
                    "{unlinked} sends and receives have no partner in the recording, so their time is not split into waiting and transfer"
                ),
            ),
            (
                unsplit > 0,
                format!(
                    "{unsplit} collective calls lack a member in the recording, so it is unknown how much of their time was waiting"
                ),
            ),
        ];
        warnings.into_iter().filter_map(|(is_due, warning)| is_due.then_some(warning))
    }

    pub fn of(recording: &Recording, filter: &Filter) -> Result<Self, Error> {
        let (links, mut waits) = (Links::of(recording), Self::default());
        let caused_ns: CausedWaiting = links.for_each_route(|| AtomicU64::new(0));
        let of_all_ranks = Filter { processes: Vec::new(), ..filter.clone() };
        let observers = matching::match_transfers(&links, |part| {
            let catalog = &recording.parts[part].catalog;
            let sums = catalog.routes.iter().map(|route| RouteSums {
                is_send: matches!(route.way, Way::Send { .. } | Way::Unnumbered { .. }),
                is_collective: route.way == Way::Collective,
                is_nccl: catalog[route.communicator].kind == CommunicatorKind::Nccl,
                ..RouteSums::default()
            });
            let (by_call, unlinked, unsplit, early) = Default::default();
            let (part, selection, routes) = (part as u32, of_all_ranks.select(catalog), sums.collect());
            let (own, has_other_threads) = (filter.select(catalog), false);
            Some(WaitObserver {
                part,
                selection,
                own,
                has_other_threads,
                routes,
                by_call,
                caused_ns: &caused_ns,
                unlinked,
                unsplit,
                early,
            })
        })?;
        let end = recording.end();
        let overlaps = |observer: &WaitObserver| {
            overlaps_ns(&recording.parts[observer.part as usize], &observer.own, end)
        };
        let threaded = observers.par_iter().filter(|observer| observer.has_other_threads);
        for (rank, ns) in threaded.map(overlaps).collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
            add(&mut waits.by_rank.entry(rank).or_default().overlap_ns, ns);
        }
        observers.into_iter().for_each(|observer| waits.add_part(observer, &links));
        Ok(waits)
    }

    fn add_part(&mut self, observer: WaitObserver, links: &Links) {
        let rank_of = |end: Endpoint| {
            links.catalog(end.part)[links.process(end)].rank.unwrap_or(links.communicator(end).rank)
        };
        for (end, sums) in (0..).map(|route| Endpoint { part: observer.part, route }).zip(observer.routes) {
            let rank = self.by_rank.entry(rank_of(end)).or_default();
            add(&mut rank.waiting_ns, sums.waits.waiting_ns);
            add(&mut rank.transfer_ns, sums.waits.transfer_ns);
            add(&mut rank.caused_ns, observer.caused_ns[end.part as usize][end.route as usize].load(Relaxed));
            rank.last_arrivals += sums.waits.last_arrivals;
            self.linked += sums.linked;
            if sums.is_send && sums.messages > 0 {
                let (messages, bytes) = self.traffic.entry((rank_of(end), links.peer_rank(end))).or_default();
                *messages += sums.messages;
                add(bytes, sums.bytes);
            }
        }
        for (name, ns) in observer.by_call {
            add(self.by_call.entry(observer.selection.catalog[name].into()).or_default(), ns);
        }
        self.unlinked += observer.unlinked;
        self.unsplit += observer.unsplit;
        self.early += observer.early;
    }
}
