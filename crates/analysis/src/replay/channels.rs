//! Pairing the reads of pipes and sockets with their writes, by counting the bytes.
//!
//! Some bytes are never seen: those that libc's own streams move, those of a process without the agent, and those from
//! before the window. So a count starts afresh whenever a read finds too few bytes, or has to wait for them.

use super::gather::Events;
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Point, TimeKind};
use super::wait_reason::Reason;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_recording::{ObjectKind, SocketEnd, SyncCall, SyncOperation};

/// One direction of a pipe or a connection: its host if it has only one, its kind, and the number of its writing end.
pub type Channel = (Option<u32>, ObjectKind, u64);

/// By host and inode: the inode of a local socket's peer.
pub struct Peers(FxHashMap<(u32, u64), u64>);

impl Peers {
    pub fn of(parts: &[Events]) -> Self {
        let with_host = |events: &Events<'_>| {
            Vec::from_iter(events.catalog.socket_ends.iter().map(|&end| (events.host, end)))
        };
        let (mut ends, mut peers) = (Vec::from_iter(parts.iter().flat_map(with_host)), FxHashMap::default());
        ends.sort_by_key(|&(host, end)| (host, end.address, end.ticks));
        for ends in ends.chunk_by(|a, b| (a.0, a.1.address) == (b.0, b.1.address)) {
            let side = |is_server| {
                ends.iter().filter(move |(_, end): &&(u32, SocketEnd)| end.is_server == is_server)
            };
            // If some clients are not in the recording, the order no longer tells who is whose peer.
            if side(false).count() == side(true).count() {
                for (&(host, client), &(_, server)) in side(false).zip(side(true)) {
                    peers
                        .extend([((host, client.inode), server.inode), ((host, server.inode), client.inode)]);
                }
            }
        }
        Self(peers)
    }

    /// Of a read or a write.
    pub fn channel(&self, call: &SyncCall, host: u32) -> Option<Channel> {
        let (kind, number) = (call.object.kind, call.object.number);
        match (call.operation, kind) {
            (SyncOperation::Read | SyncOperation::Write, ObjectKind::Pipe) => {
                Some((Some(host), kind, number))
            }
            (SyncOperation::Write, ObjectKind::LocalSocket) => Some((Some(host), kind, number)),
            (SyncOperation::Read, ObjectKind::LocalSocket) => {
                Some((Some(host), kind, *self.0.get(&(host, number))?))
            }
            (SyncOperation::Write, ObjectKind::Connection) => Some((None, kind, number)),
            (SyncOperation::Read, ObjectKind::Connection) => Some((None, kind, number ^ 1)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
struct Transfer<'a> {
    call: &'a SyncCall,
    lane: LaneId,
    host: u32,
    place: u32,
    /// When its thread last had calls left out. Those may have read any bytes that were written by then.
    thinned_until: u64,
}

impl Transfer<'_> {
    fn is_write(&self) -> bool {
        self.call.operation == SyncOperation::Write
    }

    /// How far this call must get for the other end to go on at `time`.
    fn cause(&self, of: &Self, time: u64) -> Cause {
        let kind = if self.host == of.host { TimeKind::WaitingForCpu } else { TimeKind::IoAndSleep };
        Cause { kind, ..Cause::recorded(Point { lane: self.lane, time: self.call.end.min(time) }) }
    }
}

/// The pauses of one call. A thread's pauses are in order.
fn pauses_in<'a>(pauses: &'a mut [Pause], transfer: &Transfer) -> impl Iterator<Item = &'a mut Pause> {
    let (first, place, end) =
        (pauses.partition_point(|pause| pause.end <= transfer.call.start), transfer.place, transfer.call.end);
    pauses[first..]
        .iter_mut()
        .take_while(move |pause| pause.start < end)
        .filter(move |pause| pause.call == Some(place))
}

/// Gives each blocked read and write its cause, and adds a pause of no length for each read that found its bytes ready.
pub fn pair(parts: &[Events], peers: &Peers, pauses: &mut [Vec<Pause>], from: u64) {
    let mut channels = FxHashMap::<Channel, Vec<Transfer>>::default();
    for (events, lane) in parts.iter().flat_map(|events| events.lanes().map(move |lane| (events, lane))) {
        let mut thinned_until = 0;
        for (place, call) in (0..).zip(&events.of_lane(lane).sync_calls).filter(|(_, call)| call.amount > 0) {
            thinned_until = if call.operation == SyncOperation::Thinned { call.end } else { thinned_until };
            if let Some(channel) = peers.channel(call, events.host) {
                channels.entry(channel).or_default().push(Transfer {
                    call,
                    lane,
                    host: events.host,
                    place,
                    thinned_until,
                });
            }
        }
    }
    let mut ready = Vec::new();
    for transfers in channels.values_mut() {
        transfers.sort_by_key(
            |transfer| if transfer.is_write() { transfer.call.start } else { transfer.call.end },
        );
        pair_reads(transfers, pauses, &mut ready);
        pair_writes(transfers, pauses);
    }
    for (lane, pause) in
        ready.into_iter().filter(|(_, pause)| pause.cause.is_some_and(|cause| cause.point.time > from))
    {
        pauses[lane as usize].push(pause);
    }
}

fn pair_reads(transfers: &[Transfer], pauses: &mut [Vec<Pause>], ready: &mut Vec<(LaneId, Pause)>) {
    // The writes that are not wholly read, with the bytes that are left of each.
    let (mut unread, mut last_needed) = (VecDeque::<(Transfer, u64)>::new(), None);
    for transfer in transfers {
        let (call, lane) = (transfer.call, transfer.lane);
        if transfer.is_write() {
            unread.push_back((*transfer, call.amount));
            continue;
        }
        let blocked = pauses_in(&mut pauses[lane as usize], transfer).next();
        let read_until = if blocked.is_some() { call.start } else { transfer.thinned_until };
        while unread.pop_front_if(|(write, _)| write.call.end < read_until).is_some() {}
        let (mut wanted, mut source) = (call.amount, None);
        while wanted > 0
            && let Some((write, left)) = unread.front_mut()
        {
            let taken = wanted.min(*left);
            (wanted, *left, source) = (wanted - taken, *left - taken, Some(*write));
            unread.pop_front_if(|(_, left)| *left == 0);
        }
        let Some(write) = source.filter(|write| write.lane != lane) else { continue };
        let is_new =
            last_needed.replace((lane, write.lane, write.place)) != Some((lane, write.lane, write.place));
        match blocked {
            Some(pause) => {
                // A reader that wakes on an idle core may seem to run before the write.
                pause.end = pause.end.max(write.call.start);
                pause.cause = Some(write.cause(transfer, pause.end));
            }
            None if is_new || write.call.end > call.start => {
                let pause = Pause::new((call.end, call.end), Reason::Stream, Some(transfer.place));
                ready.push((lane, Pause { cause: Some(write.cause(transfer, call.end)), ..pause }));
            }
            None => {}
        }
    }
}

/// A write that blocked waited for the read that made room.
fn pair_writes(transfers: &[Transfer], pauses: &mut [Vec<Pause>]) {
    let reads = Vec::from_iter(transfers.iter().filter(|transfer| !transfer.is_write()));
    for write in transfers.iter().filter(|transfer| transfer.is_write()) {
        for pause in pauses_in(&mut pauses[write.lane as usize], write) {
            let next = reads.partition_point(|read| read.call.end <= pause.end);
            let near = reads[next.saturating_sub(1)..].iter().take(2).rev();
            let read = { near }.find(|read| {
                read.call.start < pause.end && read.call.end > pause.start && read.lane != write.lane
            });
            pause.cause = read.map(|read| read.cause(write, pause.end));
        }
    }
}
