//! The calls in which a thread waits for another thread, or lets another thread go on. A replay needs them.
//!
//! Every program makes these calls, so each wrapper first checks cheaply whether the call can matter, and otherwise
//! jumps to the real function. No wrapper waits for room in a ring, changes `errno`, or holds anything that a
//! cancellation would have to undo.

mod budget;
mod call;
mod descriptors;
mod locks;
mod streams;
mod waits;

pub use locks::note_thread_creation;

use crate::features::wrappers::source::WrappedSource;
use crate::sys::loader::{Binary, find_binary, is_agent, next_definition};
use call::{Call, Function};
use waits::{Limit, Outcome};

pub const SOURCE: WrappedSource =
    WrappedSource { on_process_start, on_thread_exit: budget::on_thread_exit, ..WrappedSource::DEFAULT };

/// Each body gets the call, and returns its result. The numbers in the table are the places of arguments.
macro_rules! functions {
    ($($($symbol:literal)+ => |$call:ident| $body:expr;)*) => {
        static FUNCTIONS: &[&Function] = &[$($({
            static FUNCTION: Function = Function::new(symbol!($symbol));

            unsafe extern "C" fn wrapped(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                let Some(real) = FUNCTION.real() else { return usize::MAX };
                // SAFETY: these are the arguments of the program's call, and the table gives each function its body.
                unsafe {
                    let $call = Call::new(real, [a, b, c, d, e, f]);
                    if budget::is_on() { $body } else { $call.pass_on() }
                }
            }

            // Stacks then show no second function of this name.
            #[unsafe(export_name = $symbol)]
            #[unsafe(naked)]
            unsafe extern "C" fn exported() {
                crate::arch::jump_to!(wrapped)
            }
            &FUNCTION
        }),+),*];
    };
}

functions! {
    "pthread_mutex_lock" "pthread_mutex_timedlock" => |call| locks::lock_mutex(call);
    "pthread_mutex_unlock" => |call| locks::unlock_mutex(call);
    "pthread_rwlock_rdlock" "pthread_rwlock_timedrdlock" => |call| locks::lock_rwlock(call, &TRY_READING);
    "pthread_rwlock_wrlock" "pthread_rwlock_timedwrlock" => |call| locks::lock_rwlock(call, &TRY_WRITING);
    "pthread_rwlock_unlock" "pthread_cond_signal" "pthread_cond_broadcast" => |call| locks::wake_counted(call);
    "pthread_cond_wait" => |call| locks::wait_for_condition(call, Limit::None);
    "pthread_cond_timedwait" => |call| locks::wait_for_condition(call, Limit::Deadline(2));
    "pthread_cond_clockwait" => |call| locks::wait_for_condition(call, Limit::Deadline(3));
    // glibc has two layouts of a condition. With these wrapped too, every caller gets the current layout throughout.
    "pthread_cond_init" "pthread_cond_destroy" => |call| call.pass_on();
    "sem_wait" => |call| locks::wait_for_semaphore(call, Limit::None);
    "sem_timedwait" => |call| locks::wait_for_semaphore(call, Limit::Deadline(1));
    "sem_clockwait" => |call| locks::wait_for_semaphore(call, Limit::Deadline(2));
    "sem_trywait" => |call| locks::take_free_semaphore(call);
    "sem_post" => |call| locks::post_semaphore(call);

    "sleep" => |call| waits::sleep(call, Limit::Count(0, 1_000_000_000));
    "usleep" => |call| waits::sleep(call, Limit::Count(0, 1000));
    "nanosleep" "thrd_sleep" => |call| waits::sleep(call, Limit::Length(0));
    "clock_nanosleep" => |call| waits::sleep(call, Limit::of_sleep(call.int(1), 2));
    "poll" "__poll_chk" => |call| waits::poll(call, Limit::Count(2, 1_000_000), Outcome::Count);
    "epoll_wait" "epoll_pwait" => |call| waits::poll(call, Limit::Count(3, 1_000_000), Outcome::Count);
    "ppoll" "__ppoll_chk" => |call| waits::poll(call, Limit::Length(2), Outcome::Count);
    "epoll_pwait2" => |call| waits::poll(call, Limit::Length(3), Outcome::Count);
    "pselect" => |call| waits::poll(call, Limit::Length(4), Outcome::Count);
    "select" => |call| waits::poll(call, Limit::of_select(call.word(4)), Outcome::Count);
    "sigtimedwait" => |call| waits::poll(call, Limit::Length(2), Outcome::Errno);
    "wait" "waitpid" "wait3" "wait4" => |call| waits::reap(call);
    "waitid" => |call| waits::reap_with_information(call);

    "read" "__read_chk" "readv" => |call| streams::read(call, 0);
    "recv" "recvfrom" => |call| streams::read(call, call.int(3));
    "__recv_chk" "__recvfrom_chk" => |call| streams::read(call, call.int(4));
    "recvmsg" => |call| streams::read(call, call.int(2));
    "write" "writev" "send" "sendto" "sendmsg" "sendfile" "sendfile64" => |call| streams::write(call);
    "eventfd_write" => |call| streams::write_event(call);
    "epoll_ctl" => |call| streams::change_interest(call);
    "accept" "accept4" => |call| streams::accept(call);
    "connect" => |call| streams::connect(call);
    "socketpair" => |call| streams::make_socket_pair(call);
    "pipe" "pipe2" => |call| streams::make_pipe(call);
    "socket" "eventfd" "dup" "dup2" "dup3" => |call| streams::make_descriptor(call);
    "close" => |call| streams::close(call);
}

// A sanitizer in the executable has seen the program's own call already, and must not see these as further calls.
static TRY_READING: Function = Function::new(c"pthread_rwlock_tryrdlock");
static TRY_WRITING: Function = Function::new(c"pthread_rwlock_trywrlock");
static SYSCALL: Function = Function::new(c"syscall");

/// These functions are called in signal handlers and after a fork, where nothing can be looked up safely.
fn on_process_start() {
    FUNCTIONS
        .iter()
        .copied()
        .chain([&SYSCALL, &TRY_READING, &TRY_WRITING])
        .for_each(|function| _ = function.real());
    locks::on_process_start();
}

/// Binds the mutexes and read-write locks of the libraries whose file names start so straight to libc. Waits for those
/// locks are then inferred.
pub fn ignore_locks_of(libraries: &[&[u8]]) {
    const LOCKS: &[&[u8]] = &[b"pthread_mutex_lock", b"pthread_mutex_unlock", b"pthread_rwlock_"];
    let is_named = |binary: &Binary| {
        let name = binary.path().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        libraries.iter().any(|library| name.starts_with(library))
    };
    // The other builds have wrappers that must see every lock.
    if cfg!(any(feature = "causal", feature = "on-request")) {
        return;
    }
    find_binary(|binary| {
        let imports = is_named(binary).then(|| binary.imports()).into_iter().flatten();
        for import in imports.filter(|import| import.starts_with_any(LOCKS)) {
            // An import that is not bound yet leads into its own binary. Any other may be a sanitizer's.
            let is_ours = is_agent(import.target()) || binary.range().contains(&import.target());
            if let Some(real) = next_definition(import.symbol()).filter(|_| is_ours) {
                // SAFETY: it is the function that the wrapper would call.
                unsafe { binary.rebind(&import, real) };
            }
        }
        None::<()>
    });
}

/// Stands in for libc's `syscall` where the call is `futex`.
///
/// # Safety
/// As for that call.
pub unsafe extern "C" fn futex(
    number: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> usize {
    type Syscall = unsafe extern "C" fn(usize, ...) -> usize;
    let Some(real) = SYSCALL.real() else { return usize::MAX };
    // SAFETY: the program's own call, passed on.
    let call = || unsafe { core::mem::transmute::<usize, Syscall>(real)(number, a, b, c, d, e, f) };
    // SAFETY: the caller's promise.
    if budget::is_on() { unsafe { locks::futex([a, b, c, d], call) } } else { call() }
}
