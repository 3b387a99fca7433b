//! Memory without an allocator.

use core::ops::{Deref, DerefMut};
use rustix::mm::{self, MapFlags, ProtFlags};

/// Zeroed bytes that start on a page and never move.
pub struct Block {
    start: *mut u8,
    bytes: usize,
}

impl Block {
    pub fn new(bytes: usize) -> Option<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mm::mmap_anonymous(core::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
        start.ok().map(|start| Self { start: start.cast(), bytes })
    }

    /// For a library to read and write.
    pub fn pointer(&self) -> *mut u8 {
        self.start
    }
}

impl Deref for Block {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is this long, and this value's own.
        unsafe { core::slice::from_raw_parts(self.start, self.bytes) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this long, and this value's own.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        let _ = unsafe { mm::munmap(self.start.cast(), self.bytes) };
    }
}
