//! The kernel's ring of perf records.

use super::descriptor::Descriptor;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::io;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};
use taut_wire::arch::PAGE_BYTES;

pub struct Ring {
    memory: MmapRaw,
    /// Holds a record that wraps around the ring's end.
    joined: Vec<u8>,
}

impl Ring {
    /// `bytes` is a power of two. It counts against the limit on locked memory.
    pub fn map(event: &Descriptor, bytes: usize) -> io::Result<Self> {
        Ok(Self {
            memory: MmapOptions::new().len(PAGE_BYTES + bytes).map_raw(&event.file)?,
            joined: Vec::new(),
        })
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8) && offset < PAGE_BYTES);
        // SAFETY: it is an aligned word of the first page, which the kernel too accesses whole.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    pub fn size(&self) -> usize {
        self.memory.len() - PAGE_BYTES
    }

    /// Passes each record, header included, to `read`. Returns how many bytes were in use.
    pub fn drain(&mut self, mut read: impl FnMut(&[u8])) -> usize {
        const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
        const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
        let size = self.size();
        let head = self.counter(HEAD).load(Ordering::Acquire);
        let mut tail = self.counter(TAIL).load(Ordering::Relaxed);
        let used_bytes = (head - tail) as usize;
        let data = self.memory.as_ptr().wrapping_add(PAGE_BYTES);
        // SAFETY: called only for ranges between tail and head, which the kernel leaves alone.
        let bytes =
            |start: usize, length: usize| unsafe { std::slice::from_raw_parts(data.add(start), length) };
        while tail < head {
            let start = tail as usize % size;
            let header = bytes(start, 8);
            let length = usize::from(u16::from_ne_bytes([header[6], header[7]])).max(8);
            if start + length <= size {
                read(bytes(start, length));
            } else {
                self.joined.clear();
                self.joined.extend_from_slice(bytes(start, size - start));
                self.joined.extend_from_slice(bytes(0, start + length - size));
                read(&self.joined);
            }
            tail += length as u64;
        }
        self.counter(TAIL).store(head, Ordering::Release);
        used_bytes
    }
}
