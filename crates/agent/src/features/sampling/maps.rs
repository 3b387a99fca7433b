//! Sending the process's memory map. Without perf events, nothing else tells the collector where code was mapped
//! before it was unloaded. The agent only copies the text, and the collector parses it.

use super::mode::{has_timers, is_sampling};
use crate::sys::loader::Next;
use crate::sys::{self, File};
use crate::thread;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering};
use taut_wire::record::Maps;

static HAS_SENT_STACK: AtomicBool = AtomicBool::new(false);

pub fn note_stack_sent() {
    HAS_SENT_STACK.store(true, Ordering::Relaxed);
}

pub fn forget_stacks_sent() {
    HAS_SENT_STACK.store(false, Ordering::Relaxed);
}

pub fn send_if_stacks_were_sent() {
    if HAS_SENT_STACK.load(Ordering::Relaxed) {
        send();
    }
}

pub fn send() {
    let Some(thread) = thread::current().filter(|_| is_sampling()) else { return };
    let channel = &thread.process_ring;
    let Some(file) = File::open(c"/proc/self/maps", libc::O_RDONLY) else { return };
    channel.exclusively(|| {
        let mut piece = [0; 1024];
        let time = sys::monotonic_ns();
        while let text @ [_, ..] = file.read(&mut piece) {
            channel.send(&Maps { time, is_last: 0 }, text);
        }
        channel.send(&Maps { time, is_last: 1 }, &[]);
    });
}

/// Call it before sending a stack that is not a sample. The process may end before the map is sent again.
pub fn send_once() {
    static HAS_SENT: AtomicBool = AtomicBool::new(false);
    note_stack_sent();
    if !HAS_SENT.swap(true, Ordering::Relaxed) {
        send();
    }
}

/// `dlopen` is left alone, because it searches relative to its caller.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(library: *mut c_void) -> c_int {
    // SAFETY: this is the signature of `dlclose`.
    static DLCLOSE: Next<unsafe extern "C" fn(*mut c_void) -> c_int> = unsafe { Next::new(c"dlclose") };
    let Some(close) = DLCLOSE.get() else { return -1 };
    if has_timers() {
        send();
    }
    // SAFETY: the program's own call, passed on.
    let result = unsafe { close(library) };
    if has_timers() {
        send();
    }
    result
}
