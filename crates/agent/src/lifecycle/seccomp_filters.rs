//! Noticing when the program installs a seccomp filter, through `prctl` or, as libseccomp does it, through `syscall`.

use super::threads;
use crate::arch::{system_call, watch_system_calls};
use crate::features::sampling::maps;
use crate::features::wrappers::futex;
use crate::features::{python, sampling};
use crate::ring::arena;
use crate::sys::loader::Next;
use crate::sys::{memory, omissions, seccomp};
use crate::{sys, thread};
use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::arch::PAGE_BYTES;
use taut_wire::loss::Omission;

const MAX_INSTRUCTIONS: usize = 4096;
const EVERY_THREAD: usize = libc::SECCOMP_FILTER_FLAG_TSYNC as usize;

/// The addresses of libc's functions. Until they are found, calls go straight to the kernel, because an allocator may
/// make these calls from within `dlsym`.
static SYSCALL: AtomicUsize = AtomicUsize::new(0);
static PRCTL: AtomicUsize = AtomicUsize::new(0);

pub fn resolve_real_functions() {
    for (real, name) in [(&SYSCALL, c"syscall"), (&PRCTL, c"prctl")] {
        // SAFETY: only the address is taken.
        real.store(unsafe { Next::new(name) }.get().unwrap_or(0), Relaxed);
    }
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn syscall() {
    watch_system_calls!(SYSCALL, watched, futex)
}

unsafe extern "C" fn watched(number: i64, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> i64 {
    // SAFETY: the program's own call, passed on.
    let call = || sys::as_libc_returns(unsafe { system_call(number, [a, b, c, d, e, f]) });
    match (i64::from(number as i32), a as u32, b as u32) {
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_STRICT, 0) => enter_strict_mode(call),
        (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, _) => install(c, b & EVERY_THREAD != 0, call),
        (libc::SYS_prctl, ..) => watch_prctl(a as c_int, b, c, call),
        _ => call(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, b: usize, c: usize, d: usize, e: usize) -> c_int {
    type Prctl = unsafe extern "C" fn(c_int, ...) -> c_int;
    // SAFETY: the program's own call, passed on.
    let call = || unsafe {
        match core::mem::transmute::<usize, Option<Prctl>>(PRCTL.load(Relaxed)) {
            Some(real) => real(option, b, c, d, e).into(),
            None => sys::as_libc_returns(system_call(libc::SYS_prctl, [option as usize, b, c, d, e, 0])),
        }
    };
    watch_prctl(option, b, c, call) as c_int
}

fn watch_prctl(option: c_int, mode: usize, program: usize, call: impl FnOnce() -> i64) -> i64 {
    match (option, mode as u32) {
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => enter_strict_mode(call),
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => install(program, false, call),
        _ => call(),
    }
}

/// None if the kernel will refuse the filter too. Programs pass a null pointer to learn what the kernel can do.
fn instructions_at(program: usize) -> Option<impl ExactSizeIterator<Item = u64> + Clone> {
    let is_readable = |start: usize, bytes: usize| {
        let mut pages = (start & !(PAGE_BYTES - 1)..start.saturating_add(bytes)).step_by(PAGE_BYTES);
        start >= PAGE_BYTES && pages.all(|page| memory::try_reading(page) != Some(false))
    };
    is_readable(program, size_of::<libc::sock_fprog>()).then_some(())?;
    // SAFETY: the structure can be read, and any bytes are valid.
    let libc::sock_fprog { len, filter } = unsafe { (program as *const libc::sock_fprog).read_unaligned() };
    let length = usize::from(len);
    ((1..=MAX_INSTRUCTIONS).contains(&length) && is_readable(filter as usize, 8 * length)).then_some(())?;
    // SAFETY: as above.
    Some((0..length).map(move |index| unsafe { filter.cast::<u64>().add(index).read_unaligned() }))
}

/// The agent's copy takes effect before the real filter does, since a signal may come at any time.
#[cold]
fn install(program: usize, is_for_every_thread: bool, call: impl FnOnce() -> i64) -> i64 {
    super::on_load();
    let Some(instructions) = instructions_at(program) else { return call() };
    let allows = |number| seccomp::would_allow(instructions.clone(), number);
    if arena::get().is_some() && sys::is_own_process() {
        if !allows(libc::SYS_rt_sigreturn) {
            sampling::disable_signals(is_for_every_thread);
        }
        if !allows(libc::SYS_openat) {
            maps::send();
        }
        if !allows(libc::SYS_mremap) {
            thread::claim_rings_ahead(arena::is_known_to_record(Features::TIMERS) || python::is_present());
        }
    }
    let first = seccomp::add(instructions);
    let result = call();
    if let Some(first) = first.filter(|_| result < 0) {
        seccomp::remove(first);
    }
    result
}

/// In strict mode the thread may not even read the processor's clock, so it leaves the recording first.
#[cold]
fn enter_strict_mode(call: impl FnOnce() -> i64) -> i64 {
    super::on_load();
    if arena::get().is_some() {
        omissions::note(Omission::StrictMode);
        maps::send();
        arena::stop_recording();
        thread::existing().inspect(|thread| threads::stop_features(thread));
        thread::detach_for_good();
    }
    seccomp::add(core::iter::empty());
    call()
}
