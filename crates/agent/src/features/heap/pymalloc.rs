//! Python's small objects. They lie in arenas of a megabyte, and the line that happens to need a new arena is seldom the
//! line that has filled the others. So the agent wraps Python's allocator, through the interface that `tracemalloc` uses.

use super::blocks;
use crate::features::allocations::Sampler;
use crate::features::python;
use crate::sys::{Once, loader};
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use libc::RTLD_DEFAULT;

/// Python passes a larger request on to `malloc`.
const LARGEST_BYTES: usize = 512;
const RAW: c_int = 0;
const DOMAINS: [c_int; 2] = [1, 2];

/// `PyMemAllocatorEx`. Each function takes the context first.
#[derive(Clone, Copy)]
#[repr(C)]
struct Allocator {
    context: usize,
    allocate: unsafe extern "C" fn(usize, usize) -> usize,
    allocate_zeroed: unsafe extern "C" fn(usize, usize, usize) -> usize,
    reallocate: unsafe extern "C" fn(usize, usize, usize) -> usize,
    free: unsafe extern "C" fn(usize, usize),
}

/// `PyObjectArenaAllocator`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arenas {
    context: usize,
    allocate: unsafe extern "C" fn(usize, usize) -> usize,
    free: usize,
}

static REAL_ARENAS: Once<Arenas> = Once::new();
/// By domain. A wrapper's context is the place of its domain.
static REAL: Once<[Allocator; 2]> = Once::new();
/// A free-threaded Python has mimalloc built in, which takes requests of every size and needs no arenas.
static TAKES_ALL: AtomicBool = AtomicBool::new(false);

fn real_of(context: usize) -> Option<&'static Allocator> {
    REAL.get()?.get(context)
}

#[inline(never)]
fn allocate_large(real: impl FnOnce() -> usize, bytes: usize) -> usize {
    match TAKES_ALL.load(Relaxed) {
        true => blocks::allocated(Sampler::with(|sampler| sampler.nested(real)), bytes),
        false => real(),
    }
}

/// Python chooses its allocator as it starts. It has done so by the time that it needs its first arena.
pub fn watch() -> Option<()> {
    type Access = unsafe extern "C" fn(*mut Arenas);
    if !python::has_global_lock()? {
        TAKES_ALL.store(true, Relaxed);
        return wrap_allocator();
    }
    let mut real = MaybeUninit::uninit();
    // SAFETY: these are the signatures, both may be called before Python starts, and the wrapper passes each call on.
    unsafe {
        loader::function::<Access>(RTLD_DEFAULT, c"PyObject_GetArenaAllocator")?(real.as_mut_ptr());
        let mut wrapped = Arenas { allocate: allocate_arena, ..*REAL_ARENAS.set(real.assume_init())? };
        loader::function::<Access>(RTLD_DEFAULT, c"PyObject_SetArenaAllocator")?(&raw mut wrapped);
    }
    Some(())
}

/// Leaves alone an allocator that is `malloc` itself, or that has the debugging hooks.
#[cold]
fn wrap_allocator() -> Option<()> {
    type Access = unsafe extern "C" fn(c_int, *mut Allocator);
    // SAFETY: these are the signatures, and the wrappers pass each call on.
    unsafe {
        let get = loader::function::<Access>(RTLD_DEFAULT, c"PyMem_GetAllocator")?;
        let set = loader::function::<Access>(RTLD_DEFAULT, c"PyMem_SetAllocator")?;
        let of = |domain| {
            let mut allocator = MaybeUninit::uninit();
            get(domain, allocator.as_mut_ptr());
            allocator.assume_init()
        };
        let ([memory, objects], raw) = (DOMAINS.map(of), of(RAW));
        let is_same = |a: Allocator, b: Allocator| a.allocate as usize == b.allocate as usize;
        let is_pythons_own = (is_same(memory, objects) || TAKES_ALL.load(Relaxed)) && !is_same(objects, raw);
        (is_pythons_own && objects.context == 0 && memory.context == 0).then_some(())?;
        REAL.set([memory, objects])?;
        for (context, domain) in DOMAINS.into_iter().enumerate() {
            set(domain, &mut Allocator { context, allocate, allocate_zeroed, reallocate, free });
        }
    }
    Some(())
}

unsafe extern "C" fn allocate_arena(context: usize, bytes: usize) -> usize {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if !HAS_TRIED.swap(true, Relaxed) {
        wrap_allocator();
    }
    // SAFETY: Python's own call, passed on.
    let real = || REAL_ARENAS.get().map_or(0, |real| unsafe { (real.allocate)(context, bytes) });
    if REAL.get().is_some() { Sampler::with(|sampler| sampler.nested(real)) } else { real() }
}

unsafe extern "C" fn allocate(context: usize, bytes: usize) -> usize {
    // SAFETY: Python's own call, passed on.
    let real = || real_of(context).map_or(0, |real| unsafe { (real.allocate)(0, bytes) });
    // If no arena can be had, Python tries `malloc`, whose wrapper sees the failure.
    match () {
        _ if bytes > LARGEST_BYTES => allocate_large(real, bytes),
        _ if Sampler::with(|sampler| sampler.skips(bytes)) => real(),
        _ => blocks::allocated(real(), bytes),
    }
}

unsafe extern "C" fn allocate_zeroed(context: usize, count: usize, each: usize) -> usize {
    // SAFETY: Python's own call, passed on.
    let real = || real_of(context).map_or(0, |real| unsafe { (real.allocate_zeroed)(0, count, each) });
    let bytes = count.saturating_mul(each);
    if bytes > LARGEST_BYTES { allocate_large(real, bytes) } else { blocks::allocated(real(), bytes) }
}

/// The new size does not tell whether the call will go on to `realloc`.
unsafe extern "C" fn reallocate(context: usize, old: usize, bytes: usize) -> usize {
    // SAFETY: Python's own call, passed on.
    let real = || real_of(context).map_or(0, |real| unsafe { (real.reallocate)(0, old, bytes) });
    blocks::reallocate(old, bytes, || Sampler::with(|sampler| sampler.nested(real)))
}

unsafe extern "C" fn free(context: usize, address: usize) {
    #[inline(never)]
    unsafe extern "C" fn slow(context: usize, address: usize) {
        blocks::note_free(address);
        // SAFETY: Python's own call, passed on.
        real_of(context).inspect(|real| unsafe { (real.free)(0, address) });
    }
    // SAFETY: Python's own call, passed on.
    unsafe {
        match real_of(context).filter(|_| !blocks::may_be_sampled(address)) {
            Some(real) => (real.free)(0, address),
            None => slow(context, address),
        }
    }
}
