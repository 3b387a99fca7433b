//! All that ingestion needs to know of a run before its first observation.

use taut_config::window::Window;
use taut_patching::Selection;
use taut_recording::MetricId;

/// Where samples and context switches come from.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SchedulerSource {
    PerfWithKernel,
    /// As an ordinary user has it: a thread that is in the kernel is not sampled.
    #[default]
    PerfUserOnly,
    /// The agent's timers, and each thread's totals in `/proc`.
    Polling,
}

#[derive(Default)]
pub struct Settings {
    pub window: Window,
    pub scheduler_source: SchedulerSource,
    /// None if no clock takes samples.
    pub sample_period_ns: Option<u64>,
    /// How far a process's CPU clock can lag behind each of its running threads.
    pub kernel_tick_ns: u64,
    /// The metric of each chosen CPU event.
    pub event_metrics: Vec<MetricId>,
    /// The program was running before Taut started.
    pub is_attached: bool,
    /// The collector is one rank of a job.
    pub is_rank: bool,
    pub expects_agent: bool,
    pub wants_blocked_stacks: bool,
    /// Samples are also counted by address, for causal experiments.
    pub counts_samples_by_address: bool,
    pub keeps_interpreter_frames: bool,
    /// No agent sends Python's frames, so they are read from the process's memory.
    pub reads_python_from_outside: bool,
    pub selection: Selection,
    /// A traced function that is shorter on average is only counted.
    pub throttle_below_ns: Option<u64>,
    /// The names of what spans can carry beside wall time, in the agent's order.
    pub span_measures: Vec<String>,
    /// The user asked for these by name, so a warning says if none came.
    pub expects_gpu_counters: bool,
    pub expects_paging: bool,
    pub host: String,
    /// Seeds the keys that link GPU work to its calls, which must differ between the parts of a job.
    pub seed: u64,
}
