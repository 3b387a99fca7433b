//! Causal experiments, as each thread takes part in them. `taut_wire::causal` has the accounting.
//!
//! Only the build of the agent that `taut causal` preloads has this module, so its wrappers are in no
//! plain recording.

mod cfi;
mod experiment_thread;
mod progress;
mod sleeps;
mod switches;
mod target;
mod unwind;

pub use experiment_thread::{on_tick, start_thread, stop_thread};
pub use progress::{note_launch, note_span, visit};
pub use sleeps::wrapper_of;

use crate::thread::trace;

pub fn on_process_start() {
    sleeps::resolve_real_functions();
    if !unwind::prepare() {
        trace::warn(b"causal experiments need glibc 2.35 or later, so no code of this process is sped up");
    }
}
