//! A thread's outermost MPI call, and the ways in which it can end without returning.
//!
//! An error handler may throw an exception or call `longjmp`. The span must end then, and not at the next MPI call.

use super::describe::MpiCall;
use super::{Arguments, LIBRARIES, MpiFunction, MpiState};
use crate::arch::{self, CallEntry};
use crate::features::wrappers::span::Span;
use crate::sys::loader::Next;
use crate::thread::{self, CurrentThread, trace};
use core::cell::Cell;
use core::ffi::{CStr, c_int};
use taut_wire::record::Transfer;
use taut_wire::wrapped::TransferStep;

/// All zero is no call.
pub struct Outermost {
    /// The stack slot of the call's return address, and the address in that slot.
    slot: Cell<usize>,
    caller: Cell<usize>,
    function: Cell<Option<&'static MpiFunction>>,
    /// How many wrapped calls are under way inside this call.
    inner_calls: Cell<u32>,
}

impl Outermost {
    /// Returns whether the call is the thread's outermost.
    #[inline(always)]
    pub fn enter(&self, function: &'static MpiFunction, arguments: &Arguments) -> bool {
        let here = arguments.return_slot();
        let is_outermost = self.slot.get() == 0 || self.was_abandoned(here);
        if is_outermost {
            self.slot.set(here);
            self.caller.set(arguments.caller());
            self.function.set(Some(function));
        }
        is_outermost
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.slot.set(0);
        self.inner_calls.set(0);
    }

    /// Makes a call that is not the outermost.
    #[inline(always)]
    pub fn around_inner(&self, call: impl FnOnce() -> usize) -> usize {
        let before = self.inner_calls.replace(self.inner_calls.get().wrapping_add(1));
        let result = call();
        self.inner_calls.set(before);
        result
    }

    /// Nothing tells the agent of a `setcontext`, or of a runtime's own way to leave frames.
    #[cold]
    fn was_abandoned(&self, here: usize) -> bool {
        let slot = self.slot.get();
        // SAFETY: the slot lies above this frame, on a stack that the thread has used.
        let is_abandoned =
            here >= slot || unsafe { (slot as *const usize).read_volatile() } != self.caller.get();
        if let Some(span) = Span::innermost().filter(|_| is_abandoned) {
            span.send(&Transfer { step: TransferStep::Failed, ..Transfer::default() });
            span.end();
            self.leave();
            trace::warn(
                b"a thread switched stacks inside an MPI call, which counts as lasting until its next",
            );
        }
        is_abandoned
    }

    /// # Safety
    /// The call's frames are intact, and it will not return.
    #[cold]
    unsafe fn end_early(&self) {
        if let Some((span, function)) = Span::innermost().zip(self.function.get()) {
            // SAFETY: the caller's promise.
            let arguments = &mut unsafe { Arguments::new(CallEntry::below(self.slot.get())) };
            if let Some(abi) =
                LIBRARIES.used_by(arguments.caller()).and_then(|library| library.details.abi.as_ref())
            {
                MpiCall { abi, arguments, is_large: false, span }.send_failure(&function.role);
            }
            span.end();
        }
        self.leave();
    }
}

fn under_way(thread: &Option<CurrentThread>) -> Option<&Outermost> {
    Some(&thread.as_ref()?.feature::<MpiState>().outermost).filter(|call| call.slot.get() != 0)
}

/// The personality routine of every MPI wrapper, which the unwinder calls as an exception passes the wrapper.
///
/// # Safety
/// Only the unwinder calls it.
pub unsafe extern "C" fn on_unwind(_version: c_int, actions: c_int) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE_UNWIND: c_int = 8;
    if let Some(call) = under_way(&thread::existing()).filter(|_| actions & CLEANUP_PHASE != 0) {
        match call.inner_calls.get().checked_sub(1) {
            Some(fewer) => call.inner_calls.set(fewer),
            // SAFETY: the unwinder runs below the frames that it is about to leave.
            None => unsafe { call.end_early() },
        }
    }
    CONTINUE_UNWIND
}

type Jump = unsafe extern "C" fn(*const usize, c_int) -> !;

/// # Safety
/// `target` is a `jmp_buf`.
unsafe fn before_jump(target: *const usize) {
    /// A jump that goes further is to another stack, from which the call may yet be resumed.
    const STACK_BYTES: usize = 64 << 20;
    let thread = thread::existing();
    let Some(call) = under_way(&thread) else { return };
    let here = (&raw const call).addr();
    // SAFETY: the caller's promise.
    let leaves_call = unsafe { arch::stack_pointers_of_jump(target) }
        .into_iter()
        .any(|to| (here..to).contains(&call.slot.get()) && to - here < STACK_BYTES);
    if leaves_call {
        // SAFETY: the call's frames lie between this one and the jump's target.
        unsafe { call.end_early() };
    }
}

macro_rules! jumps {
    ($($name:literal),*) => {
        static JUMPS: &[&Next<Jump>] = &[$({
            const NAME: &CStr = symbol!($name);
            // SAFETY: this is its signature.
            static REAL: Next<Jump> = unsafe { Next::new(NAME) };
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn wrapped(target: *const usize, value: c_int) {
                // SAFETY: the program's own call, passed on.
                unsafe {
                    before_jump(target);
                    REAL.get().map(|jump| jump(target, value));
                }
            }
            &REAL
        }),*];
    };
}

jumps!("longjmp", "_longjmp", "siglongjmp", "__longjmp_chk");

/// Jumps are made from signal handlers, where `dlsym` is not safe.
pub fn resolve_real_jumps() {
    JUMPS.iter().for_each(|jump| _ = jump.get());
}
