//! Without perf events, nothing else tells the collector what code was where before it went.

use crate::system::{self, File, Next};
use crate::thread;
use crate::timers::{HAS_SAMPLED, are_on, are_sampling};
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering};
use taut_wire::record::Maps;

pub fn send_maps() {
    let Some(lane) = thread::current().filter(|_| are_sampling()).map(|thread| &thread.process_lane) else {
        return;
    };
    let Some(file) = File::open(c"/proc/self/maps", libc::O_RDONLY) else { return };
    lane.exclusively(|| {
        let mut piece = [0; 1024];
        let time = system::monotonic_ns();
        while let text @ [_, ..] = file.read(&mut piece) {
            lane.send(&Maps { time, is_last: 0 }, text);
        }
        lane.send(&Maps { time, is_last: 1 }, &[]);
    });
}

/// For a stack that is sent outside of sampling, perhaps just before the process ends.
pub fn send_maps_once() {
    static HAS_SENT: AtomicBool = AtomicBool::new(false);
    HAS_SAMPLED.store(true, Ordering::Relaxed);
    if !HAS_SENT.swap(true, Ordering::Relaxed) {
        send_maps();
    }
}

/// `dlopen` is left alone, because it searches relative to its caller.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(library: *mut c_void) -> c_int {
    // SAFETY: this is the signature of `dlclose`.
    static DLCLOSE: Next<unsafe extern "C" fn(*mut c_void) -> c_int> = unsafe { Next::new(c"dlclose") };
    let Some(close) = DLCLOSE.get() else { return -1 };
    if are_on() {
        send_maps();
    }
    // SAFETY: the program's own call, passed on.
    let result = unsafe { close(library) };
    if are_on() {
        send_maps();
    }
    result
}
