//! The stack as an unwinder sees it: the copy made with the sample, and beyond it the living process.
//!
//! A copy holds at most 63 KiB. Outer frames change slowly, so they can be read a moment later, but only
//! if the frames at the edge of the copy are still in place.

use taut_symbols::StackMemory;

const BLOCK_BYTES: usize = 16 << 10;
/// Return addresses and saved registers that must not have changed: those of the last few frames.
const WITNESSES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Live {
    Untried,
    Trusted,
    Refused,
}

pub struct Memory<'a> {
    pid: u32,
    copy_start: u64,
    copy: &'a [u8],
    recent_reads: [u64; WITNESSES],
    read_count: usize,
    live: Live,
    block_start: u64,
    block: Vec<u8>,
}

/// Returns how many bytes could be read.
pub fn read_process(pid: u32, address: u64, into: &mut [u8]) -> usize {
    let here = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the call writes at most the buffer's length, and only reads the other process.
    unsafe { libc::process_vm_readv(pid as i32, &here, 1, &there, 1, 0) }.max(0) as usize
}

fn word_in(bytes: &[u8], start: u64, address: u64) -> Option<u64> {
    bytes.get(address.checked_sub(start)? as usize..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

impl<'a> Memory<'a> {
    pub fn new(pid: u32, copy_start: u64, copy: &'a [u8]) -> Self {
        let (recent_reads, live) = ([0; WITNESSES], Live::Untried);
        Self { pid, copy_start, copy, recent_reads, read_count: 0, live, block_start: 0, block: Vec::new() }
    }

    /// Some of what was read is from after the sample.
    pub fn is_late(&self) -> bool {
        self.live == Live::Trusted && !self.copy.is_empty()
    }

    /// Nothing in the copy could vouch for what was read later.
    pub fn is_unwitnessed(&self) -> bool {
        self.is_late() && self.read_count == 0
    }

    /// Reads without vouching for anything, for searching a stack.
    pub fn peek(&mut self, address: u64) -> Option<u64> {
        if self.copy.is_empty() {
            self.live_word(address)
        } else {
            word_in(self.copy, self.copy_start, address)
        }
    }

    fn live_word(&mut self, address: u64) -> Option<u64> {
        word_in(&self.block, self.block_start, address).or_else(|| {
            self.block.resize(BLOCK_BYTES, 0);
            self.block_start = address.saturating_sub(256).max(address & !0xfff);
            let length = read_process(self.pid, self.block_start, &mut self.block);
            self.block.truncate(length);
            word_in(&self.block, self.block_start, address)
        })
    }

    #[cold]
    fn beyond_copy(&mut self, address: u64) -> Option<u64> {
        if self.live == Live::Untried {
            let mut witnesses = self.recent_reads;
            let witnesses = &mut witnesses[..self.read_count.min(WITNESSES)];
            witnesses.sort_unstable();
            let stands =
                witnesses.iter().all(|&at| self.live_word(at) == word_in(self.copy, self.copy_start, at));
            self.live = if stands { Live::Trusted } else { Live::Refused };
        }
        if self.live == Live::Trusted { self.live_word(address) } else { None }
    }
}

impl StackMemory for Memory<'_> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        let Some(word) = word_in(self.copy, self.copy_start, address) else {
            return self.beyond_copy(address);
        };
        self.recent_reads[self.read_count % WITNESSES] = address;
        self.read_count += 1;
        Some(word)
    }
}
