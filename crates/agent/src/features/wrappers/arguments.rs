//! The arguments of a call whose signature is known only from a table.

use crate::arch::abi::ARGUMENT_REGISTERS;
use crate::arch::{self, CallEntry, StackArguments};
use crate::sys::memory;

pub struct Arguments<const WORDS: usize> {
    registers: [usize; ARGUMENT_REGISTERS],
    pub stacked: StackArguments<WORDS>,
    return_slot: *const usize,
}

impl<const WORDS: usize> Arguments<WORDS> {
    /// # Safety
    /// The call stays under way for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(entry: &CallEntry) -> Self {
        let (first, mut stacked) = (entry.first_stack_argument(), StackArguments([0; WORDS]));
        let in_page = entry.stack_arguments_in_page();
        // SAFETY: the words are read only as far as the stack goes. A fibre's stack may end just above its first call.
        unsafe {
            if in_page >= WORDS || memory::is_readable(first.wrapping_add(in_page).addr()) {
                stacked = first.cast::<StackArguments<WORDS>>().read_volatile();
            } else {
                stacked
                    .0
                    .iter_mut()
                    .zip(0..in_page)
                    .for_each(|(word, place)| *word = first.add(place).read_volatile());
            }
        }
        Self { registers: entry.registers, stacked, return_slot: entry.return_slot() }
    }

    /// The address of the stack slot that holds the return address.
    #[inline(always)]
    pub fn return_slot(&self) -> usize {
        self.return_slot.addr()
    }

    /// Where the call returns to.
    #[inline(always)]
    pub fn caller(&self) -> usize {
        // SAFETY: the promise made to `new`.
        unsafe { self.return_slot.read() }
    }

    #[inline(always)]
    pub fn word(&self, place: u8) -> usize {
        let place = usize::from(place);
        let stacked = || self.stacked.0.get(place.wrapping_sub(ARGUMENT_REGISTERS));
        self.registers.get(place).or_else(stacked).copied().unwrap_or(0)
    }

    /// An `int` argument. The upper half of its word is undefined.
    #[inline(always)]
    pub fn int(&self, place: u8) -> i32 {
        self.word(place) as i32
    }

    #[inline(always)]
    pub fn set(&mut self, place: u8, value: usize) {
        let place = usize::from(place);
        let stacked = self.stacked.0.get_mut(place.wrapping_sub(ARGUMENT_REGISTERS));
        if let Some(word) = self.registers.get_mut(place).or(stacked) {
            *word = value;
        }
    }

    /// # Safety
    /// The argument points to more than `index` values of this type.
    #[inline(always)]
    pub unsafe fn item<T: Copy>(&self, place: u8, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { (self.word(place) as *const T).add(index).read_unaligned() }
    }

    /// # Safety
    /// `function` is the address of the function that these are arguments for.
    #[inline(always)]
    pub unsafe fn pass_to(&self, function: usize) -> usize {
        // SAFETY: the caller's promise.
        unsafe { arch::call_with(function, self.registers, self.stacked) }
    }
}
