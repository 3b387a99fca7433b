//! Waits for mutexes, read-write locks and conditions. A lock that is free at once leaves no trace.

use crate::features::wrappers::arguments::Arguments;
use crate::features::wrappers::source::WrappedSource;
use crate::features::wrappers::span::{Label, recording};
use crate::ring::identity;
use crate::sys::loader::{Real, next_definition};
use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::arch::glibc;
use taut_wire::wrapped::{Attribute, Source};

pub const SOURCE: WrappedSource =
    WrappedSource { on_process_start: resolve_real_functions, ..WrappedSource::DEFAULT };

#[derive(Clone, Copy)]
enum LockRole {
    Mutex,
    Reader,
    Writer,
    Wait,
    Signal,
}

struct LockFunction {
    label: Label,
    role: LockRole,
    real: Real,
    wrapper: unsafe extern "C" fn(),
}

macro_rules! functions {
    ($($name:literal $role:ident),* $(,)?) => {
        static FUNCTIONS: &[&LockFunction] = &[$({
            static FUNCTION: LockFunction =
                LockFunction { label: Label::new(Source::Locks, symbol!($name)), role: LockRole::$role, real: Real::unknown(), wrapper: wrapped };
            // SAFETY: the table gives each function its role.
            wrapper!(wrapped, 3, |arguments| unsafe { FUNCTION.call(arguments) });
            &FUNCTION
        }),*];
    };
}

functions! {
    "pthread_mutex_lock" Mutex,
    "pthread_mutex_timedlock" Mutex,
    "pthread_rwlock_rdlock" Reader,
    "pthread_rwlock_timedrdlock" Reader,
    "pthread_rwlock_wrlock" Writer,
    "pthread_rwlock_timedwrlock" Writer,
    "pthread_cond_wait" Wait,
    "pthread_cond_timedwait" Wait,
    "pthread_cond_clockwait" Wait,
    "pthread_cond_signal" Signal,
    "pthread_cond_broadcast" Signal,
}

/// By a hash of a condition's address: the collector's id of the thread that signalled the condition last.
static SIGNALLERS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

fn resolve_real_functions() {
    FUNCTIONS.iter().for_each(|function| _ = function.real());
}

fn signaller(condition: usize) -> Option<&'static AtomicU32> {
    SIGNALLERS.get(condition.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52)
}

/// The wake-ups source exports these functions, and calls these wrappers in place of the real functions.
pub fn wrapper_of(name: &CStr) -> Option<usize> {
    FUNCTIONS.iter().find(|function| function.label.name == name).map(|function| function.wrapper as usize)
}

impl LockFunction {
    fn real(&self) -> Option<usize> {
        self.real.get_or(|| next_definition(self.label.name))
    }

    /// # Safety
    /// The arguments are those of a call to this function.
    #[inline(always)]
    unsafe fn call(&self, arguments: &Arguments<3>) -> usize {
        let object = arguments.word(0);
        // SAFETY: the caller's promise. Trying first needs no `dlsym`, whose allocator may take a lock.
        unsafe {
            let (tried, holder) = match self.role {
                LockRole::Mutex => (libc::pthread_mutex_trylock(object as *mut _), Some(glibc::MUTEX_OWNER)),
                LockRole::Reader => {
                    (libc::pthread_rwlock_tryrdlock(object as *mut _), Some(glibc::RWLOCK_WRITER))
                }
                LockRole::Writer => {
                    (libc::pthread_rwlock_trywrlock(object as *mut _), Some(glibc::RWLOCK_WRITER))
                }
                LockRole::Wait | LockRole::Signal => (libc::EBUSY, None),
            };
            if tried != libc::EBUSY {
                return tried as usize;
            }
            let holder = holder.map(|place| arguments.item::<u32>(0, place));
            self.real()
                .map_or(libc::ENOSYS as usize, |real| self.record(object, holder, || arguments.pass_to(real)))
        }
    }

    /// `holder` is the id that libc keeps in the lock. In a pid namespace the collector knows the thread by another.
    fn record(&self, object: usize, holder: Option<u32>, call: impl FnOnce() -> usize) -> usize {
        let Some(thread) = recording(Features::of(Source::Locks)) else { return call() };
        if let LockRole::Signal = self.role {
            signaller(object).inspect(|place| place.store(identity::ids().map_or(0, |ids| ids.tid), Relaxed));
            return call();
        }
        // The id is translated before the wait, since the holder may have ended afterwards.
        let holder =
            holder.map(|tid| (tid != 0).then(|| identity::translate_tid(tid)).flatten().unwrap_or(0));
        let span = self.label.begin(thread);
        let result = call();
        let woken_by = || Some(signaller(object).filter(|_| result as c_int == 0)?.load(Relaxed));
        span.note(Attribute::Object, object as u64);
        holder
            .or_else(woken_by)
            .filter(|&tid| tid != 0)
            .inspect(|&tid| span.note(Attribute::Holder, tid.into()));
        span.end();
        result
    }
}
