//! Standing in the way of each new thread, so that it starts its timer.

use crate::system::{self, Next};
use crate::timers::{are_on, install_handler, start};
use core::ffi::{c_int, c_void};
use core::ptr::null;
use libc::{pthread_attr_t, pthread_t};
use taut_wire::arch::PAGE_BYTES;

type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

// SAFETY: this is the signature of `pthread_create`.
pub static CREATE_THREAD: Next<Create> = unsafe { Next::new(c"pthread_create") };

struct Launch {
    routine: Routine,
    argument: *mut c_void,
    stack_bytes: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    handle: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    let Some(create) = CREATE_THREAD.get() else { return libc::EAGAIN };
    crate::lifecycle::on_load();
    // SAFETY: the program's own call, passed on.
    crate::wrappers::threads::creating(|| unsafe {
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
    let launch = if are_on() { system::map_zeroed(size_of::<Launch>()) } else { None };
    // SAFETY: the program's own call, passed on. `launch` is fresh memory that `run_timed` takes over.
    unsafe {
        let Some(launch) = launch else { return create(handle, attributes, routine, argument) };
        launch.cast().write(Launch { routine, argument, stack_bytes: stack_bytes(attributes) });
        install_handler();
        let error = create(handle, attributes, run_timed, launch.as_ptr());
        if error != 0 {
            system::unmap(launch.as_ptr(), size_of::<Launch>());
        }
        install_handler();
        error
    }
}

/// glibc's own does not go through `pthread_create`.
#[unsafe(no_mangle)]
unsafe extern "C" fn thrd_create(handle: *mut pthread_t, routine: Routine, argument: *mut c_void) -> c_int {
    const THRD_ERROR: c_int = 2;
    type CreateC11 = unsafe extern "C" fn(*mut pthread_t, Routine, *mut c_void) -> c_int;
    // SAFETY: this is its signature, but for the routine's result, which is the low half of a pointer.
    static CREATE: Next<CreateC11> = unsafe { Next::new(c"thrd_create") };
    crate::lifecycle::on_load();
    // SAFETY: the program's own call, passed on. glibc's two kinds of thread are the same.
    unsafe {
        match are_on() {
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
unsafe extern "C" fn run_timed(launch: *mut c_void) -> *mut c_void {
    // SAFETY: `create_timed` passes a `Launch` in a mapping of its own.
    unsafe {
        let Launch { routine, argument, stack_bytes } = launch.cast::<Launch>().read();
        system::unmap(launch, size_of::<Launch>());
        // glibc puts the thread's descriptor, less than two pages, at the top of its stack.
        let top = libc::pthread_self() as usize;
        system::keeping_errno(|| start((top + 2 * PAGE_BYTES).saturating_sub(stack_bytes)..top));
        routine(argument)
    }
}
