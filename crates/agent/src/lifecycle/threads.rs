//! The start and the end of a thread. Thread creation is wrapped so that each new thread knows its stack, and starts its timer.

use crate::features::{annotations, pauses, sampling, wrappers};
use crate::ring::arena;
use crate::sys::loader::Next;
use crate::sys::pthread::{CREATE_THREAD, Create, Routine};
use crate::sys::{self, Stack, memory};
use crate::thread::{self, Thread};
use core::ffi::{c_int, c_void};
use core::ptr::null;
use libc::{pthread_attr_t, pthread_t};
use taut_wire::Features;
use taut_wire::arch::PAGE_BYTES;

struct ThreadStart {
    routine: Routine,
    argument: *mut c_void,
    stack_bytes: usize,
}

fn sends_own_stacks() -> bool {
    sampling::has_timers() || arena::is_known_to_record(Features::HEAP)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    handle: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let Some(create) = CREATE_THREAD.get() else { return libc::EAGAIN };
    super::on_load();
    // SAFETY: the program's own call, passed on.
    wrappers::around_thread_creation(|| unsafe {
        create_timed(create, handle, attributes, routine, argument)
    })
}

/// # Safety
/// As for `pthread_create`.
unsafe fn create_timed(
    create: Create,
    handle: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let start = if sends_own_stacks() { memory::map_zeroed(size_of::<ThreadStart>()) } else { None };
    // SAFETY: the program's own call, passed on. `start` is fresh memory that `run_timed` takes over.
    unsafe {
        let Some(start) = start else { return create(handle, attributes, routine, argument) };
        start.cast().write(ThreadStart { routine, argument, stack_bytes: stack_bytes(attributes) });
        sampling::has_timers().then(sampling::install_handler);
        let error = create(handle, attributes, run_timed, start.as_ptr());
        if error != 0 {
            memory::unmap(start.as_ptr(), size_of::<ThreadStart>());
        }
        sampling::has_timers().then(sampling::install_handler);
        error
    }
}

/// glibc's `thrd_create` does not go through `pthread_create`.
#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(handle: *mut pthread_t, routine: Routine, argument: *mut c_void) -> c_int {
    const THRD_ERROR: c_int = 2;
    type CreateC11 = unsafe extern "C" fn(*mut pthread_t, Routine, *mut c_void) -> c_int;
    // SAFETY: this is its signature, but for the routine's result, which is the low half of a pointer.
    static CREATE: Next<CreateC11> = unsafe { Next::new(c"thrd_create") };
    super::on_load();
    // SAFETY: the program's own call, passed on. glibc's two kinds of thread are the same.
    unsafe {
        match sends_own_stacks() {
            true => THRD_ERROR * c_int::from(pthread_create(handle, null(), routine, argument) != 0),
            false => CREATE.get().map_or(THRD_ERROR, |create| create(handle, routine, argument)),
        }
    }
}

/// # Safety
/// `attributes` is null or initialised.
unsafe fn stack_bytes(attributes: *const pthread_attr_t) -> usize {
    let mut bytes = 0;
    // SAFETY: the caller's promise. Attributes that were only initialised give the default size.
    unsafe {
        let mut defaults = core::mem::zeroed();
        libc::pthread_attr_init(&mut defaults);
        libc::pthread_attr_getstacksize(attributes.as_ref().unwrap_or(&defaults), &mut bytes);
    }
    bytes
}

/// Holds nothing that needs dropping, since cancellation unwinds through it.
unsafe extern "C" fn run_timed(start: *mut c_void) -> *mut c_void {
    // SAFETY: `create_timed` passes a `ThreadStart` in a mapping of its own. The thread's stack is mapped up to `top`.
    unsafe {
        let ThreadStart { routine, argument, stack_bytes } = start.cast::<ThreadStart>().read();
        memory::unmap(start, size_of::<ThreadStart>());
        // glibc puts the thread's descriptor, less than two pages, at the top of its stack.
        let top = libc::pthread_self() as usize;
        let stack = Stack::new((top + 2 * PAGE_BYTES).saturating_sub(stack_bytes)..top);
        stack.remember();
        if sampling::has_timers() {
            sys::keeping_errno(|| sampling::start_thread(stack));
        }
        routine(argument)
    }
}

pub fn watch_exits() {
    // SAFETY: libc calls the destructor of a key only as a thread ends.
    unsafe { thread::watch_exits(on_exit) };
}

/// Ends whatever the features have under way on this thread, and readies the state for another thread.
pub fn stop_features(thread: &Thread) {
    sampling::stop_thread(thread);
    thread.trace.reset();
    pauses::leave_chosen_region(thread);
    wrappers::on_thread_exit(thread);
    annotations::on_thread_exit(thread);
    crate::features::functions::on_thread_exit(thread);
}

/// # Safety
/// The thread is ending, so no other function of the agent is under way on it.
unsafe extern "C" fn on_exit(_: *mut c_void) {
    if let Some(thread) = thread::existing() {
        stop_features(&thread);
        // SAFETY: the caller's promise.
        unsafe { thread::release(thread) };
    }
}
