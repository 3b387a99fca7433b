use crate::Ticks;

pub const PAGE_BYTES: usize = 4096;

/// How many registers a sample carries: the general-purpose ones and the instruction pointer.
pub const REGISTER_COUNT: usize = 17;

/// A sample's registers, indexed by their DWARF numbers.
pub type RegisterValues = [u64; REGISTER_COUNT];

/// The DWARF numbers of the registers that unwinding needs.
pub mod register {
    pub const FRAME_POINTER: usize = 6;
    pub const STACK_POINTER: usize = 7;
    pub const INSTRUCTION_POINTER: usize = 16;
}

pub mod glibc {
    /// Where a mutex keeps the id of its owner, counted in `int`s.
    pub const MUTEX_OWNER: usize = 2;
    /// Where a read-write lock keeps the id of its writer, counted in `int`s.
    pub const RWLOCK_WRITER: usize = 6;
    /// The two words of a read-write lock that threads wait on.
    pub const RWLOCK_FUTEXES: [usize; 2] = [2, 3];
}

/// The registers that a perf sample is to carry: ax to ip, then r8 to r15, in the kernel's numbering.
pub const PERF_REGISTER_MASK: u64 = 0x1ff | 0xff << 16;
/// The DWARF number of each register in a perf sample, in the kernel's order: ax, bx, cx, dx, si, di, bp, sp, ip,
/// and r8 to r15.
pub const PERF_REGISTER_ORDER: [usize; REGISTER_COUNT] =
    [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];

/// The kernel's name for the clock source that [`read_cycle_counter`] reads.
pub const CYCLE_CLOCK_SOURCE: &str = "tsc";

#[inline(always)]
#[allow(unsafe_code)]
pub fn read_cycle_counter() -> Ticks {
    // SAFETY: `rdtsc` touches no memory.
    Ticks::from_raw(unsafe { core::arch::x86_64::_rdtsc() })
}

/// The most code that one patch replaces.
pub const MAX_PATCH_BYTES: usize = 20;

/// Each patch leads to a *stub*: code that calls the agent, and then the instructions that the patch covered.
/// A binary's stubs lie in a row, after one place that holds the address of the agent's entry.
pub mod stub {
    pub const BYTES: usize = 64;
    /// Where the agent puts the address at which the function goes on.
    pub const RESUME: usize = 16;
    pub const ID: usize = 28;
    pub const BODY: usize = 32;
}

/// Returns pass through one of a row of *thunks*, each of which stands for one return address.
pub mod thunk {
    pub const BYTES: usize = 16;
    pub const COUNT: usize = 1 << 17;
    /// From here on in a thunk, the true return address is on the stack again.
    pub const RESTORED: usize = 10;
}
