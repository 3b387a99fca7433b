//! The bounds of a thread's stack, and reading the frames on it.

use super::syscall::syscall;
use super::{loader, process, seccomp};
use crate::arch::{Interrupted, StackBottomSlot, StackTopSlot};
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::null_mut;
use taut_wire::arch::PAGE_BYTES;

/// The most stack that is sent with one sample.
const MAX_COPY_BYTES: usize = 128 << 10;

/// The bounds of the calling thread's stack. All zero is an unknown stack.
#[derive(Clone, Copy, Default)]
pub struct Stack {
    bottom: usize,
    top: usize,
    /// The bounds hold only while the thread lives, so they must not reach another thread.
    own_thread: PhantomData<*const ()>,
}

impl Stack {
    /// # Safety
    /// Whenever this thread's stack pointer lies in `range`, the memory from there to the range's end is readable.
    pub unsafe fn new(range: Range<usize>) -> Self {
        Self { bottom: range.start, top: range.end, own_thread: PhantomData }
    }

    /// Call it on the process's first thread.
    pub fn of_first_thread() -> Option<Self> {
        // SAFETY: glibc alone has this variable, and points it at the top of the first thread's frames.
        let top = unsafe { loader::function::<&usize>(libc::RTLD_DEFAULT, c"__libc_stack_end") }?;
        let top = top.next_multiple_of(PAGE_BYTES);
        let size = process::limit(libc::RLIMIT_STACK).unwrap_or(8 << 20).min(128 << 20) as usize;
        // SAFETY: the kernel keeps other mappings this far from the first stack, which is mapped up to its top.
        Some(unsafe { Self::new(top.saturating_sub(size)..top) })
    }

    /// Keeps the bounds for [`Self::remembered`], also in the child of a fork.
    pub fn remember(self) {
        // SAFETY: nothing reads through the slots, and the bounds are this thread's.
        unsafe {
            StackBottomSlot::set(self.bottom as _);
            StackTopSlot::set(self.top as _);
        }
    }

    pub fn remembered() -> Self {
        Self { bottom: StackBottomSlot::get() as _, top: StackTopSlot::get() as _, own_thread: PhantomData }
    }

    /// Asks libc, which may allocate to find out. So a signal handler must not call this function.
    pub fn of_this_thread() -> Option<Self> {
        let calls_of_libc = [libc::SYS_sched_getaffinity, libc::SYS_openat, libc::SYS_prlimit64];
        calls_of_libc.into_iter().all(seccomp::allows_any).then_some(())?;
        let (mut bottom, mut bytes) = (null_mut(), 0);
        // SAFETY: the attributes are used only once libc has filled them in, and they describe this thread's stack.
        unsafe {
            let mut attributes = core::mem::zeroed();
            (libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0).then_some(())?;
            libc::pthread_attr_getstack(&attributes, &mut bottom, &mut bytes);
            libc::pthread_attr_destroy(&mut attributes);
            Some(Self::new(bottom as usize..(bottom as usize).wrapping_add(bytes)))
        }
    }

    pub fn range(self) -> Range<usize> {
        self.bottom..self.top
    }

    /// The bytes to send with a sample. If the thread runs on a stack that the program made itself, only the page
    /// in use is known to be mapped.
    ///
    /// # Safety
    /// `stack_pointer` is that of a frame of this thread, which stays intact for `'a`.
    pub unsafe fn bytes_above<'a>(self, stack_pointer: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { self.frames_above(stack_pointer, MAX_COPY_BYTES) }
    }

    /// # Safety
    /// As for [`Self::bytes_above`].
    unsafe fn frames_above<'a>(self, stack_pointer: usize, most_bytes: usize) -> &'a [u8] {
        let is_inside = self.range().contains(&stack_pointer);
        let end = if is_inside { self.top } else { stack_pointer.next_multiple_of(PAGE_BYTES) };
        let length = (end - stack_pointer).min(most_bytes);
        // SAFETY: the caller's promise, and the promise made to `new`.
        unsafe { core::slice::from_raw_parts(stack_pointer as *const u8, length) }
    }

    /// As [`Self::bytes_above`], for the code that a signal has interrupted.
    pub fn interrupted_bytes<'a>(self, at: &Interrupted<'a>) -> &'a [u8] {
        // SAFETY: the interrupted frames do not change while the handler runs.
        unsafe { self.bytes_above(at.stack_pointer()) }
    }

    /// As [`Self::interrupted_bytes`], however many they are.
    pub fn interrupted_frames<'a>(self, at: &Interrupted<'a>) -> &'a [u8] {
        // SAFETY: the interrupted frames do not change while the handler runs.
        unsafe { self.frames_above(at.stack_pointer(), usize::MAX) }
    }

    /// Reads a word of the interrupted frames. None if `address` lies outside them.
    #[cfg(feature = "causal")]
    pub fn interrupted_word(self, at: &Interrupted, address: usize) -> Option<usize> {
        let lowest = at.stack_pointer().saturating_sub(crate::arch::abi::RED_ZONE_BYTES);
        let is_readable = self.range().contains(&at.stack_pointer())
            && (lowest..self.top).contains(&address)
            && address.is_multiple_of(size_of::<usize>());
        // SAFETY: by the promise made to `new` the frames are mapped. The kernel put the handler's frame below the
        // red zone, or on another stack, and did not change them.
        is_readable.then(|| unsafe { *(address as *const usize) })
    }
}

pub fn is_on_signal_stack() -> bool {
    // SAFETY: all zero is a valid `stack_t`, and a valid place for the result. Only asking cannot fail.
    unsafe {
        let mut stack: libc::stack_t = core::mem::zeroed();
        syscall!(SYS_sigaltstack, 0, &raw mut stack);
        stack.ss_flags & libc::SS_ONSTACK != 0
    }
}
