//! Which thread waited for which at each lock and condition variable.

use crate::{add, seconds};
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::{Catalog, HOLDER_ATTRIBUTE, OBJECT_ATTRIBUTE, Span, StringId, ThreadId, TrackKind};

/// The component that records waits for locks.
pub(crate) const COMPONENT: &str = "locks";

#[derive(Debug, Serialize)]
pub struct LockRow {
    pub call: String,
    pub pid: u32,
    pub address: u64,
    pub waiter: LockThread,
    /// The thread that held the lock when the wait began, or that signalled the condition. None for readers and
    /// for a wait that timed out.
    pub holder: Option<LockThread>,
    pub count: u64,
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct LockThread {
    pub tid: u32,
    pub name: String,
}

/// The call, the address, the waiter, and the id of the holder.
type Contention = (StringId, u64, ThreadId, Option<u32>);

#[derive(Default)]
pub(crate) struct Locks {
    rows: Vec<LockRow>,
    in_part: FxHashMap<Contention, (u64, u64)>,
}

impl Locks {
    pub fn add(&mut self, span: &Span, ns: u64, catalog: &Catalog) {
        let value = |name| catalog.attribute(&span.detail, name);
        if let (Some(address), TrackKind::Thread(waiter)) =
            (value(OBJECT_ATTRIBUTE), catalog[span.track].kind)
        {
            let holder = value(HOLDER_ATTRIBUTE).map(|tid| tid as u32);
            let (count, sum) = self.in_part.entry((span.name, address, waiter, holder)).or_default();
            *count += 1;
            add(sum, ns);
        }
    }

    pub fn end_part(&mut self, catalog: &Catalog) {
        let named = catalog.threads.iter().take_while(|_| !self.in_part.is_empty());
        let names: FxHashMap<_, _> =
            named.map(|thread| ((thread.process, thread.tid), thread.name)).collect();
        for ((call, address, waiter, holder), (count, ns)) in self.in_part.drain() {
            let waiter = &catalog[waiter];
            let name = |tid| catalog.text(names.get(&(waiter.process, tid)).copied().flatten()).into();
            self.rows.push(LockRow {
                call: catalog[call].into(),
                pid: catalog[waiter.process].pid,
                address,
                waiter: LockThread { tid: waiter.tid, name: catalog.text(waiter.name).into() },
                holder: holder.map(|tid| LockThread { tid, name: name(tid) }),
                count,
                seconds: seconds(ns),
            });
        }
    }

    pub fn finish(mut self) -> Vec<LockRow> {
        self.rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        self.rows
    }
}
