//! What the agent says of a call to a library that it wraps: MPI, OpenMP, threads and the rest.
//!
//! The agent keeps no table of requests or communicators. It passes their handles on, and the collector,
//! which sees all threads of a process in order of time, works out what each stands for.

use crate::field::Field;

macro_rules! word_enums {
    ($($(#[$doc:meta])* $name:ident { $first:ident $(, $(#[$note:meta])* $variant:ident)* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name { #[default] $first $(, $(#[$note])* $variant)* }

        impl $name {
            pub const ALL: &[Self] = &[Self::$first $(, Self::$variant)*];

            /// A number that is out of range, because the program overwrote it, reads as the first variant.
            #[inline]
            pub fn from_number(number: u64) -> Self {
                Self::ALL.get(number as usize).copied().unwrap_or_default()
            }
        }

        impl Field for $name {
            const WORDS: usize = 1;
            fn write(&self, put: &mut impl FnMut(u64)) {
                put(*self as u64);
            }
            fn read(next: &mut impl FnMut() -> u64) -> Self {
                Self::from_number(next())
            }
        }
    )*};
}

word_enums! {
    /// The registry of wrapped sources. Each has a module in the agent and a module in the collector, and gets its bit of
    /// [`crate::Features`] from its place here.
    Source {
        Mpi,
        OpenMp,
        Threads,
        Kokkos,
        Nccl,
        Gloo,
        Locks,
        Files,
        Numa,
        Wakeups,
    }

    /// What a [`crate::record::SyncCall`] did. `taut_recording` describes the operations that it has too.
    SyncOperation {
        Wait,
        Lock,
        Wake,
        Unlock,
        Take,
        Timeout,
        Poll,
        Read,
        Write,
        Accept,
        Reap,
        Thinned,
        /// A timeout at an absolute time. The amount is how many nanoseconds late the call returned.
        Deadline,
        /// The two ends of a connection between local sockets. The amount is the same for both.
        ClientEnd,
        ServerEnd,
    }

    /// What the number of a [`crate::record::SyncCall`] stands for, as in `taut_recording`.
    ObjectKind { None, Address, Pipe, LocalSocket, Connection, EventCounter, Descriptor, Process }

    /// A number that goes with a call. It is written just before the call's end.
    Attribute {
        Bytes,
        Peer,
        /// The address of a lock or a condition.
        Object,
        /// The thread that held the lock, or that signalled the condition.
        Holder,
        Node,
        /// The code that the call is named after. This one is written just before the call's start.
        CodeAddress,
    }

    TransferStep {
        Send,
        Receive,
        /// Waits for a message, and leaves it to be received.
        Peek,
        /// A collective that no member leaves before all have entered.
        All,
        /// A collective in which the others need the root.
        FromRoot,
        /// The root's part in such a one.
        Root,
        /// Any other collective.
        Some,
        /// A request is done. If it was a receive, the peer, tag and bytes are the message's.
        Complete,
        Cancelled,
        /// A persistent request begins another round.
        Start,
        Free,
        /// The call may have received a message that is not told of: one that the communicator, peer and tag match,
        /// or with no communicator, any.
        Failed,
    }

    TransferMode {
        Blocking,
        /// The call does not wait for a partner: it only found that one had come, or queued work on a GPU.
        Immediate,
        /// The request stands for it until it completes.
        Started,
        /// The request stands for it each time that it is started.
        Persistent,
    }

    BlockingKind { Other, Send, Receive, Collective }

    CommunicatorKind { Mpi, MpiWorld, Nccl, Gloo, GlooWorld }

    /// At the barrier that ends a parallel region. A thread leaves that only when it is next needed, so its
    /// wait is taken to end with the region.
    ParallelStep {
        Arrive,
        /// To run a task.
        Depart,
        End,
        /// As `End`, but tasks may have run unseen in the barrier.
        EndWithTasks,
    }
}

/// What a call of MPI waits for, from its arguments alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockingCall {
    pub kind: BlockingKind,
    pub communicator: u64,
    pub peer: i32,
    pub tag: i32,
}

/// For a peer or a tag: a wildcard, or none.
pub const ANY: i32 = -1;
/// The key of an MPI communicator that has a parent stands for at most this many of its members.
pub const HASHED_MEMBERS: u32 = 1024;
/// Above the id of any wrapped call.
pub const CALL_IDS: usize = 512;
