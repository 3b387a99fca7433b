//! What spans carry beside wall time. Each costs system calls at both ends of every span, so is off unless enabled.

use crate::os::clock;
use crate::sources::perf;
use crate::sources::perf::EventChoice;
use taut_config::{Component, Config, Measure};
use taut_recording::{Category, Definition, EventEncoder};
use taut_wire::Features;
use taut_wire::control::SPAN_COUNTERS;

const ON_REQUEST: Component = Component { on_by_default: false, ..Component::BLANK };

pub const SPAN_CPU: Component = Component {
    name: "span-cpu-time",
    summary: "Each span carries its thread's CPU time",
    metrics: &[Measure::new("cpu_ns", "ns", "In the program or in the kernel for it")],
    agent_feature: Features::SPAN_CPU,
    ..ON_REQUEST
};

pub const SPAN_MEMORY: Component = Component {
    name: "span-memory",
    summary: "Each span carries how far the peak of its process's resident memory rose",
    metrics: &[Measure::new("peak_growth_bytes", "bytes", "Whichever thread of the process caused it")],
    agent_feature: Features::SPAN_MEMORY,
    ..ON_REQUEST
};

pub const SPAN_FAULTS: Component = Component {
    name: "span-faults",
    summary: "Each span carries its thread's page faults",
    metrics: &[Measure::new("faults", "count", "Minor and major")],
    agent_feature: Features::SPAN_FAULTS,
    ..ON_REQUEST
};

pub const SPAN_IO: Component = Component {
    name: "span-io",
    summary: "Each span carries the bytes that its thread read and wrote",
    metrics: &[
        Measure::new("read_bytes", "bytes", "By read and its kin, from files, pipes or sockets"),
        Measure::new("written_bytes", "bytes", "By write and its kin"),
    ],
    probe: |_| {
        std::fs::metadata("/proc/thread-self/io")
            .map(|_| String::new())
            .map_err(|_| "this kernel does not count I/O by thread".into())
    },
    agent_feature: Features::SPAN_IO,
    ..ON_REQUEST
};

pub const SPAN_EVENTS: Component = Component {
    name: "span-counters",
    summary: "Each span carries its thread's exact counts of the first four --cpu-events",
    probe: perf::CPU_COUNTERS.probe,
    agent_feature: Features::SPAN_COUNTERS,
    ..ON_REQUEST
};

/// The names of what spans can carry, in the agent's order.
pub fn names(events: &[EventChoice]) -> Vec<String> {
    let fixed =
        [&SPAN_CPU, &SPAN_MEMORY, &SPAN_FAULTS, &SPAN_IO].into_iter().flat_map(|component| component.metrics);
    let counted = events.iter().take(SPAN_COUNTERS).map(|event| event.name.clone());
    fixed.map(|metric| metric.name.into()).chain(counted).collect()
}
pub fn note_span_costs(config: &Config, events: usize, encoder: &mut EventEncoder) {
    /// Each traced Python call is also a native call of the interpreter.
    const PYTHON_COST_FACTOR: u64 = 3;
    /// PyTorch takes a slower path for each operator once a callback is there.
    const OPERATOR_COST_FACTOR: u64 = 4;
    let (ns, plain_ns) = (span_cost_ns(config, events), span_cost_ns(&Config::new(config.registry()), 0));
    for (category, ns) in [
        (Category::Function, ns),
        (Category::Mpi, ns + plain_ns / 2),
        (Category::Operator, ns + (OPERATOR_COST_FACTOR - 1) * plain_ns),
        (Category::Python, ns + (PYTHON_COST_FACTOR - 1) * plain_ns),
    ] {
        encoder.interner.note(Definition::SpanCost { category, ns });
    }
}

/// About what one traced call costs the program, from what its parts cost the collector here.
fn span_cost_ns(config: &Config, events: usize) -> u64 {
    const BOOKKEEPING_NS: u64 = 15;
    let fastest = |work: &dyn Fn()| {
        let time = |_| {
            let start = clock::now();
            (0..50).for_each(|_| work());
            (clock::now() - start) / 50
        };
        (0..4).map(time).min().unwrap_or(0)
    };
    let calls = [
        (&SPAN_CPU, 1),
        (&SPAN_MEMORY, 1),
        (&SPAN_FAULTS, 1),
        (&SPAN_IO, 12),
        (&SPAN_EVENTS, 3 * events.min(SPAN_COUNTERS) as u64),
    ];
    let calls: u64 =
        calls.iter().filter(|(component, _)| config.is_on(component)).map(|(_, calls)| calls).sum();
    let system_call = || _ = clock::read(rustix::time::ClockId::ThreadCPUTime);
    BOOKKEEPING_NS
        + 2 * (fastest(&|| _ = std::hint::black_box(clock::ticks())) + calls * fastest(&system_call))
}
