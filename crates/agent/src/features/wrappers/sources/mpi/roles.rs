//! What an MPI function does, and where its arguments are. The numbers are the places of arguments, from 0.

use self::MpiRole::{Exchange, Probe, Receive};
use taut_wire::wrapped::TransferMode::{self, Blocking};
use taut_wire::wrapped::TransferStep;

/// Which of its requests a call completes.
#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    One,
    Any,
    Some,
    All,
}

#[derive(Clone, Copy)]
pub enum MpiRole {
    Plain,
    Init,
    Abort,
    Finalize,
    Creates {
        made: u8,
        origin: Origin,
    },
    Send(TransferMode),
    Receive(TransferMode),
    Exchange {
        mode: TransferMode,
        communicator: u8,
    },
    Probe {
        step: TransferStep,
        flag: Option<u8>,
        status: u8,
    },
    Complete {
        which: Which,
        is_test: bool,
    },
    Start,
    StartAll,
    Free,
    /// A root comes just before the communicator.
    Collective {
        step: TransferStep,
        mode: TransferMode,
        communicator: u8,
        is_rooted: bool,
        amount: &'static Amount,
    },
    /// Moves data to or from a file or a window. The type follows the count.
    Moves {
        count: u8,
        target: Option<u8>,
    },
}

/// What a new communicator has to do with the call's first argument.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// All members of the first argument make the new communicator together.
    Parent,
    /// The new communicator has the same members, and is not usable until a request completes.
    StartedCopy,
    /// All members of the first argument make the new communicator together with another group.
    Bridge,
    /// Only the members of the new communicator make it.
    Group,
}

/// This rank's part in a collective. Where one count is given, its type follows it.
pub enum Amount {
    Nothing,
    Items(u8),
    ForEach(u8),
    Own {
        counts: u8,
        datatype: u8,
    },
    Summed {
        counts: u8,
        datatype: u8,
    },
    Mixed {
        counts: u8,
        datatypes: u8,
    },
    /// The count follows the buffer, and means nothing if the buffer is `MPI_IN_PLACE`.
    Buffer {
        buffer: u8,
        in_place: &'static Amount,
    },
}

impl MpiRole {
    /// The place of the communicator, in a call that receives one message before it returns.
    pub fn receiving_communicator(&self) -> Option<u8> {
        match *self {
            Receive(Blocking) => Some(5),
            Exchange { mode: Blocking, communicator } => Some(communicator),
            Probe { step: TransferStep::Receive, .. } => Some(2),
            _ => None,
        }
    }

    /// The place of the status, in a call that receives or finds one message before it returns.
    #[inline(always)]
    pub fn status(&self) -> Option<u8> {
        match *self {
            Receive(Blocking) => Some(6),
            Exchange { mode: Blocking, communicator } => Some(communicator + 1),
            Probe { status, .. } => Some(status),
            _ => None,
        }
    }
}
