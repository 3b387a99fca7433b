//! Asking the collector for a binary's patches, through a shared memory file.

use crate::ring::arena::{self, Address};
use crate::ring::identity;
use crate::sys::{self, File, Once, memory};
use core::ffi::CStr;
use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering};
use taut_wire::probe::{MAILBOX_VARIABLE, Patch, PatchMailbox, PlanRequest, mode, state};

const WAIT_STEP_NS: u64 = 100_000_000;
/// How long another process gets to fill in a request that it has claimed.
const BLANK_STEPS: u32 = 50;

static MAILBOX: Once<(&PatchMailbox, Address)> = Once::new();

/// The mailbox's table of each function's mode, by id, for the trampoline. It is set before the first patch.
pub static MODES: AtomicPtr<AtomicU8> = AtomicPtr::new(core::ptr::null_mut());

pub fn open() -> Option<()> {
    let address = Address::from_environment(MAILBOX_VARIABLE)?;
    let mapping =
        address.open()?.map_shared(0, size_of::<PatchMailbox>(), libc::PROT_READ | libc::PROT_WRITE)?;
    // SAFETY: the file starts with a mailbox, which is all atomics and stays mapped.
    let (mailbox, _) = MAILBOX.set((unsafe { &*mapping.cast() }, address))?;
    MODES.store(mailbox.modes.as_ptr().cast_mut(), Ordering::Relaxed);
    Some(())
}

/// Whether the function is timed, counted or off.
pub fn mode_of(id: u32) -> u8 {
    let mode = MAILBOX.get().and_then(|(mailbox, _)| mailbox.modes.get(id as usize));
    mode.map_or(mode::OFF, |mode| mode.load(Ordering::Relaxed))
}

/// The patches for one binary.
pub struct Plan {
    /// The index of the request that the plan answers.
    pub request: u32,
    patches: &'static [Patch],
}

impl Plan {
    pub fn patches(&self) -> &[Patch] {
        self.patches
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: `plan_for` mapped exactly these patches, and every reference to them borrows from the plan.
        unsafe { memory::unmap(self.patches.as_ptr().cast(), size_of_val(self.patches)) };
    }
}

/// Waits for the collector, unless some process has asked before. None if there is nothing to patch.
pub fn plan_for(path: &CStr, fingerprint: u64) -> Result<Option<Plan>, &'static [u8]> {
    let Some((mailbox, address)) = MAILBOX.get() else { return Ok(None) };
    let file = File::open(path, libc::O_PATH).ok_or(b"its file is gone".as_slice())?;
    let key = taut_wire::hash::mix(file.version().unwrap_or_default()) ^ fingerprint << 1;
    let claim =
        |request: &PlanRequest| request.key.compare_exchange(0, key, Ordering::Relaxed, Ordering::Relaxed);
    let mut claims = (0..).zip(&mailbox.requests).map(|(index, request)| (index, request, claim(request)));
    let (index, request, claimed) = claims
        .find(|(_, _, claimed)| claimed.is_ok() || *claimed == Err(key))
        .ok_or(b"the job has loaded too many different binaries".as_slice())?;
    if claimed.is_ok() {
        file.with_path(|path| {
            request.path.iter().zip(path).for_each(|(place, &byte)| place.store(byte, Ordering::Relaxed))
        });
        request.fingerprint.store(fingerprint, Ordering::Relaxed);
        request.pid.store(identity::ids().map_or(0, |ids| ids.pid), Ordering::Relaxed);
        request.state.store(state::SUBMITTED, Ordering::Release);
        mailbox.doorbell.fetch_add(1, Ordering::Release);
        sys::wake_all(&mailbox.doorbell);
    }
    let count =
        wait_for(request, address).map_or(0, |()| request.patch_count.load(Ordering::Relaxed) as usize);
    let map = || {
        let bytes = count.checked_mul(size_of::<Patch>()).filter(|&bytes| bytes > 0)?;
        address.open()?.map_shared(request.offset.load(Ordering::Relaxed) as usize, bytes, libc::PROT_READ)
    };
    Ok(map().map(|memory| Plan {
        request: index,
        // SAFETY: the mapping holds that many patches, which are plain bytes that nobody changes.
        patches: unsafe { core::slice::from_raw_parts(memory.cast(), count) },
    }))
}

fn wait_for(request: &PlanRequest, address: &Address) -> Option<()> {
    let mut blank_steps = 0;
    loop {
        let present = request.state.load(Ordering::Acquire);
        if present == state::ANSWERED {
            return Some(());
        }
        blank_steps += u32::from(present != state::SUBMITTED);
        let is_awaited = !arena::get()?.control.is_detached() && address.open().is_some();
        (is_awaited && blank_steps < BLANK_STEPS).then_some(())?;
        sys::wait_while(&request.state, present, WAIT_STEP_NS);
    }
}
