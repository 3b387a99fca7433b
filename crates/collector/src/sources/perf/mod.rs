//! The kernel's perf events: samples, context switches, and the starts and ends of threads and mappings.
//!
//! Events are opened once for each CPU and inherited by the whole process tree, so descriptors and locked
//! memory do not grow with it. Samples are large, and have rings of their own so that they cannot crowd
//! out the records that give them meaning.

mod attaching;
mod bursts;
mod descriptor;
mod events;
mod feed;
mod pace;
mod parse;
mod ring;

pub use events::{CPU_EVENTS, CpuEvent, EventChoice};

use crate::os::clock;
use bursts::Bursts;
use descriptor::{Abilities, Descriptor, Reading, attributes};
use feed::Feed;
use pace::Pace;
use perf_event_open_sys::bindings::{PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};
use ring::Ring;
use std::cell::Cell;
use std::io;
use taut_config::{Component, Config, Measure, Setting};
use taut_ingest::input::{Observation, Observed, PerfRing};
use taut_ingest::time::MILLISECOND;

pub const COMPONENT: Component = Component {
    name: "perf-events",
    summary: "Samples, every context switch, and the start and end of each thread, from the kernel",
    metrics: &[Measure::new("thread state", "ns", "Running, runnable or blocked, exact to the switch")],
    settings: &[STACK_KIB],
    probe: |_| {
        let view = if Abilities::probe()?.sees_kernel { "with" } else { "without" };
        Ok(format!("time in the kernel is shown {view} the stacks that caused it"))
    },
    ..Component::BLANK
};

pub const CPU_COUNTERS: Component = Component {
    name: "cpu-counters",
    summary: "The events named by --cpu-events or --sample-on, counted exactly and charged to functions by sampling",
    probe: |_| {
        Abilities::probe()?;
        let working = CPU_EVENTS.iter().filter(|event| event.probe().is_ok()).count();
        Ok(format!("{working} of {} events", CPU_EVENTS.len()))
    },
    ..Component::BLANK
};

const STACK_KIB: Setting = Setting {
    key: "perf-events.stack-kib",
    default: "0",
    summary: "How much stack each sample copies; 0 fits it to the rate and the locked-memory limit",
    range: Some((0, 63)),
};

const LARGEST_RING_BYTES: usize = 4 << 20;
const SMALLEST_RING_BYTES: usize = 32 << 10;
/// For all CPUs together, unless that would leave each less than every user is allowed.
const TOTAL_RING_BYTES: usize = 64 << 20;
const USUAL_ALLOWANCE_BYTES: usize = 512 << 10;
const CROWDED_RANKS: u32 = 16;
/// How long the collector may be kept off the CPUs before a ring of samples overflows.
const RING_SPAN_NS: u64 = 50 * MILLISECOND;
/// Of a sample without its stack, and of a switch, with the record of a loss before it.
const SMALL_RECORD_BYTES: usize = 320;

pub struct Plan<'a> {
    pub clock_period_ns: Option<u64>,
    pub events: &'a [EventChoice],
    pub has_bursts: bool,
    pub has_slow_clock: bool,
    /// How many ranks of the job run on this host, each with a collector. 0 outside a job.
    pub local_ranks: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Clock,
    /// Takes the place of the clock where fewer samples will do.
    SlowClock,
    /// The fast clock, for short threads.
    Burst,
    /// Of a sample: the one of the two clocks that should be off.
    Unwanted,
    /// Its index among the chosen events.
    Event(usize),
}

/// One event, opened on each CPU.
struct Source {
    trigger: Trigger,
    period: u64,
    has_address: bool,
    descriptors: Vec<Descriptor>,
}

pub struct Perf {
    pub sees_kernel: bool,
    lifecycle: Vec<(Descriptor, Feed)>,
    /// The lifecycle events of the threads that ran already.
    attached: Vec<Descriptor>,
    sample_feeds: Vec<Feed>,
    sources: Vec<Source>,
    /// Sorted pairs of a kernel id and an index into `sources`.
    ids: Vec<(u64, usize)>,
    /// For each chosen event, why it is not counted.
    pub refusals: Vec<Option<String>>,
    bursts: Option<Bursts>,
    /// None if there is no slow clock.
    pace: Option<Pace>,
    /// Some thread may have the wrong one of the two clocks on.
    needs_clock_reset: bool,
    /// Those that were seen to start, less those that were seen to end.
    living_threads: usize,
    ring_span_ns: u64,
}

fn online_cpus() -> io::Result<Vec<u32>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online")?;
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Ok(list.trim().split(',').filter_map(range).flatten().collect())
}

impl Perf {
    /// Only children that the calling thread starts afterwards are followed.
    pub fn open(config: &Config, plan: &Plan) -> Result<Self, String> {
        let abilities = Abilities::probe()?;
        let cpus = online_cpus().map_err(|error| format!("the list of CPUs cannot be read: {error}"))?;
        let share = (TOTAL_RING_BYTES / cpus.len().max(1)).clamp(USUAL_ALLOWANCE_BYTES, LARGEST_RING_BYTES);
        let mut ring_bytes = 1 << share.ilog2();
        loop {
            match Self::open_with(config, plan, &abilities, &cpus, ring_bytes) {
                Ok(perf) => return Ok(perf),
                Err(error) if !matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    return Err(format!("perf events cannot be opened: {error}"));
                }
                Err(_) if ring_bytes > SMALLEST_RING_BYTES => ring_bytes /= 2,
                Err(_) => return Err("no locked memory is left for perf events. Raise `ulimit -l`".into()),
            }
        }
    }

    fn open_with(
        config: &Config,
        plan: &Plan,
        abilities: &Abilities,
        cpus: &[u32],
        ring_bytes: usize,
    ) -> io::Result<Self> {
        // Events come in bursts, so each counts as a clock at twice the default rate.
        let samples_per_span =
            plan.clock_period_ns.map_or(0, |period| RING_SPAN_NS / period) + 100 * plan.events.len() as u64;
        let stack_bytes = match config.number(&STACK_KIB) {
            0 => (ring_bytes as u64 / samples_per_span.max(1)).clamp(8 << 10, 63 << 10) & !1023,
            kib => kib << 10,
        };
        let stack_bytes = stack_bytes.min(ring_bytes as u64 / 4) as u32;
        // With every rank of a large host watching every CPU, those that a rank is bound away from get small rings.
        let is_crowded = plan.local_ranks >= CROWDED_RANKS;
        let own_cpus = rustix::thread::sched_getaffinity(None).ok().filter(|_| is_crowded);
        let is_foreign = |cpu: u32| {
            own_cpus.is_some_and(|own| {
                (cpu as usize) < rustix::thread::CpuSet::MAX_CPU && !own.is_set(cpu as usize)
            })
        };
        let ring_on = |cpu| if is_foreign(cpu) { SMALLEST_RING_BYTES } else { ring_bytes };
        let stack_on = |cpu| stack_bytes.min(ring_on(cpu) as u32 / 4);
        let rings: Vec<_> = cpus.iter().map(|&cpu| (cpu, ring_on(cpu), stack_on(cpu))).collect();
        let mut perf = Self {
            sees_kernel: abilities.sees_kernel,
            lifecycle: Vec::new(),
            attached: Vec::new(),
            sample_feeds: Vec::new(),
            sources: Vec::new(),
            ids: Vec::new(),
            refusals: Vec::new(),
            bursts: None,
            pace: None,
            needs_clock_reset: false,
            living_threads: 0,
            ring_span_ns: RING_SPAN_NS * ring_bytes as u64
                / (samples_per_span * u64::from(stack_bytes)).max(1),
        };
        let software = |config: u32| attributes(abilities, PERF_TYPE_SOFTWARE, config.into());
        for &cpu in cpus {
            let descriptor = software(PERF_COUNT_SW_DUMMY).lifecycle().open(Some(cpu))?;
            let ring = Ring::map(&descriptor, (ring_on(cpu) / 2).min(256 << 10))?;
            perf.lifecycle.push((descriptor, Feed::new(cpu, ring, PerfRing::Lifecycle, SMALL_RECORD_BYTES)));
        }
        if let Some(period) = plan.clock_period_ns {
            let open =
                |&cpu| software(PERF_COUNT_SW_CPU_CLOCK).sampling(period, stack_on(cpu)).open(Some(cpu));
            perf.add(
                Source {
                    trigger: Trigger::Clock,
                    period,
                    has_address: false,
                    descriptors: cpus.iter().map(open).collect::<io::Result<_>>()?,
                },
                &rings,
            )?;
        }
        if let Some(period) = plan.clock_period_ns.filter(|_| plan.has_slow_clock).map(|ns| ns * pace::SLOWER)
        {
            let open = |&cpu| {
                software(PERF_COUNT_SW_CPU_CLOCK).sampling(period, stack_on(cpu)).on_request().open(Some(cpu))
            };
            let descriptors = cpus.iter().map(open).collect::<io::Result<_>>()?;
            perf.add(
                Source { trigger: Trigger::SlowClock, period, has_address: false, descriptors },
                &rings,
            )?;
            let own_cpus = std::thread::available_parallelism().map_or(1, usize::from);
            perf.pace = Some(Pace::new(own_cpus as u64, clock::now()));
        }
        if let Some(period) = plan.clock_period_ns.filter(|_| plan.has_bursts).and_then(bursts::period_ns) {
            let open = |&cpu| {
                let stack_bytes = stack_on(cpu).min(bursts::STACK_BYTES);
                software(PERF_COUNT_SW_CPU_CLOCK).sampling(period, stack_bytes).on_request().open(Some(cpu))
            };
            let descriptors = cpus.iter().map(open).collect::<io::Result<_>>()?;
            perf.add(Source { trigger: Trigger::Burst, period, has_address: false, descriptors }, &rings)?;
            perf.bursts = Some(Bursts::new(period, ring_bytes));
        }
        for (index, choice) in plan.events.iter().enumerate() {
            let opened: Result<_, _> =
                cpus.iter().map(|&cpu| choice.open(abilities, stack_on(cpu), Some(cpu))).collect();
            perf.refusals.push(opened.as_ref().err().cloned());
            if let Ok(descriptors) = opened {
                perf.add(
                    Source {
                        trigger: Trigger::Event(index),
                        period: choice.period,
                        has_address: choice.has_address,
                        descriptors,
                    },
                    &rings,
                )?;
            }
        }
        perf.ids.sort_unstable();
        Ok(perf)
    }

    /// `rings` has each CPU with the sizes of its ring and of a sample's stack.
    fn add(&mut self, source: Source, rings: &[(u32, usize, u32)]) -> io::Result<()> {
        for (position, (descriptor, &(cpu, ring_bytes, stack_bytes))) in
            source.descriptors.iter().zip(rings).enumerate()
        {
            match self.sources.first() {
                Some(first) => descriptor.write_into(&first.descriptors[position])?,
                None => {
                    let (ring, largest) =
                        (Ring::map(descriptor, ring_bytes)?, stack_bytes as usize + SMALL_RECORD_BYTES);
                    self.sample_feeds.push(Feed::new(cpu, ring, PerfRing::Samples, largest));
                }
            }
            self.ids.push((descriptor.id()?, self.sources.len()));
        }
        self.sources.push(source);
        Ok(())
    }

    pub fn longest_pause_ns(&self) -> u64 {
        self.ring_span_ns / 6
    }

    pub fn living_threads(&self) -> usize {
        self.living_threads
    }

    /// The rings are to be drained by then at the latest.
    pub fn deadline(&self) -> Option<u64> {
        self.bursts.as_ref()?.deadline()
    }

    /// Of the clock's samples, only `kept_share` come with their stacks. Returns the share in use of the fullest ring.
    pub fn drain(&mut self, observations: &mut Vec<Observation>, kept_share: f64) -> f64 {
        let (clock, has_stray) = (self.clock(), Cell::new(false));
        let source = |id| {
            let source = &self.sources[self.ids[self.ids.binary_search_by_key(&id, |&(id, _)| id).ok()?].1];
            let is_clock = [Trigger::Clock, Trigger::SlowClock].contains(&source.trigger);
            has_stray.set(has_stray.get() || is_clock && source.trigger != clock);
            Some(match source.trigger {
                _ if is_clock && source.trigger != clock => (Trigger::Unwanted, 0, false),
                trigger => {
                    (if is_clock { Trigger::Clock } else { trigger }, source.period, source.has_address)
                }
            })
        };
        let (mut fullest, first) = (0.0f64, observations.len());
        for (_, feed) in &mut self.lifecycle {
            let cpu = feed.cpu;
            fullest = fullest.max(feed.drain(|record| parse::lifecycle(record, cpu), observations));
        }
        let count = |is_one: fn(&Observed) -> bool| {
            observations[first..].iter().filter(|one| is_one(&one.what)).count()
        };
        self.living_threads = (self.living_threads + count(|what| matches!(what, Observed::Started { .. })))
            .saturating_sub(count(|what| matches!(what, Observed::Ended { .. })));
        for feed in &mut self.sample_feeds {
            let (cpu, keeps) = (feed.cpu, || fastrand::f64() < kept_share);
            fullest =
                fullest.max(feed.drain(|record| parse::sample(record, cpu, source, keeps), observations));
        }
        self.needs_clock_reset |= has_stray.get();
        fullest
    }

    fn clock(&self) -> Trigger {
        if self.pace.as_ref().is_some_and(|pace| pace.is_slow) { Trigger::SlowClock } else { Trigger::Clock }
    }

    /// Changes between the clock and the slow clock, if that is due after these observations, and adds one that says so.
    /// An `exec` switches the usual clock on again in its process.
    pub fn steer_clock(&mut self, observations: &mut Vec<Observation>) {
        let has_changed = self.pace.as_mut().is_some_and(|pace| pace.step(clock::now(), observations));
        // The next round sets them once more, for a thread that was being created meanwhile.
        if !std::mem::replace(&mut self.needs_clock_reset, has_changed) && !has_changed {
            return;
        }
        let (on, time) = (self.clock(), clock::now());
        [Trigger::Clock, Trigger::SlowClock]
            .into_iter()
            .for_each(|clock| self.set_enabled(clock, clock == on));
        let changed = self.sources.iter().filter(|source| has_changed && source.trigger == on);
        let what = changed.map(|source| Observed::ClockChange { period_ns: source.period });
        observations.extend(what.map(|what| Observation { time, pid: 0, tid: 0, what }));
    }

    /// Begins or ends a burst, if one is due after these observations, and adds one that says so.
    pub fn steer_bursts(&mut self, observations: &mut Vec<Observation>, may_begin: bool) {
        let Some(bursts) = &mut self.bursts else { return };
        let count = |is_one: fn(&Observed) -> bool| {
            observations.iter().filter(|one| is_one(&one.what)).count() as u64
        };
        let ends = count(|what| matches!(what, Observed::Ended { .. }));
        let samples = count(|what| matches!(what, Observed::Sampled(sample) if sample.event.is_none()));
        let has_burst_samples = count(|what| matches!(what, Observed::SampledInBurst(_))) > 0;
        let (before, was_on) = (clock::now(), bursts.deadline().is_some());
        let (change, (period_ns, length_ns)) =
            (bursts.step(before, ends, samples, may_begin), (bursts.period_ns, bursts.length_ns));
        let at = |time, what| Observation { time, pid: 0, tid: 0, what };
        // A burst counts only for the time in which the fast clock ran on all CPUs.
        match change {
            Some(true) => {
                self.set_enabled(Trigger::Burst, true);
                let time = clock::now();
                observations
                    .push(at(time, Observed::BurstStart { period_ns, latest_end: time + 2 * length_ns }));
            }
            Some(false) => {
                self.set_enabled(Trigger::Burst, false);
                observations.push(at(before, Observed::BurstEnd));
            }
            None if has_burst_samples && !was_on => self.set_enabled(Trigger::Burst, false),
            None => {}
        }
    }

    /// A thread that is being created meanwhile can inherit the old setting. The kernel may then swap its events with
    /// its creator's, which hands the old setting to every later thread. A second pass finds nearly all such threads.
    fn set_enabled(&self, trigger: Trigger, is_on: bool) {
        let sources = self.sources.iter().filter(|source| source.trigger == trigger);
        let descriptors = sources.flat_map(|source| &source.descriptors);
        descriptors.clone().chain(descriptors).for_each(|descriptor| _ = descriptor.set_enabled(is_on));
    }

    fn lifecycle_reading(&self) -> Reading {
        sum(self.lifecycle.iter().map(|(descriptor, _)| descriptor).chain(&self.attached))
    }

    /// The kernel reports a loss with the next record that fits, so the last loss has to be asked for.
    pub fn unreported_losses(&self) -> [Observed; 2] {
        let lifecycle =
            (self.lifecycle_reading().lost, self.lifecycle.iter().map(|(_, feed)| feed.lost).sum());
        // The kernel also counts a few of the fast clock's samples as lost when the ring has room. They weigh nothing.
        let is_any_ring_full = self.sample_feeds.iter().any(Feed::is_full);
        let weighing =
            self.sources.iter().filter(|source| source.trigger != Trigger::Burst || is_any_ring_full);
        let samples = (
            sum(weighing.flat_map(|source| &source.descriptors)).lost,
            self.sample_feeds.iter().map(|feed| feed.lost).sum(),
        );
        [(PerfRing::Lifecycle, lifecycle), (PerfRing::Samples, samples)].map(
            |(ring_kind, (total, reported))| Observed::Lost {
                count: total.saturating_sub(reported),
                ring_kind,
            },
        )
    }

    /// For each event that was counted: its index, its count, and the share of the time that it had a counter.
    pub fn totals(&self) -> Vec<(usize, u64, f64)> {
        let on_cpu_ns = self.lifecycle_reading().running_ns;
        let total = |source: &Source| {
            let Trigger::Event(event) = source.trigger else { return None };
            let reading = sum(source.descriptors.iter());
            Some((event, reading.count, reading.running_ns as f64 / on_cpu_ns.max(1) as f64))
        };
        self.sources.iter().filter_map(total).collect()
    }
}

fn sum<'a>(descriptors: impl Iterator<Item = &'a Descriptor>) -> Reading {
    descriptors.filter_map(|descriptor| descriptor.read().ok()).fold(Reading::default(), |sum, one| Reading {
        count: sum.count + one.count,
        running_ns: sum.running_ns + one.running_ns,
        lost: sum.lost + one.lost,
    })
}
