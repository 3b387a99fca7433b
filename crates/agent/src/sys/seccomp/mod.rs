//! The program's seccomp filters. A filter may kill the process for a call that only the agent makes, so the agent
//! keeps a copy of each filter and runs the copy first. A filter of one thread is assumed to hold for all threads.
//!
//! Filters outlast an `exec`, and the kernel does not give them back. So the copies are kept as the text of a
//! variable, which the next program gets.

mod bpf;

use super::environment::Environment;
use crate::arch;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

pub const VARIABLE: &CStr = c"TAUT_SECCOMP";
/// The length of the name and its equals sign.
const NAME_BYTES: usize = VARIABLE.count_bytes() + 1;
const WORD_DIGITS: usize = 16;
/// The kernel passes on no variable of more than 128 KiB.
const MAX_WORDS: usize = 8000;

/// The name, and then words in hexadecimal: for each filter its length and its instructions.
static TEXT: [AtomicU8; NAME_BYTES + MAX_WORDS * WORD_DIGITS + 1] = [const { AtomicU8::new(0) }; _];
static WORDS: AtomicUsize = AtomicUsize::new(0);

fn digits(index: usize) -> Option<&'static [AtomicU8; WORD_DIGITS]> {
    TEXT.get(NAME_BYTES + index * WORD_DIGITS..)?.first_chunk()
}

/// None for a word that another thread has yet to write.
fn word(index: usize) -> Option<u64> {
    let digit = |byte: &AtomicU8| char::from(byte.load(Acquire)).to_digit(16);
    digits(index)?.iter().try_fold(0, |word, byte| Some(word << 4 | u64::from(digit(byte)?)))
}

fn set_word(index: usize, word: u64) {
    for (place, shift) in digits(index).into_iter().flatten().zip((0..64).step_by(4).rev()) {
        place.store(char::from_digit((word >> shift) as u32 & 15, 16).unwrap_or('0') as u8, Release);
    }
}

/// Takes over the filters of the program that ran before the `exec`. Call it before the agent's first system call.
pub fn inherit() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    let environment = Environment::current();
    let Some(value) = environment.get(VARIABLE).filter(|_| !HAS_RUN.swap(true, Relaxed)) else { return };
    let value = value.to_bytes().get(..MAX_WORDS * WORD_DIGITS).unwrap_or(value.to_bytes());
    TEXT.iter().skip(NAME_BYTES).zip(value).for_each(|(place, &byte)| place.store(byte, Relaxed));
    WORDS.store(value.len().div_ceil(WORD_DIGITS), Release);
}

pub fn has_filter() -> bool {
    WORDS.load(Acquire) > 0
}

/// `NAME=VALUE`, if there is a filter.
pub fn variable() -> Option<*const c_char> {
    has_filter().then(|| {
        let name = VARIABLE.to_bytes().iter().chain(b"=");
        TEXT.iter().zip(name).for_each(|(place, &byte)| place.store(byte, Relaxed));
        TEXT.as_ptr().cast()
    })
}

#[inline]
pub fn allows(number: i64, arguments: &[usize; 6]) -> bool {
    !has_filter() || all_filters_allow(number, arguments)
}

/// As [`allows`], for a call whose arguments are unknown, because libc or a signal's return will make it.
pub fn allows_any(number: i64) -> bool {
    allows(number, &[0; 6])
}

/// What a filter sees of a call that the agent makes.
fn filter_input(number: i64, arguments: &[usize; 6]) -> bpf::Data {
    let mut data = [0; 16];
    // A filter may test where the call comes from. Any address in the agent gets the same verdict.
    let instruction_pointer = filter_input as *const () as usize;
    let start = [number as u32 as usize | (arch::AUDIT_ARCH as usize) << 32, instruction_pointer];
    for (halves, &value) in data.as_chunks_mut().0.iter_mut().zip(start.iter().chain(arguments)) {
        *halves = [value as u32, (value >> 32) as u32];
    }
    data
}

/// As [`allows_any`], once the filter with these instructions has been installed too.
pub fn would_allow(instructions: impl Iterator<Item = u64> + Clone, number: i64) -> bool {
    allows_any(number) && bpf::allows(|index| instructions.clone().nth(index), &filter_input(number, &[0; 6]))
}

#[cold]
fn all_filters_allow(number: i64, arguments: &[usize; 6]) -> bool {
    let data = filter_input(number, arguments);
    let mut next = 0;
    while next < WORDS.load(Acquire) {
        let Some(length) = word(next).map(|length| usize::from(length as u16)) else { return false };
        if !bpf::allows(|index| (index < length).then(|| word(next + 1 + index))?, &data) {
            return false;
        }
        next += 1 + length;
    }
    true
}

/// Disables the copy of a filter that the kernel refused. `first` is what [`add`] returned.
pub fn remove(first: usize) {
    set_word(first, bpf::return_of(bpf::ALLOW));
}

/// Keeps a copy of a filter, and returns the index of its first instruction. If the copy does not fit, the agent
/// makes no system call any more.
pub fn add(instructions: impl ExactSizeIterator<Item = u64>) -> Option<usize> {
    let length = instructions.len();
    let grow = |words| Some(words + 1 + length).filter(|&words| words <= MAX_WORDS);
    let Ok(start) = WORDS.fetch_update(AcqRel, Acquire, grow) else {
        // An empty filter returns no verdict.
        set_word(0, 0);
        return None;
    };
    instructions.zip(start + 1..).for_each(|(instruction, index)| set_word(index, instruction));
    set_word(start, length as u64);
    Some(start + 1)
}
