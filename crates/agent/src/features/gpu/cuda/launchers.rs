//! Whether one thread alone launches. PyTorch's backward pass has threads of its own, but they run only while the
//! launching thread waits for them, and so do not count.

use crate::ring::identity;
use crate::sys::{self, syscall::syscall};
use crate::thread::{self, FeatureState, Place};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

/// The threads that have launched, some of which may have ended. 0 is a free place.
static THREADS: [AtomicU32; 32] = [const { AtomicU32::new(0) }; 32];
static HAS_UNKNOWN: AtomicBool = AtomicBool::new(false);

/// The collector's id of the thread, once the thread is known to launch. A later thread may inherit the state.
struct Known(Cell<u32>);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for Known {
    const PLACE: Place = Place::CUDA;
}

fn is_alive(tid: u32) -> bool {
    // SAFETY: the signal 0 only asks.
    tid != 0 && unsafe { syscall!(SYS_tgkill, sys::pid(), tid, 0) } != -i64::from(libc::ESRCH)
}

/// For each launch and copy.
pub fn note() {
    let Some((thread, ids)) = thread::current().zip(identity::ids()) else {
        return HAS_UNKNOWN.store(true, SeqCst);
    };
    if thread.feature::<Known>().0.replace(ids.tid) == ids.tid {
        return;
    }
    let mut name = [0u8; 16];
    // SAFETY: a thread's name takes at most 16 bytes.
    unsafe { syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
    let take =
        |place: &AtomicU32| place.fetch_update(SeqCst, SeqCst, |old| (!is_alive(old)).then(sys::tid)).is_ok();
    if !name.starts_with(b"pt_autograd") && !THREADS.iter().any(take) {
        HAS_UNKNOWN.store(true, SeqCst);
    }
}

/// None if there are several, or none.
pub fn sole_thread() -> Option<u32> {
    let mut living = THREADS.iter().map(|tid| tid.load(SeqCst)).filter(|&tid| is_alive(tid));
    living.next().filter(|_| living.next().is_none() && !HAS_UNKNOWN.load(SeqCst))
}
