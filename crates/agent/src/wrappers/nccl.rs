//! NCCL, and RCCL, which has the same functions. A call only queues work, so its span is the host's part, and
//! its kernels are charged to it or to the `ncclGroupEnd` that launches them.

use super::arguments::Arguments;
use super::hash;
use super::loaded::Scope as LibraryScope;
use super::provider::{Provided, Provider};
use super::span::{Label, Span, recording};
use core::ffi::c_int;
use taut_wire::Features;
use taut_wire::record::{NewCommunicator, Transfer};
use taut_wire::wrapped::{ANY, CommunicatorKind, Source, TransferMode, TransferStep};

/// A unique id is 128 bytes, passed by value.
const ID_WORDS: usize = 16;
const SYSTEM_ERROR: usize = 2;
const IN_PROGRESS: c_int = 7;
/// By `ncclDataType_t`.
const TYPE_BYTES: [u8; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

/// The numbers are the places of arguments.
#[derive(Clone, Copy)]
enum Role {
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
}

struct Library;

impl Provided for Library {
    const MARK: &'static core::ffi::CStr = c"ncclGetVersion";
    const PREFIXES: &'static [&'static [u8]] = &[b"nccl"];
    fn of(_: LibraryScope) -> Self {
        Self
    }
}

static LIBRARIES: Provider<Library> = Provider::new();

struct Function {
    label: Label,
    role: Role,
}

macro_rules! functions {
    ($($name:literal => $role:expr;)*) => {$(
        const _: () = {
            static FUNCTION: Function =
                Function { label: Label::new(Source::Nccl, symbol!($name)), role: $role };
            // SAFETY: the table gives each function its role.
            wrapper!(wrapped as $name, 16, |arguments| unsafe { FUNCTION.call(arguments) });
        };
    )*};
}

const fn moves(step: TransferStep, count: u8, peer: Option<u8>, communicator: u8) -> Role {
    Role::Moves { step, count, peer, communicator }
}

functions! {
    "ncclCommInitRank" => Role::InitRank;
    "ncclCommInitRankConfig" => Role::InitRank;
    "ncclCommInitRankScalable" => Role::InitScalable;
    "ncclCommInitAll" => Role::InitAll;
    "ncclCommSplit" => Role::Split;
    "ncclCommDestroy" => Role::Plain;
    "ncclGroupEnd" => Role::Plain;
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

impl Function {
    /// # Safety
    /// The arguments are those of a call to it.
    #[inline(never)]
    unsafe fn call(&self, arguments: &Arguments<ID_WORDS>) -> usize {
        let Some(real) = LIBRARIES.used_by(arguments.caller()).and_then(|library| library.named(&self.label))
        else {
            return SYSTEM_ERROR;
        };
        // NCCL calls some of its own functions through these.
        let thread =
            recording(Features::of(Source::Nccl)).filter(|thread| !thread.wrapped.is_in_nccl.replace(true));
        let span = thread.map(|thread| self.label.begin(thread));
        // SAFETY: the caller's promise.
        let result = unsafe { arguments.pass_to(real) };
        if let Some((thread, span)) = thread.zip(span) {
            if matches!(result as c_int, 0 | IN_PROGRESS) {
                // SAFETY: NCCL has accepted the arguments.
                unsafe { self.describe(arguments, result as c_int == 0, span) };
            }
            span.end();
            thread.wrapped.is_in_nccl.set(false);
        }
        result
    }

    /// # Safety
    /// The arguments are valid ones for it.
    unsafe fn describe(&self, arguments: &Arguments<ID_WORDS>, is_done: bool, span: Span) {
        let joined = |handle, key, rank: c_int, size: c_int| NewCommunicator {
            handle,
            key,
            rank: rank as u32,
            size: size as u32,
            scope: CommunicatorKind::Nccl,
            ticks: crate::arena::ticks(),
            ..NewCommunicator::default()
        };
        let key_of = |id: [usize; ID_WORDS]| hash(1, id.map(|word| word as u64));
        // SAFETY: the caller's promise, and the signatures in `nccl.h`.
        unsafe {
            match self.role {
                Role::Plain => {}
                Role::Moves { step, count, peer, communicator } => {
                    let item_bytes = TYPE_BYTES.get(arguments.int(count + 1) as usize).copied().unwrap_or(0);
                    span.tell(&Transfer {
                        step,
                        mode: TransferMode::Immediate,
                        communicator: arguments.word(communicator) as u64,
                        request: 0,
                        peer: peer.map_or(ANY, |peer| arguments.int(peer)),
                        tag: ANY,
                        bytes: (arguments.word(count) as u64).wrapping_mul(item_bytes.into()),
                    });
                }
                Role::InitRank => {
                    let key = key_of(arguments.stacked.0);
                    span.tell(&joined(arguments.item(0, 0), key, arguments.int(2), arguments.int(1)));
                }
                Role::InitScalable => {
                    let key = key_of(arguments.item(4, 0));
                    span.tell(&joined(arguments.item(0, 0), key, arguments.int(2), arguments.int(1)));
                }
                Role::InitAll => {
                    let (key, size) = (crate::system::monotonic_ns(), arguments.int(1));
                    (0..size).for_each(|rank| {
                        span.tell(&joined(arguments.item(0, rank as usize), key, rank, size))
                    });
                }
                Role::Split => {
                    static RANK: Label = Label::new(Source::Nccl, c"ncclCommUserRank");
                    static SIZE: Label = Label::new(Source::Nccl, c"ncclCommCount");
                    // It is null in a group, and for a rank that takes no part.
                    let handle = if is_done { arguments.item(3, 0) } else { 0 };
                    let (rank, size) =
                        (ask(&RANK, arguments.caller(), handle), ask(&SIZE, arguments.caller(), handle));
                    let members = joined(handle, arguments.int(1) as u64, rank, size);
                    span.tell(&NewCommunicator { parent: arguments.word(0) as u64, ..members });
                }
            }
        }
    }
}

/// # Safety
/// `communicator` is null or ready, and the function gives a number of it.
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
