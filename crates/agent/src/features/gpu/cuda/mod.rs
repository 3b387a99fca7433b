//! CUDA, through CUPTI. The driver loads the agent from `CUDA_INJECTION64_PATH` as it starts.
//!
//! Host calls come from CUPTI's callbacks, on the calling thread, so they nest in its regions and survive
//! a kill. Device work comes later, in activity buffers. The collector joins the two by correlation id.

mod activity;
mod buffers;
mod calls;
mod correlation;
mod counters;
mod cupti;
mod dependencies;
mod exclusion;
mod flusher;
mod graphs;
mod handover;
mod launchers;
mod subscriber;
mod suspension;

use crate::features::wrappers;
use crate::ring::arena;
use crate::sys::{self, Text};
use crate::thread::trace;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, Ordering};
use cupti::Cupti;
pub use flusher::FLUSHER;
use taut_wire::Features;

/// The process in which Taut holds CUPTI. A forked child inherits the value, but no usable CUDA.
static TRACED_PID: AtomicU32 = AtomicU32::new(0);

fn active() -> Option<&'static Cupti> {
    let traced = TRACED_PID.load(Ordering::Acquire);
    cupti::loaded().filter(|_| traced != 0 && traced == sys::pid())
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    if arena::records(Features::CUDA) && cupti::loaded().is_none() {
        sys::keeping_errno(|| {
            if let Err(why) = start() {
                trace::warn(Text::<512>::of(&[b"CUDA is not recorded: ", why.as_bytes()]).as_bytes());
            }
        });
    }
    1
}

fn start() -> Result<(), &'static str> {
    if handover::program_uses_cupti() {
        return Err("the program started a CUPTI profiler of its own first, and CUPTI serves only one");
    }
    let cupti = cupti::load()?;
    calls::subscribe(cupti, calls::Choice::All)?;
    if let Err(why) = activity::enable(cupti) {
        subscriber::unsubscribe(cupti);
        return Err(why);
    }
    TRACED_PID.store(sys::pid(), Ordering::Release);
    flusher::start();
    // These libraries take dozens of their own locks for each launch.
    wrappers::ignore_locks_of(&[
        b"libcuda.",
        b"libcudart.",
        b"libcupti.",
        b"libcublas",
        b"libcudnn",
        b"libc10_cuda.",
    ]);
    Ok(())
}

/// Ends Taut's use of CUPTI, and returns CUPTI to the one caller that must clean up.
fn release() -> Option<&'static Cupti> {
    let cupti = active().filter(|_| TRACED_PID.swap(0, Ordering::SeqCst) != 0)?;
    // A flush that is still under way must not outlast CUPTI's next user or its end.
    exclusion::wait_until_idle();
    Some(cupti)
}

/// Flushes CUPTI's records and leaves CUPTI free for another client. Returns whether Taut held CUPTI.
fn stop() -> bool {
    let tidy_up = |cupti| {
        subscriber::unsubscribe(cupti);
        if suspension::has_buffers() {
            activity::disable(cupti);
        }
    };
    release().map(tidy_up).is_some()
}
