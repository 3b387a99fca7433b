//! Making the samples of a selection add up to its states.
//!
//! In a whole recording they do. But a sample weighs for time before it, which may lie outside a window or on another
//! thread, and a recording that was cut off lacks the last ones. The states are exact, so samples that are too heavy are
//! scaled down, and what they lack gets a marker.

use taut_recording::{
    Activity, Catalog, Event, MetricId, Sample, StackId, StackQuality, ThreadId, Window, marker,
};

/// A difference of less than one part in this many is left.
const TOLERANCE: u64 = 200;
const KINDS: [(MetricId, Activity, &str); 2] = [
    (MetricId::CPU, Activity::Running, marker::UNSAMPLED),
    (MetricId::BLOCKED, Activity::Blocked, marker::UNKNOWN),
];

#[derive(Clone, Copy, Default)]
struct Sums {
    states_ns: u64,
    samples_ns: u64,
    /// Of its last state.
    end: u64,
}

/// Of one part.
#[derive(Default)]
pub struct Balance {
    /// By thread, then as [`KINDS`].
    threads: Vec<[Sums; 2]>,
    has_states: bool,
}

pub struct Corrections {
    scales: [f64; 2],
    /// For the time that no sample stands for.
    pub remainders: Vec<Sample>,
}

/// The part of a sample that lies in the window. One of blocked time covers the stretch that ends at it.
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

impl Balance {
    fn sums(&mut self, thread: ThreadId) -> &mut [Sums; 2] {
        self.threads.resize(self.threads.len().max(thread.0 as usize + 1), Default::default());
        &mut self.threads[thread.0 as usize]
    }

    pub fn take(&mut self, event: &Event, window: Window) {
        match event {
            Event::State(state) => {
                self.has_states = true;
                let kind = KINDS.iter().position(|&(_, activity, _)| activity == state.activity);
                if let Some((kind, (start, end))) = kind.zip(window.clip(state.start, state.end)) {
                    let sums = &mut self.sums(state.thread)[kind];
                    (sums.states_ns, sums.end) =
                        (sums.states_ns.saturating_add(end.saturating_sub(start)), end);
                }
            }
            Event::Sample(sample) => {
                let kind = KINDS.iter().position(|&(metric, ..)| metric == sample.metric);
                if let Some((kind, sample)) = kind.zip(clip_sample(sample, window)) {
                    crate::add(&mut self.sums(sample.thread)[kind].samples_ns, sample.weight);
                }
            }
            _ => {}
        }
    }

    pub fn finish(self, catalog: &Catalog) -> Corrections {
        let mut corrections = Corrections { scales: [1.0; 2], remainders: Vec::new() };
        // An imported part may have samples and no states.
        for (kind, &(metric, _, marker)) in KINDS.iter().enumerate().filter(|_| self.has_states) {
            let all = || self.threads.iter().map(|sums| sums[kind]);
            let sum = |part: fn(Sums) -> u64| all().map(part).fold(0, u64::saturating_add);
            let (states_ns, samples_ns) = (sum(|sums| sums.states_ns), sum(|sums| sums.samples_ns));
            if states_ns.abs_diff(samples_ns) <= states_ns / TOLERANCE {
                continue;
            }
            corrections.scales[kind] = (states_ns as f64 / samples_ns as f64).min(1.0);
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

impl Corrections {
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
