//! The agent's mappings. Under `ulimit -v` they keep to a small share of the limit, so that the agent runs short
//! before the program does.

use super::syscall::{FORBIDDEN, syscall};
use super::{omissions, process};
use core::ffi::{c_int, c_void};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use taut_wire::arch::PAGE_BYTES;
use taut_wire::loss::{Omission, RingFailure};

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const SHARE_DIVISOR: usize = 50;
/// Enough for one thread with both of its rings.
const LEAST_BUDGET_BYTES: usize = 3 << 20;

static USED_BYTES: AtomicUsize = AtomicUsize::new(0);
static BUDGET_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The limit is read each time, since the program or its starter may set it at any time.
pub fn budget() -> usize {
    if let Some(limit) = process::limit(libc::RLIMIT_AS) {
        BUDGET_BYTES.store((limit as usize / SHARE_DIVISOR).max(LEAST_BUDGET_BYTES), Relaxed);
    }
    BUDGET_BYTES.load(Relaxed)
}

pub fn is_half_used() -> bool {
    USED_BYTES.load(Relaxed) > budget() / 2
}

fn refund(bytes: usize) {
    let less = |used: usize| Some(used.saturating_sub(bytes.next_multiple_of(PAGE_BYTES)));
    let _ = USED_BYTES.fetch_update(Relaxed, Relaxed, less);
}

/// `map` makes a system call that returns a new mapping of `bytes` bytes.
fn within_budget(bytes: usize, map: impl FnOnce() -> i64) -> Result<NonNull<c_void>, RingFailure> {
    let pages = bytes.next_multiple_of(PAGE_BYTES);
    let used = USED_BYTES.fetch_add(pages, Relaxed).saturating_add(pages);
    let result = (used <= LEAST_BUDGET_BYTES || used <= budget()).then(map);
    let address =
        result.filter(|&result| result > 0).and_then(|address| NonNull::new(address as *mut c_void));
    address.ok_or_else(|| {
        refund(bytes);
        if result.is_none() {
            omissions::note(Omission::AddressLimit);
        }
        if result == Some(FORBIDDEN) { RingFailure::Seccomp } else { RingFailure::AddressSpace }
    })
}

/// Maps at `hint` if that address is free, and otherwise anywhere.
fn map_private(hint: usize, bytes: usize) -> Result<NonNull<c_void>, RingFailure> {
    // SAFETY: a new mapping that is not fixed disturbs nothing.
    within_budget(bytes, || unsafe {
        syscall!(SYS_mmap, hint, bytes, READ_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1i32, 0)
    })
}

pub fn map_zeroed(bytes: usize) -> Option<NonNull<c_void>> {
    map_private(0, bytes).ok()
}

/// Maps at `hint` if that address is free, and otherwise anywhere.
pub fn map_zeroed_near(hint: usize, bytes: usize) -> Option<NonNull<c_void>> {
    map_private(hint, bytes).ok()
}

/// Zeroed memory that is zero again in the child of any fork, even one that bypasses libc.
pub fn map_wiped_on_fork(bytes: usize) -> Result<NonNull<c_void>, RingFailure> {
    let memory = map_private(0, bytes)?;
    // SAFETY: the range was mapped just now. If the kernel lacks this advice, the fork handler wipes the memory.
    unsafe { syscall!(SYS_madvise, memory.as_ptr(), bytes, libc::MADV_WIPEONFORK) };
    Ok(memory)
}

pub fn map_shared(
    descriptor: c_int,
    offset: usize,
    bytes: usize,
    access: c_int,
) -> Result<NonNull<c_void>, RingFailure> {
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    within_budget(bytes, || unsafe {
        syscall!(SYS_mmap, 0, bytes, access, libc::MAP_SHARED, descriptor, offset)
    })
}

/// The first page of a shared file, through which any other part can be mapped when the file can no longer be opened.
pub struct FileStart(usize);

impl FileStart {
    /// The page is mapped without access, so that `mlockall` does not populate the pages that [`Self::map`] skips.
    pub fn of(descriptor: c_int) -> Option<Self> {
        map_shared(descriptor, 0, PAGE_BYTES, libc::PROT_NONE).ok().map(|page| Self(page.as_ptr() as usize))
    }

    /// With an old size of 0, `mremap` maps the file again from the same place. So this method extends the
    /// mapping towards `offset`, in steps that the budget allows, and unmaps everything before `offset`.
    pub fn map(&self, offset: usize, bytes: usize) -> Result<NonNull<c_void>, RingFailure> {
        // SAFETY: each call makes a new mapping, or changes a mapping that was made just now.
        within_budget(bytes, || unsafe {
            let longest_step = (budget() / 4).next_multiple_of(PAGE_BYTES);
            let (mut place, mut left) = (self.0, offset);
            loop {
                let step = left.min(longest_step);
                let start = syscall!(SYS_mremap, place, 0, step + bytes, libc::MREMAP_MAYMOVE);
                if place != self.0 {
                    syscall!(SYS_munmap, place, bytes);
                }
                if start < 0 {
                    return start;
                }
                syscall!(SYS_munmap, start, step);
                (place, left) = (start as usize + step, left - step);
                if left == 0 {
                    let error = syscall!(SYS_mprotect, place, bytes, READ_WRITE);
                    if error < 0 {
                        syscall!(SYS_munmap, place, bytes);
                        return error;
                    }
                    return place as i64;
                }
            }
        })
    }
}

/// Returns whether the kernel allowed it.
///
/// # Safety
/// No code relies on a permission of these pages that `access` leaves out.
pub unsafe fn protect(pages: core::ops::Range<usize>, access: c_int) -> bool {
    // SAFETY: the caller's promise.
    unsafe { syscall!(SYS_mprotect, pages.start, pages.len(), access) == 0 }
}

/// # Safety
/// The range is a mapping of the agent's that nothing uses any more.
pub unsafe fn unmap(address: *const c_void, bytes: usize) {
    // SAFETY: the caller's promise.
    if unsafe { syscall!(SYS_munmap, address, bytes) } == 0 {
        refund(bytes);
    }
}

/// Moves `value` into a mapping of its own that is never freed.
pub fn leak<T>(value: T) -> Option<&'static T> {
    const { assert!(align_of::<T>() <= PAGE_BYTES) };
    let place = map_zeroed(size_of::<T>())?.cast::<T>();
    // SAFETY: fresh memory of the right size, aligned to a page.
    unsafe {
        place.write(value);
        Some(place.as_ref())
    }
}

/// Whether the page at `address` is mapped for reading.
#[cold]
pub fn is_readable(address: usize) -> bool {
    try_reading(address) == Some(true)
}

/// None if a seccomp filter forbids finding out.
pub fn try_reading(address: usize) -> Option<bool> {
    let (operation, no_time) = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, super::time::timespec(0));
    // SAFETY: the kernel checks the address, and a wait for no time changes nothing.
    let result = unsafe { syscall!(SYS_futex, address, operation, u32::MAX, &raw const no_time) };
    (result != FORBIDDEN).then_some(result != -i64::from(libc::EFAULT))
}
