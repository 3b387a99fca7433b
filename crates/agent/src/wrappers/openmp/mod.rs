//! OpenMP: through its tool interface where the runtime has one, and by wrapping libgomp, which has none.
//!
//! Either way, each thread has a span for its share of a parallel region, and then one for its wait at the
//! region's end. The collector writes that one: see [`ParallelStep`].

mod gomp;
mod ompt;

pub use gomp::{CurrentTeam, RUNTIMES};

use super::span::Label;
use crate::arena;
use crate::thread::Thread;
use taut_wire::record::ParallelRegion;
use taut_wire::wrapped::{ParallelStep, Source};

static PARALLEL: Label = Label::new(Source::OpenMp, c"omp parallel");
static BARRIER: Label = Label::new(Source::OpenMp, c"omp barrier");
static TASK_WAIT: Label = Label::new(Source::OpenMp, c"omp taskwait");

/// `team` tells the region from others that are under way.
fn tell(thread: &Thread, step: ParallelStep, team: u64, place: usize) {
    let (trace, message) =
        (&thread.trace, ParallelRegion { step, team, place: place as u64, ticks: arena::ticks() });
    if !trace.channel.put_message_quickly(&message) {
        trace.add_detail(|| trace.send(&message, &[], 0));
    }
}
