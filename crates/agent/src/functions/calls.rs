//! A thread's open calls, and all that can happen to them but a plain call and return.
//!
//! A call is known by the stack slot of its return address. One whose slot is at or below that of a new call
//! was left by an exception, a `longjmp` or a switch of stacks, and its span ends. This record only keeps the
//! spans balanced: where a function returns to does not depend on it.

use super::{MODES, binaries, hooks, return_sites};
use crate::arch::trampoline;
use crate::thread::{self, Thread};
use crate::{arena, channel};
use core::cell::Cell;
use core::sync::atomic::Ordering;
use taut_wire::probe::{internal_probe, mode};
use taut_wire::record::{Tag, Word, family::FUNCTION};
use taut_wire::{Features, Ticks};

pub const MAX_DEPTH: usize = 1 << 15;
/// A function that ends in a jump to another encloses it, in chains of up to this many.
pub const MAX_TAIL_CALLS: usize = 16;
/// A slot this far from another is on another stack, such as that of a signal handler.
const STACK_BYTES: usize = 8 << 20;
/// Marks a call that the compiler's hooks reported. It counts as above the slots of the calls that it makes.
const HOOKED: usize = 2;

/// Where the frame of depth 0 lies, which is none.
pub const FRAMES_OFFSET: usize = core::mem::offset_of!(Calls, frames) + 8 * MAX_TAIL_CALLS;

#[repr(C)]
pub struct Calls {
    /// The complement of each slot, so that zero is above all. The trampoline may look before the first.
    frames: [Cell<usize>; MAX_TAIL_CALLS + 1 + MAX_DEPTH],
    /// Only for hooked calls.
    ids: [Cell<u32>; 1 + MAX_DEPTH],
}

impl Thread {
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
        let leap = Some(self.trace.leap.take()).filter(|&ticks| ticks != Ticks::ZERO);
        let reach = if leap.is_some() { usize::MAX } else { STACK_BYTES };
        let is_abandoned = |&depth: &usize| {
            slot.checked_sub(self.slot_at(depth)).is_some_and(|gap| (1..reach).contains(&gap))
        };
        let outermost = (1..=self.depth()).rev().take_while(is_abandoned).last();
        if let Some(outermost) = outermost.filter(|_| leap.is_some() || !crate::system::is_on_signal_stack())
        {
            self.close_down_to(outermost - 1, leap.unwrap_or_else(arena::ticks));
        }
    }

    /// Ends the innermost call that `is_it`, if any, with its chain of tail calls and whatever it left open.
    fn close(&self, is_it: impl Fn(usize) -> bool) {
        let Some(innermost) = (1..=self.depth()).rev().find(|&depth| is_it(depth)) else { return };
        let (slot, now) = (self.slot_at(innermost), arena::ticks());
        self.close_down_to(
            innermost,
            Some(self.trace.leap.take()).filter(|&ticks| ticks != Ticks::ZERO).unwrap_or(now),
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
        if !trampoline::is_thunk(address) {
            self.close_abandoned(slot + 1);
            let thunk = return_sites::thunk_for(address, &self.process_lane)?;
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
        // SAFETY: a patch exists only once the modes do, and every id has one.
        let mode = unsafe { (*MODES.load(Ordering::Relaxed).add(id as usize)).load(Ordering::Relaxed) };
        let write = || match mode {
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
            Some(_) => self.trace.hurry(),
            None => self.trace.channel.count_lost(),
        }
        thunk.unwrap_or(0)
    }

    /// The next event takes the careful path, and so finds the calls that were left.
    fn leap(&self, slot: usize) {
        // A handler that leaves by `longjmp` never lets the write that it interrupted finish.
        self.trace.channel.forget_room();
        self.trace.exclusively(|| {
            self.close_abandoned(slot + 1);
            self.trace.leap.set(arena::ticks());
        });
    }
}

/// `slot` holds the return address. Returns the thunk to call the function through, or 0.
pub extern "C" fn on_enter(id: u32, slot: &usize, first_argument: usize) -> usize {
    if !arena::is_known_to_record(Features::FUNCTIONS) {
        return 0;
    }
    let Some(thread) = thread::current() else {
        channel::count_lost_without_ring();
        return 0;
    };
    match id {
        internal_probe::LOADER => binaries::update(),
        internal_probe::NONLOCAL_EXIT => thread.leap(core::ptr::from_ref(slot) as usize),
        internal_probe::HOOK_ENTER => {
            drop(hooks::id_of(first_argument).map(|id| thread.call(id, slot, true)))
        }
        internal_probe::HOOK_EXIT => {
            let id = hooks::id_of(first_argument);
            let is_it = |depth| {
                thread.slot_at(depth) & 7 == HOOKED && thread.calls.ids.get(depth).map(Cell::get) == id
            };
            id.and_then(|_| thread.trace.exclusively(|| thread.close(is_it)));
        }
        _ => return thread.call(id, slot, false),
    }
    0
}

pub extern "C" fn on_exit(_: u32, slot: usize) {
    if let Some(thread) = thread::existing() {
        thread.trace.exclusively(|| thread.close(|depth| thread.slot_at(depth) == slot));
        thread.trace.hurry();
    }
}
