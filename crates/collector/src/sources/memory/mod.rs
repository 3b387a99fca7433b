//! The components for memory: the job's resident memory and its limits, the host's heap, and GPU memory.

mod cgroup;
mod resident;

pub use resident::start_poller;

use taut_config::{Component, RunMode};
use taut_wire::Features;

fn why_no_stacks(run: &RunMode) -> Option<&'static str> {
    run.needs_launch().or(run.needs_plain_run()).or(run.needs_events())
}

pub const JOB: Component = Component {
    name: "job-memory",
    summary: "The resident memory of all processes together, its limits, and the kernel's kills for want of memory",
    unsupported_reason: |run| run.needs_events(),
    ..Component::BLANK
};

pub const HEAP: Component = Component {
    name: "heap",
    summary: "The host's heap by the stack that allocated, from samples. --memory enables it",
    on_by_default: false,
    agent_feature: Features::HEAP,
    unsupported_reason: why_no_stacks,
    ..Component::BLANK
};

pub const GPU: Component = Component {
    name: "gpu-memory",
    summary: "GPU memory by the stack that allocated: PyTorch's tensors, and what CUDA and HIP allocate",
    agent_feature: Features::GPU_MEMORY,
    unsupported_reason: |run| why_no_stacks(run).or(run.needs_whole_run()),
    ..Component::BLANK
};
