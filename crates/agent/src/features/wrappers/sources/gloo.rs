//! The collectives of `torch.distributed` over Gloo. The caller queues a piece of work, and a worker thread runs it.
//! These two steps are recorded as the start and the completion of a nonblocking collective.

use crate::features::pytorch::{self, Layout};
use crate::features::wrappers::arguments::Arguments;
use crate::features::wrappers::hash;
use crate::features::wrappers::source::{LibrarySymbols, WrappedSource};
use crate::features::wrappers::span::{Label, Span, recording};
use crate::ring::arena;
use crate::sys;
use crate::sys::loader::{Real, next_definition};
use crate::thread::{CurrentThread, FeatureState, Place};
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::hash::name_key;
use taut_wire::record::{NewCommunicator, Transfer};
use taut_wire::wrapped::{ANY, CommunicatorKind, Source, TransferMode, TransferStep};

pub const SOURCE: WrappedSource = WrappedSource {
    library: Some(LibrarySymbols {
        mark: c"_ZN4c10d16ProcessGroupGloo9AsyncWork14finishWorkGlooEv",
        prefixes: &[b"_ZN4c10d16ProcessGroupGloo7enqueue", b"_ZN4c10d16ProcessGroupGloo9AsyncWork"],
    }),
    on_thread_exit: |thread| thread.feature::<Running>().0.set(0),
    ..WrappedSource::DEFAULT
};

/// These methods take nothing on the stack.
const UNUSED_WORDS: usize = 4;

/// The address of the work that this thread has a span open for, or 0.
struct Running(Cell<usize>);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for Running {
    const PLACE: Place = Place::of_source(Source::Gloo);
}

struct Collective {
    /// Its values of `c10d::OpType`.
    types: &'static [u8],
    step: TransferStep,
    queued: Label,
    run: Label,
}

macro_rules! collective {
    ($name:literal, $types:expr, $step:ident) => {
        Collective {
            types: &$types,
            step: TransferStep::$step,
            queued: Label::new(Source::Gloo, symbol!("gloo:", $name, " (queued)")),
            run: Label::new(Source::Gloo, symbol!("gloo:", $name)),
        }
    };
}

static COLLECTIVES: [Collective; 9] = [
    collective!("broadcast", [0], Some),
    collective!("all_reduce", [1, 2, 18], All),
    collective!("reduce", [3], Some),
    collective!("all_gather", [4, 5, 6], All),
    collective!("gather", [7], Some),
    collective!("scatter", [8], Some),
    collective!("reduce_scatter", [9, 16], All),
    collective!("all_to_all", [10, 11], Some),
    collective!("barrier", [15], All),
];
static OTHER: Collective = collective!("collective", [], Some);

/// # Safety
/// `work` is the address of a `c10d::Work`.
unsafe fn collective_of(work: usize) -> &'static Collective {
    static TYPE_OF: Real = Real::unknown();
    let type_of = TYPE_OF.get_or(|| next_definition(c"_ZNK4c10d4Work14retrieveOpTypeEv"));
    // SAFETY: the caller's promise, and this is the method's signature.
    let own = type_of
        .map(|type_of| unsafe { core::mem::transmute::<usize, extern "C" fn(usize) -> u8>(type_of)(work) });
    COLLECTIVES.iter().find(|known| own.is_some_and(|own| known.types.contains(&own))).unwrap_or(&OTHER)
}

fn active() -> Option<(CurrentThread, &'static Layout)> {
    let layout = pytorch::layout()?;
    Some((recording(Features::of(Source::Gloo))?, layout))
}

/// A group's name is the same for all its members. That of the default group is "0".
///
/// # Safety
/// `group` is the address of a `c10d::Backend`.
unsafe fn members(group: usize, layout: &Layout) -> NewCommunicator {
    // SAFETY: the caller's promise, and the layout is that of the loaded release. A string starts with a pointer.
    let ([rank, size], name) = unsafe {
        let name = sys::c_string(((group + layout.group_name) as *const *const c_char).read());
        ([layout.group_rank, layout.group_size].map(|field| ((group + field) as *const u32).read()), name)
    };
    let key = hash(name_key(name.unwrap_or_default().to_bytes()), [size.into()]);
    NewCommunicator {
        scope: if name == Some(c"0") { CommunicatorKind::GlooWorld } else { CommunicatorKind::Gloo },
        handle: hash(key, [rank.into(), sys::pid().into()]) | 1,
        key,
        rank,
        size,
        ticks: arena::ticks(),
        ..NewCommunicator::default()
    }
}

/// Whether the collector has yet to be told of the group. Past the limit it is told of none, and links none.
fn is_new(handle: u64) -> bool {
    static KNOWN: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];
    let place = KNOWN.iter().find(|known| [0, handle].contains(&known.load(Relaxed)));
    place.is_some_and(|place| {
        place
            .compare_exchange(0, handle, Relaxed, Relaxed)
            .map_or_else(|other| other != handle && is_new(handle), |_| true)
    })
}

fn transfer(step: TransferStep, communicator: u64, work: usize) -> Transfer {
    Transfer {
        step,
        mode: TransferMode::Started,
        communicator,
        request: work as u64,
        peer: ANY,
        tag: ANY,
        bytes: 0,
    }
}

/// The span ends before a worker can have the work, so the start is always recorded before the completion.
///
/// # Safety
/// The arguments are a group, and a reference to a pointer to its work.
unsafe fn on_enqueue(arguments: &Arguments<UNUSED_WORDS>) -> Option<()> {
    let (thread, layout) = active()?;
    // SAFETY: the caller's promise.
    let (members, work) = unsafe { (members(arguments.word(0), layout), arguments.item(1, 0)) };
    // SAFETY: as above.
    let collective = unsafe { collective_of(work) };
    let span = collective.queued.begin(thread);
    if is_new(members.handle) {
        span.send(&members);
    }
    span.send(&transfer(collective.step, members.handle, work));
    span.end();
    Some(())
}

/// # Safety
/// The argument is a reference to a pointer to a piece of work.
unsafe fn on_execute(arguments: &Arguments<UNUSED_WORDS>) -> Option<()> {
    let (thread, _) = active()?;
    // SAFETY: the caller's promise.
    unsafe {
        let work = arguments.item(0, 0);
        thread.feature::<Running>().0.set(work);
        collective_of(work).run.begin(thread);
    }
    Some(())
}

/// The span ends before the work wakes the threads that wait for it.
fn on_finish(arguments: &Arguments<UNUSED_WORDS>) -> Option<()> {
    let work = arguments.word(0);
    (active()?.0.feature::<Running>().0.take() == work).then_some(())?;
    let span = Span::innermost()?;
    span.send(&transfer(TransferStep::Complete, 0, work));
    span.end();
    Some(())
}

/// # Safety
/// The arguments are those of a call to the method with that symbol.
unsafe fn pass_on(arguments: &Arguments<UNUSED_WORDS>, real: &Real, symbol: &CStr) -> usize {
    // SAFETY: the caller's promise.
    real.get_or(|| next_definition(symbol)).map_or(0, |real| unsafe { arguments.pass_to(real) })
}

macro_rules! methods {
    ($($symbol:literal => $before:ident;)*) => {$(
        const _: () = {
            static REAL: Real = Real::unknown();
            // SAFETY: the table gives each method the function that takes its arguments.
            wrapper!(wrapped as $symbol, 4, |arguments| unsafe {
                $before(arguments);
                pass_on(arguments, &REAL, symbol!($symbol))
            });
        };
    )*};
}

methods! {
    "_ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_typeIS3_EEEE" => on_enqueue;
    "_ZN4c10d16ProcessGroupGloo9AsyncWork7executeERKN3c1013intrusive_ptrIS1_NS2_6detail34intrusive_target_default_null_typeIS1_EEEE" => on_execute;
    "_ZN4c10d16ProcessGroupGloo9AsyncWork14finishWorkGlooEv" => on_finish;
    "_ZN4c10d16ProcessGroupGloo9AsyncWork19finishWorkGlooErrorERKNSt15__exception_ptr13exception_ptrE" => on_finish;
}
