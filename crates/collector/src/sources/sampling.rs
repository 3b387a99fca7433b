//! The component for call stacks of running threads, which perf events or timers provide.

use crate::sources::{perf, timers};
use taut_config::{Component, Measure, Setting};

pub const SAMPLING: Component = Component {
    name: "sampling",
    summary: "Call stacks of running threads, --freq times a second of their CPU time",
    metrics: &[Measure::new("cpu", "ns", "Time on a CPU, in the program or in the kernel for it")],
    settings: &[FREQUENCY],
    probe: |config| match (perf::COMPONENT.probe)(config) {
        Ok(_) => Ok("through perf events".into()),
        Err(_) => (timers::COMPONENT.probe)(config).map(|_| "through timers".into()),
    },
    unsupported_reason: |run| run.needs_events(),
    ..Component::BLANK
};

pub const FREQUENCY: Setting =
    Setting { key: "sampling.freq", default: "1000", summary: "As --freq", range: Some((1, 20_000)) };
