//! Tracing functions. The collector decides what to patch; the agent applies that to each binary as it is
//! loaded, before any of its code can run. `arch::trampoline` has the path of a call.

mod binaries;
pub mod calls;
mod desk;
mod hooks;
mod patch;
pub mod return_sites;

use crate::arch::trampoline;
use crate::{arena, system, trace};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering};
use taut_wire::Features;

/// The desk's modes. It is set before the first patch.
pub static MODES: AtomicPtr<AtomicU8> = AtomicPtr::new(null_mut());

/// Call it once, while the process has one thread.
pub fn on_process_start() {
    if arena::records(Features::FUNCTIONS)
        && let Err(why) = start()
    {
        trace::notice(system::Text::<256>::of(&[b"its functions are not traced: ", why]).as_bytes());
    }
}

fn start() -> Result<(), &'static [u8]> {
    if !trampoline::can_trace() {
        return Err(b"the processor cannot save its vector registers with xsave");
    }
    let desk = desk::open().ok_or(b"Taut's shared memory cannot be opened".as_slice())?;
    // SAFETY: this runs once, and nothing is patched yet. The thunks have their pages to themselves.
    if !unsafe { system::protect(trampoline::write_thunks(), libc::PROT_READ | libc::PROT_EXEC) } {
        return Err(patch::FORBIDDEN);
    }
    MODES.store(desk.modes.as_ptr().cast_mut(), Ordering::Relaxed);
    binaries::update();
    Ok(())
}
