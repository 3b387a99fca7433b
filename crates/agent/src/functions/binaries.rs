//! Keeping up with the binaries that are loaded. The loader's lock, or the lack of other threads, orders the calls.

use super::{desk, patch};
use crate::system::{self, Text};
use crate::trace;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use libc::{Elf64_Phdr, PT_LOAD, dl_phdr_info};
use taut_wire::hash::{FINGERPRINT_BYTES, fingerprint};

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

/// Patches what is new. The loader reports each removal before it adds anything, so an address that is known
/// is that of the same binary.
pub fn update() {
    let this_update = UPDATES.fetch_add(1, Relaxed).wrapping_add(1);
    // SAFETY: `visit` has the callback's type.
    system::keeping_errno(|| unsafe { libc::dl_iterate_phdr(Some(visit), core::ptr::null_mut()) });
    let was_used = |loaded: &&Loaded| loaded.last_seen.load(Relaxed) != 0;
    for gone in
        LOADED.iter().take_while(was_used).filter(|loaded| loaded.last_seen.load(Relaxed) != this_update)
    {
        let [start, end] = gone.stubs.each_ref().map(|bound| bound.swap(0, Relaxed));
        if gone.headers.swap(0, Relaxed) != 0 && start != 0 {
            // SAFETY: only the binary that has gone led to these stubs.
            unsafe { system::unmap(start as *const c_void, end.wrapping_sub(start)) };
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
            system::c_string(info.dlpi_name),
        )
    };
    let place = |wanted| LOADED.iter().find(|loaded| loaded.headers.load(Relaxed) == wanted);
    let known = place(headers.as_ptr() as usize);
    let Some(loaded) = known.or_else(|| place(0)) else {
        trace::notice(b"it has loaded more than 4,096 libraries, and the rest are not traced");
        return 1;
    };
    loaded.last_seen.store(UPDATES.load(Relaxed), Relaxed);
    loaded.headers.store(headers.as_ptr() as usize, Relaxed);
    let path = name.filter(|name| !name.is_empty()).unwrap_or(c"/proc/self/exe");
    // The vDSO is no file.
    if known.is_none() && path.to_bytes().contains(&b'/') {
        let binary = patch::Binary { bias: info.dlpi_addr as usize, headers };
        let plan = start_of(&binary).map_or(Ok(None), |start| desk::plan_for(path, fingerprint(start)));
        match plan.and_then(|plan| plan.map(|plan| binary.apply(&plan)).transpose()) {
            Ok(stubs) => stubs
                .into_iter()
                .flat_map(|stubs| loaded.stubs.iter().zip([stubs.start, stubs.end]))
                .for_each(|(bound, address)| bound.store(address, Relaxed)),
            Err(why) => {
                trace::notice(Text::<512>::of(&[path.to_bytes(), b" is not traced: ", why]).as_bytes())
            }
        }
    }
    0
}

fn start_of<'a>(binary: &patch::Binary<'a>) -> Option<&'a [u8]> {
    let is_first = |header: &&Elf64_Phdr| header.p_type == PT_LOAD && header.p_offset == 0;
    let first = binary.headers.iter().find(is_first).filter(|header| header.p_flags & libc::PF_R != 0)?;
    let start = binary.bias.wrapping_add(first.p_vaddr as usize) as *const u8;
    // SAFETY: at least the first page of a loaded segment is mapped.
    Some(unsafe { core::slice::from_raw_parts(start, FINGERPRINT_BYTES) })
}
