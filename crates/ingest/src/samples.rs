//! Unwinding each sample and writing it, or deferring it until its code is known.

use crate::input::{MemoryEvent, PythonStep, StackSample};
use crate::memory::{MemoryChange, MemoryTracker};
use crate::process::{DeferredSample, Tasks};
use crate::schedule::Scheduler;
use crate::settings::Settings;
use crate::stacks::{Stacks, Walk};
use crate::thread_times::{CpuSample, Sampler};
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{EventEncoder, LocationId, MetricId, Sample};
use taut_wire::record::allocation;

const MAX_DEFERRED_SAMPLES: usize = 256;

/// What is kept from one sample to the next.
pub struct SampleState {
    /// The metric of each chosen CPU event.
    event_metrics: Vec<MetricId>,
    /// Kept only for causal experiments.
    pub counts_by_address: Option<FxHashMap<LocationId, u32>>,
    /// Records of mappings were lost, so an unknown address is looked up in `/proc`.
    pub may_miss_maps: bool,
    /// The processes whose deferred samples wait for a listing of their code.
    pub wanting_maps: FxHashSet<u32>,
}

impl SampleState {
    pub fn new(settings: &Settings) -> Self {
        Self {
            event_metrics: settings.event_metrics.clone(),
            counts_by_address: settings.counts_samples_by_address.then(FxHashMap::default),
            may_miss_maps: false,
            wanting_maps: FxHashSet::default(),
        }
    }
}

pub struct SampleWriter<'a> {
    pub state: &'a mut SampleState,
    pub tasks: &'a mut Tasks,
    pub stacks: &'a mut Stacks,
    pub scheduler: &'a mut Scheduler,
    pub memory: &'a mut MemoryTracker,
}

impl SampleWriter<'_> {
    pub fn take_sample(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        mut sample: Box<StackSample>,
        encoder: &mut EventEncoder,
    ) {
        let sampler = match sample.python {
            _ if sample.event.is_some() || sample.memory_event.is_some() => None,
            Some(_) => Some(Sampler::Agent),
            None => Some(Sampler::Clock),
        };
        if sampler == Some(Sampler::Clock) {
            self.scheduler.set_followed(self.tasks, pid, true, time, encoder);
        }
        let may_run_python = self.tasks.process(pid, None, time, encoder).may_run_python();
        let thread = self.tasks.thread(pid, tid, time, encoder);
        if let Some(event) = sample.event {
            let (bit, is_own) = (1u64.unbounded_shl(event as u32), sample.python.is_some());
            thread.own_events |= if is_own { bit } else { 0 };
            // A thread's own events leave out the kernel.
            if event >= self.state.event_metrics.len()
                || !is_own && !sample.in_kernel && thread.own_events & bit != 0
            {
                return;
            }
        }
        let times = &mut thread.times;
        if times.is_paused() && !matches!(sample.memory_event, Some(MemoryEvent::Allocation(_))) {
            return;
        }
        if let Some(sampler) = sampler {
            if sampler == Sampler::Clock {
                self.scheduler.note_running(times, time, encoder);
            }
            times.cpu_time.may_run_python = may_run_python;
            let has_python =
                sample.python.iter().flatten().any(|step| matches!(step, PythonStep::Frame { .. }));
            if sampler == Sampler::Agent
                && (has_python || times.is_polled() || self.scheduler.accounting.period_ns.is_none())
            {
                times.cpu_time.begin_sampling_itself();
            } else if sampler == Sampler::Agent && !times.cpu_time.samples_itself {
                // The kernel samples this thread too, so this only tells what such threads do.
                sample.weight = 0;
            }
            times.count_until(times.known_until(time), &mut self.scheduler.accounting, encoder);
            if !times.cpu_time.wants(sampler, sample.in_kernel) {
                return;
            }
        }
        let Some(process) = self.tasks.processes.get_mut(&pid) else { return };
        sample.memory_event.into_iter().for_each(|memory_event| process.memory_events.expect(memory_event));
        let walk = self.stacks.walk_sample(pid, tid, time, &process.space, &sample, encoder);
        if let Some((counts, leaf)) = self.state.counts_by_address.as_mut().zip(walk.leaf) {
            *counts.entry(leaf).or_default() += 1;
        }
        let may_be_new_code = walk.met_unknown_code && (self.state.may_miss_maps || !process.is_followed);
        let deferred = DeferredSample { pid, tid, sampler, time, sample };
        if may_be_new_code && process.deferred.len() < MAX_DEFERRED_SAMPLES {
            self.state.wanting_maps.insert(pid);
            self.reserve_for(&deferred, true);
            self.tasks.process(pid, None, time, encoder).deferred.push(deferred);
        } else {
            self.write_sample(&deferred, &walk, encoder);
        }
    }

    pub fn take_burst_sample(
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
        let times = &mut thread.times;
        if !times.is_paused() && !times.is_polled() && self.scheduler.accounting.burst.0.contains(&time) {
            times.count_until(time, &mut self.scheduler.accounting, encoder);
            let is_wanted = times.cpu_time.wants(Sampler::Burst, sample.in_kernel);
            let walk =
                is_wanted.then(|| self.stacks.walk_sample(pid, tid, time, &process.space, sample, encoder));
            times.cpu_time.take_from_burst(
                walk.map(|walk| (walk.stack, walk.quality)),
                &mut self.scheduler.accounting,
                encoder,
            );
        }
    }

    pub fn write_deferred(&mut self, pid: u32, encoder: &mut EventEncoder) {
        let all = self.tasks.processes.get_mut(&pid).map(|process| std::mem::take(&mut process.deferred));
        for deferred in all.into_iter().flatten() {
            let (DeferredSample { tid, time, sample, .. }, space) =
                (&deferred, &self.tasks.processes[&pid].space);
            let walk = self.stacks.walk_sample(pid, *tid, *time, space, sample, encoder);
            self.reserve_for(&deferred, false);
            self.write_sample(&deferred, &walk, encoder);
        }
    }

    fn reserve_for(&mut self, deferred: &DeferredSample, is_deferred: bool) {
        if let Some(thread) = self.tasks.threads.get_mut(&deferred.tid).filter(|_| deferred.sampler.is_some())
        {
            thread.times.cpu_time.set_deferred(deferred.sample.weight, is_deferred);
        }
    }

    fn write_sample(
        &mut self,
        deferred: &DeferredSample,
        &Walk { stack, quality, is_for_tensors, .. }: &Walk,
        encoder: &mut EventEncoder,
    ) {
        let (&DeferredSample { pid, tid, sampler, time, .. }, sample) = (deferred, &deferred.sample);
        let Some((thread, process)) =
            self.tasks.threads.get_mut(&tid).zip(self.tasks.processes.get_mut(&pid))
        else {
            return;
        };
        let weight = sample.weight;
        match sample.memory_event {
            Some(MemoryEvent::Allocation(block)) if block.kind != allocation::MANAGED => self.memory.add(
                time,
                process.id,
                MemoryChange::Allocated { block, stack: Some(stack), is_for_tensors },
            ),
            Some(memory_event) => process.memory_events.write(process.id, time, memory_event, stack, encoder),
            None => {}
        }
        if let Some(metric) = sample.event.map(|event| self.state.event_metrics[event]) {
            encoder.sample(&Sample { thread: thread.id, time, stack, metric, weight, quality });
        } else if let Some(sampler) = sampler {
            thread.times.take_sample(
                CpuSample { sampler, time, weight, stack, quality },
                &mut self.scheduler.accounting,
                encoder,
            );
        }
    }
}
