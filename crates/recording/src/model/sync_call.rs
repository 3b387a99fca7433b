//! The calls in which a thread waited for another thread, or let another thread go on. Only a replay reads them.

use super::ids::TrackId;
use serde::{Deserialize, Serialize};

/// A writer gives the times in ticks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SyncCall {
    pub track: TrackId,
    pub operation: SyncOperation,
    pub object: SyncObject,
    /// Bytes, nanoseconds or calls, by the operation.
    pub amount: u64,
    pub start: u64,
    pub end: u64,
}

/// The order is part of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncOperation {
    /// A wait for a condition, a semaphore or a futex, which was woken.
    Wait,
    /// A wait for a lock, which ended with the lock held.
    Lock,
    /// A signal, a post or a wake-up, while a thread may have been waiting. The amount is 1 if it releases what
    /// the thread's latest `Wait`, `Lock` or `Take` of that object got.
    Wake,
    /// As `Wake`, by a thread that held the object.
    Unlock,
    /// The thread took a lock that was free. Only some of these calls are recorded.
    Take,
    /// A sleep, or any wait that timed out. The amount is how many nanoseconds it asked for.
    Timeout,
    /// A wait for several descriptors, or for a signal, which did not time out.
    Poll,
    Read,
    Write,
    Accept,
    /// A wait for a child returned that child.
    Reap,
    /// The thread made calls too quickly. The amount is how many were left out between the two times.
    Thinned,
}

impl SyncOperation {
    pub const ALL: [Self; 12] = {
        use SyncOperation::*;
        [Wait, Lock, Wake, Unlock, Take, Timeout, Poll, Read, Write, Accept, Reap, Thinned]
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SyncObject {
    pub kind: ObjectKind,
    pub number: u64,
}

/// What an object's number is. The order is part of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKind {
    /// For a sleep.
    None,
    /// An address in the caller's process.
    Address,
    /// The inode, which both ends share.
    Pipe,
    /// The inode of the caller's own end. [`SocketEnd`] pairs the ends.
    LocalSocket,
    /// A hash of both network addresses. The two ends differ in the lowest bit.
    Connection,
    /// The descriptor of an `eventfd`, or of anything else with no inode of its own.
    EventCounter,
    /// The inode of a listening socket, or 0 for the descriptors of a poll.
    Descriptor,
    /// A pid, as the caller knows it.
    Process,
}

impl ObjectKind {
    pub const ALL: [Self; 8] = {
        use ObjectKind::*;
        [None, Address, Pipe, LocalSocket, Connection, EventCounter, Descriptor, Process]
    };
}

/// One end of a connection between local sockets. Clients and servers of one address pair up in order of time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SocketEnd {
    pub inode: u64,
    /// A hash of the listener's path, or for a `socketpair` the inode of its first end.
    pub address: u64,
    pub is_server: bool,
    /// In the agent's ticks, which all parts of a host share. Only their order is used.
    pub ticks: u64,
}
