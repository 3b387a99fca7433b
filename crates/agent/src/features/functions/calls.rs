//! A thread's open calls, and the slow path for everything except a plain call and return.
//!
//! A call is known by the stack slot of its return address. A call whose slot is at or below that of a new call
//! was left by an exception, a `longjmp` or a switch of stacks, and its span ends. This record only keeps the
//! spans balanced: where a function returns to does not depend on it.

use super::patch_mailbox;
use super::{binaries, hooks, return_sites};
use crate::arch::patching;
use crate::ring::arena;
use crate::ring::channel::Channel;
use crate::sys;
use crate::thread::{self, FeatureState, Place, Thread, TraceWriter};
use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU8, Ordering};
use taut_wire::probe::{internal_probe, mode};
use taut_wire::record::{Tag, Word, family::FUNCTION};
use taut_wire::{Features, Ticks};

pub const MAX_DEPTH: usize = 1 << 15;
/// The span of a function encloses the span of its tail call, in chains of up to this many calls.
pub const MAX_TAIL_CALLS: usize = 16;
/// A slot this far from another is on another stack, such as that of a signal handler.
const STACK_BYTES: usize = 8 << 20;
/// Marks a call that the compiler's hooks reported. It counts as above the slots of the calls that it makes.
const HOOKED: usize = 2;

/// The offset of the entry for depth 0. That entry stands for no call, and stays zero.
pub const FRAMES_OFFSET: usize =
    core::mem::offset_of!(CallStack, frames) + size_of::<usize>() * MAX_TAIL_CALLS;

#[repr(C)]
pub struct CallStack {
    /// The complement of each slot, so that zero means the highest address. The trampoline may read the padding
    /// before depth 0.
    frames: [Cell<usize>; MAX_TAIL_CALLS + 1 + MAX_DEPTH],
    /// Each call's function id. It is set only for hooked calls.
    ids: [Cell<u32>; 1 + MAX_DEPTH],
    /// [`TRACING`] or [`STOPPED`], or 0 until the thread's first call.
    switch: Cell<u8>,
}

pub const SWITCH_OFFSET: usize = core::mem::offset_of!(CallStack, switch);
pub const TRACING: u8 = 1;
const STOPPED: u8 = 2;
static SWITCH_OF_LATER_THREADS: AtomicU8 = AtomicU8::new(TRACING);

/// Switches the timing of functions, for libraries that stand in for those of another profiler.
#[unsafe(no_mangle)]
extern "C" fn taut_trace_functions(is_on: c_int, also_in_later_threads: c_int) {
    let switch = if is_on != 0 { TRACING } else { STOPPED };
    if also_in_later_threads != 0 {
        SWITCH_OF_LATER_THREADS.store(switch, Ordering::Relaxed);
    }
    if let Some(thread) = arena::records(Features::FUNCTIONS).then(thread::current).flatten() {
        thread.feature::<CallStack>().switch.set(switch);
    }
}

pub fn on_thread_exit(thread: &Thread) {
    if arena::is_known_to_record(Features::FUNCTIONS) {
        thread.feature::<CallStack>().switch.set(0);
    }
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for CallStack {
    const PLACE: Place = Place::TRACED_CALLS;
}

/// The calling thread, with its traced calls.
struct FunctionTracer<'a> {
    trace: &'a TraceWriter,
    process_ring: &'a Channel,
    calls: &'a CallStack,
}

impl<'a> FunctionTracer<'a> {
    #[inline(always)]
    fn of(thread: &'a Thread) -> Self {
        Self { trace: &thread.trace, process_ring: &thread.process_ring, calls: thread.feature() }
    }

    fn depth(&self) -> usize {
        self.trace.depth(FUNCTION).get() as usize
    }

    fn slot_at(&self, depth: usize) -> usize {
        !self.calls.frames.get(MAX_TAIL_CALLS + depth).map_or(0, Cell::get)
    }

    fn close_down_to(&self, depth: usize, ticks: Ticks) {
        (depth..self.depth()).for_each(|_| self.trace.put_end(FUNCTION, ticks));
    }

    /// Ends the calls below `slot`, at the time that they were left if that is known.
    fn close_abandoned(&self, slot: usize) {
        let nonlocal_exit = Some(self.trace.nonlocal_exit.take()).filter(|&ticks| ticks != Ticks::ZERO);
        let reach = if nonlocal_exit.is_some() { usize::MAX } else { STACK_BYTES };
        let is_abandoned = |&depth: &usize| {
            slot.checked_sub(self.slot_at(depth)).is_some_and(|gap| (1..reach).contains(&gap))
        };
        let outermost = (1..=self.depth()).rev().take_while(is_abandoned).last();
        if let Some(outermost) = outermost.filter(|_| nonlocal_exit.is_some() || !sys::is_on_signal_stack()) {
            self.close_down_to(outermost - 1, nonlocal_exit.unwrap_or_else(arena::ticks));
        }
    }

    /// Ends the innermost call that `matches`, if any, with its chain of tail calls and whatever it left open.
    fn close(&self, matches: impl Fn(usize) -> bool) {
        let Some(innermost) = (1..=self.depth()).rev().find(|&depth| matches(depth)) else { return };
        let (slot, now) = (self.slot_at(innermost), arena::ticks());
        self.close_down_to(
            innermost,
            Some(self.trace.nonlocal_exit.take()).filter(|&ticks| ticks != Ticks::ZERO).unwrap_or(now),
        );
        let is_in_chain = |&depth: &usize| slot & HOOKED == 0 && self.slot_at(depth) == slot;
        self.close_down_to((1..innermost).rev().take_while(is_in_chain).last().unwrap_or(innermost) - 1, now);
    }

    fn open(&self, id: u32, slot: usize) -> Option<()> {
        let depth = self.depth() + 1;
        self.calls.frames.get(MAX_TAIL_CALLS + depth)?.set(!slot);
        if slot & HOOKED != 0 {
            self.calls.ids.get(depth)?.set(id);
        }
        self.trace.put_begin(FUNCTION, |ticks| Word::wide_at(Tag::Enter, id, ticks))
    }

    /// Returns the thunk to call the function through, or 0.
    fn enter(&self, id: u32, slot: &usize) -> Option<usize> {
        let (address, slot) = (*slot, core::ptr::from_ref(slot) as usize);
        if !patching::is_thunk(address) {
            self.close_abandoned(slot + 1);
            let thunk = return_sites::thunk_for(address, self.process_ring)?;
            return self.open(id, slot).map(|()| thunk);
        }
        self.close_abandoned(slot);
        let before_chain = self.depth().checked_sub(MAX_TAIL_CALLS);
        if let Some(before) = before_chain.filter(|&before| self.slot_at(before + 1) == slot) {
            self.close_down_to(before + 1, arena::ticks());
        }
        self.open(id, slot).map(|()| 0)
    }

    fn count(&self, id: u32) -> Option<()> {
        self.trace.room(1).then(|| self.trace.channel.put_word(Word::wide(Tag::Count, id, 0)))
    }

    fn call(&self, id: u32, slot: &usize, is_hooked: bool) -> usize {
        let mode = patch_mailbox::mode_of(id);
        if self.calls.switch.get() == 0 {
            self.calls.switch.set(SWITCH_OF_LATER_THREADS.load(Ordering::Relaxed));
        }
        let write = || match mode {
            mode::TIME if self.calls.switch.get() == STOPPED => Some(0),
            mode::TIME if is_hooked => {
                let slot = core::ptr::from_ref(slot) as usize | HOOKED;
                self.close_abandoned(slot);
                self.open(id, slot).map(|()| 0)
            }
            mode::TIME => self.enter(id, slot),
            mode::COUNT => self.count(id).map(|()| 0),
            _ => Some(0),
        };
        let thunk = self.trace.exclusively(write).flatten();
        match thunk {
            Some(_) => self.trace.enable_fast_path(),
            None => self.trace.channel.count_lost(),
        }
        thunk.unwrap_or(0)
    }

    /// An exception or a `longjmp` begins. The next event takes the slow path, which finds the calls that were left.
    fn nonlocal_exit(&self, slot: usize) {
        // A handler that leaves by `longjmp` never lets the write that it interrupted finish.
        self.trace.channel.forget_room();
        self.trace.exclusively(|| {
            self.close_abandoned(slot + 1);
            self.trace.nonlocal_exit.set(arena::ticks());
        });
    }
}

/// `slot` holds the return address. Returns the thunk to call the function through, or 0.
pub extern "C" fn on_enter(id: u32, slot: &usize, first_argument: usize) -> usize {
    if !arena::is_known_to_record(Features::FUNCTIONS) {
        return 0;
    }
    let Some(thread) = thread::current_or_count_lost() else { return 0 };
    let thread = FunctionTracer::of(&thread);
    match id {
        internal_probe::LOADER => binaries::update(),
        internal_probe::NONLOCAL_EXIT => thread.nonlocal_exit(core::ptr::from_ref(slot) as usize),
        internal_probe::HOOK_ENTER => _ = hooks::id_of(first_argument).map(|id| thread.call(id, slot, true)),
        internal_probe::HOOK_EXIT => {
            let id = hooks::id_of(first_argument);
            let matches = |depth| {
                thread.slot_at(depth) & 7 == HOOKED && thread.calls.ids.get(depth).map(Cell::get) == id
            };
            id.and_then(|_| thread.trace.exclusively(|| thread.close(matches)));
        }
        _ => return thread.call(id, slot, false),
    }
    0
}

pub extern "C" fn on_exit(_: u32, slot: usize) {
    if let Some(thread) = thread::existing() {
        let thread = FunctionTracer::of(&thread);
        thread.trace.exclusively(|| thread.close(|depth| thread.slot_at(depth) == slot));
        thread.trace.enable_fast_path();
    }
}
