//! Giving all of a thread's blocked time a stack.
//!
//! The length of each wait is exact, but its stack is caught only if a poll happens to fall inside it. A wait that
//! is caught keeps its own stack, and lends it to missed waits of about the same length. Long waits are caught more
//! often than short ones, so waits of different lengths are never mixed. A wait with no stack to borrow is unknown.

use super::accounting::{Accounting, Output};
use super::intervals::Intervals;
use crate::time::{MILLISECOND, SECOND};
use taut_recording::{MetricId, Sample, StackId, StackQuality, ThreadId};

/// Where each class of lengths ends, but for the last.
const LENGTHS_NS: [u64; 3] = [MILLISECOND / 5, 4 * MILLISECOND / 5, 16 * MILLISECOND / 5];
/// Once this much blocked time is missed, the polls are not finding such waits, so they are written with no stack.
const MOST_MISSED_NS: u64 = 120 * MILLISECOND;
/// How long a stack that was caught goes on standing for others.
const FRESH_NS: u64 = SECOND;

pub type Caught = (StackId, StackQuality);

#[derive(Default)]
struct Class {
    missed: Intervals,
    /// With the end of its wait.
    last_caught: Option<(Caught, u64)>,
}

pub struct WaitTime {
    thread: ThreadId,
    classes: [Class; LENGTHS_NS.len() + 1],
}

impl Class {
    fn write(&mut self, thread: ThreadId, now: u64, accounting: &Accounting, out: &mut impl Output) {
        let (stack, quality) = match self.last_caught.filter(|&(_, end)| now.saturating_sub(end) < FRESH_NS) {
            Some(((stack, StackQuality::Whole), _)) => (stack, StackQuality::Inferred),
            Some((caught, _)) => caught,
            None => (accounting.markers.unknown, StackQuality::Absent),
        };
        self.missed.take_oldest(u64::MAX, u64::MAX, |time, weight| {
            out.sample(&Sample { thread, time, stack, metric: MetricId::BLOCKED, weight, quality })
        });
    }
}

impl WaitTime {
    pub fn new(thread: ThreadId) -> Self {
        Self { thread, classes: Default::default() }
    }

    pub fn missed_ns(&self) -> u64 {
        self.classes.iter().map(|class| class.missed.total_ns()).sum()
    }

    /// One wait, as its own sample.
    pub fn sample(
        &self,
        (start, end): (u64, u64),
        caught: Option<Caught>,
        accounting: &Accounting,
    ) -> Sample {
        let (stack, quality) = caught.unwrap_or((accounting.markers.unknown, StackQuality::Absent));
        Sample {
            thread: self.thread,
            time: end,
            stack,
            metric: MetricId::BLOCKED,
            weight: end - start,
            quality,
        }
    }

    pub fn wait(
        &mut self,
        (start, end): (u64, u64),
        caught: Option<Caught>,
        accounting: &Accounting,
        out: &mut impl Output,
    ) {
        // Some poll falls into any wait that is this long.
        let is_long = end - start >= 2 * accounting.poll_gap_ns;
        let class = &mut self.classes[LENGTHS_NS.partition_point(|&length| length <= end - start)];
        match caught {
            _ if is_long => {}
            Some(caught) => {
                class.last_caught = Some((caught, end));
                class.write(self.thread, end, accounting, out);
            }
            None => {
                class.missed.add(start, end);
                if class.missed.total_ns() > MOST_MISSED_NS {
                    class.write(self.thread, end, accounting, out);
                }
                return;
            }
        }
        out.sample(&self.sample((start, end), caught, accounting));
    }

    pub fn settle(&mut self, accounting: &Accounting, out: &mut impl Output) {
        for class in &mut self.classes {
            let last_end = class.missed.end();
            class.write(self.thread, last_end, accounting, out);
        }
    }
}
