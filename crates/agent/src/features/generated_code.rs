//! Kernels that a library generates, and tells a profiler of through Intel's JIT interface. oneDNN does so.

use crate::sys;
use crate::thread;
use core::ffi::c_char;
use taut_wire::record::GeneratedCode;

const MAX_NAME_BYTES: usize = 1024;

/// `tools/jit_listener.c` calls it.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_generated_code(start: u64, bytes: u32, name: *const c_char) {
    // SAFETY: the library gives a string, or null.
    let name = unsafe { sys::c_string(name) }.unwrap_or_default().to_bytes();
    sys::keeping_errno(|| {
        let code = GeneratedCode { time: sys::monotonic_ns(), start, bytes: bytes.into() };
        thread::current()
            .inspect(|thread| thread.send_process_message(&code, name.get(..MAX_NAME_BYTES).unwrap_or(name)));
    });
}
