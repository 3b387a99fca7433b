//! Stacks for threads that ended with too few samples of their own.
//!
//! Threads of one name and of about the same length are taken to do the same work. Each such class pools the samples
//! that its members have, and they stand for the time of all. The time of each thread stays the scheduler's.

use super::accounting::{Accounting, Output};
use super::cpu_time::{CpuTime, Profile};
use rustc_hash::FxHashMap;
use taut_recording::{StackQuality, StringId};

/// A few threads with one name may well differ.
const FEWEST_MEMBERS: u32 = 16;
const FEWEST_STACKS: usize = 8;
/// Chance alone hardly gives one class this many times the samples of another, for the same time.
const UNEVEN_RATES: f64 = 3.0;
const MAX_STACKS: usize = 2048;
const MAX_CLASSES: usize = 1024;
/// Beyond it threads are settled without waiting for the checkpoint.
const MAX_WAITING: usize = 1 << 14;

/// The name, and the power of two of the CPU time.
type Key = (Option<StringId>, u32);

#[derive(Default)]
struct Class {
    members: u32,
    profile: Profile,
    burst_silence_ns: i64,
    /// Of all members.
    life_ns: u64,
    samples: u64,
}

impl Class {
    /// Being sampled in a burst makes a thread a little longer. A class that loses its sampled members to the next in
    /// that way keeps those that the bursts missed, and they seem to have been in the kernel.
    fn has_lost_samples_to(&self, longer: &Self) -> bool {
        let rate = |class: &Self| class.samples as f64 / class.life_ns.max(1) as f64;
        longer.profile.stacks.len() >= FEWEST_STACKS && UNEVEN_RATES * rate(self) < rate(longer)
    }
}

#[derive(Default)]
pub struct ShortThreads {
    classes: FxHashMap<Key, Class>,
    /// Those that end after them may bring the first samples of their class.
    waiting: Vec<(Key, CpuTime)>,
}

impl ShortThreads {
    /// Takes every thread that ends.
    pub fn take(
        &mut self,
        mut thread: CpuTime,
        name: Option<StringId>,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        thread.stop_timers(accounting);
        // Even a burst's timer hardly fires in so short a life, so its silence does not mean the kernel.
        if accounting.burst.1 > 0 && thread.life_ns() < accounting.burst.1 * 3 / 2 {
            return thread.settle(accounting, out);
        }
        if self.classes.len() >= MAX_CLASSES || self.waiting.len() >= MAX_WAITING {
            self.settle(accounting, out);
        }
        let key = (name, thread.life_ns().max(1).ilog2());
        let (class, (stacks, silence_ns)) = (self.classes.entry(key).or_default(), thread.evidence());
        class.members = class.members.saturating_add(1);
        class.life_ns = class.life_ns.saturating_add(thread.life_ns());
        class.samples += stacks.len() as u64;
        stacks.into_iter().for_each(|stack| class.profile.add(stack, MAX_STACKS));
        class.burst_silence_ns += silence_ns;
        let burst_period_ns = accounting.burst.1 as i64;
        while accounting.is_blind_to_kernel && (1..=class.burst_silence_ns).contains(&burst_period_ns) {
            class.burst_silence_ns -= burst_period_ns;
            class.profile.add((accounting.markers.kernel, StackQuality::Absent), MAX_STACKS);
        }
        if thread.lacks_samples(accounting) {
            self.waiting.push((key, thread));
        } else {
            thread.settle(accounting, out);
        }
    }

    pub fn settle(&mut self, accounting: &mut Accounting, out: &mut impl Output) {
        for ((name, length), mut thread) in std::mem::take(&mut self.waiting) {
            let near = [length, length + 1, length.wrapping_sub(1)].map(|length| (name, length));
            let classes = near.map(|key| self.classes.get(&key));
            let members: u64 = classes.iter().flatten().map(|class| u64::from(class.members)).sum();
            let has_stacks = |class: &Option<&Class>| {
                class.is_some_and(|class| class.profile.stacks.len() >= FEWEST_STACKS)
            };
            let is_biased =
                classes[0].zip(classes[1]).is_some_and(|(own, longer)| own.has_lost_samples_to(longer));
            let chosen = if is_biased { Some(1) } else { classes.iter().position(has_stacks) };
            // Ticks are rare, and a busy machine's can miss a class for long. A few stacks say more than none.
            let stacks = |place: &usize| classes[*place].map_or(0, |class| class.profile.stacks.len());
            let fullest = (0..near.len()).rev().max_by_key(stacks).filter(|place| stacks(place) > 0);
            let chosen = chosen.or(fullest.filter(|_| thread.is_sampled_at_ticks()));
            let chosen = chosen.filter(|_| members >= FEWEST_MEMBERS.into());
            match chosen.and_then(|place| self.classes.get_mut(&near[place])) {
                Some(class) => thread.settle_like(&mut class.profile, accounting, out),
                None => thread.settle(accounting, out),
            }
        }
        if self.classes.len() >= MAX_CLASSES {
            self.classes.clear();
        }
    }
}
