//! Finding the collector's shared memory, and claiming rings in it.

use crate::system::{self, File, Once, Text};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use taut_wire::control::{ARENA_VARIABLE, Control, Layout, MAGIC, feature};
use taut_wire::ring::{Lane, Ring, Slot, state};

pub struct Arena {
    pub control: &'static Control,
    slots: &'static [Slot],
    layout: Layout,
    address: Address,
}

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

static ARENA: Once<Arena> = Once::new();
static IS_ABSENT: AtomicBool = AtomicBool::new(false);
static FEATURES: AtomicU32 = AtomicU32::new(0);
static IMAGE: AtomicU32 = AtomicU32::new(0);

/// The arena, mapped on first use, since other libraries' constructors can run before the agent's.
pub fn get() -> Option<&'static Arena> {
    // Threads that race here each map it, and one mapping goes unused.
    if ARENA.get().is_none() && !IS_ABSENT.load(Ordering::Relaxed) && attach().is_none() {
        IS_ABSENT.store(true, Ordering::Relaxed);
    }
    ARENA.get()
}

#[inline(always)]
pub fn records(feature: u32) -> bool {
    #[cold]
    fn after_attaching(feature: u32) -> bool {
        get().is_some_and(|_| FEATURES.load(Ordering::Relaxed) & feature != 0)
    }
    is_known_to_record(feature) || after_attaching(feature)
}

/// False too before the arena is attached.
#[inline(always)]
pub fn is_known_to_record(feature: u32) -> bool {
    FEATURES.load(Ordering::Relaxed) & feature != 0
}

#[inline(always)]
pub fn ticks_are_cycles() -> bool {
    is_known_to_record(feature::CYCLE_CLOCK)
}

/// The agent's fast clock. Only meaningful once the arena is attached.
#[inline(always)]
pub fn ticks() -> u64 {
    if ticks_are_cycles() { crate::arch::cycles() } else { system::monotonic_ns() }
}

#[cfg(feature = "causal")]
pub fn lab() -> Option<&'static taut_wire::causal::Lab> {
    let control = core::ptr::from_ref(get()?.control);
    // SAFETY: the control page's mapping goes on to hold the lab, which is all atomics.
    unsafe {
        core::ptr::with_exposed_provenance::<taut_wire::causal::Lab>(control.addr() + Layout::LAB_OFFSET)
            .as_ref()
    }
}

pub fn is_detached() -> bool {
    get().is_none_or(|arena| arena.control.is_detached())
}

/// Once the collector has left, every entry point returns at its first check.
pub fn stop_recording() {
    FEATURES.fetch_and(feature::CYCLE_CLOCK, Ordering::Relaxed);
}

/// A copy of the variable, which the program is free to clear.
pub struct Address {
    path: Text<64>,
    link: Text<96>,
}

impl Address {
    pub fn from_environment(variable: &CStr) -> Option<Self> {
        let value = system::variable(variable)?.to_bytes();
        let (path, name) = value.split_at_checked(value.iter().rposition(|&byte| byte == b'/')?)?;
        Some(Self { path: Text::of(&[path]), link: Text::of(&[b"/memfd:", name.get(1..)?]) })
    }

    pub fn open(&self) -> Option<File> {
        let path = self.path.as_c_str();
        system::read_link::<128, _>(path, |target| Some(target.starts_with(self.link.as_bytes())))?
            .then_some(())?;
        File::open(path, libc::O_RDWR)
    }
}

fn attach() -> Option<&'static Arena> {
    let address = Address::from_environment(ARENA_VARIABLE)?;
    // In another pid namespace, the ids that this process knows mean nothing to the collector.
    (system::read_link::<16, _>(c"/proc/self", system::parse_decimal)? == system::pid()).then_some(())?;
    let file = address.open()?;
    // SAFETY: the arena starts with a control page, which is all atomics and stays mapped.
    let control = unsafe { &*file.map_shared(0, Layout::SLOTS_OFFSET, READ_WRITE)?.cast::<Control>() };
    (control.magic.load(Ordering::Acquire) == MAGIC && !control.is_detached()).then_some(())?;
    let layout = Layout {
        slot_count: control.slot_count.load(Ordering::Relaxed) as usize,
        ring_bytes: control.ring_bytes.load(Ordering::Relaxed) as usize,
    };
    let directory =
        file.map_shared(Layout::SLOTS_OFFSET, layout.header_bytes() - Layout::SLOTS_OFFSET, READ_WRITE)?;
    // SAFETY: the mapping holds that many slots, which are all atomics, and stays mapped.
    let slots = unsafe { core::slice::from_raw_parts(directory.cast(), layout.slot_count) };
    IMAGE.store(control.images.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    FEATURES.store(control.features.load(Ordering::Relaxed), Ordering::Relaxed);
    ARENA.set(Arena { control, slots, layout, address })
}

impl Arena {
    pub fn claim_ring(&self, lane: Lane) -> Option<Ring<'static>> {
        let file = self.address.open()?;
        let pid = system::pid();
        let (index, slot) = self.slots.iter().enumerate().find(|(_, slot)| {
            slot.pid.load(Ordering::Relaxed) == 0
                && slot.pid.compare_exchange(0, pid, Ordering::Acquire, Ordering::Relaxed).is_ok()
        })?;
        let Some(memory) =
            file.map_shared(self.layout.ring_offset(index), self.layout.ring_bytes, READ_WRITE)
        else {
            slot.pid.store(0, Ordering::Release);
            return None;
        };
        slot.lane.store(lane as u32, Ordering::Relaxed);
        slot.image.store(IMAGE.load(Ordering::Relaxed), Ordering::Relaxed);
        slot.state.store(state::OPEN, Ordering::Release);
        self.control.slots_used.fetch_max(index as u32 + 1, Ordering::Release);
        // SAFETY: the mapping is that long, and stays until `close_ring`.
        let words = unsafe { core::slice::from_raw_parts(memory.cast(), self.layout.ring_bytes / 8) };
        Some(Ring { slot, words })
    }

    pub fn ring_doorbell(&self) {
        if self.control.doorbell.swap(1, Ordering::Release) == 0 {
            system::wake_all(&self.control.doorbell);
        }
    }
}

/// # Safety
/// No copy of `ring` is used again.
pub unsafe fn close_ring(ring: Ring<'static>) {
    ring.slot.state.store(state::CLOSED, Ordering::Release);
    // SAFETY: `claim_ring` mapped exactly these words, and the caller is done with them.
    unsafe { system::unmap(ring.words.as_ptr().cast(), size_of_val(ring.words)) };
}
