//! Two ways for a thread to read its own process's memory.

use crate::sys;
use crate::sys::omissions;
use crate::sys::syscall::{FORBIDDEN, syscall};
use core::cell::Cell;
use taut_wire::arch::PAGE_BYTES;
use taut_wire::loss::Omission;
use taut_wire::python::Memory;

/// One each for frames, code objects, their names and the thread's state.
const KEPT_PAGES: usize = 4;

pub struct Direct(());

impl Direct {
    /// # Safety
    /// Only live objects will be read through the result.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

impl Memory for Direct {
    #[inline(always)]
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        // SAFETY: the promise made to `new`.
        (address >= PAGE_BYTES as u64).then(|| unsafe {
            core::ptr::copy_nonoverlapping(address as *const u8, into.as_mut_ptr(), into.len())
        })
    }
}

/// Room for copies of pages, since a signal handler should not take much of the stack.
pub struct PageBuffers([Cell<[u8; PAGE_BYTES]>; KEPT_PAGES]);

/// Reads through the kernel, so that a wild pointer is an error and no crash. Frames lie together, so it reads a page
/// at a time, and keeps those that were used last.
pub struct Checked<'a> {
    pid: u32,
    /// The thread's native frames, which need no check.
    native_frames: &'a [u8],
    /// Each buffer with the address of its page, the latest used first.
    pages: [(u64, &'a Cell<[u8; PAGE_BYTES]>); KEPT_PAGES],
}

impl<'a> Checked<'a> {
    const NO_PAGE: u64 = u64::MAX;

    pub fn new(buffers: &'a PageBuffers, native_frames: &'a [u8]) -> Self {
        Self {
            pid: sys::pid(),
            native_frames,
            pages: buffers.0.each_ref().map(|buffer| (Self::NO_PAGE, buffer)),
        }
    }

    #[inline(always)]
    fn page(&mut self, address: u64) -> Option<&[u8; PAGE_BYTES]> {
        if self.pages[0].0 != address {
            self.bring_first(address)?;
        }
        // SAFETY: only `bring_first` writes the buffer, and nothing else uses the thread's buffers meanwhile.
        Some(unsafe { &*self.pages[0].1.as_ptr() })
    }

    fn bring_first(&mut self, address: u64) -> Option<()> {
        let mut moved = self.pages[0];
        for place in self.pages.iter_mut().skip(1) {
            moved = core::mem::replace(place, moved);
            if moved.0 == address {
                break;
            }
        }
        // SAFETY: the buffer holds a page.
        let is_there = moved.0 == address
            || unsafe { self.copy(address, moved.1.as_ptr().cast(), PAGE_BYTES) }.is_some();
        self.pages[0] = (if is_there { address } else { Self::NO_PAGE }, moved.1);
        is_there.then_some(())
    }

    /// # Safety
    /// `into` has room for `bytes`.
    unsafe fn copy(&self, address: u64, into: *mut u8, bytes: usize) -> Option<()> {
        let here = libc::iovec { iov_base: into.cast(), iov_len: bytes };
        let there = libc::iovec { iov_base: address as *mut _, iov_len: bytes };
        // SAFETY: the caller's promise. The other side is only read, and checked by the kernel.
        let copied =
            unsafe { syscall!(SYS_process_vm_readv, self.pid, &raw const here, 1, &raw const there, 1, 0) };
        if copied == FORBIDDEN {
            omissions::note(Omission::PythonForbidden);
        }
        (copied == bytes as i64).then_some(())
    }
}

impl Memory for Checked<'_> {
    #[inline(always)]
    fn read(&mut self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let (native, offset) = (self.native_frames, address as usize % PAGE_BYTES);
            let from = match native.get((address as usize).wrapping_sub(native.as_ptr().addr())..) {
                Some(above @ [_, ..]) => above,
                _ => self.page(address - offset as u64)?.get(offset..)?,
            };
            let (piece, rest) = into.split_at_mut_checked(from.len().min(into.len()))?;
            piece.iter_mut().zip(from).for_each(|(place, &byte)| *place = byte);
            (address, into) = (address.wrapping_add(piece.len() as u64), rest);
        }
        Some(())
    }
}
