//! OpenMP: through its tool interface where the runtime has one, and by wrapping libgomp, which has none.
//!
//! Either way, each thread has a span for its share of a parallel region, and then a span for its wait at the
//! region's end. The collector writes the second span: see [`ParallelStep`].

mod gomp;
mod ompt;

use crate::features::wrappers::source::{LibrarySymbols, WrappedSource};
use crate::features::wrappers::span::Label;
use crate::ring::arena;
use crate::thread::{CurrentThread, FeatureState, Place};
use core::cell::Cell;
use taut_wire::record::ParallelRegion;
use taut_wire::wrapped::{ParallelStep, Source};

pub const SOURCE: WrappedSource = WrappedSource {
    library: Some(LibrarySymbols { mark: c"GOMP_barrier", prefixes: &[b"GOMP_"] }),
    tool_prefix: Some(b"ompt_"),
    on_process_start: || gomp::RUNTIMES.on_process_start(),
    on_thread_exit: |thread| thread.feature::<OpenMpState>().team.reset(),
};

struct OpenMpState {
    team: gomp::CurrentTeam,
    /// The function of the region or task that this thread last passed on to a runtime with a tool interface.
    outlined_function: Cell<usize>,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for OpenMpState {
    const PLACE: Place = Place::of_source(Source::OpenMp);
}

static PARALLEL: Label = Label::new(Source::OpenMp, c"omp parallel");
static BARRIER: Label = Label::new(Source::OpenMp, c"omp barrier");
static TASK_WAIT: Label = Label::new(Source::OpenMp, c"omp taskwait");

/// `team` distinguishes the region from others that are under way.
fn send_step(thread: CurrentThread, step: ParallelStep, team: u64, place: usize) {
    let (trace, message) =
        (&thread.trace, ParallelRegion { step, team, place: place as u64, ticks: arena::ticks() });
    if !trace.channel.put_message_fast(&message) {
        trace.add_detail(|| trace.send(&message, &[], 0));
    }
}
