//! A thread's ids as the collector knows them. In a pid namespace they differ from its own, so it asks, once.

use crate::channel::note_ring_failure;
use crate::{arena, system, thread};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use taut_wire::loss::RingFailure;
use taut_wire::socket::{Ids, topic};

static IS_IN_PID_NAMESPACE: AtomicBool = AtomicBool::new(false);

/// All zero is a thread that has not asked.
pub struct Identity(Cell<Ids>);

impl Identity {
    pub fn get(&self) -> Option<Ids> {
        if self.0.get().tid == 0 {
            self.0.set(find().ok_or(RingFailure::Ids).map_err(note_ring_failure).ok()?);
        }
        Some(self.0.get())
    }

    pub fn reset(&self) {
        self.0.take();
    }
}

/// Those of the calling thread.
pub fn ids() -> Option<Ids> {
    thread::existing().map_or_else(find, |thread| thread.identity.get())
}

#[cold]
fn find() -> Option<Ids> {
    notice_new_namespace();
    match IS_IN_PID_NAMESPACE.load(Relaxed) {
        true => {
            arena::ask(topic::IDS, system::tid().into()).map(|answer| answer.ids).filter(|ids| ids.tid != 0)
        }
        false => Some(Ids { pid: system::pid(), tid: system::tid(), parent: 0 }),
    }
}

/// The process's parent, given the calling thread's ids.
pub fn parent(ids: Ids) -> u32 {
    if IS_IN_PID_NAMESPACE.load(Relaxed) { ids.parent } else { system::parent_pid().unwrap_or(0) }
}

pub fn enter_pid_namespace() {
    IS_IN_PID_NAMESPACE.store(true, Relaxed);
}

/// A fork can lead into a new namespace, from which its parent cannot be seen. Its own forks must inherit that fact.
pub extern "C" fn notice_new_namespace() {
    if !system::is_first_process() && system::parent_pid() == Some(0) {
        enter_pid_namespace();
    }
}
