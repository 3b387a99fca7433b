//! Process and thread ids as the collector knows them.
//!
//! In a pid namespace these differ from the ids that the process sees, so each thread asks the collector once.
//! Every id that the agent sends must come from this module.

use super::arena;
use super::loss::note_ring_failure;
use crate::arch::IdentitySlot;
use crate::sys;
use core::cell::Cell;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_wire::loss::RingFailure;
use taut_wire::socket::{Ids, topic};

/// Linux gives out no id with more bits.
const ID_BITS: u32 = 22;
const TRANSLATION_SLOTS: usize = 1024;

/// A direct-mapped cache of the collector's thread ids, by inner id. It is used only in a pid namespace.
static TRANSLATIONS: [AtomicU64; TRANSLATION_SLOTS] = [const { AtomicU64::new(0) }; TRANSLATION_SLOTS];

/// A thread's cached ids. It belongs in memory that a fork wipes. All zero is an empty cache.
pub struct IdentityCache(Cell<Ids>);

impl IdentityCache {
    /// Makes [`ids`] use this cache on the calling thread.
    ///
    /// # Safety
    /// The cache stays in place, and no other thread uses it, until this thread calls [`Self::uninstall`].
    pub unsafe fn install(&self) {
        // SAFETY: the caller's promise.
        unsafe { IdentitySlot::set(from_ref(self).cast_mut().cast()) };
    }

    pub fn uninstall(&self) {
        // SAFETY: the slot may always be null.
        unsafe { IdentitySlot::set(null_mut()) };
        self.clear();
    }

    pub fn clear(&self) {
        self.0.take();
    }

    fn get(&self) -> Option<Ids> {
        if self.0.get().tid == 0 {
            self.0.set(find().ok_or(RingFailure::Ids).map_err(note_ring_failure).ok()?);
        }
        Some(self.0.get())
    }
}

/// The ids of the calling thread.
pub fn ids() -> Option<Ids> {
    // SAFETY: the promise made to `install`.
    unsafe { IdentitySlot::get().cast::<IdentityCache>().as_ref() }.map_or_else(find, IdentityCache::get)
}

/// The id of the process's parent, or 0.
pub fn parent_pid() -> u32 {
    ids()
        .map_or(0, |ids| if sys::is_in_pid_namespace() { ids.parent } else { sys::parent_pid().unwrap_or(0) })
}

/// The collector's id for the live thread of this process that the program knows as `inner_tid`.
pub fn translate_tid(inner_tid: u32) -> Option<u32> {
    let pid = ids()?.pid;
    if !sys::is_in_pid_namespace() {
        return Some(inner_tid);
    }
    let (slot, tag) = translation_slot(pid, inner_tid)?;
    match slot.load(Relaxed) {
        entry if entry >> ID_BITS == tag => Some((entry % (1 << ID_BITS)) as u32),
        _ => ask_collector(inner_tid).map(|ids| ids.tid),
    }
}

/// The slot for a thread, and the tag that its entry has above the collector's id. The tag includes the process,
/// because a forked child inherits the entries and may be in another namespace.
fn translation_slot(pid: u32, inner_tid: u32) -> Option<(&'static AtomicU64, u64)> {
    (1..1 << ID_BITS).contains(&inner_tid).then_some(())?;
    let tag = (u64::from(pid) << ID_BITS | u64::from(inner_tid)) / TRANSLATION_SLOTS as u64;
    Some((TRANSLATIONS.get(inner_tid as usize % TRANSLATION_SLOTS)?, tag))
}

#[cold]
fn ask_collector(inner_tid: u32) -> Option<Ids> {
    let ids = arena::ask(topic::IDS, inner_tid.into()).map(|answer| answer.ids).filter(|ids| ids.tid != 0)?;
    if let Some((slot, tag)) = translation_slot(ids.pid, inner_tid) {
        slot.store(tag << ID_BITS | u64::from(ids.tid), Relaxed);
    }
    Some(ids)
}

#[cold]
fn find() -> Option<Ids> {
    sys::detect_pid_namespace();
    match sys::is_in_pid_namespace() {
        true => ask_collector(sys::tid()),
        false => Some(Ids { pid: sys::pid(), tid: sys::tid(), parent: 0 }),
    }
}
