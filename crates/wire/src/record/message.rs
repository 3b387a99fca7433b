//! The records that take several words: a header, fixed 64-bit fields, and text that is padded to a whole word.

use crate::Ticks;
use crate::arch::RegisterValues;
use crate::field::Field;
use crate::wrapped::{
    CommunicatorKind, ObjectKind, ParallelStep, Source, SyncOperation, TransferMode, TransferStep,
};

pub(super) const MESSAGE_TAG: u64 = 15;

pub mod pause_request {
    pub const RESUME: u8 = 0;
    pub const PAUSE: u8 = 1;
    /// Into and out of a region that [`crate::control::Control::chosen_regions`] names.
    pub const ENTER: u8 = 2;
    pub const LEAVE: u8 = 3;
}

/// Places in [`Measures`].
pub mod measure {
    pub const CPU_NS: usize = 0;
    pub const PEAK_BYTES: usize = 1;
    pub const FAULTS: usize = 2;
    pub const READ_BYTES: usize = 3;
    pub const WRITTEN_BYTES: usize = 4;
    pub const COUNTERS: usize = 5;
    pub const COUNT: usize = COUNTERS + crate::control::SPAN_COUNTERS;
    /// The value of one that was not asked for, or could not be read.
    pub const ABSENT: u64 = u64::MAX;
}

/// The kinds of [`Allocated`] and [`Freed`].
pub mod allocation {
    pub const MANAGED: u8 = 0;
    /// A free of this kind may also be of managed memory.
    pub const DEVICE: u8 = 1;
    pub const HEAP: u8 = 2;
    /// Anonymous memory from `mmap`. A free of this kind is of any mapping.
    pub const MAPPING: u8 = 3;
    /// Address space that an allocator hands out bit by bit.
    pub const RESERVATION: u8 = 4;
    /// The result of `mremap`, which is of the same kind as the mapping that it replaces.
    pub const REMAPPING: u8 = 5;
    /// A free of all that is on the device with the number in its address.
    pub const WHOLE_DEVICE: u8 = 6;
}

/// What a call to a GPU driver leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CallKind {
    Other = 0,
    /// Unless it fails or is captured into a graph, a kernel follows.
    Launch = 1,
    /// A launch whose kernel gets its times from a [`GpuCounted`].
    Counted = 2,
}

/// The fixed part of a message.
pub trait Fields: Sized {
    const KIND: u8;
    const WORDS: usize;
    fn write(&self, put: &mut impl FnMut(u64));
    fn read(next: &mut impl FnMut() -> u64) -> Self;
}

macro_rules! messages {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name { $($(#[$note])* pub $field: $type),* }

            impl Fields for $name {
                const KIND: u8 = $kind;
                const WORDS: usize = 0 $(+ <$type as Field>::WORDS)*;
                #[inline(always)]
                fn write(&self, put: &mut impl FnMut(u64)) {
                    $(Field::write(&self.$field, put);)*
                }
                #[inline(always)]
                fn read(next: &mut impl FnMut() -> u64) -> Self {
                    Self { $($field: Field::read(next)),* }
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message { $($name($name)),* }

        pub(super) fn read_message(kind: u8, bytes: &[u8]) -> Option<(Message, &[u8])> {
            match kind {
                $($kind => read_fields(bytes).map(|(fields, rest)| (Message::$name(fields), rest)),)*
                _ => None,
            }
        }
    };
}

// `time` is CLOCK_MONOTONIC in nanoseconds.
messages! {
    /// This thread writes the ring from here on.
    1 Owner { pid: u32, tid: u32, time: u64, is_helper: u8 }
    /// From here on, `slot` stands for the text.
    2 Name { slot: u8 }
    /// A range that need not nest and that any thread may stop. Text: its name.
    3 RangeStart { id: u64, ticks: Ticks }
    4 RangeStop { id: u64, ticks: Ticks }
    /// Text: the name that the program gave the writing thread.
    5 ThreadName { tid: u32 }
    /// Text: something that the user should know.
    6 Warning { ticks: Ticks }
    /// The thread's running totals, for the start or end of a span that follows. See [`measure`].
    7 Measures { values: [u64; measure::COUNT] }

    /// The agent has loaded. Text: the command line, each argument ended by a zero.
    10 Attach { parent: u32, rank_plus_one: u32, time: u64 }
    11 Forked { parent: u32, time: u64 }
    12 ThreadStart { tid: u32, time: u64 }
    /// Text: the thread's name. Its timer ran for `timed_ns` of its CPU time.
    13 ThreadEnd { tid: u32, time: u64, cpu_ns: u64, timed_ns: u64 }
    /// Text: the stack, from the stack pointer up. Registers are in DWARF order. The weight is in nanoseconds, or in
    /// counts of one of [`crate::control::Control::sampled_events`].
    14 Sample { tid: u32, time: u64, event_plus_one: u8, weight: u64, in_system_call: u8, registers: RegisterValues }
    /// Text: the next piece of `/proc/self/maps`, as it was at `time`.
    15 Maps { time: u64, is_last: u8 }
    /// A return to `thunk` stands for one to `address`.
    16 ReturnSite { time: u64, thunk: u64, address: u64 }
    /// The row of stubs for the plan of an order, and the bias of the binary.
    17 Stubs { time: u64, order: u32, start: u64, bias: u64 }
    /// The program has done something to its recording: one of [`pause_request`].
    18 PauseRequest { time: u64, ticks: Ticks, kind: u8 }
    /// A library has generated a kernel. Text: its name.
    19 GeneratedCode { time: u64, start: u64, bytes: u64 }

    /// Text: the device's name, if it is known. With 0 for its first word, the UUID is the id that AMD's driver gives.
    20 GpuDevice { device: u32, uuid: [u64; 2], memory_bytes: u64 }
    /// Text: the kernel's symbol.
    21 GpuKernel { work: GpuWork, grid: [u32; 3], block: [u32; 3], registers: u32, shared_bytes: u32 }
    /// A copy or a fill. Text: its name.
    22 GpuCopy { work: GpuWork, bytes: u64 }
    /// Text: the kind of memory.
    23 GpuAllocation { time: u64, device: u32, correlation: u32, address: u64, bytes: u64, is_free: u8 }
    /// Ties a call to the stream and event that it recorded or waited for. Text: which of those it did.
    24 GpuDependency { correlation: u32, context: u32, stream: u32, event: u64 }
    /// The launch with this id put no work on a device: it failed, or was captured into a graph.
    25 GpuNoWork { correlation: u32 }
    /// The vendor's library dropped this many records.
    26 GpuDropped { count: u64 }
    /// Where and when a device did something. Part of other messages.
    27 GpuWork { start: u64, end: u64, device: u32, context: u32, stream: u32, correlation: u32, graph: u32, graph_node: u64 }
    /// The call with this id has queued a kernel.
    28 GpuQueued { correlation: u32 }
    /// A graph has a new node: a copy of `original`, or if that is 0, one that the thread has just made.
    29 GpuGraphNode { node: u64, original: u64 }

    /// Python is running. `state` is that of its oldest thread.
    /// `tasks` is the address of the agent's list of [`crate::python::TASK_SLOTS`] coroutines.
    30 PythonRoot { time: u64, minor: u8, is_free_threaded: u8, code_type: u64, state: u64, coroutine_type: u64, tasks: u64 }
    /// From here on, `slot` stands for the code whose texts follow.
    31 PythonCode { slot: u32, minor: u8, first_line: u32 }
    /// Text: the next piece, as [`crate::python::Interpreter::texts`] gives it.
    32 PythonText { slot: u32, part: u8, width: u8 }
    /// From here on, `slot` stands for an operator, or if `model` is not 0, for a layer. Text: the operator's name, or the
    /// layer's path, its type and its model's type, each ended by a zero. Models of the same form have the same number.
    33 TorchName { slot: u32, model: u64 }
    /// Text: the words of the [`crate::pytorch::Input`]s of the operator that follows.
    34 TorchInputs { count: u32 }
    /// PyTorch's allocator has handed out a block, or with `bytes` at 0 has taken it back. A failure has the address 0.
    35 TorchTensor { ticks: Ticks, device: u32, address: u64, bytes: u64, reserved: u64, is_at_exit: u8 }

    /// The thread is about to tell of a block of GPU memory, on its process ring.
    36 GpuRequest { time: u64, address: u64 }

    /// From here on, `id` stands for the text.
    40 CallName { id: u32, source: Source }
    /// Text: what the call that follows, which has this id, works on.
    41 CallSubject { id: u32 }
    /// Like an attribute, it comes just before its call's end. The first two numbers are the library's handles.
    42 Transfer { step: TransferStep, mode: TransferMode, communicator: u64, request: u64, peer: i32, tag: i32, bytes: u64 }
    /// From here on, `handle` stands for a new communicator. With a parent, the key is unique only within that.
    43 NewCommunicator { scope: CommunicatorKind, handle: u64, key: u64, parent: u64, rank: u32, size: u32, side: u8, ticks: Ticks }
    44 ParallelRegion { step: ParallelStep, team: u64, place: u64, ticks: Ticks }
    /// A call that waited for another thread, or that may have let another thread go on.
    45 SyncCall { operation: SyncOperation, kind: ObjectKind, number: u64, amount: u64, start: Ticks, end: Ticks }

    /// Text: a counter's name and its unit, each ended by a zero, and then some instances' values as floats.
    50 GpuValues { reading: u64 }
    /// The values of `reading` are all there, and are those of a kernel. Text: its symbol.
    51 GpuCounted { reading: u64, correlation: u32, device: u32, passes: u32, start: u64, end: u64 }
    /// The same for a stretch of time.
    52 GpuSampled { reading: u64, device: u32, start: u64, end: u64 }
    53 PagingWatched { time: u64 }
    /// With CUPTI's own numbers.
    54 CudaPaging { kind: u32, flags: u32, source: u32, destination: u32, start: u64, end: u64, address: u64, value: u64 }
    /// Text: the next piece of a device's stream of events.
    55 KfdLines { time: u64, device: u32, was_full: u8 }
    /// Text: the stack, as in a [`Sample`].
    56 Allocated { tid: u32, time: u64, block: Block, registers: RegisterValues }
    /// With `bytes` at 0, of the whole block at that address. `is_at_exit` is set once Python is shutting down.
    57 Freed { time: u64, kind: u8, address: u64, bytes: u64, is_at_exit: u8 }
    /// Part of [`Allocated`]. A failure has the address 0. A sampled block stands for `weight` bytes.
    58 Block { kind: u8, device: u32, address: u64, bytes: u64, weight: u64, replaces: [u64; 2] }
}

macro_rules! parts_of_messages {
    ($($name:ident),*) => {$(
        impl Field for $name {
            const WORDS: usize = <Self as Fields>::WORDS;
            fn write(&self, put: &mut impl FnMut(u64)) {
                Fields::write(self, put);
            }
            fn read(next: &mut impl FnMut() -> u64) -> Self {
                Fields::read(next)
            }
        }
    )*};
}
parts_of_messages!(GpuWork, Block);

/// Stands for no stream in [`GpuDependency`], where 0 is no event.
pub const NO_STREAM: u32 = u32::MAX;
/// In [`GpuDependency`], the stream is of some other context than the calling thread's.
pub const OTHER_CONTEXT: u32 = u32::MAX;

pub const fn message_words<F: Fields>(text_bytes: usize) -> u64 {
    (1 + F::WORDS + text_bytes.div_ceil(8)) as u64
}

/// Passes the [`message_words`] words of a message to `put`.
#[inline(always)]
pub fn write_message<F: Fields>(fields: &F, text: &[u8], mut put: impl FnMut(u64)) {
    put(MESSAGE_TAG | u64::from(F::KIND) << 8 | (text.len() as u64) << 32);
    fields.write(&mut put);
    let (whole, rest) = text.as_chunks::<8>();
    whole.iter().for_each(|chunk| put(u64::from_le_bytes(*chunk)));
    if !rest.is_empty() {
        put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

/// The fields and what follows them, if `words` start with a message of that kind that has no text.
#[inline(always)]
pub fn split_message<F: Fields>(words: &[[u8; 8]]) -> Option<(F, &[[u8; 8]])> {
    let ([header, fields @ ..], rest) = words.split_at_checked(1 + F::WORDS)? else { return None };
    let mut fields = fields.iter().map(|word| u64::from_le_bytes(*word));
    (u64::from_le_bytes(*header) == MESSAGE_TAG | u64::from(F::KIND) << 8)
        .then(|| (F::read(&mut || fields.next().unwrap_or(0)), rest))
}

fn read_fields<F: Fields>(bytes: &[u8]) -> Option<(F, &[u8])> {
    let (fields, rest) = bytes.split_at_checked(F::WORDS * 8)?;
    let mut words = fields.as_chunks::<8>().0.iter();
    Some((F::read(&mut || words.next().map_or(0, |word| u64::from_le_bytes(*word))), rest))
}
