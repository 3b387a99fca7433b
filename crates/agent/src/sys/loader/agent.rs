//! Where the agent's own file is.

use crate::sys::text::c_string;
use core::ffi::{CStr, c_char};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering};

/// The path by which the loader found the agent. The first call must not come from a signal handler.
pub fn agent_path() -> Option<&'static CStr> {
    static PATH: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
    // SAFETY: all zero is a valid place for the result, which names a library that is never unloaded.
    unsafe {
        if PATH.load(Ordering::Relaxed).is_null() {
            let mut found: libc::Dl_info = core::mem::zeroed();
            libc::dladdr((&raw const PATH).cast(), &mut found);
            PATH.store(found.dli_fname.cast_mut(), Ordering::Relaxed);
        }
        c_string(PATH.load(Ordering::Relaxed))
    }
}

/// The folder of the agent's file, with its final slash.
pub fn agent_folder() -> &'static [u8] {
    let path = agent_path().unwrap_or_default().to_bytes();
    path.iter().rposition(|&byte| byte == b'/').and_then(|last| path.get(..=last)).unwrap_or(path)
}
