//! Unwinding each sample and writing it, or parking it until its code is known.

use super::History;
use crate::managed::Touch;
use crate::observation::StackSample;
use crate::python::Step;
use crate::schedule::{Sampler, Taken};
use crate::stacks::Walk;
use crate::tasks::Parked;
use taut_recording::{Activity, EventEncoder, Sample};

const MAX_PARKED_SAMPLES: usize = 256;

impl History {
    pub(super) fn take_sample(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        mut sample: Box<StackSample>,
        encoder: &mut EventEncoder,
    ) {
        let sampler = match sample.python {
            _ if sample.event.is_some() || sample.touch.is_some() => None,
            Some(_) => Some(Sampler::Agent),
            None => Some(Sampler::Clock),
        };
        if sampler == Some(Sampler::Clock) {
            self.follow(pid, time, encoder);
        }
        let may_run_python = self.tasks.process(pid, None, time, encoder).may_run_python();
        let thread = self.tasks.thread(pid, tid, time, encoder);
        if let Some(event) = sample.event {
            let (bit, is_own) = (1u64.unbounded_shl(event as u32), sample.python.is_some());
            thread.own_events |= if is_own { bit } else { 0 };
            // A thread's own events leave out the kernel.
            if event >= self.event_metrics.len()
                || !is_own && !sample.in_kernel && thread.own_events & bit != 0
            {
                return;
            }
        }
        let books = &mut thread.books;
        if books.is_paused() && !matches!(sample.touch, Some(Touch::Allocation { .. })) {
            return;
        }
        if let Some(sampler) = sampler {
            // The record of the switch to it was lost.
            if sampler == Sampler::Clock
                && books.activity() != Some(Activity::Running)
                && time > self.switches_lost_until
            {
                books.change(time, Some(Activity::Running), 0, &mut self.ledger, encoder);
            }
            books.cpu_time.may_run_python = may_run_python;
            let has_python = sample.python.iter().flatten().any(|step| matches!(step, Step::Frame { .. }));
            if sampler == Sampler::Agent
                && (has_python || books.is_polled() || self.ledger.period_ns.is_none())
            {
                books.cpu_time.begin_sampling_itself();
            } else if sampler == Sampler::Agent && !books.cpu_time.samples_itself {
                // The kernel samples this thread too, so this only tells what such threads do.
                sample.weight = 0;
            }
            books.count_until(books.known_until(time), &mut self.ledger, encoder);
            if !books.cpu_time.wants(sampler, sample.in_kernel) {
                return;
            }
        }
        let Some(process) = self.tasks.processes.get_mut(&pid) else { return };
        sample.touch.into_iter().for_each(|touch| process.managed.expect(touch));
        let walk = self.stacks.walk_sample(pid, tid, time, &process.space, &sample, encoder);
        if let Some((tally, leaf)) = self.tally.as_mut().zip(walk.leaf) {
            *tally.entry(leaf).or_default() += 1;
        }
        let may_be_new_code = walk.met_unknown_code && (self.may_miss_maps || !process.is_followed);
        let parked = Parked { pid, tid, sampler, time, sample };
        if may_be_new_code && process.parked.len() < MAX_PARKED_SAMPLES {
            self.wanting_maps.insert(pid);
            self.reserve_for(&parked, true);
            self.tasks.process(pid, None, time, encoder).parked.push(parked);
        } else {
            self.write_sample(&parked, &walk, encoder);
        }
    }

    pub(super) fn take_burst_sample(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        sample: &StackSample,
        encoder: &mut EventEncoder,
    ) {
        let Some((thread, process)) = self.tasks.threads.get_mut(&tid).zip(self.tasks.processes.get(&pid))
        else {
            return;
        };
        let books = &mut thread.books;
        if !books.is_paused() && !books.is_polled() && self.ledger.burst.0.contains(&time) {
            books.count_until(time, &mut self.ledger, encoder);
            let is_wanted = books.cpu_time.wants(Sampler::Burst, sample.in_kernel);
            let walk =
                is_wanted.then(|| self.stacks.walk_sample(pid, tid, time, &process.space, sample, encoder));
            books.cpu_time.take_from_burst(
                walk.map(|walk| (walk.stack, walk.quality)),
                &mut self.ledger,
                encoder,
            );
        }
    }

    pub(super) fn unpark(&mut self, pid: u32, encoder: &mut EventEncoder) {
        let all = self.tasks.processes.get_mut(&pid).map(|process| std::mem::take(&mut process.parked));
        for parked in all.into_iter().flatten() {
            let (Parked { tid, time, sample, .. }, space) = (&parked, &self.tasks.processes[&pid].space);
            let walk = self.stacks.walk_sample(pid, *tid, *time, space, sample, encoder);
            self.reserve_for(&parked, false);
            self.write_sample(&parked, &walk, encoder);
        }
    }

    fn reserve_for(&mut self, parked: &Parked, is_parked: bool) {
        if let Some(thread) = self.tasks.threads.get_mut(&parked.tid).filter(|_| parked.sampler.is_some()) {
            thread.books.cpu_time.set_parked(parked.sample.weight, is_parked);
        }
    }

    fn write_sample(
        &mut self,
        parked: &Parked,
        &Walk { stack, quality, .. }: &Walk,
        encoder: &mut EventEncoder,
    ) {
        let (&Parked { pid, tid, sampler, time, .. }, sample) = (parked, &parked.sample);
        let Some((thread, process)) =
            self.tasks.threads.get_mut(&tid).zip(self.tasks.processes.get_mut(&pid))
        else {
            return;
        };
        let weight = sample.weight;
        if let Some(touch) = sample.touch {
            process.managed.write(process.id, time, touch, stack, encoder);
        }
        if let Some(metric) = sample.event.map(|event| self.event_metrics[event]) {
            encoder.sample(&Sample { thread: thread.id, time, stack, metric, weight, quality });
        } else if let Some(sampler) = sampler {
            thread.books.take_sample(
                Taken { sampler, time, weight, stack, quality },
                &mut self.ledger,
                encoder,
            );
        }
    }
}
