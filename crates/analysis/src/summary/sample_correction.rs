//! Making the samples of a selection add up to its thread states.
//!
//! In a whole recording they do add up. But a sample's weight is the time before it, which may lie outside a window or
//! on another thread, and a recording that was cut off lacks the last samples. The states are exact. So samples that
//! weigh too much are scaled down, and time that has no sample goes to a marker such as `[unsampled]`.

use taut_recording::{
    Activity, Catalog, Event, MetricId, Sample, StackId, StackQuality, ThreadId, Window, marker,
};

/// A difference of less than one part in this many is not corrected.
const TOLERANCE: u64 = 200;
/// Each metric, the state that its samples divide, and the marker for time that has no sample.
const METRICS: [(MetricId, Activity, &str); 2] = [
    (MetricId::CPU, Activity::Running, marker::UNSAMPLED),
    (MetricId::BLOCKED, Activity::Blocked, marker::UNKNOWN),
];

#[derive(Clone, Copy, Default)]
struct Sums {
    states_ns: u64,
    samples_ns: u64,
    /// The end of the thread's last state.
    end: u64,
}

/// Compares the samples of one part with its states.
#[derive(Default)]
pub struct SampleBalance {
    /// By thread, and then in the order of [`METRICS`].
    threads: Vec<[Sums; 2]>,
    has_states: bool,
}

pub struct SampleCorrections {
    scales: [f64; 2],
    /// Samples of a marker, for the time that no true sample stands for.
    pub remainders: Vec<Sample>,
}

/// The part of a sample that lies in the window. A sample of blocked time covers the interval that ends at the sample.
#[inline]
pub fn clip_sample(sample: &Sample, window: Window) -> Option<Sample> {
    match sample.metric {
        MetricId::BLOCKED if window.from > 0 || sample.time > window.to => {
            let (start, end) = window.clip(sample.time.saturating_sub(sample.weight), sample.time)?;
            Some(Sample { time: end, weight: end - start, ..*sample })
        }
        _ => window.clip(sample.time, sample.time).map(|_| *sample),
    }
}

impl SampleBalance {
    fn sums(&mut self, thread: ThreadId) -> &mut [Sums; 2] {
        self.threads.resize(self.threads.len().max(thread.0 as usize + 1), Default::default());
        &mut self.threads[thread.0 as usize]
    }

    pub fn add(&mut self, event: &Event, window: Window) {
        match event {
            Event::State(state) => {
                self.has_states = true;
                let index = METRICS.iter().position(|&(_, activity, _)| activity == state.activity);
                if let Some((index, (start, end))) = index.zip(window.clip(state.start, state.end)) {
                    let sums = &mut self.sums(state.thread)[index];
                    (sums.states_ns, sums.end) =
                        (sums.states_ns.saturating_add(end.saturating_sub(start)), end);
                }
            }
            Event::Sample(sample) => {
                let index = METRICS.iter().position(|&(metric, ..)| metric == sample.metric);
                if let Some((index, sample)) = index.zip(clip_sample(sample, window)) {
                    crate::add(&mut self.sums(sample.thread)[index].samples_ns, sample.weight);
                }
            }
            _ => {}
        }
    }

    pub fn finish(self, catalog: &Catalog) -> SampleCorrections {
        let mut corrections = SampleCorrections { scales: [1.0; 2], remainders: Vec::new() };
        // An imported part may have samples and no states.
        for (index, &(metric, _, marker)) in METRICS.iter().enumerate().filter(|_| self.has_states) {
            let all = || self.threads.iter().map(|sums| sums[index]);
            let sum = |part: fn(Sums) -> u64| all().map(part).fold(0, u64::saturating_add);
            let (states_ns, samples_ns) = (sum(|sums| sums.states_ns), sum(|sums| sums.samples_ns));
            if states_ns.abs_diff(samples_ns) <= states_ns / TOLERANCE {
                continue;
            }
            corrections.scales[index] = (states_ns as f64 / samples_ns as f64).min(1.0);
            let Some(stack) = marker_stack(marker, catalog).filter(|_| samples_ns < states_ns) else {
                continue;
            };
            let lacking = |sums: Sums| sums.states_ns.saturating_sub(sums.samples_ns);
            let share = (states_ns - samples_ns) as f64 / sum(lacking) as f64;
            let remainder = |(thread, sums): (u32, Sums)| {
                let (thread, weight) = (ThreadId(thread), (lacking(sums) as f64 * share) as u64);
                Sample { thread, time: sums.end, stack, metric, weight, quality: StackQuality::Absent }
            };
            corrections.remainders.extend((0..).zip(all()).map(remainder).filter(|sample| sample.weight > 0));
        }
        corrections
    }
}

impl SampleCorrections {
    pub fn scale(&self, metric: MetricId, weight: u64) -> u64 {
        match self.scales.get(metric.0 as usize) {
            Some(&scale) if scale < 1.0 => (weight as f64 * scale) as u64,
            _ => weight,
        }
    }
}

fn marker_stack(name: &str, catalog: &Catalog) -> Option<StackId> {
    let is_marker = |location: &taut_recording::Location| {
        location.module.is_none() && location.frames.iter().all(|frame| &catalog[frame.function] == name)
    };
    let place = catalog
        .stacks
        .iter()
        .position(|stack| stack.callers.is_none() && is_marker(&catalog[stack.location]));
    place.map(|place| StackId(place as u32))
}
