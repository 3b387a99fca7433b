//! What a thread is waiting for, once it has waited for a while. A hang is explained by these.
//!
//! Like all definitions these types are the file format, and never change.

use serde::{Deserialize, Serialize};

/// What the system call in which a thread is blocked waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    Other,
    /// A signal or a debugger has stopped it.
    Stopped,
    /// `holder` is the id of a thread, if the word is part of one of glibc's locks or is a thread's end. Only the stack
    /// tells whether it is. Another process may end a wait that `is_shared`.
    Futex {
        address: u64,
        holder: Option<u32>,
        has_timeout: bool,
        is_shared: bool,
    },
    /// A poll with no timeout. All its descriptors are event counters or pipes within the job, but for one socket at
    /// most, whose inode this is.
    InnerPoll {
        socket: Option<u64>,
    },
    /// A pid, or none for any child.
    Child(Option<u32>),
    /// `peer` is the pid of a process of the job that has the other end open.
    Pipe {
        is_writing: bool,
        peer: Option<u32>,
    },
}

/// In the route of a receive that is still pending: any peer, or any tag.
pub const ANY_PEER: u32 = u32::MAX;
pub const ANY_TAG: i32 = -1;
