//! Bringing each transfer together with its partner's, in memory that does not follow the length of the run.
//!
//! All parts are read a little at a time, in rounds. Each shows when it posted what it has read, and holds its
//! calls until their partners have done the same. A part that holds too many waits for the others, so the parts
//! keep in step by their messages alone, whatever their clocks say.

use super::links::{End, Link, Links};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_recording::{Error, Needs, Phase, Route, Transfer, Transfers};

/// How many transfers all parts together read in a round, and the least and the most for one.
const ROUND: u64 = 1 << 17;
const BATCH: (u64, u64) = (32, 4096);
/// By how many numbers a part's postings may skip ahead, beyond one for each that it has. More is damage.
const MAX_GAPS: u64 = 1 << 20;
/// When this many have ended after one that has not, that one is given up.
const MAX_EARLY: usize = 1 << 16;
const ABSENT: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
pub struct Posting {
    pub time: u64,
    pub by: End,
}

#[derive(Clone, Copy)]
pub enum Partner {
    /// It is not in the recording.
    Unknown,
    Peer(Posting),
    /// `first_start` is the place of this collective's starts in [`Gathering::starts`].
    Members {
        group: u32,
        last: Posting,
        root: Option<Posting>,
        first_start: usize,
    },
}

/// What one part makes of its transfers.
pub trait Observer: Send {
    /// It wants only the transfers that have partners, and of a collective, when each member started.
    const COMPARES_CLOCKS: bool;
    /// Each transfer, as it is read.
    fn see(&mut self, transfer: &Transfer);
    /// Those of one call that ended something, with their partners.
    fn meet(&mut self, call: &[Transfer], partners: &[Partner], gatherings: &[Gathering]);
}

/// When a route's transfers were posted, from a number on.
#[derive(Default)]
struct Postings {
    first: u64,
    times: VecDeque<u64>,
    /// For collectives: the numbers of which it is the root.
    rooted: VecDeque<u64>,
    /// On a route that many tags share, in place of `times`: by number, until the partner has met it.
    scattered: Option<FxHashMap<u64, u64>>,
}

/// A group's collectives that all its members have posted, from a number on.
#[derive(Default)]
pub struct Gathering {
    first: u64,
    /// The last to post, the root, and how many have.
    arrivals: VecDeque<(Posting, Option<Posting>, u32)>,
    /// If they are needed: for each collective, each member's start.
    pub starts: VecDeque<u64>,
    /// The part that holds the next one up.
    laggard: Option<u32>,
}

/// What a part shows to the others.
struct Board {
    postings: Vec<Postings>,
    is_read: bool,
    gaps_left: u64,
}

struct Reader<'a, O> {
    part: usize,
    transfers: Transfers<'a>,
    held: Vec<Transfer>,
    batch: usize,
    allowance: usize,
    /// Routes and numbers that have ended before an earlier one.
    early: BTreeSet<(u32, u64)>,
    /// The partners' scattered postings that it has met in this round.
    met: Vec<(End, u64)>,
    is_over: bool,
    observer: O,
}

/// By part and route: the first number that has not ended, so that earlier postings of its partner can go.
type Ended = Vec<Vec<AtomicU64>>;

impl Postings {
    #[inline(always)]
    fn put(&mut self, number: u64, time: u64, gaps_left: &mut u64) {
        let (place, length) = (number.wrapping_sub(self.first), self.times.len() as u64);
        if place == length {
            self.times.push_back(time);
        } else if let Some(left) = gaps_left.checked_sub(place.saturating_sub(length)) {
            *gaps_left = left;
            self.times.resize((place + 1).max(length) as usize, ABSENT);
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

impl Gathering {
    fn next(&self) -> u64 {
        self.first + self.arrivals.len() as u64
    }

    fn advance(&mut self, members: &[End], boards: &[Board], ended: &Ended, keeps_starts: bool) {
        let of = |end: &End| &boards[end.part as usize].postings[end.route as usize];
        let needed =
            members.iter().map(|end| ended[end.part as usize][end.route as usize].load(Relaxed)).min();
        let count = needed.unwrap_or(0).saturating_sub(self.first).min(self.arrivals.len() as u64);
        self.arrivals.drain(..count as usize);
        self.starts.drain(..if keeps_starts { count as usize * members.len() } else { 0 });
        self.first += count;

        let unread = members.iter().filter(|end| !boards[end.part as usize].is_read);
        let laggard = unread.min_by_key(|end| of(end).next());
        let until = laggard
            .map_or_else(|| members.iter().map(|end| of(end).next()).max(), |end| Some(of(end).next()));
        let (from, before) = (self.next(), self.arrivals.len());
        self.laggard = laggard.map(|end| end.part);
        self.arrivals.resize(before + until.unwrap_or(0).saturating_sub(from) as usize, Default::default());
        self.starts.resize(if keeps_starts { self.arrivals.len() * members.len() } else { 0 }, ABSENT);
        let new = &mut self.arrivals.make_contiguous()[before..];
        for (member, end) in members.iter().enumerate().take_while(|_| until > Some(from)) {
            let postings = of(end);
            let times = postings.times.iter().skip(from.saturating_sub(postings.first) as usize);
            for (place, ((last, _, count), &time)) in new.iter_mut().zip(times).enumerate() {
                *count += u32::from(time != ABSENT);
                if time >= last.time && time != ABSENT {
                    *last = Posting { time, by: *end };
                }
                if keeps_starts {
                    self.starts[(before + place) * members.len() + member] = time;
                }
            }
            for &number in &postings.rooted {
                let time = postings.times.get(number.wrapping_sub(postings.first) as usize);
                if let Some(((_, root, _), &time)) = new.get_mut(number.wrapping_sub(from) as usize).zip(time)
                {
                    *root = Some(Posting { time, by: *end });
                }
            }
        }
    }
}

/// What the parts have shown so far.
struct View<'a> {
    links: &'a Links<'a>,
    boards: &'a [Board],
    gatherings: &'a [Gathering],
}

impl View<'_> {
    /// Or the part that has to be read further.
    #[inline(always)]
    fn partner(&self, link: Link, number: u64) -> Result<Partner, u32> {
        match link {
            Link::None => Ok(Partner::Unknown),
            Link::Pair(by) => {
                let board = &self.boards[by.part as usize];
                let postings = &board.postings[by.route as usize];
                let time = match &postings.scattered {
                    Some(times) => times.get(&number),
                    None => postings.times.get(number.wrapping_sub(postings.first) as usize),
                };
                match time {
                    Some(&time) if time != ABSENT => Ok(Partner::Peer(Posting { time, by })),
                    _ if board.is_read || number < postings.first => Ok(Partner::Unknown),
                    _ => Err(by.part),
                }
            }
            Link::Group(group) => {
                let gathering = &self.gatherings[group as usize];
                let place = number.wrapping_sub(gathering.first) as usize;
                match gathering.arrivals.get(place) {
                    Some(&(.., count)) if count < self.links.group_sizes[group as usize] => {
                        Ok(Partner::Unknown)
                    }
                    Some(&(last, root, _)) => {
                        let first_start = place * self.links.groups[group as usize].len();
                        Ok(Partner::Members { group, last, root, first_start })
                    }
                    None => gathering
                        .laggard
                        .filter(|_| number >= gathering.first)
                        .map_or(Ok(Partner::Unknown), Err),
                }
            }
        }
    }
}

impl<O: Observer> Reader<'_, O> {
    /// Returns whether it got any further.
    fn read(
        &mut self,
        board: &mut Board,
        links: &[Link],
        gatherings: &[Gathering],
        ended: &Ended,
    ) -> Result<bool, Error> {
        if board.is_read || self.held.len() >= self.allowance {
            return Ok(false);
        }
        let (held, observer, mut call_is_held) = (&mut self.held, &mut self.observer, false);
        let has_more = self.transfers.read(self.allowance - held.len(), |transfer| {
            observer.see(transfer);
            call_is_held &= transfer.shares_call;
            let (route, link) = (transfer.route.0 as usize, links[transfer.route.0 as usize]);
            if link == Link::None && O::COMPARES_CLOCKS {
                return;
            }
            let is_posting = link != Link::None && matches!(transfer.phase, Phase::Post | Phase::Whole);
            let postings = &mut board.postings[route];
            if let Some(times) = postings.scattered.as_mut().filter(|_| is_posting) {
                times.insert(transfer.number, transfer.posted);
            } else if is_posting {
                // Making room only when there is none costs little, however many routes there are.
                if postings.times.len() == postings.times.capacity() {
                    postings.drop_before(match link {
                        Link::Pair(other) => ended[other.part as usize][other.route as usize].load(Relaxed),
                        Link::Group(group) => gatherings[group as usize].next(),
                        Link::None => 0,
                    });
                    postings.times.reserve(postings.times.len());
                }
                postings.put(transfer.number, transfer.posted, &mut board.gaps_left);
                if transfer.needs == Needs::IsRoot {
                    postings.rooted.push_back(transfer.number);
                }
            }
            if transfer.phase != Phase::Post {
                held.push(Transfer { shares_call: std::mem::replace(&mut call_is_held, true), ..*transfer });
            }
        })?;
        board.is_read = !has_more;
        Ok(true)
    }

    /// Lets go of the calls whose partners are known. Unless it `is_thorough`, it gives up if the first has none.
    fn meet(&mut self, view: &View, ended: &[AtomicU64], is_thorough: bool) -> bool {
        let (links, before) = (&view.links.links[self.part], self.held.len());
        let (mut partners, mut kept, mut start) = (Vec::new(), 0, 0);
        while start < before {
            let length =
                1 + self.held[start + 1..].iter().take_while(|transfer| transfer.shares_call).count();
            let call = &self.held[start..start + length];
            partners.clear();
            let find = |transfer: &Transfer| view.partner(links[transfer.route.0 as usize], transfer.number);
            if call.iter().all(|transfer| find(transfer).map(|partner| partners.push(partner)).is_ok()) {
                self.observer.meet(call, &partners, view.gatherings);
                for transfer in call.iter().filter(|transfer| transfer.phase != Phase::Peek) {
                    let (route, mut next) = (transfer.route.0, transfer.number);
                    if view.boards[self.part].postings[route as usize].scattered.is_some() {
                        if let Link::Pair(other) = links[route as usize] {
                            self.met.push((other, next));
                        }
                        continue;
                    }
                    let first_open = ended[route as usize].load(Relaxed);
                    let gives_up = next > first_open && self.early.len() >= MAX_EARLY;
                    if gives_up {
                        self.early.extract_if((route, 0)..(route, next), |_| true).for_each(drop);
                    }
                    if next == first_open || gives_up {
                        next += 1;
                        while !self.early.is_empty() && self.early.remove(&(route, next)) {
                            next += 1;
                        }
                        ended[route as usize].store(next, Relaxed);
                    } else if links[route as usize] != Link::None && next > first_open {
                        self.early.insert((route, next));
                    }
                }
            } else if start == 0 && !is_thorough {
                return false;
            } else {
                self.held.copy_within(start..start + length, kept);
                kept += length;
            }
            start += length;
        }
        self.held.truncate(kept);
        if kept < self.batch {
            self.allowance = self.batch;
        }
        kept < before
    }
}

/// By part and route: the first number that all ends of its link have. It is 0 unless the run's start was cut off.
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
    let of = |end: &End| own[end.part as usize][end.route as usize];
    let of_groups = Vec::from_iter(links.groups.iter().map(|members| members.iter().filter_map(of).max()));
    let shared = |(own, link): (&Option<u64>, &Link)| match link {
        Link::None => *own,
        Link::Pair(other) => of(other).max(*own),
        Link::Group(group) => of_groups[*group as usize],
    };
    let of_part = |(own, links): (&Vec<_>, &Vec<_>)| {
        own.iter().zip(links).map(|each| shared(each).unwrap_or(0)).collect()
    };
    Ok(own.iter().zip(&links.links).map(of_part).collect())
}

/// `observer` gives one for each part that is to be read, and gets them back.
pub fn run<O: Observer>(
    links: &Links,
    mut observer: impl FnMut(usize) -> Option<O>,
) -> Result<Vec<O>, Error> {
    let parts = &links.recording.parts;
    let total = parts.iter().map(|part| u128::from(part.transfer_count())).sum::<u128>().max(1);
    let (mut readers, mut boards, firsts) = (Vec::new(), Vec::new(), first_numbers(links)?);
    for (index, part) in parts.iter().enumerate() {
        let batch = ((u128::from(part.transfer_count()) * u128::from(ROUND) / total) as u64)
            .clamp(BATCH.0, BATCH.1) as usize;
        let (transfers, held, early) = (part.transfers(), Vec::new(), BTreeSet::new());
        let reader = observer(index).map(|observer| Reader {
            part: index,
            transfers,
            held,
            batch,
            allowance: batch,
            early,
            met: Vec::new(),
            is_over: false,
            observer,
        });
        let postings = |(&first, route): (&u64, &Route)| match route.is_shared() {
            true => Postings { scattered: Some(FxHashMap::default()), ..Postings::default() },
            false => Postings { first, ..Postings::default() },
        };
        let postings = firsts[index].iter().zip(&part.catalog.routes).map(postings).collect();
        boards.push(Board {
            postings,
            is_read: reader.is_none(),
            gaps_left: part.transfer_count().saturating_add(MAX_GAPS),
        });
        readers.push(reader);
    }
    let ended: Ended =
        firsts.iter().map(|routes| routes.iter().copied().map(AtomicU64::new).collect()).collect();
    let first_of =
        |members: &[End]| members.first().map_or(0, |end| firsts[end.part as usize][end.route as usize]);
    let gathering = |members: &Vec<End>| Gathering { first: first_of(members), ..Gathering::default() };
    let mut gatherings: Vec<_> = links.groups.iter().map(gathering).collect();
    let mut is_thorough = false;
    loop {
        let read = |(reader, board): (&mut Option<Reader<O>>, &mut Board)| match reader {
            Some(reader) => reader.read(board, &links.links[reader.part], &gatherings, &ended),
            None => Ok(false),
        };
        let has_read =
            readers.par_iter_mut().zip(&mut boards).map(read).try_reduce(|| false, |a, b| Ok(a | b))?;
        (gatherings.par_iter_mut().zip(&links.groups))
            .for_each(|(gathering, members)| gathering.advance(members, &boards, &ended, O::COMPARES_CLOCKS));
        let view = View { links, boards: &boards, gatherings: &gatherings };
        let meet = |reader: &mut Reader<O>| {
            let has_met = reader.meet(&view, &ended[reader.part], is_thorough);
            if reader.held.is_empty()
                && boards[reader.part].is_read
                && !std::mem::replace(&mut reader.is_over, true)
            {
                ended[reader.part].iter().for_each(|next| next.store(u64::MAX, Relaxed));
            }
            has_met
        };
        let has_met =
            readers.par_iter_mut().filter_map(Option::as_mut).map(meet).reduce(|| false, |a, b| a | b);
        let is_stuck = !has_read && !has_met;
        if is_stuck && is_thorough {
            let first_held = |reader: &Reader<O>| {
                let mut all = reader.held.iter();
                all.find_map(|held| {
                    view.partner(links.links[reader.part][held.route.0 as usize], held.number).err()
                })
            };
            let awaited: BTreeSet<_> = readers.iter().flatten().filter_map(first_held).collect();
            if awaited.is_empty() {
                return Ok(readers.into_iter().flatten().map(|reader| reader.observer).collect());
            }
            for part in awaited {
                readers[part as usize]
                    .iter_mut()
                    .for_each(|reader| reader.allowance = 2 * reader.held.len().max(reader.batch));
            }
        }
        is_thorough = is_stuck;
        for (end, number) in readers.iter_mut().flatten().flat_map(|reader| reader.met.drain(..)) {
            let postings = &mut boards[end.part as usize].postings[end.route as usize];
            postings.scattered.as_mut().and_then(|times| times.remove(&number));
        }
    }
}
