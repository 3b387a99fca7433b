//! Kernels' symbols, by the ids that dispatches carry.

use crate::sys::{Once, memory};
use crate::thread::Name;
use core::ffi::c_char;
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

/// Ids count up from 1. Past this many, an id takes the place of an old id.
const SLOTS: usize = 1 << 20;

struct Slot {
    symbol: AtomicPtr<c_char>,
    /// The kernel's id, and in the low 16 bits its number of vector registers.
    id_and_registers: AtomicU64,
}

static TABLE: Once<&[Slot; SLOTS]> = Once::new();

/// `rocprofiler_kernel_dispatch_info_t`.
#[repr(C)]
pub struct Dispatch {
    size: u64,
    pub agent: u64,
    pub queue: u64,
    kernel: u64,
    pub id: u64,
    private_bytes: u32,
    pub shared_bytes: u32,
    pub group: [u32; 3],
    /// The size of the grid, in work-items.
    pub grid: [u32; 3],
}

/// The start of the structure with which a symbol is registered.
#[repr(C)]
pub struct Symbol {
    size: u64,
    id: u64,
    code_object: u64,
    name: *mut c_char,
    object: u64,
    sizes: [u32; 4],
    scalar_registers: u32,
    vector_registers: u32,
}

pub fn prepare() {
    // SAFETY: fresh memory that is never unmapped, and all zero is an empty slot.
    memory::map_zeroed(SLOTS * size_of::<Slot>())
        .and_then(|table| TABLE.set(unsafe { table.cast().as_ref() }));
}

fn slot(id: u64) -> Option<&'static Slot> {
    TABLE.get()?.get(id as usize % SLOTS)
}

pub fn register(symbol: &Symbol) {
    if let Some(slot) = slot(symbol.id) {
        slot.symbol.store(symbol.name, Ordering::Relaxed);
        slot.id_and_registers
            .store(symbol.id << 16 | u64::from(symbol.vector_registers as u16), Ordering::Release);
    }
}

impl Dispatch {
    /// The kernel's name as the SDK gives it, and how many vector registers the kernel uses.
    pub fn kernel(&self) -> (Name<'static>, u32) {
        let found = slot(self.kernel).map(|slot| (slot.id_and_registers.load(Ordering::Acquire), slot));
        let found = found.filter(|(id_and_registers, _)| id_and_registers >> 16 == self.kernel);
        // SAFETY: the SDK keeps the name for good, also once its code is unloaded.
        found.map_or((c"".into(), 0), |(id_and_registers, slot)| unsafe {
            (Name::new(slot.symbol.load(Ordering::Relaxed)), (id_and_registers as u16).into())
        })
    }

    pub fn symbol(&self) -> &'static [u8] {
        let name = self.kernel().0.bytes();
        name.strip_suffix(b".kd").unwrap_or(name)
    }
}
