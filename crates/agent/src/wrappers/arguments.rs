//! The arguments of a call whose signature is known only from a table.

use crate::arch::Entry;
use crate::system;
use taut_wire::arch::PAGE_BYTES;

/// Passed by value, it lies just where the arguments after the sixth do. What a call has fewer of is its
/// caller's stack, and is copied without being looked at.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stacked<const WORDS: usize>(pub [usize; WORDS]);

const IN_REGISTERS: usize = 6;

pub struct Arguments<const WORDS: usize> {
    registers: [usize; IN_REGISTERS],
    pub stacked: Stacked<WORDS>,
    pub return_address: *const usize,
}

impl<const WORDS: usize> Arguments<WORDS> {
    /// # Safety
    /// The call is under way.
    #[inline(always)]
    pub unsafe fn new(entry: &Entry) -> Self {
        // A smaller structure would travel in registers.
        const { assert!(WORDS > 2) };
        let (first, mut stacked) = (entry.return_address.wrapping_add(1), Stacked([0; WORDS]));
        let in_page = (PAGE_BYTES - 1 - entry.return_address.addr() % PAGE_BYTES) / size_of::<usize>();
        // SAFETY: the words are read only as far as the stack goes. A fibre's may end just above its first call.
        unsafe {
            if in_page >= WORDS || system::is_readable(first.wrapping_add(in_page).addr()) {
                stacked = first.cast::<Stacked<WORDS>>().read_volatile();
            } else {
                stacked
                    .0
                    .iter_mut()
                    .zip(0..in_page)
                    .for_each(|(word, place)| *word = first.add(place).read_volatile());
            }
        }
        Self { registers: entry.registers, stacked, return_address: entry.return_address }
    }

    /// Where the call returns to.
    #[inline(always)]
    pub fn caller(&self) -> usize {
        // SAFETY: the call is under way.
        unsafe { self.return_address.read() }
    }

    #[inline(always)]
    pub fn word(&self, place: u8) -> usize {
        let place = usize::from(place);
        let stacked = || self.stacked.0.get(place.wrapping_sub(IN_REGISTERS));
        self.registers.get(place).or_else(stacked).copied().unwrap_or(0)
    }

    /// The rest of its word is undefined.
    #[inline(always)]
    pub fn int(&self, place: u8) -> i32 {
        self.word(place) as i32
    }

    #[inline(always)]
    pub fn set(&mut self, place: u8, value: usize) {
        let place = usize::from(place);
        let stacked = self.stacked.0.get_mut(place.wrapping_sub(IN_REGISTERS));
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
        type Any<const WORDS: usize> =
            unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, Stacked<WORDS>) -> usize;
        let [a, b, c, d, e, f] = self.registers;
        // SAFETY: the caller's promise. A function ignores the arguments that it does not have.
        unsafe { core::mem::transmute::<usize, Any<WORDS>>(function)(a, b, c, d, e, f, self.stacked) }
    }
}
