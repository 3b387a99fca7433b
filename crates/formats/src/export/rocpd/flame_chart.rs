//! A thread's samples as nested slices, which is how rocpd holds them.

use crate::export::stacks;
use taut_recording::{Catalog, Frame, Sample};

pub struct Slice<'a> {
    pub frame: &'a Frame,
    pub module: &'a str,
    pub start: u64,
    pub end: u64,
}

/// Each sample covers its weight up to its time, and neighbours share the slices of the functions that they share.
/// The samples are in order of time.
pub fn slices<'a, E>(
    samples: &[Sample],
    catalog: &'a Catalog,
    mut visit: impl FnMut(Slice<'a>) -> Result<(), E>,
) -> Result<(), E> {
    let (mut open, mut frames, mut covered) = (Vec::<Slice>::new(), Vec::new(), 0);
    for sample in samples {
        let start = sample.time.saturating_sub(sample.weight).max(covered);
        let is_neighbour = start - covered <= sample.weight.min(catalog.run.sample_period_ns);
        frames.clear();
        frames.extend(stacks::frames(sample.stack, catalog));
        frames.reverse();
        let is_shared = |(slice, (frame, _)): &(&Slice, &(&Frame, _))| {
            is_neighbour && slice.frame.function == frame.function
        };
        let shared = open.iter().zip(&frames).take_while(is_shared).count();
        open.drain(shared..).try_for_each(|slice| visit(Slice { end: covered, ..slice }))?;
        open.extend(frames[shared..].iter().map(|&(frame, module)| Slice {
            frame,
            module,
            start,
            end: start,
        }));
        covered = sample.time;
    }
    open.into_iter().try_for_each(|slice| visit(Slice { end: covered, ..slice }))
}
