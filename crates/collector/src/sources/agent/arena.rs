//! The collector's side of the memory that it shares with the agents.

use super::{PATIENCE_MS, RING_KIB};
use crate::os::{FILE_SIZE_TOO_LOW, SharedFile, address_space_limit, clock, is_alive};
use crate::sources::perf::EventChoice;
use crate::sources::{perf, python, span_measures, timers};
use memmap2::{MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;
use std::io;
use std::sync::atomic::Ordering;
use taut_config::Config;
use taut_ingest::time::{MILLISECOND, SECOND};
use taut_wire::Features;
use taut_wire::arch::PAGE_BYTES;
use taut_wire::causal::SharedExperiment;
use taut_wire::control::{Control, Layout, MAGIC, Request};
use taut_wire::hash::name_key;
use taut_wire::loss::RingFailure;
use taut_wire::ring::Slot;

/// Rings in use at once. The file is sparse: only pages that were written take memory.
const SLOTS: usize = 1 << 15;

/// By cause.
pub type Losses = [(&'static str, u64); RingFailure::COUNT + 1];

pub struct Arena {
    pub shared: SharedFile,
    pub layout: Layout,
    header: MmapRaw,
}

impl Arena {
    pub fn create(
        config: &Config,
        timer_period_ns: u64,
        events: &[EventChoice],
        regions: &[String],
    ) -> io::Result<Self> {
        let ring_bytes = (config.number(&RING_KIB) as usize * 1024).next_power_of_two();
        let layout = within_address_space_limit(Layout { slot_count: SLOTS, ring_bytes }, config);
        let layout = within_file_size_limit(layout)?;
        let shared = SharedFile::create(layout.total_bytes())?;
        let arena = Self {
            header: MmapOptions::new().len(layout.header_bytes()).map_raw(&shared.file)?,
            shared,
            layout,
        };
        let clock = Features::CYCLE_CLOCK.only_if(*clock::TICKS_ARE_CYCLES);
        let python_rate = Features::PYTHON_FULL_RATE.only_if(config.number(&python::FULL_RATE) == 1);
        let choice = Features::CHOSEN_REGIONS.only_if(!regions.is_empty());
        let (control, timers) = (arena.control(), Features::SAFE_TIMERS.only_if(timers::are_safe(config)));
        for (key, name) in control.chosen_regions.iter().zip(regions) {
            key.store(name_key(name.as_bytes()), Ordering::Relaxed);
        }
        control.features.set(
            config
                .on()
                .fold(clock | python_rate | choice | timers, |all, component| all | component.agent_feature),
        );
        control.slot_count.store(layout.slot_count as u32, Ordering::Relaxed);
        control.ring_bytes.store(layout.ring_bytes as u64, Ordering::Relaxed);
        control.timer_period_ns.store(timer_period_ns, Ordering::Relaxed);
        control.max_wait_ns.store(config.number(&PATIENCE_MS) * MILLISECOND, Ordering::Relaxed);
        for (place, event) in
            control.span_counters.iter().zip(events).filter(|_| config.is_on(&span_measures::SPAN_EVENTS))
        {
            place[0].store(u64::from(event.kind) + 1, Ordering::Relaxed);
            place[1].store(event.config, Ordering::Relaxed);
        }
        // The kernel's own samples must stay where they carry addresses.
        let is_sampled = |event: &EventChoice| config.is_on(&perf::COMPONENT) && !event.has_address;
        for (place, event) in control.sampled_events.iter().zip(events).filter(|(_, event)| is_sampled(event))
        {
            let fields = [event.kind.into(), event.config, event.period];
            place.iter().zip(fields).for_each(|(place, field)| place.store(field, Ordering::Relaxed));
        }
        control.request.store(Request::Record as u32, Ordering::Relaxed);
        control.magic.store(MAGIC, Ordering::Release);
        Ok(arena)
    }

    /// Lets timers sample the processes that perf events do not follow. `asked` is what the user chose.
    pub fn allow_fallback_timers(&self, asked: &Config) {
        let control = self.control();
        let has_period = control.timer_period_ns.load(Ordering::Relaxed) > 0;
        if asked.is_on(&timers::COMPONENT)
            && has_period
            && control.has(Features::SAFE_TIMERS)
            && !control.has(Features::TIMERS)
        {
            control.features.add(Features::FALLBACK_TIMERS);
        }
    }

    pub fn control(&self) -> &Control {
        // SAFETY: the mapping starts with a control page, which is all atomics.
        unsafe { &*self.header.as_ptr().cast() }
    }

    pub fn experiment(&self) -> &SharedExperiment {
        // SAFETY: the mapping holds a `SharedExperiment` at that offset, which is all atomics.
        unsafe { &*self.header.as_ptr().add(Layout::EXPERIMENT_OFFSET).cast() }
    }

    pub fn used_slots(&self) -> &[Slot] {
        let used = self.layout.slot_count.min(self.control().slots_used.load(Ordering::Acquire) as usize);
        // SAFETY: the mapping holds `slot_count` slots there, which are all atomics.
        unsafe { std::slice::from_raw_parts(self.header.as_ptr().add(Layout::SLOTS_OFFSET).cast(), used) }
    }

    /// Sleeps until someone rings, or for `ns`.
    pub fn wait_for_doorbell(&self, ns: u64) {
        let timeout = futex::Timespec { tv_sec: (ns / SECOND) as _, tv_nsec: (ns % SECOND) as _ };
        let _ = futex::wait(&self.control().doorbell, futex::Flags::empty(), 0, Some(&timeout));
        self.control().doorbell.store(0, Ordering::Release);
    }

    pub fn ring_doorbell(&self) {
        ring(self.control());
    }

    /// [`Self::ring_doorbell`], for a thread that may outlive the arena.
    pub fn doorbell(&self) -> io::Result<impl Fn() + Send + use<>> {
        let page = MmapOptions::new().len(PAGE_BYTES).map_raw(&self.shared.file)?;
        // SAFETY: the mapping is a control page, which is all atomics.
        Ok(move || ring(unsafe { &*page.as_ptr().cast() }))
    }

    /// What was dropped since the last call, other than for want of room.
    pub fn take_losses(&self) -> Losses {
        let without_ring = |shortage: RingFailure| &self.control().lost_without_ring[shortage as usize];
        let has_few_slots = self.layout.slot_count < SLOTS;
        let counters = [
            match has_few_slots {
                true => (
                    "events of threads that could get no ring (raise Taut's `ulimit -v` or `ulimit -f`)",
                    without_ring(RingFailure::Slots),
                ),
                false => ("events of threads that could get no ring", without_ring(RingFailure::Slots)),
            },
            (
                "events of threads that had no address space for a ring (raise `ulimit -v`)",
                without_ring(RingFailure::AddressSpace),
            ),
            (
                "events of threads that the program's seccomp filter kept from mapping a ring",
                without_ring(RingFailure::Seccomp),
            ),
            (
                "events of threads in a pid namespace that could not reach Taut's socket",
                without_ring(RingFailure::Ids),
            ),
            ("events made while a signal handler had interrupted another", &self.control().lost_while_busy),
        ];
        counters.map(|(cause, counter)| (cause, counter.swap(0, Ordering::Relaxed)))
    }

    /// The bit of each [`taut_wire::loss::Omission`] so far.
    pub fn omissions(&self) -> u32 {
        self.control().omissions.load(Ordering::Relaxed)
    }

    /// No request takes the place of one to detach.
    pub fn request(&self, request: Request) {
        let change = |latest| (latest != Request::Detach as u32).then_some(request as u32);
        let _ = self.control().request.fetch_update(Ordering::AcqRel, Ordering::Relaxed, change);
    }

    /// Whether every agent that listens, and still lives, has carried out the latest request.
    pub fn is_acknowledged(&self) -> bool {
        let request = self.control().request.load(Ordering::Relaxed);
        self.used_slots().iter().all(|slot| {
            [0, request].contains(&slot.acknowledged.load(Ordering::Acquire))
                || !is_alive(slot.pid.load(Ordering::Relaxed))
        })
    }
}

fn ring(control: &Control) {
    control.doorbell.store(1, Ordering::Release);
    let _ = futex::wake(&control.doorbell, futex::Flags::empty(), 1);
}

/// The collector maps every ring that is in use, and the program inherits its `ulimit -v`.
fn within_address_space_limit(layout: Layout, config: &Config) -> Layout {
    const SMALLEST_RING_BYTES: usize = 128 << 10;
    let Some(limit) = address_space_limit() else { return layout };
    let ring_bytes = match config.is_set(&RING_KIB) {
        true => layout.ring_bytes,
        false => layout.ring_bytes.min((limit >> 11).max(SMALLEST_RING_BYTES).next_power_of_two()),
    };
    Layout { slot_count: (limit / 8 / ring_bytes).clamp(2, SLOTS), ring_bytes }
}

/// `ulimit -f` holds for memory files too.
fn within_file_size_limit(mut layout: Layout) -> io::Result<Layout> {
    const FEW_SLOTS: usize = 32;
    let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    while layout.total_bytes() as u64 > limit {
        if layout.slot_count > FEW_SLOTS || (layout.ring_bytes == PAGE_BYTES && layout.slot_count > 2) {
            layout.slot_count /= 2;
        } else if layout.ring_bytes > PAGE_BYTES {
            layout.ring_bytes /= 2;
        } else {
            return Err(io::Error::other(FILE_SIZE_TOO_LOW));
        }
    }
    Ok(layout)
}
