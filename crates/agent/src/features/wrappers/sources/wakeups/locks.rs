//! Mutexes, read-write locks, conditions, semaphores and futexes. A wake-up is recorded only if a thread may wait.

use super::budget::{self, Object, record};
use super::call::{Call, Function};
use super::waits::{Limit, failed_with, is_brief};
use crate::sys::loader::{SymbolName, find_binary, next_definition};
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use taut_wire::Ticks;
use taut_wire::wrapped::{ObjectKind, SyncOperation};

/// The first word of glibc's plain mutexes, and of Rust's, while a thread waits.
const CONTENDED: u32 = 2;
/// The same for robust mutexes and those that inherit priority, whose word holds a thread's id.
const FUTEX_WAITERS: u32 = 1 << 31;

/// By a hash of its address: how many threads wait for a condition or a read-write lock. A count that is too high, as
/// after a cancellation or a fork, only records needless wake-ups.
static WAITERS: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];
/// musl keeps the state of a mutex in another word, so its waits for mutexes are left to be inferred.
static IS_GLIBC: AtomicBool = AtomicBool::new(false);
/// Set once the process has made a thread.
static WATCHES_MUTEXES: AtomicBool = AtomicBool::new(false);
/// The start and the length of CPython's `_PyRuntime`, which holds the GIL's mutexes and conditions.
static INTERPRETER: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

pub fn note_thread_creation() {
    WATCHES_MUTEXES.store(IS_GLIBC.load(Relaxed), Relaxed);
}

pub fn on_process_start() {
    IS_GLIBC.store(next_definition(c"gnu_get_libc_version").is_some(), Relaxed);
    let name = SymbolName::new(c"_PyRuntime");
    if let Some(runtime) = find_binary(|binary| binary.symbols()?.definition(name)) {
        INTERPRETER
            .iter()
            .zip([runtime.bytes.start, runtime.bytes.len()])
            .for_each(|(own, word)| own.store(word, Relaxed));
    }
}

#[inline(always)]
fn is_of_interpreter(address: usize) -> bool {
    let [start, bytes] = &INTERPRETER;
    address.wrapping_sub(start.load(Relaxed)) < bytes.load(Relaxed)
}

/// The GIL's two conditions are one lock.
fn object(address: usize) -> Object {
    let [interpreter, _] = &INTERPRETER;
    (ObjectKind::Address, if is_of_interpreter(address) { interpreter.load(Relaxed) } else { address } as u64)
}

#[inline(always)]
fn waiters(address: usize) -> &'static AtomicU32 {
    let [first, ..] = &WAITERS;
    WAITERS.get(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54).unwrap_or(first)
}

/// # Safety
/// The call's first argument points to more than `index` words of 32 bits. A null pointer is left to the real function.
#[inline(always)]
unsafe fn word_of(call: &Call, index: usize) -> u32 {
    // SAFETY: the caller's promise.
    unsafe {
        (call.word(0) as *const AtomicU32)
            .as_ref()
            .map_or(0, |first| (*core::ptr::from_ref(first).add(index)).load(Relaxed))
    }
}

#[inline(always)]
fn counted(address: usize, wait: impl FnOnce() -> usize) -> usize {
    waiters(address).fetch_add(1, Relaxed);
    let result = wait();
    waiters(address).fetch_sub(1, Relaxed);
    result
}

#[inline(never)]
fn wake(call: Call, operation: SyncOperation, was_held: bool) -> usize {
    let (start, result) = (budget::start(), call.pass_on());
    start.inspect(|&start| record(operation, object(call.word(0)), was_held.into(), start));
    result
}

fn record_lock(address: usize, start: Option<Ticks>, result: usize) {
    if let Some(start) = start.filter(|&start| result as c_int == 0 && !is_brief(start)) {
        record_holding(SyncOperation::Lock, address, start);
    }
}

fn record_holding(operation: SyncOperation, address: usize, start: Ticks) {
    record(operation, object(address), 0, start);
    budget::note_held(object(address));
}

/// # Safety
/// The first argument is a mutex.
#[inline(always)]
pub unsafe fn lock_mutex(call: Call) -> usize {
    #[inline(never)]
    fn recorded(call: Call, is_free: bool) -> usize {
        if is_free {
            budget::record_free_lock(call.word(0));
            return call.pass_on();
        }
        let (start, result) = (budget::start(), call.pass_on());
        record_lock(call.word(0), start, result);
        result
    }
    if !WATCHES_MUTEXES.load(Relaxed) || is_of_interpreter(call.word(0)) {
        return call.pass_on();
    }
    // SAFETY: the caller's promise.
    let is_free = unsafe { word_of(&call, 0) } == 0;
    if is_free && budget::skips_free_lock() { call.pass_on() } else { recorded(call, is_free) }
}

/// # Safety
/// The first argument is a mutex.
#[inline(always)]
pub unsafe fn unlock_mutex(call: Call) -> usize {
    // SAFETY: the caller's promise.
    let (word, was_held) =
        (unsafe { word_of(&call, 0) }, budget::take_held((ObjectKind::Address, call.word(0) as u64)));
    match was_held || (word == CONTENDED || word & FUTEX_WAITERS != 0) && !is_of_interpreter(call.word(0)) {
        true => wake(call, SyncOperation::Unlock, was_held),
        false => call.pass_on(),
    }
}

/// # Safety
/// The first argument is a read-write lock, and `try_lock` takes it as the call does.
pub unsafe fn lock_rwlock(call: Call, try_lock: &Function) -> usize {
    // SAFETY: the caller's promise.
    let attempt = try_lock.real().map(|real| unsafe { Call::new(real, [call.word(0); _]) });
    if attempt.is_some_and(|attempt| attempt.pass_on() as c_int == 0) {
        return 0;
    }
    let (start, result) = (budget::start(), counted(call.word(0), || call.pass_on()));
    record_lock(call.word(0), start, result);
    result
}

/// For the objects whose waiters the agent counts itself.
#[inline(always)]
pub fn wake_counted(call: Call) -> usize {
    let was_held = budget::take_held(object(call.word(0)));
    match was_held || waiters(call.word(0)).load(Relaxed) > 0 {
        true => wake(call, SyncOperation::Wake, was_held),
        false => call.pass_on(),
    }
}

/// # Safety
/// `limit` describes the call's arguments.
pub unsafe fn wait_for_condition(call: Call, limit: Limit) -> usize {
    // SAFETY: the caller's promise. libc reads the deadline at once too.
    let (address, start, limit) = (call.word(0), budget::start(), unsafe { limit.copied(&call) });
    let (is_gil, mutex) = (is_of_interpreter(address), (ObjectKind::Address, call.word(1) as u64));
    // The wait releases its mutex inside libc.
    if budget::take_held(mutex) {
        start.inspect(|&start| record(SyncOperation::Unlock, mutex, 1, start));
    }
    // A thread that was made to drop the GIL waits without a limit until another has it, and then for the GIL itself.
    let is_gil_switch = is_gil && matches!(limit, Limit::None);
    let result = if is_gil_switch { call.pass_on() } else { counted(address, || call.pass_on()) };
    let Some(start) = start else { return result };
    match result as c_int {
        0 if is_gil_switch => record(SyncOperation::Timeout, object(address), 0, start),
        0 if is_gil => record_holding(SyncOperation::Lock, address, start),
        0 => record(SyncOperation::Wait, object(address), 0, start),
        // SAFETY: the caller's promise, and the call has timed out.
        libc::ETIMEDOUT => unsafe { limit.record_timeout(&call, object(address), start) },
        _ => {}
    }
    result
}

/// # Safety
/// The first argument is a semaphore, and `limit` describes the call's arguments.
pub unsafe fn wait_for_semaphore(call: Call, limit: Limit) -> usize {
    // SAFETY: the caller's promise. Under glibc and musl the first word is the value.
    if unsafe { word_of(&call, 0) } as i32 > 0 {
        // SAFETY: the caller's promise.
        return unsafe { take_free_semaphore(call) };
    }
    // SAFETY: the caller's promise. libc reads the deadline at once too.
    let limit = unsafe { limit.copied(&call) };
    let (address, start, result) = (call.word(0), budget::start(), call.pass_on());
    let Some(start) = start else { return result };
    if result as c_int == 0 {
        record_holding(SyncOperation::Wait, address, start);
    } else if failed_with(result, libc::ETIMEDOUT) {
        // SAFETY: the caller's promise, and the call has timed out.
        unsafe { limit.record_timeout(&call, object(address), start) };
    }
    result
}

/// A thread may take a semaphore ahead of those that wait for it, as one that takes Python's lock again does.
///
/// # Safety
/// The first argument is a semaphore.
pub unsafe fn take_free_semaphore(call: Call) -> usize {
    // SAFETY: the caller's promise. Under glibc and musl the second word counts the waiters.
    if unsafe { word_of(&call, 1) } == 0 || budget::skips_free_lock() {
        return call.pass_on();
    }
    let (address, result) = (call.word(0), call.pass_on());
    if result as c_int == 0 {
        budget::record_free_lock(address);
    }
    result
}

/// A thread that posts the semaphore that it took may use it as a lock, as Python does.
///
/// # Safety
/// The first argument is a semaphore.
pub unsafe fn post_semaphore(call: Call) -> usize {
    if budget::take_held(object(call.word(0))) {
        return wake(call, SyncOperation::Unlock, true);
    }
    // SAFETY: the caller's promise. Under glibc and musl the second word counts the waiters, of any process.
    if unsafe { word_of(&call, 1) } == 0 { call.pass_on() } else { wake(call, SyncOperation::Wake, false) }
}

/// # Safety
/// The array holds the first arguments of the system call that `call` makes.
#[inline(always)]
pub unsafe fn futex([address, command, expected, time]: [usize; 4], call: impl FnOnce() -> usize) -> usize {
    let command = command as c_int & libc::FUTEX_CMD_MASK;
    let (start, result) = (budget::start(), call());
    let Some(start) = start else { return result };
    match command {
        libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET | libc::FUTEX_CMP_REQUEUE => {
            let was_held = budget::take_held(object(address));
            if was_held || result as isize > 0 {
                record(SyncOperation::Wake, object(address), was_held.into(), start)
            }
        }
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if result == 0 => match expected as u32 {
            CONTENDED => record_holding(SyncOperation::Lock, address, start),
            _ => record(SyncOperation::Wait, object(address), 0, start),
        },
        libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET if failed_with(result, libc::ETIMEDOUT) => {
            // SAFETY: the kernel has read the time.
            unsafe {
                super::waits::record_timeout_at(
                    time,
                    command == libc::FUTEX_WAIT_BITSET,
                    object(address),
                    start,
                )
            }
        }
        _ => {}
    }
    result
}
