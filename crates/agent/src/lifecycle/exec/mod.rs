//! Wrappers of every function that starts a program. libc's own functions do not call each other through the agent.

mod environment;

use crate::arch::{pass_rest_as_array_to, system_call};
use crate::features::sampling::fallback;
use crate::sys;
use crate::sys::loader::Next;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use environment::{NextEnvironment, Strings};

type Path = *const c_char;
type Exec = unsafe extern "C" fn(Path, Strings, Strings) -> c_int;
type Spawn = unsafe extern "C" fn(*mut c_void, Path, *const c_void, *const c_void, Strings, Strings) -> c_int;

// SAFETY: here and below, these are the functions' signatures.
static EXECVE: Next<Exec> = unsafe { Next::new(c"execve") };
// SAFETY: as above.
static EXECVPE: Next<Exec> = unsafe { Next::new(c"execvpe") };
// SAFETY: as above.
static FEXECVE: Next<unsafe extern "C" fn(c_int, Strings, Strings) -> c_int> =
    unsafe { Next::new(c"fexecve") };
// SAFETY: as above.
static SPAWN: Next<Spawn> = unsafe { Next::new(c"posix_spawn") };
// SAFETY: as above.
static SPAWNP: Next<Spawn> = unsafe { Next::new(c"posix_spawnp") };
// SAFETY: as above.
static SYSTEM: Next<unsafe extern "C" fn(Path) -> c_int> = unsafe { Next::new(c"system") };
// SAFETY: as above.
static POPEN: Next<unsafe extern "C" fn(Path, Path) -> *mut c_void> = unsafe { Next::new(c"popen") };

/// `dlsym` is not safe after a fork, or in a signal handler.
pub fn resolve_real_functions() {
    let _ =
        (EXECVE.get(), EXECVPE.get(), FEXECVE.get(), SPAWN.get(), SPAWNP.get(), SYSTEM.get(), POPEN.get());
}

fn own_environment() -> Strings {
    unsafe extern "C" {
        static mut environ: Strings;
    }
    // SAFETY: libc's own functions read the variable in the same way.
    unsafe { environ }
}

/// `start` returns 0 if it has started a child.
///
/// # Safety
/// `path` is null or a string, and `given` is as for `execve`.
unsafe fn starting(path: Path, given: Strings, start: &dyn Fn(Strings) -> Option<c_int>) -> c_int {
    super::on_load();
    // SAFETY: the caller's promise.
    let (path, environment) = unsafe { (sys::c_string(path), NextEnvironment::of(given)) };
    let result = fallback::announcing_exec(path, || environment.pass_to(start), |result| *result == Some(0));
    result.unwrap_or_else(|| sys::as_libc_returns(-i64::from(libc::ENOSYS)) as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: Path, arguments: Strings, given: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe { starting(path, given, &|environment| Some(EXECVE.get()?(path, arguments, environment))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(file: Path, arguments: Strings, given: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe { starting(file, given, &|environment| Some(EXECVPE.get()?(file, arguments, environment))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, arguments: Strings, given: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe { starting(null(), given, &|environment| Some(FEXECVE.get()?(file, arguments, environment))) }
}

/// glibc lacks this function before 2.34, and since then only makes the system call.
#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    folder: c_int,
    path: Path,
    arguments: Strings,
    given: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe {
        starting(path, given, &|environment| {
            let words =
                [folder as usize, path as usize, arguments as usize, environment as usize, flags as usize, 0];
            Some(sys::as_libc_returns(system_call(libc::SYS_execveat, words)) as c_int)
        })
    }
}

unsafe extern "C" fn exec_path(path: Path, arguments: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe {
        starting(path, own_environment(), &|environment| Some(EXECVE.get()?(path, arguments, environment)))
    }
}

unsafe extern "C" fn exec_file(file: Path, arguments: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe {
        starting(file, own_environment(), &|environment| Some(EXECVPE.get()?(file, arguments, environment)))
    }
}

/// The environment follows the null that ends the arguments.
unsafe extern "C" fn exec_listed(path: Path, arguments: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe {
        let count = (0..).take_while(|&index| !arguments.add(index).read().is_null()).count();
        let given = arguments.add(count + 1).cast::<Strings>().read();
        starting(path, given, &|environment| Some(EXECVE.get()?(path, arguments, environment)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: Path, arguments: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe { exec_path(path, arguments) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: Path, arguments: Strings) -> c_int {
    // SAFETY: the program's own call, passed on.
    unsafe { exec_file(file, arguments) }
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn execl() {
    pass_rest_as_array_to!(exec_path)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn execlp() {
    pass_rest_as_array_to!(exec_file)
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn execle() {
    pass_rest_as_array_to!(exec_listed)
}

macro_rules! spawn_wrapper {
    ($name:ident, $real:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut c_void,
            path: Path,
            actions: *const c_void,
            attributes: *const c_void,
            arguments: Strings,
            given: Strings,
        ) -> c_int {
            // SAFETY: the program's own call, passed on.
            unsafe {
                starting(path, given, &|environment| {
                    Some($real.get()?(pid, path, actions, attributes, arguments, environment))
                })
            }
        }
    };
}
spawn_wrapper!(posix_spawn, SPAWN);
spawn_wrapper!(posix_spawnp, SPAWNP);

/// `system` and `popen` start the shell with the process's own environment, so that environment has to change.
fn starting_shell<T>(start: impl FnOnce() -> T) -> T {
    super::on_load();
    // SAFETY: `environ` is null or an array of strings that ends with null.
    sys::keeping_errno(|| unsafe { NextEnvironment::of(own_environment()) }.make_own());
    fallback::announcing_exec(Some(c"sh"), start, |_| true)
}

#[unsafe(export_name = "system")]
unsafe extern "C" fn run_command(command: Path) -> c_int {
    // SAFETY: the program's own call, passed on.
    starting_shell(|| SYSTEM.get().map_or(-1, |real| unsafe { real(command) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: Path, mode: Path) -> *mut c_void {
    // SAFETY: the program's own call, passed on.
    starting_shell(|| POPEN.get().map_or(null_mut(), |real| unsafe { real(command, mode) }))
}
