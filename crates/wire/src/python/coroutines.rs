//! Suspended coroutines, and what they await.

use super::layout::Awaiting;
use super::{Interpreter, Memory};

/// The agent lists this many suspended tasks, each as the addresses of its coroutine and of its thread's state.
pub const TASK_SLOTS: usize = 1024;

const TYPE_NAME: u64 = 24;
/// Where the iterator of a future keeps the future.
const ITERATORS_FUTURE: u64 = 16;

pub struct SuspendedFrame {
    pub code: u64,
    pub instruction: u32,
    pub awaited: u64,
}

impl Interpreter {
    /// None unless the coroutine awaits something.
    pub fn suspended_frame(&self, memory: &mut impl Memory, coroutine: u64) -> Option<SuspendedFrame> {
        let coroutine = self.fields_of(coroutine);
        let last_of = |values: u64, count: [u8; 4]| {
            values.wrapping_add(8 * u64::from(u32::from_ne_bytes(count))).wrapping_sub(8)
        };
        let (frame, state, awaited) = match self.layout.awaiting {
            Awaiting::Apart { frame, values, depth, state } => {
                let frame = memory.word(coroutine.wrapping_add(frame))?;
                let last = last_of(
                    memory.word(frame.wrapping_add(values))?,
                    memory.array(frame.wrapping_add(depth))?,
                );
                (frame, frame.wrapping_add(state), last)
            }
            Awaiting::Counted { frame, values, count, state } => {
                let frame = coroutine.wrapping_add(frame);
                (
                    frame,
                    coroutine.wrapping_add(state),
                    last_of(frame.wrapping_add(values), memory.array(frame.wrapping_add(count))?),
                )
            }
            Awaiting::Pointed { frame, top, below, state } => {
                let frame = coroutine.wrapping_add(frame);
                (
                    frame,
                    coroutine.wrapping_add(state),
                    memory.word(frame.wrapping_add(top))?.wrapping_sub(below),
                )
            }
        };
        (memory.array(state)? == [self.layout.suspended as u8]).then_some(())?;
        let fields = memory.array::<104>(frame)?;
        let (code, instruction) = self.position(memory, &fields)?;
        Some(SuspendedFrame { code, instruction, awaited: memory.word(awaited)? & !3 })
    }

    fn has_type(&self, memory: &mut impl Memory, object: u64, names: &[&[u8]]) -> Option<bool> {
        let name = self.fields_of(self.type_of(memory, object)?).wrapping_add(TYPE_NAME);
        let name = memory.word(name)?;
        let name = memory.array::<20>(name)?;
        Some(names.iter().any(|wanted| name.starts_with(wanted)))
    }

    /// Whether an awaited object stands for a task, or for those of `asyncio.gather`.
    pub fn is_waiting_for_tasks(&self, memory: &mut impl Memory, awaited: u64) -> bool {
        let mut is_so = || {
            self.has_type(memory, awaited, &[b"_asyncio.FutureIter\0"])?.then_some(())?;
            let future = memory.word(self.fields_of(awaited).wrapping_add(ITERATORS_FUTURE))?;
            self.has_type(memory, future, &[b"_asyncio.Task\0", b"_GatheringFuture\0"])
        };
        is_so() == Some(true)
    }
}
