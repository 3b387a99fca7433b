//! The handler of the sampling signal.

use super::mode::SIGNAL;
use super::timer::{SignalSource, Timer, stop_thread};
use crate::arch::{Interrupted, KernelSigaction};
use crate::ring::arena;
use crate::sys::syscall::syscall;
use crate::sys::{omissions, seccomp};
use crate::thread;
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use libc::{siginfo_t, ucontext_t};
use taut_wire::loss::Omission;

static LIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// Whether the program's seccomp filters allow a handler to be installed, and to return.
pub fn may_take_signals() -> bool {
    let is_allowed = seccomp::allows_any(libc::SYS_rt_sigreturn)
        && seccomp::allows(libc::SYS_rt_sigaction, &[SIGNAL as usize, 0, 0, 8, 0, 0]);
    if !is_allowed {
        omissions::note(Omission::TimerForbidden);
    }
    is_allowed
}

/// Makes the whole process ignore the signal.
pub fn ignore() {
    let ignored = KernelSigaction::exclusive(libc::SIG_IGN, false);
    // SAFETY: the pointer leads to the kernel's structure, whose mask has 8 bytes.
    unsafe { syscall!(SYS_rt_sigaction, SIGNAL, &raw const ignored, 0, 8) };
}

/// None for libc's own use of the signal.
fn source_of(info: &siginfo_t) -> Option<SignalSource> {
    // What a descriptor with `O_ASYNC` sends.
    const POLL_IN: c_int = 1;
    // SAFETY: the kernel's structure has 128 bytes. These are `si_overrun` and `si_fd`, for the code that has each.
    let [.., overruns, descriptor] = unsafe { *core::ptr::from_ref(info).cast::<[c_int; 7]>() };
    match info.si_code {
        libc::SI_TIMER => Some(SignalSource::Timer { overruns: overruns as u32 as u64 }),
        POLL_IN => Some(SignalSource::Event(descriptor)),
        _ => None,
    }
}

type Handler = unsafe extern "C" fn(c_int, &siginfo_t, &ucontext_t);

/// # Safety
/// Only the kernel calls it, as the handler of the signal.
unsafe extern "C" fn on_signal(signal: c_int, info: &siginfo_t, context: &ucontext_t) {
    let Some(source) = source_of(info) else {
        let handler = LIBC_HANDLER.load(Ordering::Acquire);
        if handler > libc::SIG_IGN {
            // SAFETY: glibc installed this address as a handler with `SA_SIGINFO`.
            unsafe { core::mem::transmute::<usize, Handler>(handler)(signal, info, context) };
        }
        return;
    };
    let Some(thread) = thread::existing() else { return };
    if arena::get().is_some_and(|arena| arena.control.is_detached()) {
        return stop_thread(&thread);
    }
    // SAFETY: the caller's promise.
    let at = unsafe { Interrupted::at(context) };
    thread.feature::<Timer>().on_signal(&thread, &at, source);
    #[cfg(feature = "causal")]
    crate::features::causal::on_tick(
        &thread,
        &at,
        source.descriptor().is_none(),
        crate::features::python::is_in_function,
    );
}

/// glibc installs its handler when the first thread is made, so call this function before and after making a thread.
///
/// A program's alternate stack may be too small for any handler. But Go's own stacks are too small too, so Go moves
/// this handler to the alternate stack, and the agent keeps that choice.
pub fn install_handler() {
    static IS_ON_ALTERNATE_STACK: AtomicBool = AtomicBool::new(false);
    if !may_take_signals() {
        return;
    }
    let ours = KernelSigaction::exclusive(
        on_signal as Handler as usize,
        IS_ON_ALTERNATE_STACK.load(Ordering::Relaxed),
    );
    let mut present = KernelSigaction::default();
    // SAFETY: both pointers are null or lead to the kernel's structure, whose mask has 8 bytes.
    unsafe {
        syscall!(SYS_rt_sigaction, SIGNAL, 0, &raw mut present, 8);
        if present.handler == ours.handler {
            IS_ON_ALTERNATE_STACK.store(present.is_on_alternate_stack(), Ordering::Relaxed);
        } else {
            LIBC_HANDLER.store(present.handler, Ordering::Release);
            syscall!(SYS_rt_sigaction, SIGNAL, &raw const ours, 0, 8);
        }
    }
}
