//! Keeping up with the binaries that are loaded. The loader's lock, or the lack of other threads, orders the calls.

use super::{patch, patch_mailbox};
use crate::sys::{self, Text, memory};
use crate::thread::trace;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use libc::dl_phdr_info;
use taut_wire::hash::fingerprint;

const MAX_LOADED: usize = 4096;

struct Loaded {
    /// The address of its program headers, or 0 for a free place.
    headers: AtomicUsize,
    last_seen: AtomicU32,
    stubs: [AtomicUsize; 2],
}

static LOADED: [Loaded; MAX_LOADED] = [const {
    Loaded {
        headers: AtomicUsize::new(0),
        last_seen: AtomicU32::new(0),
        stubs: [const { AtomicUsize::new(0) }; 2],
    }
}; MAX_LOADED];
static UPDATES: AtomicU32 = AtomicU32::new(0);
/// Where the stubs of every binary call the agent.
static ENTER_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `enter_address` is that of the agent's entry code.
pub unsafe fn start(enter_address: usize) {
    ENTER_ADDRESS.store(enter_address, Relaxed);
    update();
}

/// Patches new binaries. The loader reports each removal before it adds anything, so a known address
/// still belongs to the same binary.
pub fn update() {
    let this_update = UPDATES.fetch_add(1, Relaxed).wrapping_add(1);
    // SAFETY: `visit` has the callback's type.
    sys::keeping_errno(|| unsafe { libc::dl_iterate_phdr(Some(visit), core::ptr::null_mut()) });
    let was_used = |loaded: &&Loaded| loaded.last_seen.load(Relaxed) != 0;
    for gone in
        LOADED.iter().take_while(was_used).filter(|loaded| loaded.last_seen.load(Relaxed) != this_update)
    {
        let [start, end] = gone.stubs.each_ref().map(|bound| bound.swap(0, Relaxed));
        if gone.headers.swap(0, Relaxed) != 0 && start != 0 {
            // SAFETY: only the binary that has gone led to these stubs.
            unsafe { memory::unmap(start as *const c_void, end.wrapping_sub(start)) };
        }
    }
}

unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes a description of a binary that stays loaded meanwhile.
    let (info, headers, name) = unsafe {
        let info = &*info;
        (
            info,
            core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            sys::c_string(info.dlpi_name),
        )
    };
    let place = |wanted| LOADED.iter().find(|loaded| loaded.headers.load(Relaxed) == wanted);
    let known = place(headers.as_ptr() as usize);
    let Some(loaded) = known.or_else(|| place(0)) else {
        trace::warn(b"it has loaded more than 4,096 libraries, and the rest are not traced");
        return 1;
    };
    loaded.last_seen.store(UPDATES.load(Relaxed), Relaxed);
    loaded.headers.store(headers.as_ptr() as usize, Relaxed);
    let path = name.filter(|name| !name.is_empty()).unwrap_or(c"/proc/self/exe");
    // The vDSO is no file.
    if known.is_none() && path.to_bytes().contains(&b'/') {
        // SAFETY: this is the loader's description of a binary that is new, so no thread runs its code yet.
        let binary = unsafe { patch::NewBinary::new(info.dlpi_addr as usize, headers) };
        let plan =
            binary.first_bytes().map_or(Ok(None), |start| patch_mailbox::plan_for(path, fingerprint(start)));
        // SAFETY: the promise made to `start`.
        let apply = |plan| unsafe { binary.apply(&plan, ENTER_ADDRESS.load(Relaxed)) };
        match plan.and_then(|plan| plan.map(apply).transpose()) {
            Ok(stubs) => stubs
                .into_iter()
                .flat_map(|stubs| loaded.stubs.iter().zip([stubs.start, stubs.end]))
                .for_each(|(bound, address)| bound.store(address, Relaxed)),
            Err(why) => trace::warn(Text::<512>::of(&[path.to_bytes(), b" is not traced: ", why]).as_bytes()),
        }
    }
    0
}
