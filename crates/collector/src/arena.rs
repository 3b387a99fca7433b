//! The collector's side of the memory that it shares with the agents.

use crate::clock::{self, MILLISECOND};
use crate::component::{Component, Config, Setting};
use crate::perf::EventChoice;
use crate::{python, trace};
use memmap2::{MmapOptions, MmapRaw};
use rustc_hash::FxHashMap;
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};
use rustix::process::{Pid, Resource, getrlimit, test_kill_process};
use rustix::thread::futex;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use taut_wire::causal::Lab;
use taut_wire::control::{Control, Layout, MAGIC, PAGE_BYTES, Request, feature, name_key};
use taut_wire::ring::{Lane, Ring, Slot, state};

pub const COMPONENT: Component = Component {
    name: "agent",
    summary: "The library preloaded into each process, which regions, CUDA and timers need",
    settings: &[RING_KIB, PATIENCE_MS],
    probe: |_| {
        crate::launch::agent_path(crate::launch::AgentBuild::Plain).map(|path| path.display().to_string())
    },
    ..Component::BLANK
};

const RING_KIB: Setting = Setting {
    key: "agent.ring-kib",
    default: "1024",
    summary: "Size of each thread's ring, rounded up to a power of two",
    range: Some((4, 1 << 18)),
};

const PATIENCE_MS: Setting = Setting {
    key: "agent.patience-ms",
    default: "250",
    summary: "How long a thread waits for room in a full ring before it drops and counts events",
    range: Some((0, 60_000)),
};

/// Rings in use at once. The file is sparse: only pages that were written take memory.
const SLOTS: usize = 1 << 15;
const FILE_SIZE_TOO_LOW: &str = "the file size limit is too low. Raise it with `ulimit -f`";
const REAP_PERIOD_NS: u64 = 100 * MILLISECOND;

/// A memory file that the program's processes can open, and no other user's.
pub struct SharedFile {
    pub file: File,
    name: String,
}

impl SharedFile {
    pub fn create(bytes: usize) -> io::Result<Self> {
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes as u64) {
            return Err(io::Error::other(FILE_SIZE_TOO_LOW));
        }
        let name = format!("taut-{:016x}", fastrand::u64(..));
        let file =
            File::from(rustix::fs::memfd_create(&name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(bytes as u64)?;
        // A shorter file would make the collector's next access a bus error.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { file, name })
    }

    /// As [`taut_wire::control::ARENA_VARIABLE`] has it.
    pub fn address(&self) -> String {
        format!("/proc/{}/fd/{}/{}", std::process::id(), self.file.as_raw_fd(), self.name)
    }
}

pub struct Arena {
    pub shared: SharedFile,
    layout: Layout,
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
        let layout = within_file_size_limit(Layout { slot_count: SLOTS, ring_bytes })?;
        let shared = SharedFile::create(layout.total_bytes())?;
        let arena = Self {
            header: MmapOptions::new().len(layout.header_bytes()).map_raw(&shared.file)?,
            shared,
            layout,
        };
        let clock = if *clock::TICKS_ARE_CYCLES { feature::CYCLE_CLOCK } else { 0 };
        let python_rate = if config.number(&python::FULL_RATE) == 1 { feature::PYTHON_FULL_RATE } else { 0 };
        let choice = if regions.is_empty() { 0 } else { feature::CHOSEN_REGIONS };
        let control = arena.control();
        for (key, name) in control.chosen_regions.iter().zip(regions) {
            key.store(name_key(name.as_bytes()), Ordering::Relaxed);
        }
        control.features.store(
            config.on().fold(clock | python_rate | choice, |all, component| all | component.agent_feature),
            Ordering::Relaxed,
        );
        control.slot_count.store(layout.slot_count as u32, Ordering::Relaxed);
        control.ring_bytes.store(layout.ring_bytes as u64, Ordering::Relaxed);
        control.timer_period_ns.store(timer_period_ns, Ordering::Relaxed);
        control.patience_ns.store(config.number(&PATIENCE_MS) * MILLISECOND, Ordering::Relaxed);
        for (place, event) in
            control.span_counters.iter().zip(events).filter(|_| config.is_on(&trace::SPAN_EVENTS))
        {
            place[0].store(u64::from(event.kind) + 1, Ordering::Relaxed);
            place[1].store(event.config, Ordering::Relaxed);
        }
        control.request.store(Request::Record as u32, Ordering::Relaxed);
        control.magic.store(MAGIC, Ordering::Release);
        Ok(arena)
    }

    pub fn control(&self) -> &Control {
        // SAFETY: the mapping starts with a control page, which is all atomics.
        unsafe { &*self.header.as_ptr().cast() }
    }

    pub fn lab(&self) -> &Lab {
        // SAFETY: the mapping holds the lab there, which is all atomics.
        unsafe { &*self.header.as_ptr().add(Layout::LAB_OFFSET).cast() }
    }

    fn used_slots(&self) -> &[Slot] {
        let used = self.layout.slot_count.min(self.control().slots_used.load(Ordering::Acquire) as usize);
        // SAFETY: the mapping holds `slot_count` slots there, which are all atomics.
        unsafe { std::slice::from_raw_parts(self.header.as_ptr().add(Layout::SLOTS_OFFSET).cast(), used) }
    }

    /// Sleeps until someone rings, or for `ns`.
    pub fn wait_for_doorbell(&self, ns: u64) {
        let timeout =
            futex::Timespec { tv_sec: (ns / clock::SECOND) as _, tv_nsec: (ns % clock::SECOND) as _ };
        let _ = futex::wait(&self.control().doorbell, futex::Flags::empty(), 0, Some(&timeout));
        self.control().doorbell.store(0, Ordering::Release);
    }

    pub fn ring_doorbell(&self) {
        self.control().doorbell.store(1, Ordering::Release);
        let _ = futex::wake(&self.control().doorbell, futex::Flags::empty(), 1);
    }

    /// What was dropped since the last call, other than for want of room.
    pub fn take_losses(&self) -> [(&'static str, u64); 2] {
        let counters = [
            ("events of threads that could get no ring", &self.control().lost_without_ring),
            ("events made while a signal handler had interrupted another", &self.control().lost_while_busy),
        ];
        counters.map(|(cause, counter)| (cause, counter.swap(0, Ordering::Relaxed)))
    }

    pub fn request(&self, request: Request) {
        self.control().request.store(request as u32, Ordering::Release);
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

pub fn is_alive(pid: u32) -> bool {
    Pid::from_raw(pid as i32 & i32::MAX)
        .is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// What one ring held.
pub struct Batch {
    pub slot: usize,
    pub pid: u32,
    pub image: u32,
    pub bytes: Vec<u8>,
    /// Read just after the records were, to complete their short time stamps.
    pub ticks: u64,
    pub lost: u64,
    pub waited_ns: u64,
    pub is_scribbled: bool,
    /// Its writer is gone, and the slot may get another.
    pub is_last: bool,
}

struct Open {
    memory: MmapRaw,
    lane: Lane,
    pid: u32,
    image: u32,
    tail: u64,
    lost: u64,
    waited_ns: u64,
    is_orphaned: bool,
    is_scribbled: bool,
}

/// The rings in use, each mapped only while it is.
pub struct Rings<'a> {
    arena: &'a Arena,
    open: BTreeMap<usize, Open>,
    last_reap: u64,
}

impl<'a> Rings<'a> {
    pub fn new(arena: &'a Arena) -> Self {
        Self { arena, open: BTreeMap::new(), last_reap: 0 }
    }

    fn discover(&mut self) {
        let layout = self.arena.layout;
        for (index, slot) in self.arena.used_slots().iter().enumerate() {
            if slot.state.load(Ordering::Acquire) == state::UNUSED || self.open.contains_key(&index) {
                continue;
            }
            let place =
                MmapOptions::new().offset(layout.ring_offset(index) as u64).len(layout.ring_bytes).clone();
            // A ring that cannot be mapped fills up, and its writer counts what it drops.
            let Ok(memory) = place.map_raw(&self.arena.shared.file) else { continue };
            let lane = if slot.lane.load(Ordering::Relaxed) == Lane::Trace as u32 {
                Lane::Trace
            } else {
                Lane::Process
            };
            let (pid, image) = (slot.pid.load(Ordering::Relaxed), slot.image.load(Ordering::Relaxed));
            let open = Open {
                memory,
                lane,
                pid,
                image,
                tail: 0,
                lost: 0,
                waited_ns: 0,
                is_orphaned: false,
                is_scribbled: false,
            };
            self.open.insert(index, open);
        }
    }

    /// Notes the rings whose process has died or has begun another program.
    pub fn reap(&mut self, now: u64) {
        if now - self.last_reap < REAP_PERIOD_NS {
            return;
        }
        self.last_reap = now;
        let mut living_image = FxHashMap::default();
        for open in self.open.values() {
            let newest = living_image.entry(open.pid).or_insert_with(|| is_alive(open.pid).then_some(0));
            *newest = newest.map(|newest| open.image.max(newest));
        }
        self.open
            .values_mut()
            .for_each(|open| open.is_orphaned |= living_image[&open.pid] != Some(open.image));
    }

    pub fn drain(&mut self, lane: Lane, mut deliver: impl FnMut(Batch)) {
        self.discover();
        let (arena, slots) = (self.arena, self.arena.used_slots());
        self.open.retain(|&index, open| {
            let Some(slot) = slots.get(index).filter(|_| open.lane == lane) else { return true };
            let is_last = open.is_orphaned || slot.state.load(Ordering::Acquire) == state::CLOSED;
            if let Some(batch) = open.drain(index, slot, is_last) {
                deliver(batch);
            }
            if is_last {
                let (offset, bytes) =
                    (arena.layout.ring_offset(index) as u64, arena.layout.ring_bytes as u64);
                let _ = rustix::fs::fallocate(
                    &arena.shared.file,
                    FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                    offset,
                    bytes,
                );
                slot.free();
            }
            !is_last
        });
    }
}

impl Open {
    fn drain(&mut self, index: usize, slot: &Slot, is_last: bool) -> Option<Batch> {
        // SAFETY: the mapping is aligned and this long, and both sides access it only as atomics.
        let words = unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().cast::<AtomicU64>(), self.memory.len() / 8)
        };
        let mut copied: Vec<[u8; 8]> = Vec::new();
        let copy = |run: &[AtomicU64]| {
            copied.extend(run.iter().map(|word| word.load(Ordering::Relaxed).to_le_bytes()))
        };
        let is_scribbled = !self.is_scribbled && Ring { slot, words }.drain(&mut self.tail, copy).is_err();
        self.is_scribbled |= is_scribbled;
        let growth = |counter: &AtomicU64, seen: &mut u64| {
            let total = counter.load(Ordering::Relaxed);
            total.saturating_sub(std::mem::replace(seen, total))
        };
        let (lost, waited_ns) =
            (growth(&slot.lost, &mut self.lost), growth(&slot.waited_ns, &mut self.waited_ns));
        (!copied.is_empty() || lost > 0 || waited_ns > 0 || is_last || is_scribbled).then(|| Batch {
            slot: index,
            pid: self.pid,
            image: self.image,
            bytes: copied.into_flattened(),
            ticks: clock::ticks(),
            lost,
            waited_ns,
            is_scribbled,
            is_last,
        })
    }
}
