//! The frames that have called the open layers of a model. Such a frame and all outside it stay as they are until the
//! layer returns, so a stack that is sent from inside the layer needs only its inner frames.

use core::cell::Cell;

/// Deeper layers count as part of the one around them.
const MOST: usize = 32;

struct Caller {
    frame: Cell<u64>,
    /// How many frames the stack has up to this one, once it has been sent.
    depth: Cell<u64>,
}

/// All zero is a thread that is in no layer.
pub struct LayerCallers {
    /// Outermost first.
    all: [Caller; MOST],
    open: Cell<usize>,
    /// This many are in the latest stack that was sent.
    sent: Cell<usize>,
}

impl LayerCallers {
    /// Returns what [`Self::leave`] takes.
    #[inline(always)]
    pub fn enter(&self, frame: u64) -> usize {
        let place = self.open.get();
        if let Some(caller) = self.all.get(place) {
            caller.frame.set(frame);
            self.open.set(place + 1);
        }
        place
    }

    /// Layers of greenlets may end out of turn, and then those inside are forgotten too.
    #[inline(always)]
    pub fn leave(&self, place: usize) {
        [&self.open, &self.sent].iter().for_each(|count| count.set(count.get().min(place)));
    }

    pub fn search(&self) -> Search<'_> {
        Search { callers: self, unmet: self.open.get(), kept: None }
    }
}

/// One walk over the frames, from the innermost on.
pub struct Search<'a> {
    callers: &'a LayerCallers,
    unmet: usize,
    /// How many outer frames of the latest stack follow those that were walked.
    pub kept: Option<u64>,
}

impl Search<'_> {
    /// Whether the latest stack has this frame, which comes after `inner` others.
    #[inline(always)]
    pub fn is_sent(&mut self, frame: u64, inner: u64) -> bool {
        let next = self.callers.all.get(self.unmet.wrapping_sub(1));
        match next.filter(|caller| caller.frame.get() == frame) {
            Some(caller) if self.unmet <= self.callers.sent.get() => self.kept = Some(caller.depth.get()),
            Some(caller) => {
                caller.depth.set(inner);
                self.unmet -= 1;
            }
            None => {}
        }
        self.kept.is_some()
    }

    /// Call it once the stack has been sent, with that many new frames.
    pub fn finish(self, new: u64) {
        let (LayerCallers { all, open, sent }, total) =
            (self.callers, new.wrapping_add(self.kept.unwrap_or(0)));
        for caller in all.get(self.unmet..open.get()).unwrap_or_default() {
            caller.depth.set(total.wrapping_sub(caller.depth.get()));
        }
        sent.set(if self.kept.is_some() || self.unmet == 0 { open.get() } else { 0 });
    }
}
