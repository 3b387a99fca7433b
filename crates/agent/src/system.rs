//! Safe forms of the few things that the agent needs from libc and the kernel.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::marker::PhantomData;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;
pub use taut_vendors::function;

pub fn pid() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

pub fn tid() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

pub fn clock_ns(clock: libc::clockid_t) -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut now) };
    (now.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(now.tv_nsec as u64)
}

pub fn monotonic_ns() -> u64 {
    clock_ns(libc::CLOCK_MONOTONIC)
}

pub fn timespec(ns: u64) -> libc::timespec {
    libc::timespec { tv_sec: (ns / 1_000_000_000) as _, tv_nsec: (ns % 1_000_000_000) as _ }
}

/// Sleeps while `word` holds `value`, for at most `ns`. Unlike libc's sleeps it cannot cancel the thread.
pub fn wait_while(word: &AtomicU32, value: u32, ns: u64) {
    let libc::timespec { tv_sec, tv_nsec } = timespec(ns);
    let _ = futex::wait(word, futex::Flags::empty(), value, Some(&futex::Timespec { tv_sec, tv_nsec }));
}

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: libc gives each thread a valid `errno` for its whole life.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}

/// A descriptor opened by bare system calls, at which a thread cannot be cancelled.
pub struct File(c_int);

impl File {
    pub fn open(path: &CStr, access: c_int) -> Option<Self> {
        let flags = access | libc::O_CLOEXEC;
        // SAFETY: `path` is a string.
        keeping_errno(|| unsafe {
            Self::adopt(libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags))
        })
    }

    /// # Safety
    /// `result` is negative, or a descriptor that nothing else owns.
    pub unsafe fn adopt(result: libc::c_long) -> Option<Self> {
        (result >= 0).then(|| Self(result as c_int))
    }

    pub fn descriptor(&self) -> c_int {
        self.0
    }

    /// Numbers that change when the file is replaced or written.
    pub fn version(&self) -> Option<[u64; 4]> {
        // SAFETY: all zero is a valid `stat`, and a valid place for the result.
        keeping_errno(|| unsafe {
            let mut file: libc::stat = core::mem::zeroed();
            (libc::syscall(libc::SYS_fstat, self.0, &mut file) == 0).then_some([
                file.st_ino,
                file.st_size as u64,
                file.st_mtime as u64,
                file.st_mtime_nsec as u64,
            ])
        })
    }

    /// Passes `read` the file's absolute path.
    pub fn with_path(&self, read: impl FnOnce(&[u8])) {
        path_of::<{ taut_wire::probe::PATH_BYTES }, _>(self.0, |path| {
            read(path);
            Some(())
        });
    }

    /// What was read, which is empty at the end and on failure.
    pub fn read<'a>(&self, buffer: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: the call writes at most the buffer's length.
        let length = keeping_errno(|| unsafe {
            libc::syscall(libc::SYS_read, self.0, buffer.as_mut_ptr(), buffer.len())
        });
        buffer.get(..length as usize).unwrap_or_default()
    }

    pub fn map_shared(&self, offset: usize, bytes: usize, access: c_int) -> Option<*mut c_void> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let map = || unsafe {
            libc::syscall(libc::SYS_mmap, 0usize, bytes, access, libc::MAP_SHARED, self.0, offset)
        };
        Some(keeping_errno(map)).filter(|&address| address != -1).map(|address| address as *mut c_void)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        keeping_errno(|| unsafe { libc::syscall(libc::SYS_close, self.0) });
    }
}

/// Passes `read` what `/proc` says that a descriptor is of: for a file, its absolute path.
pub fn path_of<const BYTES: usize, T>(descriptor: c_int, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut link = Text::<32>::of(&[b"/proc/self/fd/"]);
    link.push_decimal(descriptor as u32);
    read_link::<BYTES, _>(link.as_c_str(), read)
}

pub fn read_link<const BYTES: usize, T>(path: &CStr, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut target = [0u8; BYTES];
    // SAFETY: `path` is a string, and the call writes at most the buffer's length.
    let length =
        keeping_errno(|| unsafe { libc::readlink(path.as_ptr(), target.as_mut_ptr().cast(), BYTES) });
    read(target.get(..usize::try_from(length).ok()?)?)
}

/// Whether the page at `address` is mapped for reading.
#[cold]
pub fn is_readable(address: usize) -> bool {
    let (operation, no_time) = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, timespec(0));
    // SAFETY: the kernel checks the address, and a wait for no time changes nothing.
    keeping_errno(|| unsafe {
        libc::syscall(libc::SYS_futex, address, operation, u32::MAX, &no_time) == 0
            || *libc::__errno_location() != libc::EFAULT
    })
}

pub fn is_on_signal_stack() -> bool {
    // SAFETY: all zero is a valid `stack_t`, and a valid place for the result. Only asking cannot fail.
    unsafe {
        let mut stack: libc::stack_t = core::mem::zeroed();
        libc::syscall(libc::SYS_sigaltstack, 0usize, &mut stack);
        stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

pub fn thread_usage() -> libc::rusage {
    // SAFETY: all zero is a valid `rusage`, and a valid place for the result.
    unsafe {
        let mut usage = core::mem::zeroed();
        libc::syscall(libc::SYS_getrusage, libc::RUSAGE_THREAD, &mut usage);
        usage
    }
}

pub fn variable(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: `getenv` returns null or a string, which libc never frees.
    unsafe { c_string(libc::getenv(name.as_ptr())) }
}

/// # Safety
/// `text` is null, or a string that lives for `'a`.
pub unsafe fn c_string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

pub fn map_zeroed(bytes: usize) -> Option<NonNull<c_void>> {
    map_zeroed_near(0, bytes)
}

/// At `wish` if that is free, and else anywhere.
pub fn map_zeroed_near(wish: usize, bytes: usize) -> Option<NonNull<c_void>> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping that is not fixed disturbs nothing.
    NonNull::new(unsafe { mm::mmap_anonymous(wish as *mut c_void, bytes, access, MapFlags::PRIVATE) }.ok()?)
}

/// Returns whether the kernel allowed it.
///
/// # Safety
/// Nothing needs an access to these pages that this takes away.
pub unsafe fn protect(pages: core::ops::Range<usize>, access: c_int) -> bool {
    let access = mm::MprotectFlags::from_bits_retain(access as u32);
    // SAFETY: the caller's promise.
    unsafe { mm::mprotect(pages.start as *mut c_void, pages.len(), access) }.is_ok()
}

/// Zeroed memory that is zero again in the child of any fork, even one that bypasses libc.
pub fn map_wiped_on_fork(bytes: usize) -> Option<NonNull<c_void>> {
    let memory = map_zeroed(bytes)?;
    // SAFETY: the range was mapped just now. Where the advice is unknown, the fork handler stands in.
    let _ = unsafe { mm::madvise(memory.as_ptr(), bytes, mm::Advice::LinuxWipeOnFork) };
    Some(memory)
}

/// # Safety
/// The range is a mapping of the agent's that nothing uses any more.
pub unsafe fn unmap(address: *const c_void, bytes: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { mm::munmap(address.cast_mut(), bytes) };
}

/// Handlers run in the reverse of the order in which they were given.
pub fn at_exit(handler: extern "C" fn(*mut c_void)) {
    unsafe extern "C" {
        fn __cxa_atexit(
            handler: extern "C" fn(*mut c_void),
            argument: *mut c_void,
            owner: *mut c_void,
        ) -> c_int;
    }
    // SAFETY: the agent is never unloaded.
    unsafe { __cxa_atexit(handler, null_mut(), null_mut()) };
}

/// libc may allocate to find out, so this is not for a signal handler.
pub fn own_stack() -> Option<core::ops::Range<usize>> {
    let (mut bottom, mut bytes) = (null_mut(), 0);
    // SAFETY: the attributes are used only once libc has filled them in.
    unsafe {
        let mut attributes = core::mem::zeroed();
        (libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0).then_some(())?;
        libc::pthread_attr_getstack(&attributes, &mut bottom, &mut bytes);
        libc::pthread_attr_destroy(&mut attributes);
    }
    Some(bottom as usize..(bottom as usize).wrapping_add(bytes))
}

/// The function that one of the agent's wrappers hides.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// # Safety
    /// `F` is the type of the function called `name`.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()), signature: PhantomData }
    }

    pub fn get(&self) -> Option<F> {
        let mut address = self.address.load(Ordering::Relaxed);
        if address.is_null() {
            // SAFETY: only the address is taken.
            address = unsafe { function(libc::RTLD_NEXT, self.name) }?;
            self.address.store(address, Ordering::Relaxed);
        }
        // SAFETY: the promise made to `new`.
        Some(unsafe { core::mem::transmute_copy(&address) })
    }
}

/// A value that is set once and never dropped. Unlike a lock, it is safe to read in a signal handler.
pub struct Once<T: 'static>(AtomicPtr<T>);

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub fn set(&self, value: T) -> Option<&'static T> {
        let place = map_zeroed(size_of::<T>())?.cast::<T>();
        // SAFETY: fresh memory of the right size, aligned to a page.
        unsafe { place.write(value) };
        self.0.store(place.as_ptr(), Ordering::Release);
        self.get()
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: null, or a value that `set` wrote and that is never unmapped.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }
}

/// Text built on the stack. What does not fit is left off, and a zero always ends it.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Text<N> {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut text = Self { bytes: [0; N], length: 0 };
        parts.iter().for_each(|part| text.push(part));
        text
    }

    pub fn push(&mut self, part: &[u8]) {
        for (place, &byte) in self.bytes.iter_mut().take(N - 1).skip(self.length).zip(part) {
            *place = byte;
            self.length += 1;
        }
    }

    pub fn push_decimal(&mut self, number: u32) {
        let places =
            core::iter::successors(10u32.checked_pow(number.checked_ilog10().unwrap_or(0)), |place| {
                Some(place / 10)
            });
        places
            .map_while(|place| number.checked_div(place))
            .for_each(|digits| self.push(&[b'0' + (digits % 10) as u8]));
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: the last byte is never written, so a zero lies within the array.
        unsafe { CStr::from_ptr(self.bytes.as_ptr().cast()) }
    }
}

pub fn parse_decimal(digits: &[u8]) -> Option<u32> {
    core::str::from_utf8(digits).ok()?.parse().ok()
}
