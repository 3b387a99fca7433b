//! Matching each transfer with its partner's, in memory that does not grow with the length of the run.
//!
//! All parts are read a little at a time, in rounds. Each part publishes the times at which its transfers were posted,
//! and keeps a call pending until the call's partners have published theirs. A part with too many pending calls waits
//! for the others. So the parts keep in step by their messages alone, whatever their clocks say.

use super::links::{Endpoint, Links, Peer};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_recording::{Error, Needs, Phase, Route, Transfer, Transfers};

/// How many transfers all parts together read in a round.
const TRANSFERS_PER_ROUND: u64 = 1 << 17;
/// The fewest and the most transfers that one part reads in a round.
const BATCH_LIMITS: (u64, u64) = (32, 4096);
/// How many sequence numbers a part's postings may skip, beyond one for each transfer that the part has. Only a
/// damaged part skips more.
const MAX_GAPS: u64 = 1 << 20;
/// Once this many later transfers have ended, a transfer that is still open is given up.
const MAX_EARLY: usize = 1 << 16;
const ABSENT: u64 = u64::MAX;

/// The `time` and the `call_start` of a [`Posting`].
type Times = (u64, u64);

#[derive(Clone, Copy, Default)]
pub struct Posting {
    pub time: u64,
    /// When the call that completed the transfer began. Later than `time` for a receive that was posted ahead.
    pub call_start: u64,
    pub by: Endpoint,
}

#[derive(Clone, Copy)]
pub enum Partner {
    /// The partner is not in the recording.
    Unknown,
    Peer(Posting),
    /// A collective. `first_start` is the index of its members' start times in [`Collectives::starts`].
    Members {
        group: u32,
        last: Posting,
        root: Option<Posting>,
        first_start: usize,
    },
}

/// Receives the transfers of one part.
pub trait Observer: Send {
    /// If true, transfers that have no partner are skipped, and the start time of each member of a collective is kept.
    const COMPARES_CLOCKS: bool;
    /// Called for each transfer as it is read.
    fn on_read(&mut self, transfer: &Transfer);
    /// Called with the transfers that one call completed, once their partners are known.
    fn on_matched(&mut self, call: &[Transfer], partners: &[Partner], collectives: &[Collectives]);
}

/// The times at which a route's transfers were posted, from the sequence number `first` on.
#[derive(Default)]
struct Postings {
    first: u64,
    times: VecDeque<Times>,
    /// The sequence numbers of the collectives whose root is this route's rank.
    rooted: VecDeque<u64>,
    /// Replaces `times` on a route that many tags share. A time is kept, by sequence number, until the partner has
    /// matched it.
    scattered: Option<FxHashMap<u64, Times>>,
}

/// The collectives that all members of a group have posted, from the sequence number `first` on.
#[derive(Default)]
pub struct Collectives {
    first: u64,
    /// For each collective: the last posting, the root's posting, and the number of members that have posted.
    arrivals: VecDeque<(Posting, Option<Posting>, u32)>,
    /// For each collective, the start time of each member. Empty unless the observer compares clocks.
    pub starts: VecDeque<u64>,
    /// The part that has yet to post the next collective.
    slowest: Option<u32>,
}

/// What a part publishes for the others.
struct PartPostings {
    postings: Vec<Postings>,
    is_read: bool,
    gaps_left: u64,
}

struct PartReader<'a, O> {
    part: usize,
    transfers: Transfers<'a>,
    pending: Vec<Transfer>,
    batch: usize,
    max_pending: usize,
    /// The route and sequence number of each transfer that has ended before an earlier transfer on its route.
    ended_early: BTreeSet<(u32, u64)>,
    /// The partners' scattered postings that were matched in this round, and can be dropped.
    matched: Vec<(Endpoint, u64)>,
    is_done: bool,
    observer: O,
}

/// By part and route: the first sequence number that has not ended. The partner's earlier postings can be dropped.
type FirstOpen = Vec<Vec<AtomicU64>>;

impl Postings {
    #[inline(always)]
    fn put(&mut self, number: u64, time: Times, gaps_left: &mut u64) {
        let (place, length) = (number.wrapping_sub(self.first), self.times.len() as u64);
        if place == length {
            self.times.push_back(time);
        } else if let Some(left) = gaps_left.checked_sub(place.saturating_sub(length)) {
            *gaps_left = left;
            self.times.resize((place + 1).max(length) as usize, (ABSENT, 0));
            self.times[place as usize] = time;
        }
    }

    fn next(&self) -> u64 {
        self.first + self.times.len() as u64
    }

    fn drop_before(&mut self, number: u64) {
        let count = number.saturating_sub(self.first).min(self.times.len() as u64);
        self.times.drain(..count as usize);
        self.first += count;
        while self.rooted.pop_front_if(|rooted| *rooted < self.first).is_some() {}
    }
}

impl Collectives {
    fn next(&self) -> u64 {
        self.first + self.arrivals.len() as u64
    }

    fn advance(
        &mut self,
        members: &[Endpoint],
        all_posted: &[PartPostings],
        first_open: &FirstOpen,
        keeps_starts: bool,
    ) {
        let of = |end: &Endpoint| &all_posted[end.part as usize].postings[end.route as usize];
        let needed =
            members.iter().map(|end| first_open[end.part as usize][end.route as usize].load(Relaxed)).min();
        let count = needed.unwrap_or(0).saturating_sub(self.first).min(self.arrivals.len() as u64);
        self.arrivals.drain(..count as usize);
        self.starts.drain(..if keeps_starts { count as usize * members.len() } else { 0 });
        self.first += count;

        let unread = members.iter().filter(|end| !all_posted[end.part as usize].is_read);
        let slowest = unread.min_by_key(|end| of(end).next());
        let until = slowest
            .map_or_else(|| members.iter().map(|end| of(end).next()).max(), |end| Some(of(end).next()));
        let (from, before) = (self.next(), self.arrivals.len());
        self.slowest = slowest.map(|end| end.part);
        self.arrivals.resize(before + until.unwrap_or(0).saturating_sub(from) as usize, Default::default());
        self.starts.resize(if keeps_starts { self.arrivals.len() * members.len() } else { 0 }, ABSENT);
        let new = &mut self.arrivals.make_contiguous()[before..];
        for (member, end) in members.iter().enumerate().take_while(|_| until > Some(from)) {
            let postings = of(end);
            let times = postings.times.iter().skip(from.saturating_sub(postings.first) as usize);
            for (place, ((last, _, count), &(time, call_start))) in new.iter_mut().zip(times).enumerate() {
                *count += u32::from(time != ABSENT);
                if time >= last.time && time != ABSENT {
                    *last = Posting { time, call_start, by: *end };
                }
                if keeps_starts {
                    self.starts[(before + place) * members.len() + member] = time;
                }
            }
            for &number in &postings.rooted {
                let time = postings.times.get(number.wrapping_sub(postings.first) as usize);
                if let Some(((_, root, _), &(time, call_start))) =
                    new.get_mut(number.wrapping_sub(from) as usize).zip(time)
                {
                    *root = Some(Posting { time, call_start, by: *end });
                }
            }
        }
    }
}

/// Finds partners among the postings that the parts have published so far.
struct Matcher<'a> {
    links: &'a Links<'a>,
    all_posted: &'a [PartPostings],
    collectives: &'a [Collectives],
}

impl Matcher<'_> {
    /// The transfer's partner, or as the error the part that must be read further to find it.
    #[inline(always)]
    fn partner(&self, peer: Peer, number: u64) -> Result<Partner, u32> {
        match peer {
            Peer::None => Ok(Partner::Unknown),
            Peer::Pair(by) => {
                let posted = &self.all_posted[by.part as usize];
                let postings = &posted.postings[by.route as usize];
                let time = match &postings.scattered {
                    Some(times) => times.get(&number),
                    None => postings.times.get(number.wrapping_sub(postings.first) as usize),
                };
                match time {
                    Some(&(time, call_start)) if time != ABSENT => {
                        Ok(Partner::Peer(Posting { time, call_start, by }))
                    }
                    _ if posted.is_read || number < postings.first => Ok(Partner::Unknown),
                    _ => Err(by.part),
                }
            }
            Peer::Group(group) => {
                let group_state = &self.collectives[group as usize];
                let place = number.wrapping_sub(group_state.first) as usize;
                match group_state.arrivals.get(place) {
                    Some(&(.., count)) if count < self.links.group_sizes[group as usize] => {
                        Ok(Partner::Unknown)
                    }
                    Some(&(last, root, _)) => {
                        let first_start = place * self.links.groups[group as usize].len();
                        Ok(Partner::Members { group, last, root, first_start })
                    }
                    None => group_state
                        .slowest
                        .filter(|_| number >= group_state.first)
                        .map_or(Ok(Partner::Unknown), Err),
                }
            }
        }
    }
}

impl<O: Observer> PartReader<'_, O> {
    /// Reads the next batch of transfers. Returns false if the part is finished or must wait.
    fn read(
        &mut self,
        posted: &mut PartPostings,
        links: &[Peer],
        collectives: &[Collectives],
        first_open: &FirstOpen,
    ) -> Result<bool, Error> {
        if posted.is_read || self.pending.len() >= self.max_pending {
            return Ok(false);
        }
        let (pending, observer, mut call_is_pending) = (&mut self.pending, &mut self.observer, false);
        let has_more = self.transfers.read(self.max_pending - pending.len(), |transfer| {
            observer.on_read(transfer);
            call_is_pending &= transfer.shares_call;
            let (route, peer) = (transfer.route.0 as usize, links[transfer.route.0 as usize]);
            if peer == Peer::None && O::COMPARES_CLOCKS {
                return;
            }
            let is_posting = peer != Peer::None && matches!(transfer.phase, Phase::Post | Phase::Whole);
            let postings = &mut posted.postings[route];
            if let Some(times) = postings.scattered.as_mut().filter(|_| is_posting) {
                times.insert(transfer.number, (transfer.posted, transfer.call.start));
            } else if is_posting {
                // Making room only when there is none costs little, however many routes there are.
                if postings.times.len() == postings.times.capacity() {
                    postings.drop_before(match peer {
                        Peer::Pair(other) => {
                            first_open[other.part as usize][other.route as usize].load(Relaxed)
                        }
                        Peer::Group(group) => collectives[group as usize].next(),
                        Peer::None => 0,
                    });
                    postings.times.reserve(postings.times.len());
                }
                postings.put(transfer.number, (transfer.posted, transfer.call.start), &mut posted.gaps_left);
                if transfer.needs == Needs::IsRoot {
                    postings.rooted.push_back(transfer.number);
                }
            }
            if transfer.phase != Phase::Post {
                pending.push(Transfer {
                    shares_call: std::mem::replace(&mut call_is_pending, true),
                    ..*transfer
                });
            }
        })?;
        posted.is_read = !has_more;
        Ok(true)
    }

    /// Hands the observer each pending call whose partners are known, and returns whether there was any. Unless
    /// `is_thorough`, it stops at once if the first call's partners are unknown.
    fn match_pending(&mut self, matcher: &Matcher, first_open: &[AtomicU64], is_thorough: bool) -> bool {
        let (links, before) = (&matcher.links.peers[self.part], self.pending.len());
        let (mut partners, mut kept, mut start) = (Vec::new(), 0, 0);
        while start < before {
            let length =
                1 + self.pending[start + 1..].iter().take_while(|transfer| transfer.shares_call).count();
            let call = &self.pending[start..start + length];
            partners.clear();
            let find =
                |transfer: &Transfer| matcher.partner(links[transfer.route.0 as usize], transfer.number);
            if call.iter().all(|transfer| find(transfer).map(|partner| partners.push(partner)).is_ok()) {
                self.observer.on_matched(call, &partners, matcher.collectives);
                for transfer in call.iter().filter(|transfer| transfer.phase != Phase::Peek) {
                    let (route, mut next) = (transfer.route.0, transfer.number);
                    if matcher.all_posted[self.part].postings[route as usize].scattered.is_some() {
                        if let Peer::Pair(other) = links[route as usize] {
                            self.matched.push((other, next));
                        }
                        continue;
                    }
                    let oldest_open = first_open[route as usize].load(Relaxed);
                    let gives_up = next > oldest_open && self.ended_early.len() >= MAX_EARLY;
                    if gives_up {
                        self.ended_early.extract_if((route, 0)..(route, next), |_| true).for_each(drop);
                    }
                    if next == oldest_open || gives_up {
                        next += 1;
                        while !self.ended_early.is_empty() && self.ended_early.remove(&(route, next)) {
                            next += 1;
                        }
                        first_open[route as usize].store(next, Relaxed);
                    } else if links[route as usize] != Peer::None && next > oldest_open {
                        self.ended_early.insert((route, next));
                    }
                }
            } else if start == 0 && !is_thorough {
                return false;
            } else {
                self.pending.copy_within(start..start + length, kept);
                kept += length;
            }
            start += length;
        }
        self.pending.truncate(kept);
        if kept < self.batch {
            self.max_pending = self.batch;
        }
        kept < before
    }
}

/// By part and route: the first sequence number that the route and all its peers have. It is 0 unless the start of the
/// run was cut off.
fn first_numbers(links: &Links) -> Result<Vec<Vec<u64>>, Error> {
    let mut own = links.for_each_route(|| None);
    for (part, own) in links.recording.parts.iter().zip(&mut own) {
        if part.catalog.excerpt_has_totals.is_some() {
            part.transfers().read(usize::MAX, |transfer| {
                if matches!(transfer.phase, Phase::Post | Phase::Whole) {
                    own[transfer.route.0 as usize].get_or_insert(transfer.number);
                }
            })?;
        }
    }
    let of = |end: &Endpoint| own[end.part as usize][end.route as usize];
    let of_groups = Vec::from_iter(links.groups.iter().map(|members| members.iter().filter_map(of).max()));
    let shared = |(own, peer): (&Option<u64>, &Peer)| match peer {
        Peer::None => *own,
        Peer::Pair(other) => of(other).max(*own),
        Peer::Group(group) => of_groups[*group as usize],
    };
    let of_part = |(own, links): (&Vec<_>, &Vec<_>)| {
        own.iter().zip(links).map(|each| shared(each).unwrap_or(0)).collect()
    };
    Ok(own.iter().zip(&links.peers).map(of_part).collect())
}

/// Reads each part for which `observer` returns an observer, and returns those observers.
pub fn match_transfers<O: Observer>(
    links: &Links,
    mut observer: impl FnMut(usize) -> Option<O>,
) -> Result<Vec<O>, Error> {
    let parts = &links.recording.parts;
    let total = parts.iter().map(|part| u128::from(part.transfer_count())).sum::<u128>().max(1);
    let (mut readers, mut all_posted, firsts) = (Vec::new(), Vec::new(), first_numbers(links)?);
    for (index, part) in parts.iter().enumerate() {
        let batch = ((u128::from(part.transfer_count()) * u128::from(TRANSFERS_PER_ROUND) / total) as u64)
            .clamp(BATCH_LIMITS.0, BATCH_LIMITS.1) as usize;
        let (transfers, pending, ended_early) = (part.transfers(), Vec::new(), BTreeSet::new());
        let reader = observer(index).map(|observer| PartReader {
            part: index,
            transfers,
            pending,
            batch,
            max_pending: batch,
            ended_early,
            matched: Vec::new(),
            is_done: false,
            observer,
        });
        let postings = |(&first, route): (&u64, &Route)| match route.is_shared() {
            true => Postings { scattered: Some(FxHashMap::default()), ..Postings::default() },
            false => Postings { first, ..Postings::default() },
        };
        let postings = firsts[index].iter().zip(&part.catalog.routes).map(postings).collect();
        all_posted.push(PartPostings {
            postings,
            is_read: reader.is_none(),
            gaps_left: part.transfer_count().saturating_add(MAX_GAPS),
        });
        readers.push(reader);
    }
    let first_open: FirstOpen =
        firsts.iter().map(|routes| routes.iter().copied().map(AtomicU64::new).collect()).collect();
    let first_of =
        |members: &[Endpoint]| members.first().map_or(0, |end| firsts[end.part as usize][end.route as usize]);
    let group_state =
        |members: &Vec<Endpoint>| Collectives { first: first_of(members), ..Collectives::default() };
    let mut collectives: Vec<_> = links.groups.iter().map(group_state).collect();
    let mut is_thorough = false;
    loop {
        let read = |(reader, posted): (&mut Option<PartReader<O>>, &mut PartPostings)| match reader {
            Some(reader) => reader.read(posted, &links.peers[reader.part], &collectives, &first_open),
            None => Ok(false),
        };
        let has_read =
            readers.par_iter_mut().zip(&mut all_posted).map(read).try_reduce(|| false, |a, b| Ok(a | b))?;
        (collectives.par_iter_mut().zip(&links.groups)).for_each(|(group_state, members)| {
            group_state.advance(members, &all_posted, &first_open, O::COMPARES_CLOCKS)
        });
        let matcher = Matcher { links, all_posted: &all_posted, collectives: &collectives };
        let match_pending = |reader: &mut PartReader<O>| {
            let has_matched = reader.match_pending(&matcher, &first_open[reader.part], is_thorough);
            if reader.pending.is_empty()
                && all_posted[reader.part].is_read
                && !std::mem::replace(&mut reader.is_done, true)
            {
                first_open[reader.part].iter().for_each(|next| next.store(u64::MAX, Relaxed));
            }
            has_matched
        };
        let has_matched = readers
            .par_iter_mut()
            .filter_map(Option::as_mut)
            .map(match_pending)
            .reduce(|| false, |a, b| a | b);
        let is_stuck = !has_read && !has_matched;
        if is_stuck && is_thorough {
            let first_awaited = |reader: &PartReader<O>| {
                let mut all = reader.pending.iter();
                all.find_map(|pending| {
                    matcher.partner(links.peers[reader.part][pending.route.0 as usize], pending.number).err()
                })
            };
            let awaited: BTreeSet<_> = readers.iter().flatten().filter_map(first_awaited).collect();
            if awaited.is_empty() {
                return Ok(readers.into_iter().flatten().map(|reader| reader.observer).collect());
            }
            for part in awaited {
                readers[part as usize]
                    .iter_mut()
                    .for_each(|reader| reader.max_pending = 2 * reader.pending.len().max(reader.batch));
            }
        }
        is_thorough = is_stuck;
        for (end, number) in readers.iter_mut().flatten().flat_map(|reader| reader.matched.drain(..)) {
            let postings = &mut all_posted[end.part as usize].postings[end.route as usize];
            postings.scattered.as_mut().and_then(|times| times.remove(&number));
        }
    }
}
