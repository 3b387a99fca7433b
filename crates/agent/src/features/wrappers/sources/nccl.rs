//! NCCL, and RCCL, which has the same functions. A call only queues work, so its span is the host's part, and
//! its kernels are charged to the call or to the `ncclGroupEnd` that launches them.

use crate::features::wrappers::arguments::Arguments;
use crate::features::wrappers::hash;
use crate::features::wrappers::library_copies::{LibraryCopies, WrappedLibrary};
use crate::features::wrappers::source::{LibrarySymbols, WrappedSource};
use crate::features::wrappers::span::{Label, Span, recording};
use crate::ring::arena;
use crate::sys;
use crate::sys::loader::Scope;
use crate::thread::{self, FeatureState, Place};
use core::cell::Cell;
use core::ffi::c_int;
use taut_wire::Features;
use taut_wire::record::{NewCommunicator, Transfer};
use taut_wire::wrapped::{ANY, CommunicatorKind, Source, TransferMode, TransferStep};

pub const SOURCE: WrappedSource = WrappedSource {
    library: Some(LibrarySymbols { mark: c"ncclAllReduce", prefixes: &[b"nccl"] }),
    on_thread_exit: |thread| thread.feature::<IsInCall>().0.set(false),
    ..WrappedSource::DEFAULT
};

/// A unique id is 128 bytes, passed by value.
const ID_WORDS: usize = 16;
const SYSTEM_ERROR: usize = 2;
const IN_PROGRESS: c_int = 7;
/// The size of an item, indexed by `ncclDataType_t`.
const TYPE_BYTES: [u8; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

/// The numbers are the places of arguments.
#[derive(Clone, Copy)]
enum NcclRole {
    Plain,
    /// The type follows the count.
    Moves {
        step: TransferStep,
        count: u8,
        peer: Option<u8>,
        communicator: u8,
    },
    InitRank,
    InitScalable,
    InitAll,
    Split,
    Shrink,
    Grow,
}

/// Whether this thread is inside a wrapped call.
struct IsInCall(Cell<bool>);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for IsInCall {
    const PLACE: Place = Place::of_source(Source::Nccl);
}

pub fn is_in_nccl_call() -> bool {
    thread::existing().is_some_and(|thread| thread.feature::<IsInCall>().0.get())
}

struct NcclLibrary;

impl WrappedLibrary for NcclLibrary {
    const MARK: &'static core::ffi::CStr = c"ncclGetVersion";
    const PREFIXES: &'static [&'static [u8]] = &[b"nccl"];
    fn of(_: Scope) -> Self {
        Self
    }
}

static LIBRARIES: LibraryCopies<NcclLibrary> = LibraryCopies::new();

struct NcclFunction {
    label: Label,
    role: NcclRole,
}

macro_rules! functions {
    ($($name:literal => $role:expr;)*) => {$(
        const _: () = {
            static FUNCTION: NcclFunction =
                NcclFunction { label: Label::new(Source::Nccl, symbol!($name)), role: $role };
            // SAFETY: the table gives each function its role.
            wrapper!(wrapped as $name, 16, |arguments| unsafe { FUNCTION.call(arguments) });
        };
    )*};
}

const fn moves(step: TransferStep, count: u8, peer: Option<u8>, communicator: u8) -> NcclRole {
    NcclRole::Moves { step, count, peer, communicator }
}

functions! {
    "ncclCommInitRank" => NcclRole::InitRank;
    "ncclCommInitRankConfig" => NcclRole::InitRank;
    "ncclCommInitRankScalable" => NcclRole::InitScalable;
    "ncclCommInitAll" => NcclRole::InitAll;
    "ncclCommSplit" => NcclRole::Split;
    "ncclCommShrink" => NcclRole::Shrink;
    "ncclCommGrow" => NcclRole::Grow;
    "ncclCommDestroy" => NcclRole::Plain;
    "ncclGroupEnd" => NcclRole::Plain;
    "ncclSend" => moves(TransferStep::Send, 1, Some(3), 4);
    "ncclRecv" => moves(TransferStep::Receive, 1, Some(3), 4);
    "ncclAllReduce" => moves(TransferStep::Some, 2, None, 5);
    "ncclReduceScatter" => moves(TransferStep::Some, 2, None, 5);
    "ncclAllGather" => moves(TransferStep::Some, 2, None, 4);
    "ncclAlltoAll" => moves(TransferStep::Some, 2, None, 4);
    "ncclAllToAll" => moves(TransferStep::Some, 2, None, 4);
    "ncclReduce" => moves(TransferStep::Some, 2, Some(5), 6);
    "ncclBroadcast" => moves(TransferStep::Some, 2, Some(4), 5);
    "ncclBcast" => moves(TransferStep::Some, 1, Some(3), 4);
    "ncclGather" => moves(TransferStep::Some, 2, Some(4), 5);
    "ncclScatter" => moves(TransferStep::Some, 2, Some(4), 5);
}

impl NcclFunction {
    /// # Safety
    /// The arguments are those of a call to this function.
    #[inline(never)]
    unsafe fn call(&self, arguments: &Arguments<ID_WORDS>) -> usize {
        let Some(real) = LIBRARIES.used_by(arguments.caller()).and_then(|library| library.named(&self.label))
        else {
            return SYSTEM_ERROR;
        };
        // NCCL calls some of its own functions through these wrappers.
        let thread = recording(Features::of(Source::Nccl))
            .filter(|thread| !thread.feature::<IsInCall>().0.replace(true));
        let span = thread.map(|thread| self.label.begin(thread));
        // SAFETY: the caller's promise.
        let result = unsafe { arguments.pass_to(real) };
        if let Some((thread, span)) = thread.zip(span) {
            if matches!(result as c_int, 0 | IN_PROGRESS) {
                // SAFETY: NCCL has accepted the arguments.
                unsafe { self.describe(arguments, result as c_int == 0, span) };
            }
            span.end();
            thread.feature::<IsInCall>().0.set(false);
        }
        result
    }

    /// # Safety
    /// The arguments are valid for this function.
    unsafe fn describe(&self, arguments: &Arguments<ID_WORDS>, is_done: bool, span: Span) {
        let joined = |handle, key, rank: c_int, size: c_int| NewCommunicator {
            handle,
            key,
            rank: rank as u32,
            size: size as u32,
            scope: CommunicatorKind::Nccl,
            ticks: arena::ticks(),
            ..NewCommunicator::default()
        };
        let key_of = |id: [usize; ID_WORDS]| hash(1, id.map(|word| word as u64));
        // SAFETY: the caller's promise, and the signatures in `nccl.h`.
        unsafe {
            match self.role {
                NcclRole::Plain => {}
                NcclRole::Moves { step, count, peer, communicator } => {
                    let item_bytes = TYPE_BYTES.get(arguments.int(count + 1) as usize).copied().unwrap_or(0);
                    span.send(&Transfer {
                        step,
                        mode: TransferMode::Immediate,
                        communicator: arguments.word(communicator) as u64,
                        request: 0,
                        peer: peer.map_or(ANY, |peer| arguments.int(peer)),
                        tag: ANY,
                        bytes: (arguments.word(count) as u64).wrapping_mul(item_bytes.into()),
                    });
                }
                NcclRole::InitRank => {
                    let key = key_of(arguments.stacked.0);
                    span.send(&joined(arguments.item(0, 0), key, arguments.int(2), arguments.int(1)));
                }
                NcclRole::InitScalable => {
                    let key = key_of(arguments.item(4, 0));
                    span.send(&joined(arguments.item(0, 0), key, arguments.int(2), arguments.int(1)));
                }
                NcclRole::InitAll => {
                    let (key, size) = (sys::monotonic_ns(), arguments.int(1));
                    (0..size).for_each(|rank| {
                        span.send(&joined(arguments.item(0, rank as usize), key, rank, size))
                    });
                }
                NcclRole::Split | NcclRole::Shrink | NcclRole::Grow => {
                    static RANK: Label = Label::new(Source::Nccl, c"ncclCommUserRank");
                    static SIZE: Label = Label::new(Source::Nccl, c"ncclCommCount");
                    let (place, parent, key) = match self.role {
                        NcclRole::Split => (3, arguments.word(0), arguments.int(1) as u64),
                        NcclRole::Shrink => (3, arguments.word(0), 0),
                        // Old ranks may not know the id, and new ranks have no parent. All know the size.
                        _ => (4, 0, hash(2, [arguments.int(1) as u64])),
                    };
                    // The new communicator is null inside a group call, and for a rank that takes no part.
                    let handle = if is_done { arguments.item(place, 0) } else { 0 };
                    let (rank, size) =
                        (ask(&RANK, arguments.caller(), handle), ask(&SIZE, arguments.caller(), handle));
                    span.send(&NewCommunicator { parent: parent as u64, ..joined(handle, key, rank, size) });
                }
            }
        }
    }
}

/// # Safety
/// `communicator` is null or ready, and the function returns an integer property of a communicator.
unsafe fn ask(label: &Label, caller: usize, communicator: u64) -> c_int {
    let mut answer = 0;
    if let Some(function) =
        LIBRARIES.used_by(caller).and_then(|library| library.named(label)).filter(|_| communicator != 0)
    {
        // SAFETY: the caller's promise.
        unsafe {
            core::mem::transmute::<usize, extern "C" fn(u64, *mut c_int) -> c_int>(function)(
                communicator,
                &mut answer,
            )
        };
    }
    answer
}
