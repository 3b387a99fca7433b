//! Tracing functions. The collector decides what to patch; the agent applies the plan to each binary as it is
//! loaded, before any of its code can run. [`arch`] describes the path of a call.

mod arch;
mod binaries;
mod calls;
mod hooks;
mod patch;
mod patch_mailbox;
mod return_sites;

pub use calls::on_thread_exit;

use crate::arch::patching;
use crate::ring::arena;
use crate::sys;
use crate::sys::memory;
use crate::thread::trace;
use taut_wire::Features;

/// # Safety
/// It is called once, while the process has one thread.
pub unsafe fn on_process_start() {
    // SAFETY: the caller's promise.
    if let Some(Err(why)) = arena::records(Features::FUNCTIONS).then(|| unsafe { start() }) {
        trace::warn(sys::Text::<256>::of(&[b"its functions are not traced: ", why]).as_bytes());
    }
}

/// # Safety
/// As for [`on_process_start`].
unsafe fn start() -> Result<(), &'static [u8]> {
    patching::check_support()?;
    patch_mailbox::open().ok_or(b"Taut's shared memory cannot be opened".as_slice())?;
    // SAFETY: this runs once, and nothing is patched yet. The thunks have their pages to themselves.
    if !unsafe {
        memory::protect(patching::write_thunks(arch::exit_address()), libc::PROT_READ | libc::PROT_EXEC)
    } {
        return Err(patch::FORBIDDEN);
    }
    // SAFETY: this is the entry code.
    unsafe { binaries::start(arch::enter_address()) };
    Ok(())
}
