//! Unwinding each sample and writing it, or parking it until its code is known.

use super::History;
use crate::managed::Touch;
use crate::observation::StackSample;
use crate::stacks::{Stacks, Walk};
use crate::tasks::{Parked, Process};
use taut_recording::{MetricId, Sample, ThreadId, Writer};

const MAX_PARKED_SAMPLES: usize = 256;

impl History {
    pub(super) fn take_sample(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        sample: Box<StackSample>,
        writer: &mut Writer,
    ) {
        let thread = self.tasks.thread(pid, tid, time, writer);
        if sample.event.is_none() && sample.touch.is_none() {
            thread.books.samples_itself |= sample.python.is_some();
            if thread.books.samples_itself && sample.python.is_none() {
                return;
            }
            thread.books.claim(time, sample.weight, &self.ledger, writer);
        }
        if thread.books.is_paused && !matches!(sample.touch, Some(Touch::Allocation { .. })) {
            return;
        }
        let thread = thread.id;
        let Some(process) = self.tasks.processes.get_mut(&pid) else { return };
        sample.touch.into_iter().for_each(|touch| process.managed.expect(touch));
        let walk = self.stacks.walk_sample(pid, tid, time, &process.space, &sample, writer);
        if let Some((tally, leaf)) = self.tally.as_mut().zip(walk.leaf) {
            *tally.entry(leaf).or_default() += 1;
        }
        let may_be_new_code = walk.met_unknown_code && self.may_miss_maps;
        if may_be_new_code && process.parked.len() < MAX_PARKED_SAMPLES {
            self.wanting_maps.insert(pid);
            process.parked.push(Parked { thread, pid, tid, time, sample });
        } else {
            write_sample(process, thread, time, &sample, &walk, &self.event_metrics, writer);
        }
    }

    pub(super) fn unpark_living(&mut self, pid: u32, writer: &mut Writer) {
        if let Some(process) = self.tasks.processes.get_mut(&pid) {
            unpark(process, &mut self.stacks, &self.event_metrics, writer);
        }
    }
}

pub fn unpark(process: &mut Process, stacks: &mut Stacks, event_metrics: &[MetricId], writer: &mut Writer) {
    for Parked { thread, pid, tid, time, sample } in std::mem::take(&mut process.parked) {
        let walk = stacks.walk_sample(pid, tid, time, &process.space, &sample, writer);
        write_sample(process, thread, time, &sample, &walk, event_metrics, writer);
    }
}

fn write_sample(
    process: &mut Process,
    thread: ThreadId,
    time: u64,
    sample: &StackSample,
    walk: &Walk,
    event_metrics: &[MetricId],
    writer: &mut Writer,
) {
    if let Some(touch) = sample.touch {
        process.managed.write(process.id, time, touch, walk.stack, writer);
        if sample.event.is_none() {
            return;
        }
    }
    let metric = sample.event.map_or(MetricId::CPU, |event| event_metrics[event]);
    writer.sample(&Sample {
        thread,
        time,
        stack: walk.stack,
        metric,
        weight: sample.weight,
        quality: walk.quality,
    });
}
