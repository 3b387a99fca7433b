//! Finding the collector's shared memory, and claiming rings in it.

use super::socket;
use crate::sys::memory::{self, FileStart, READ_WRITE};
use crate::sys::{self, Environment, File, Once, Text, omissions, seccomp};
use core::ffi::{CStr, c_void};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use taut_wire::control::{ARENA_VARIABLE, Control, Layout, MAGIC, Request};
use taut_wire::loss::RingFailure;
use taut_wire::ring::{Ring, RingKind, Slot, state};
use taut_wire::socket::{Answer, split_name, topic};
use taut_wire::{AtomicFeatures, Features, Ticks};

pub struct Arena {
    pub control: &'static Control,
    slots: &'static [Slot],
    layout: Layout,
    address: Address,
    start: FileStart,
}

static ARENA: Once<Arena> = Once::new();
static IS_ABSENT: AtomicBool = AtomicBool::new(false);
static FEATURES: AtomicFeatures = AtomicFeatures::none();
static IMAGE: AtomicU32 = AtomicU32::new(0);

/// The arena, mapped on first use, since other libraries' constructors can run before the agent's.
pub fn get() -> Option<&'static Arena> {
    // Threads that race here each map the arena, and one mapping goes unused.
    if ARENA.get().is_none() && !IS_ABSENT.load(Ordering::Relaxed) && attach().is_none() {
        IS_ABSENT.store(true, Ordering::Relaxed);
    }
    ARENA.get()
}

#[inline(always)]
pub fn records(feature: Features) -> bool {
    #[cold]
    fn after_attaching(feature: Features) -> bool {
        get().is_some_and(|_| FEATURES.get().has_any(feature))
    }
    is_known_to_record(feature) || after_attaching(feature)
}

/// As [`records`], but it never attaches the arena, and is false until the arena is attached.
#[inline(always)]
pub fn is_known_to_record(feature: Features) -> bool {
    FEATURES.get().has_any(feature)
}

#[inline(always)]
pub fn ticks_are_cycles() -> bool {
    is_known_to_record(Features::CYCLE_CLOCK)
}

/// The agent's fast clock. Only meaningful once the arena is attached.
#[inline(always)]
pub fn ticks() -> Ticks {
    if ticks_are_cycles() {
        taut_wire::arch::read_cycle_counter()
    } else {
        Ticks::from_raw(sys::monotonic_ns())
    }
}

#[cfg(feature = "causal")]
pub fn experiment() -> Option<&'static taut_wire::causal::SharedExperiment> {
    let control = core::ptr::from_ref(get()?.control);
    // SAFETY: the control page's mapping goes on to hold the experiment, which is all atomics.
    unsafe {
        core::ptr::with_exposed_provenance::<taut_wire::causal::SharedExperiment>(
            control.addr() + Layout::EXPERIMENT_OFFSET,
        )
        .as_ref()
    }
}

pub fn is_detached() -> bool {
    get().is_none_or(|arena| arena.control.is_detached())
}

#[inline(always)]
pub fn has_budget() -> bool {
    is_known_to_record(Features::BUDGET)
}

/// Whether the costliest sources are to be left out for now.
#[inline(always)]
pub fn is_suspended() -> bool {
    let asks = |arena: &Arena| arena.control.request.load(Ordering::Relaxed) == Request::Suspend as u32;
    has_budget() && ARENA.get().is_some_and(asks)
}

/// Once the collector has left, every entry point returns at its first check.
pub fn stop_recording() {
    FEATURES.keep_only(Features::CYCLE_CLOCK);
}

pub fn start_recording(feature: Features) {
    FEATURES.add(feature);
}

pub fn ask(topic: u64, value: u64) -> Option<Answer> {
    socket::ask(ARENA.get()?.address.name(), topic, value).map(|(answer, _)| answer)
}

/// Whether a value of [`ARENA_VARIABLE`] leads to this process's collector.
pub fn has_address(value: &[u8]) -> bool {
    ARENA.get().is_some_and(|arena| value.ends_with(arena.address.name()))
}

/// Where one of the collector's memory files is. It is copied from a variable, which the program may clear later.
pub struct Address {
    path: Text<64>,
    name: Text<64>,
}

impl Address {
    pub fn from_environment(variable: &CStr) -> Option<Self> {
        let environment = Environment::current();
        let value = environment.get(variable)?.to_bytes();
        let (path, name) = value.split_at_checked(value.iter().rposition(|&byte| byte == b'/')?)?;
        Some(Self { path: Text::of(&[path]), name: Text::of(&[name.get(1..)?]) })
    }

    pub fn name(&self) -> &[u8] {
        self.name.as_bytes()
    }

    /// `/proc` leads to the file only within the collector's own user and pid namespaces. Elsewhere the socket is
    /// asked.
    pub fn open(&self) -> Option<File> {
        self.open_through_proc().or_else(|| self.ask_for_file())
    }

    fn open_through_proc(&self) -> Option<File> {
        let path = self.path.as_c_str();
        (sys::read_link::<16, _>(c"/proc/self", sys::parse_decimal)? == sys::pid()).then_some(())?;
        sys::read_link::<128, _>(path, |target| {
            target.strip_prefix(b"/memfd:")?.starts_with(self.name()).then_some(())
        })?;
        File::open(path, libc::O_RDWR)
    }

    fn ask_for_file(&self) -> Option<File> {
        let arena = ARENA.get().map_or(self, |arena| &arena.address);
        let (answer, file) = socket::ask(arena.name(), topic::FILE, split_name(self.name())?.1)?;
        if answer.is_yes != 0 {
            sys::note_pid_namespace();
        }
        file
    }
}

fn attach() -> Option<&'static Arena> {
    let address = Address::from_environment(ARENA_VARIABLE)?;
    seccomp::inherit();
    sys::note_first_process();
    let file = address.open()?;
    // SAFETY: the arena starts with a control page, which is all atomics and stays mapped.
    let control = unsafe { &*file.map_shared(0, Layout::SLOTS_OFFSET, READ_WRITE)?.cast::<Control>() };
    (control.magic.load(Ordering::Acquire) == MAGIC && !control.is_detached()).then_some(())?;
    let layout = Layout {
        slot_count: control.slot_count.load(Ordering::Relaxed) as usize,
        ring_bytes: control.ring_bytes.load(Ordering::Relaxed) as usize,
    };
    let count = layout.slot_count.min(memory::budget() / 16 / size_of::<Slot>());
    let directory = file.map_shared(Layout::SLOTS_OFFSET, count * size_of::<Slot>(), READ_WRITE)?;
    // SAFETY: the mapping holds that many slots, which are all atomics, and stays mapped.
    let slots = unsafe { core::slice::from_raw_parts(directory.cast(), count) };
    let start = FileStart::of(file.descriptor())?;
    IMAGE.store(control.images.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    FEATURES.set(control.features.get());
    if ticks_are_cycles() {
        sys::note_cycle_clock();
    }
    omissions::report_to(&control.omissions);
    ARENA.set(Arena { control, slots, layout, address, start })
}

impl Arena {
    /// `pid` is the id of this process as the collector knows it.
    pub fn claim_ring(&self, kind: RingKind, pid: u32) -> Result<Ring<'static>, RingFailure> {
        let mut slots = self.slots.iter().enumerate();
        let claimed = slots.find(|(_, slot)| {
            slot.pid.load(Ordering::Relaxed) == 0
                && slot.pid.compare_exchange(0, pid, Ordering::Acquire, Ordering::Relaxed).is_ok()
        });
        let is_cut = self.slots.len() < self.layout.slot_count;
        let (index, slot) =
            claimed.ok_or(if is_cut { RingFailure::AddressSpace } else { RingFailure::Slots })?;
        let memory = self.map_ring(index).inspect_err(|_| slot.pid.store(0, Ordering::Release))?.as_ptr();
        slot.kind.store(kind as u32, Ordering::Relaxed);
        slot.image.store(IMAGE.load(Ordering::Relaxed), Ordering::Relaxed);
        slot.state.store(state::OPEN, Ordering::Release);
        self.control.slots_used.fetch_max(index as u32 + 1, Ordering::Release);
        // SAFETY: the mapping is that long, and stays until `close_ring`.
        let words = unsafe { core::slice::from_raw_parts(memory.cast(), self.layout.ring_bytes / 8) };
        Ok(Ring { slot, words })
    }

    /// Tries `mremap` before opening the file again. `mremap` needs no descriptor, and works whatever root, user or
    /// namespaces the process has by now.
    fn map_ring(&self, index: usize) -> Result<NonNull<c_void>, RingFailure> {
        let (offset, bytes) = (self.layout.ring_offset(index), self.layout.ring_bytes);
        self.start.map(offset, bytes).or_else(|failure| {
            let file = self.address.open().ok_or(failure)?;
            memory::map_shared(file.descriptor(), offset, bytes, READ_WRITE)
        })
    }

    pub fn ring_doorbell(&self) {
        if self.control.doorbell.swap(1, Ordering::Release) == 0 {
            sys::wake_all(&self.control.doorbell);
        }
    }
}

/// # Safety
/// No copy of `ring` is used again.
pub unsafe fn close_ring(ring: Ring<'static>) {
    ring.slot.state.store(state::CLOSED, Ordering::Release);
    // SAFETY: `claim_ring` mapped exactly these words, and the caller is done with them.
    unsafe { memory::unmap(ring.words.as_ptr().cast(), size_of_val(ring.words)) };
}
