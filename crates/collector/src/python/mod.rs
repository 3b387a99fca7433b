//! Python's frames: as the agent sends them, as they are read from a blocked thread, and as locations.

mod blocked;
mod code;
mod lane;
mod locations;
pub mod runtime;

pub use blocked::{Root, Threads};
pub use code::Code;
pub use lane::PythonLane;
pub use locations::Locations;

use crate::component::{Component, Measure, Setting};
use crate::{gpu, stacks};
use std::sync::Arc;
use taut_recording::{Category, GPU_METRIC};
use taut_wire::Features;

pub const COMPONENT: Component = Component {
    name: "python",
    summary: "The frames of CPython 3.10 to 3.14 in sampled and blocked stacks, and the line that launched each piece of GPU work",
    metrics: &[Measure::new(GPU_METRIC, "ns", "Kernels and copies, by the Python stack that launched them")],
    settings: &[FULL_RATE, INTERPRETER_FRAMES],
    agent_feature: Features::PYTHON,
    unfit: |run| {
        let has_stacks =
            [&stacks::SAMPLING, &gpu::CUDA, &gpu::ROCM].iter().any(|other| run.config.is_on(other));
        run.is_experiment().or(run.keeps_no_events()).or((!has_stacks).then_some("nothing takes stacks"))
    },
    ..Component::BLANK
};

pub const CALLS: Component = Component {
    name: "python-calls",
    summary: "Every call of the Python functions that --python-functions selects",
    categories: &[Category::Python.name()],
    agent_feature: Features::PYTHON_CALLS,
    unfit: |run| {
        run.tracing
            .selection
            .python_functions
            .is_empty()
            .then_some("no function is named with --python-functions")
    },
    ..Component::BLANK
};

pub const FULL_RATE: Setting = Setting {
    key: "python.full-rate",
    default: "0",
    summary: "1 samples Python's threads at --freq, as giving that option does, and not only at the kernel's tick",
    range: Some((0, 1)),
};

pub const INTERPRETER_FRAMES: Setting = Setting {
    key: "python.interpreter-frames",
    default: "0",
    summary: "1 keeps the interpreter's own native frames between Python's",
    range: Some((0, 1)),
};

/// As [`taut_wire::python::Step`]. A stack has the innermost first.
#[derive(Clone)]
pub enum Step {
    Frame { code: Arc<Code>, instruction: u32 },
    Entry { address: u64 },
}
