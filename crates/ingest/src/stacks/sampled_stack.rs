//! The stack as an unwinder sees it: the copy made with the sample, and beyond it the living process.
//!
//! A copy holds at most 63 KiB. Outer frames change slowly, so they can be read a moment later, but only
//! if the frames at the edge of the copy are still in place.

use super::live::ProcessMemory;
use taut_symbols::StackMemory;
use taut_wire::arch::PAGE_BYTES;

const BLOCK_BYTES: usize = 16 << 10;
/// Return addresses and saved registers that must not have changed: those of the last few frames.
const CHECKED_WORDS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Live {
    Untried,
    Trusted,
    Refused,
}

pub struct SampledStack<'a> {
    process: ProcessMemory<'a>,
    copy_start: u64,
    copy: &'a [u8],
    recent_reads: [u64; CHECKED_WORDS],
    read_count: usize,
    /// What lies below this address is not compared with the living process.
    pub checked_from: u64,
    live: Live,
    block_start: u64,
    block: Vec<u8>,
}

fn word_in(bytes: &[u8], start: u64, address: u64) -> Option<u64> {
    bytes.get(address.checked_sub(start)? as usize..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

impl<'a> SampledStack<'a> {
    pub fn new(process: ProcessMemory<'a>, copy_start: u64, copy: &'a [u8]) -> Self {
        let (recent_reads, live) = ([0; CHECKED_WORDS], Live::Untried);
        Self {
            process,
            copy_start,
            copy,
            recent_reads,
            read_count: 0,
            checked_from: 0,
            live,
            block_start: 0,
            block: Vec::new(),
        }
    }

    /// Some of what was read is from after the sample.
    pub fn is_late(&self) -> bool {
        self.live == Live::Trusted && !self.copy.is_empty()
    }

    /// Nothing in the copy could vouch for what was read later.
    pub fn is_unverified(&self) -> bool {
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
            self.block_start = address.saturating_sub(256).max(address & !(PAGE_BYTES as u64 - 1));
            let length = self.process.live.read_memory(self.process.pid, self.block_start, &mut self.block);
            self.block.truncate(length);
            word_in(&self.block, self.block_start, address)
        })
    }

    #[cold]
    fn beyond_copy(&mut self, address: u64) -> Option<u64> {
        if self.live == Live::Untried {
            let mut checked = self.recent_reads;
            let checked = &mut checked[..self.read_count.min(CHECKED_WORDS)];
            checked.sort_unstable();
            let stands = checked.iter().all(|&at| {
                at < self.checked_from || self.live_word(at) == word_in(self.copy, self.copy_start, at)
            });
            self.live = if stands { Live::Trusted } else { Live::Refused };
        }
        if self.live == Live::Trusted { self.live_word(address) } else { None }
    }
}

impl StackMemory for SampledStack<'_> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        let Some(word) = word_in(self.copy, self.copy_start, address) else {
            return self.beyond_copy(address);
        };
        self.recent_reads[self.read_count % CHECKED_WORDS] = address;
        self.read_count += 1;
        Some(word)
    }
}
