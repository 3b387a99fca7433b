//! Safe forms of the few things that the agent needs from libc and the kernel.

pub use crate::address_space::{map_zeroed, map_zeroed_near, protect, unmap};
use crate::kernel::{FORBIDDEN, syscall};
use crate::{address_space, seccomp};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::marker::PhantomData;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
pub use taut_vendors::function;

/// Of the process in which the agent started, and of the last fork that libc made.
static FIRST_PID: AtomicU32 = AtomicU32::new(0);
static OWN_PID: AtomicU32 = AtomicU32::new(0);

/// For the only thread of a new process, whose id is also the process's.
pub fn note_new_process() {
    OWN_PID.store(tid(), Ordering::Relaxed);
    FIRST_PID.store(0, Ordering::Relaxed);
}

pub fn note_first_process() {
    OWN_PID.store(tid(), Ordering::Relaxed);
    [&OWN_PID, &FIRST_PID].iter().for_each(|known| known.store(pid(), Ordering::Relaxed));
}

/// It is no fork of the process in which the agent started.
pub fn is_first_process() -> bool {
    FIRST_PID.load(Ordering::Relaxed) == pid()
}

/// False in the child of a `vfork`, which runs in its parent's memory.
pub fn is_own_process() -> bool {
    OWN_PID.load(Ordering::Relaxed) == pid()
}

/// In the process's own pid namespace, as are [`tid`] and [`parent_pid`]. The collector goes by [`crate::identity`].
pub fn pid() -> u32 {
    // SAFETY: the call only asks.
    u32::try_from(unsafe { syscall!(SYS_getpid) }).unwrap_or_else(|_| OWN_PID.load(Ordering::Relaxed))
}

pub fn tid() -> u32 {
    // SAFETY: the calls only ask. libc needs no system call for the id of a thread's clock, which encodes the thread's.
    unsafe {
        u32::try_from(syscall!(SYS_gettid)).unwrap_or_else(|_| {
            let mut clock = 0;
            libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock);
            !(clock >> 3) as u32
        })
    }
}

pub fn parent_pid() -> Option<u32> {
    // SAFETY: the call only asks.
    unsafe { syscall!(SYS_getppid) }.try_into().ok()
}

/// The soft limit, where the largest number stands for none.
pub fn limit(resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limits = [0u64; 2];
    // SAFETY: `limits` is a valid place for the result.
    (unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limits) } == 0).then_some(limits[0])
}

fn nanoseconds(time: libc::timespec) -> u64 {
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// By a system call.
pub fn clock_ns(clock: libc::clockid_t) -> Option<u64> {
    let mut time = timespec(0);
    // SAFETY: `time` is a valid place for the result.
    (unsafe { syscall!(SYS_clock_gettime, clock, &raw mut time) } == 0).then(|| nanoseconds(time))
}

pub fn thread_cpu_ns() -> Option<u64> {
    clock_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn monotonic_ns() -> u64 {
    // Without the processor's own counter, libc may need a system call for any but the coarse clock.
    let is_safe = crate::arena::ticks_are_cycles()
        || seccomp::allows(libc::SYS_clock_gettime, &[libc::CLOCK_MONOTONIC as usize, 0, 0, 0, 0, 0]);
    let mut now = timespec(0);
    // SAFETY: `now` is a valid place for the result.
    unsafe {
        libc::clock_gettime(
            if is_safe { libc::CLOCK_MONOTONIC } else { libc::CLOCK_MONOTONIC_COARSE },
            &mut now,
        )
    };
    nanoseconds(now)
}

pub fn timespec(ns: u64) -> libc::timespec {
    libc::timespec { tv_sec: (ns / 1_000_000_000) as _, tv_nsec: (ns % 1_000_000_000) as _ }
}

/// Sleeps while `word` holds `value`, for at most `ns`. Unlike libc's sleeps it cannot cancel the thread.
pub fn wait_while(word: &AtomicU32, value: u32, ns: u64) {
    let time = timespec(ns);
    // SAFETY: the call only reads the word and the time.
    unsafe { syscall!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, &raw const time) };
}

pub fn wake_all(word: &AtomicU32) {
    // SAFETY: the call touches no memory.
    unsafe { syscall!(SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

/// Turns the kernel's way of failing into libc's.
pub fn as_libc_returns(result: i64) -> i64 {
    if !(-4095..0).contains(&result) {
        return result;
    }
    // SAFETY: libc gives each thread a valid `errno` for its whole life.
    unsafe { *libc::__errno_location() = -result as c_int };
    -1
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
        // SAFETY: `path` is a string.
        unsafe { Self::adopt(syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), access | libc::O_CLOEXEC)) }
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
        unsafe {
            let mut file: libc::stat = core::mem::zeroed();
            (syscall!(SYS_fstat, self.0, &raw mut file) == 0).then_some([
                file.st_ino,
                file.st_size as u64,
                file.st_mtime as u64,
                file.st_mtime_nsec as u64,
            ])
        }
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
        let length = unsafe { syscall!(SYS_read, self.0, buffer.as_mut_ptr(), buffer.len()) };
        buffer.get(..length as usize).unwrap_or_default()
    }

    pub fn map_shared(&self, offset: usize, bytes: usize, access: c_int) -> Option<*mut c_void> {
        address_space::map_shared(self.0, offset, bytes, access).ok().map(NonNull::as_ptr)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { syscall!(SYS_close, self.0) };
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
    let length = unsafe { syscall!(SYS_readlink, path.as_ptr(), target.as_mut_ptr(), BYTES) };
    read(target.get(..usize::try_from(length).ok()?)?)
}

/// Whether the page at `address` is mapped for reading.
#[cold]
pub fn is_readable(address: usize) -> bool {
    try_reading(address) == Some(true)
}

/// None if a seccomp filter forbids finding out.
pub fn try_reading(address: usize) -> Option<bool> {
    let (operation, no_time) = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, timespec(0));
    // SAFETY: the kernel checks the address, and a wait for no time changes nothing.
    let result = unsafe { syscall!(SYS_futex, address, operation, u32::MAX, &raw const no_time) };
    (result != FORBIDDEN).then_some(result != -i64::from(libc::EFAULT))
}

pub fn is_on_signal_stack() -> bool {
    // SAFETY: all zero is a valid `stack_t`, and a valid place for the result. Only asking cannot fail.
    unsafe {
        let mut stack: libc::stack_t = core::mem::zeroed();
        syscall!(SYS_sigaltstack, 0, &raw mut stack);
        stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

pub fn thread_usage() -> libc::rusage {
    // SAFETY: all zero is a valid `rusage`, and a valid place for the result.
    unsafe {
        let mut usage = core::mem::zeroed();
        syscall!(SYS_getrusage, libc::RUSAGE_THREAD, &raw mut usage);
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

/// The path by which the loader found the agent. The first call is not for a signal handler.
pub fn agent_path() -> Option<&'static CStr> {
    static PATH: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
    // SAFETY: all zero is a valid place for the result, which names a library that is never unloaded.
    unsafe {
        if PATH.load(Ordering::Relaxed).is_null() {
            let mut found: libc::Dl_info = core::mem::zeroed();
            libc::dladdr((&raw const PATH).cast(), &mut found);
            PATH.store(found.dli_fname.cast_mut(), Ordering::Relaxed);
        }
        c_string(PATH.load(Ordering::Relaxed))
    }
}

/// With its last slash.
pub fn agent_folder() -> &'static [u8] {
    let path = agent_path().unwrap_or_default().to_bytes();
    path.iter().rposition(|&byte| byte == b'/').and_then(|last| path.get(..=last)).unwrap_or(path)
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
    let calls_of_libc = [libc::SYS_sched_getaffinity, libc::SYS_openat, libc::SYS_prlimit64];
    calls_of_libc.into_iter().all(seccomp::allows_any).then_some(())?;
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
