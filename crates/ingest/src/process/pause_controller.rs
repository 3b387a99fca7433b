//! Decides which processes are recorded at each moment.
//!
//! Five things can pause a process: the chosen window of time, the chosen regions, the chosen ranks, the budget of
//! overhead, and the program's own calls to pause and resume.

use super::pause_intervals::PauseIntervals;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use taut_config::window::Window;
use taut_recording::{Definition, Interner, ProcessId};
use taut_wire::Ticks;
use taut_wire::record::pause_request;

/// Something that may pause or resume processes.
pub enum PauseCause {
    WindowEdge {
        closes: bool,
    },
    Suspension {
        begins: bool,
    },
    /// `kind` is one of [`pause_request`].
    Request {
        process: ProcessId,
        kind: u8,
    },
    Rank {
        process: ProcessId,
        rank: u32,
    },
    Exec(ProcessId),
    Exit(ProcessId),
}

pub struct PauseChange {
    pub pid: u32,
    pub is_paused: bool,
}

/// What decides about one living process. A fork inherits it.
#[derive(Clone, Copy, Default)]
struct ProcessState {
    pid: u32,
    /// None until the process or an ancestor pauses or resumes.
    has_asked_to_pause: Option<bool>,
    is_unchosen_rank: bool,
    /// The parent, whose pauses the process shares until it pauses or resumes by itself.
    follows: Option<ProcessId>,
}

#[derive(Default)]
pub struct PauseController {
    window: Window,
    /// Before the delay is over, or after the duration.
    is_outside_window: bool,
    is_suspended: bool,
    /// Ids rise with time, so parents come before their children.
    living: BTreeMap<ProcessId, ProcessState>,
    /// How many chosen regions each process has open. Never 0.
    open_regions: FxHashMap<ProcessId, u32>,
    /// The living processes whose own last call was to resume.
    resumed: FxHashSet<ProcessId>,
    intervals: FxHashMap<ProcessId, PauseIntervals>,
    no_intervals: PauseIntervals,
    /// When a recording that started paused first resumed.
    pub opened: Option<u64>,
    has_chosen_rank: bool,
    has_paused_any: bool,
    /// The program or the chosen regions have paused a recording that had begun.
    has_gaps: bool,
}

impl PauseController {
    pub fn new(window: Window, is_rank: bool) -> Self {
        Self { is_outside_window: window.delay_ns > 0, window, has_chosen_rank: is_rank, ..Self::default() }
    }

    pub fn window(&self) -> &Window {
        &self.window
    }

    pub fn of(&self, process: ProcessId) -> &PauseIntervals {
        self.intervals.get(&process).unwrap_or(&self.no_intervals)
    }

    pub fn has_paused_any(&self) -> bool {
        self.has_paused_any
    }

    pub(super) fn add_process(&mut self, process: ProcessId, pid: u32, parent: Option<ProcessId>) {
        let inherited = parent.and_then(|parent| self.living.get(&parent)).copied().unwrap_or_default();
        let state = ProcessState { pid, follows: parent, ..inherited };
        self.living.insert(process, state);
        if self.should_pause(state) {
            self.begin_pause(process, Ticks::ZERO);
        }
    }

    /// No more events of the process can arrive.
    pub(super) fn forget(&mut self, process: ProcessId) {
        self.intervals.remove(&process);
    }

    /// Returns the processes that are paused or resumed by it. `time` and `ticks` are the same moment.
    pub fn apply(
        &mut self,
        cause: PauseCause,
        time: u64,
        ticks: Ticks,
        interner: &Interner,
    ) -> Vec<PauseChange> {
        // A rank that is not chosen is left out from its start.
        let ticks = if matches!(cause, PauseCause::Rank { .. }) { Ticks::ZERO } else { ticks };
        let was_between_stretches = self.is_between_stretches();
        let may_change_any = match cause {
            PauseCause::WindowEdge { closes } => {
                std::mem::replace(&mut self.is_outside_window, closes) != closes
            }
            PauseCause::Suspension { begins } => std::mem::replace(&mut self.is_suspended, begins) != begins,
            PauseCause::Request { process, kind } => self.take_request(process, kind),
            PauseCause::Rank { process, rank } => self.take_rank(process, rank, interner),
            PauseCause::Exec(process) => self.leave_all_regions(process),
            PauseCause::Exit(process) => {
                self.living.remove(&process);
                self.leave_all_regions(process) | self.resumed.remove(&process)
            }
        };
        if self.is_between_stretches() != was_between_stretches {
            interner.note(Definition::Suspension { time, begins: !was_between_stretches });
        }
        if may_change_any { self.update_intervals(time, ticks) } else { Vec::new() }
    }

    fn is_between_stretches(&self) -> bool {
        self.is_suspended || self.is_outside_window && !self.window.periods.is_empty()
    }

    fn should_pause(&self, state: ProcessState) -> bool {
        let is_outside_regions = !self.window.regions.is_empty() && self.open_regions.is_empty();
        // A shell or a launcher never resumes, and a replay needs to see what it waits for.
        let is_paused =
            state.has_asked_to_pause.unwrap_or(self.window.starts_paused && self.resumed.is_empty());
        self.is_outside_window
            || self.is_suspended
            || is_outside_regions
            || is_paused
            || state.is_unchosen_rank
    }

    /// This and the next two return whether any process may have to be paused or resumed.
    fn take_request(&mut self, process: ProcessId, kind: u8) -> bool {
        let Some(state) = self.living.get_mut(&process) else { return false };
        match kind {
            pause_request::ENTER if state.is_unchosen_rank => false,
            pause_request::ENTER => {
                let was_outside = self.open_regions.is_empty();
                let count = self.open_regions.entry(process).or_default();
                *count = count.saturating_add(1);
                was_outside
            }
            pause_request::LEAVE => {
                self.open_regions.entry(process).and_modify(|count| *count -= 1);
                self.open_regions.get(&process) == Some(&0) && self.leave_all_regions(process)
            }
            _ if self.window.ignores_pauses => false,
            _ => {
                state.follows = None;
                self.pause_with_descendants(process, kind == pause_request::PAUSE);
                true
            }
        }
    }

    fn take_rank(&mut self, process: ProcessId, rank: u32, interner: &Interner) -> bool {
        let is_chosen = self.window.has_rank(rank);
        self.has_chosen_rank |= is_chosen;
        let Some(state) = self.living.get_mut(&process).filter(|_| !is_chosen) else { return false };
        state.is_unchosen_rank = true;
        interner.note(Definition::LeftOut(process));
        true
    }

    fn leave_all_regions(&mut self, process: ProcessId) -> bool {
        self.open_regions.remove(&process).is_some() && self.open_regions.is_empty()
    }

    fn pause_with_descendants(&mut self, process: ProcessId, is_paused: bool) {
        _ = if is_paused { self.resumed.remove(&process) } else { self.resumed.insert(process) };
        let mut family = FxHashSet::default();
        for (&id, state) in self.living.range_mut(process..) {
            if id == process || state.follows.is_some_and(|parent| family.contains(&parent)) {
                state.has_asked_to_pause = Some(is_paused);
                family.insert(id);
            }
        }
    }

    fn update_intervals(&mut self, time: u64, ticks: Ticks) -> Vec<PauseChange> {
        let living = self.living.iter().map(|(&process, &state)| (process, state, self.should_pause(state)));
        let changed =
            Vec::from_iter(living.filter(|&(process, _, is_paused)| is_paused != self.of(process).goes_on()));
        for &(process, state, is_paused) in &changed {
            if is_paused {
                self.has_gaps |= !self.is_outside_window && !self.is_suspended && !state.is_unchosen_rank;
                self.begin_pause(process, ticks);
            } else {
                self.opened = self.opened.or(self.window.starts_closed().then_some(time));
                self.intervals.entry(process).or_default().end(ticks);
            }
        }
        changed.into_iter().map(|(_, state, is_paused)| PauseChange { pid: state.pid, is_paused }).collect()
    }

    fn begin_pause(&mut self, process: ProcessId, ticks: Ticks) {
        self.has_paused_any = true;
        self.intervals.entry(process).or_default().begin(ticks);
    }

    /// Tells the reader what the recording lacks.
    pub fn finish(&self, interner: &Interner) {
        let (window, regions) = (&self.window, self.window.regions.join("` or `"));
        let is_empty = window.starts_closed() && self.opened.is_none();
        if self.has_gaps || self.is_outside_window || window.needs_program() {
            interner.note(Definition::HasPauses);
        }
        if !window.ranks.is_empty() && !self.has_chosen_rank {
            interner.warn("no process was seen to have one of the chosen ranks. For a static program, put `taut record` after the launcher");
        }
        let unseen =
            Vec::from_iter(window.regions.iter().filter(|name| !is_empty && !interner.may_have_string(name)));
        for name in unseen {
            interner.warn(format!(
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
        interner.warn(remark);
    }
}
