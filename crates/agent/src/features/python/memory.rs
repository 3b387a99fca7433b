//! Two ways for a thread to read its own process's memory.

use crate::sys;
use crate::sys::omissions;
use crate::sys::syscall::{FORBIDDEN, syscall};
use core::cell::Cell;
use taut_wire::arch::PAGE_BYTES;
use taut_wire::loss::Omission;
use taut_wire::python::Memory;

const BLOCK_BYTES: usize = 1024;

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

/// Room for a copy, since a signal handler should not take much of the stack.
pub struct BlockBuffer(Cell<[u8; BLOCK_BYTES]>);

/// Reads through the kernel, so that a wild pointer is an error and no crash. Frames lie together, so it
/// reads a block at a time.
pub struct Checked<'a> {
    pid: u32,
    buffer: &'a BlockBuffer,
    block_start: u64,
}

impl<'a> Checked<'a> {
    pub fn new(buffer: &'a BlockBuffer) -> Self {
        Self { pid: sys::pid(), buffer, block_start: u64::MAX }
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
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        let (offset, block) = (address as usize % BLOCK_BYTES, self.buffer.0.as_ptr());
        // SAFETY: each copy has its room, and nothing else uses the thread's buffer during a signal.
        unsafe {
            if offset + into.len() > BLOCK_BYTES {
                return self.copy(address, into.as_mut_ptr(), into.len());
            }
            let start = address - offset as u64;
            if core::mem::replace(&mut self.block_start, u64::MAX) != start {
                self.copy(start, block.cast(), BLOCK_BYTES)?;
            }
            self.block_start = start;
            into.iter_mut().zip((*block).iter().skip(offset)).for_each(|(place, &byte)| *place = byte);
        }
        Some(())
    }
}
