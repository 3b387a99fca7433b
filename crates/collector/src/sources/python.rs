//! The components for Python: its frames in stacks, and its traced calls.

use crate::sources::{gpu, sampling};
use taut_config::{Component, Measure, Setting};
use taut_recording::{Category, GPU_METRIC};
use taut_wire::Features;

pub const COMPONENT: Component = Component {
    name: "python",
    summary: "The frames of CPython 3.10 to 3.15 in sampled and blocked stacks, and the line that launched each piece of GPU work",
    metrics: &[Measure::new(GPU_METRIC, "ns", "Kernels and copies, by the Python stack that launched them")],
    settings: &[FULL_RATE, INTERPRETER_FRAMES],
    agent_feature: Features::PYTHON,
    unsupported_reason: |run| {
        let has_stacks =
            [&sampling::SAMPLING, &gpu::CUDA, &gpu::ROCM].iter().any(|other| run.config.is_on(other));
        run.needs_events().or((!has_stacks).then_some("nothing takes stacks"))
    },
    ..Component::BLANK
};

pub const CALLS: Component = Component {
    name: "python-calls",
    summary: "Every call of the Python functions that --python-functions selects",
    categories: &[Category::Python.name()],
    agent_feature: Features::PYTHON_CALLS,
    unsupported_reason: |run| {
        (!run.traces_python_functions).then_some("no function is named with --python-functions")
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
