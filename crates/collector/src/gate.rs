//! Whether to record just now: by the clock, by the regions that are open, and by what each process has asked for.

use crate::clock::{self, Pace};
use crate::window::Window;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{Definition, EventEncoder, SyncPoint};
use taut_wire::Ticks;

/// Whether one process is to be recorded. A fork inherits it.
#[derive(Clone, Copy, Default)]
pub struct Wish {
    /// None until it or an ancestor pauses or resumes.
    pub is_paused: Option<bool>,
    pub is_unchosen_rank: bool,
}

#[derive(Default)]
pub struct Gate {
    pub window: Window,
    /// Before the delay is over, or after the duration.
    pub is_shut: bool,
    /// By pid: how many chosen regions are open. Never 0.
    inside: FxHashMap<u32, u32>,
    /// The living processes whose own last call was to resume.
    pub resumed: FxHashSet<u32>,
    /// When a recording that started closed first opened.
    pub opened: Option<u64>,
    pub has_chosen_rank: bool,
    has_gaps: bool,
    start: SyncPoint,
}

impl Gate {
    pub fn new(window: Window, start: SyncPoint) -> Self {
        Self { is_shut: window.delay_ns > 0, window, start, ..Self::default() }
    }

    pub fn hides(&self, wish: Wish) -> bool {
        let is_outside = !self.window.regions.is_empty() && self.inside.is_empty();
        // A shell or a launcher never resumes, and a replay needs to see what it waits for.
        let is_paused = wish.is_paused.unwrap_or(self.window.starts_paused && self.resumed.is_empty());
        self.is_shut || is_outside || is_paused || wish.is_unchosen_rank
    }

    /// This and the next two return whether that opens or closes the gate.
    pub fn enter(&mut self, pid: u32) -> bool {
        let was_empty = self.inside.is_empty();
        let count = self.inside.entry(pid).or_default();
        *count = count.saturating_add(1);
        was_empty
    }

    pub fn leave(&mut self, pid: u32) -> bool {
        self.inside.entry(pid).and_modify(|count| *count -= 1);
        self.inside.get(&pid) == Some(&0) && self.leave_all(pid)
    }

    pub fn leave_all(&mut self, pid: u32) -> bool {
        self.inside.remove(&pid).is_some() && self.inside.is_empty()
    }

    pub fn note_change(&mut self, wish: Wish, time: u64) {
        if self.hides(wish) {
            self.has_gaps |= !self.is_shut && !wish.is_unchosen_rank;
        } else if self.window.starts_closed() {
            self.opened.get_or_insert(time);
        }
    }

    pub fn ticks_at(&self, time: u64) -> Ticks {
        Pace { start: self.start, latest: clock::sync_point() }.ticks_at(time)
    }

    pub fn finish(&self, encoder: &mut EventEncoder) {
        let (window, regions) = (&self.window, self.window.regions.join("` or `"));
        let is_empty = window.starts_closed() && self.opened.is_none();
        if self.has_gaps || self.is_shut || window.needs_program() {
            encoder.interner.note(Definition::HasPauses);
        }
        if !window.ranks.is_empty() && !self.has_chosen_rank {
            encoder.interner.warn("no process was seen to have one of the chosen ranks. For a static program, put `taut record` after the launcher");
        }
        let unseen = Vec::from_iter(
            window.regions.iter().filter(|name| !is_empty && !encoder.interner.may_have_string(name)),
        );
        for name in unseen {
            encoder.interner.warn(format!(
                "no region named `{name}` was seen. A recording of the whole run lists the names"
            ));
        }
        let remark: String = match (is_empty, window.regions.is_empty()) {
            (true, _) if !window.needs_program() => "nothing was recorded: the program ended before the delay did".into(),
            (true, _) if window.delay_ns > 0 || window.duration_ns.is_some() => {
                "nothing was recorded: between the delay and the end of the duration, the program was paused or in none of the chosen regions".into()
            }
            (true, true) => "nothing was recorded: the program never ended the pause that it started in. \
                             It must call taut_resume, roctxProfilerResume or cudaProfilerStart"
                .into(),
            (true, false) => format!(
                "nothing was recorded: no region named `{regions}` was seen. A recording of the whole run lists the names"
            ),
            (false, false) => format!(
                "only the time in `{regions}` was recorded, so the rest counts only in the wall time, the metrics and spans that lasted through it"
            ),
            (false, true) if self.has_gaps => {
                "the program paused the recording, so the pauses count only in the wall time, the metrics and spans that lasted through them".into()
            }
            (false, true) => return,
        };
        encoder.interner.warn(remark);
    }
}
