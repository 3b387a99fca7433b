//! Walking a thread's own stack from a signal handler, by `.eh_frame`, with no lock and no allocation.
//!
//! The walk follows the rules that compilers write for ordinary functions, which need only the stack and frame
//! pointers. At anything else, such as a signal frame, it stops. It reads only the thread's stack and the
//! tables of the binaries whose code is on that stack. [`cfi`] says why no library does this job.

use super::cfi::{self, Rule};
use crate::arch::Interrupted;
use crate::arch::abi::RETURN_ADDRESS_OFFSET;
use crate::sys::loader::Next;
use crate::sys::{self, Stack};
use core::ffi::{c_char, c_int};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use taut_wire::arch::PAGE_BYTES;
use taut_wire::arch::register::{FRAME_POINTER, INSTRUCTION_POINTER};
use taut_wire::hash::FINGERPRINT_BYTES;

const MAX_FRAMES: usize = 512;

/// `struct dl_find_object`.
#[repr(C)]
struct Object {
    flags: u64,
    start: usize,
    end: usize,
    /// The first fields of `struct link_map`: the bias and the name.
    link_map: *const (usize, *const c_char),
    eh_frame_hdr: usize,
    reserved: [u64; 7],
}

// SAFETY: this is its signature. glibc made it for this purpose, and safe in signal handlers.
static FIND_OBJECT: Next<unsafe extern "C" fn(usize, *mut Object) -> c_int> =
    unsafe { Next::new(c"_dl_find_object") };
static IS_READY: AtomicBool = AtomicBool::new(false);
static PROGRAM_START: AtomicUsize = AtomicUsize::new(0);

/// Returns whether this C library allows unwinding.
pub fn prepare() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    let program_headers = sys::keeping_errno(|| unsafe { libc::getauxval(libc::AT_PHDR) }) as usize;
    PROGRAM_START.store(program_headers & !(PAGE_BYTES - 1), Ordering::Relaxed);
    IS_READY.store(FIND_OBJECT.get().is_some(), Ordering::Release);
    IS_READY.load(Ordering::Relaxed)
}

/// The addresses are relative to the binary, as in its file.
pub struct Frame<'a> {
    pub address: usize,
    pub function: Range<usize>,
    pub start_of_binary: &'a [u8],
}

/// The interrupted frames, innermost first.
pub fn frames<'a>(at: &'a Interrupted, stack: Stack) -> impl Iterator<Item = Frame<'a>> {
    let register = |number: usize| at.registers().get(number).map_or(0, |&value| value as usize);
    let mut next = Some((register(INSTRUCTION_POINTER), at.stack_pointer(), register(FRAME_POINTER)));
    let read = move |address| stack.interrupted_word(at, address);
    let step = move || {
        let (address, stack_pointer, frame_pointer) =
            next.take().filter(|_| IS_READY.load(Ordering::Acquire))?;
        // SAFETY: the interrupted frames run the code at this address, and they do not change during `'a`.
        let (frame, rule) = unsafe { describe(address) }?;
        next = rule.and_then(|rule| {
            let base = if rule.base == cfi::STACK_POINTER { stack_pointer } else { frame_pointer };
            let top = base.wrapping_add_signed(rule.offset);
            let frame_pointer =
                rule.frame_pointer_at.map_or(Some(frame_pointer), |at| read(top.wrapping_add_signed(at)))?;
            // A return address may lie past the end of the function that made the call.
            (top > stack_pointer).then_some((
                read(top.wrapping_add_signed(RETURN_ADDRESS_OFFSET))?.checked_sub(1)?,
                top,
                frame_pointer,
            ))
        });
        Some(frame)
    };
    core::iter::from_fn(step).take(MAX_FRAMES)
}

/// # Safety
/// If a binary has code at `address`, that binary stays loaded for `'a`.
unsafe fn describe<'a>(address: usize) -> Option<(Frame<'a>, Option<Rule>)> {
    // SAFETY: all zero is a valid result to fill in. By the caller's promise, the binary's first page, link map and
    // unwind tables are readable.
    unsafe {
        let mut object: Object = core::mem::zeroed();
        (FIND_OBJECT.get()?(address, &mut object) == 0 && object.eh_frame_hdr != 0).then_some(())?;
        let (bias, name) = *object.link_map;
        // For the program itself, the object may be just one of its segments.
        let start = if *name == 0 { PROGRAM_START.load(Ordering::Relaxed) } else { object.start };
        let entry = cfi::find_fde(object.eh_frame_hdr, address).filter(|entry| entry.code.contains(&address));
        let function = entry
            .as_ref()
            .map_or(0..0, |entry| entry.code.start.wrapping_sub(bias)..entry.code.end.wrapping_sub(bias));
        let start_of_binary = core::slice::from_raw_parts(start as *const u8, FINGERPRINT_BYTES);
        Some((
            Frame { address: address.wrapping_sub(bias), function, start_of_binary },
            entry.and_then(|entry| entry.rule_at(address)),
        ))
    }
}
