//! Asking the collector for a binary's plan.

use crate::arena::{self, Address};
use crate::system::{self, File};
use core::ffi::CStr;
use core::sync::atomic::Ordering;
use taut_wire::probe::{MAILBOX_VARIABLE, Patch, PatchMailbox, PlanRequest, state};

const WAIT_STEP_NS: u64 = 100_000_000;
/// How long another process gets to fill in an order that it has claimed.
const BLANK_STEPS: u32 = 50;

static DESK: system::Once<(&PatchMailbox, Address)> = system::Once::new();

pub fn open() -> Option<&'static PatchMailbox> {
    let address = Address::from_environment(MAILBOX_VARIABLE)?;
    let memory =
        address.open()?.map_shared(0, size_of::<PatchMailbox>(), libc::PROT_READ | libc::PROT_WRITE)?;
    // SAFETY: the file starts with a desk, which is all atomics and stays mapped.
    DESK.set((unsafe { &*memory.cast() }, address)).map(|(desk, _)| *desk)
}

pub struct Plan {
    pub order: u32,
    pub patches: &'static [Patch],
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: `plan_for` mapped exactly these, and they are not used once the plan is gone.
        unsafe { system::unmap(self.patches.as_ptr().cast(), size_of_val(self.patches)) };
    }
}

/// Waits for the collector, unless some process has asked before. None if there is nothing to patch.
pub fn plan_for(path: &CStr, fingerprint: u64) -> Result<Option<Plan>, &'static [u8]> {
    let Some((desk, address)) = DESK.get() else { return Ok(None) };
    let file = File::open(path, libc::O_PATH).ok_or(b"its file is gone".as_slice())?;
    let key = taut_wire::hash::mix(file.version().unwrap_or_default()) ^ fingerprint << 1;
    let claim =
        |order: &PlanRequest| order.key.compare_exchange(0, key, Ordering::Relaxed, Ordering::Relaxed);
    let mut claims = (0..).zip(&desk.requests).map(|(index, order)| (index, order, claim(order)));
    let (index, order, claimed) = claims
        .find(|(_, _, claimed)| claimed.is_ok() || *claimed == Err(key))
        .ok_or(b"the job has loaded too many different binaries".as_slice())?;
    if claimed.is_ok() {
        file.with_path(|path| {
            order.path.iter().zip(path).for_each(|(place, &byte)| place.store(byte, Ordering::Relaxed))
        });
        order.fingerprint.store(fingerprint, Ordering::Relaxed);
        order.pid.store(crate::identity::ids().map_or(0, |ids| ids.pid), Ordering::Relaxed);
        order.state.store(state::SUBMITTED, Ordering::Release);
        desk.doorbell.fetch_add(1, Ordering::Release);
        system::wake_all(&desk.doorbell);
    }
    let count = wait_for(order, address).map_or(0, |()| order.patch_count.load(Ordering::Relaxed) as usize);
    let map = || {
        let bytes = count.checked_mul(size_of::<Patch>()).filter(|&bytes| bytes > 0)?;
        address.open()?.map_shared(order.offset.load(Ordering::Relaxed) as usize, bytes, libc::PROT_READ)
    };
    Ok(map().map(|memory| Plan {
        order: index,
        // SAFETY: the mapping holds that many patches, which are plain bytes that nobody changes.
        patches: unsafe { core::slice::from_raw_parts(memory.cast(), count) },
    }))
}

fn wait_for(order: &PlanRequest, address: &Address) -> Option<()> {
    let mut blank_steps = 0;
    loop {
        let present = order.state.load(Ordering::Acquire);
        if present == state::ANSWERED {
            return Some(());
        }
        blank_steps += u32::from(present != state::SUBMITTED);
        let is_awaited = !arena::get()?.control.is_detached() && address.open().is_some();
        (is_awaited && blank_steps < BLANK_STEPS).then_some(())?;
        system::wait_while(&order.state, present, WAIT_STEP_NS);
    }
}
