//! Sets of receives whose message is not known, and which later ones that leaves without a number.

use std::collections::BTreeSet;
use taut_recording::{CommunicatorId, Route, Way};
use taut_wire::wrapped::ANY;

/// A receive as it was posted, or once its message is known, with that peer and tag.
#[derive(Clone, Copy)]
pub struct Receive {
    pub communicator: CommunicatorId,
    pub peer: i32,
    pub tag: i32,
    /// Its place among all that were posted.
    pub order: u64,
}

impl Receive {
    pub fn is_wild(&self) -> bool {
        self.peer == ANY || self.tag == ANY
    }

    pub fn route(&self) -> Route {
        Route { communicator: self.communicator, way: Way::Receive { peer: self.peer as u32, tag: self.tag } }
    }

    fn key(&self) -> (u32, i32, i32, u64) {
        (self.communicator.0, self.peer, self.tag, self.order)
    }
}

#[derive(Default)]
pub struct Wildcards(BTreeSet<(u32, i32, i32, u64)>);

impl Wildcards {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, receive: &Receive) {
        self.0.insert(receive.key());
    }

    pub fn remove(&mut self, receive: &Receive) -> bool {
        self.0.remove(&receive.key())
    }

    /// One that was posted before `later`, and that its message would match too.
    #[inline]
    pub fn before(&self, later: &Receive) -> Option<Receive> {
        if self.is_empty() {
            return None;
        }
        let patterns = [(later.peer, later.tag), (ANY, later.tag), (later.peer, ANY), (ANY, ANY)];
        patterns.into_iter().find_map(|(peer, tag)| {
            let first = Receive { peer, tag, order: 0, ..*later };
            let &(.., order) =
                self.0.range(first.key()..Receive { order: later.order, ..first }.key()).next()?;
            Some(Receive { order, ..first })
        })
    }
}
