//! Every data source. `taut avail`, `--enable`, `--disable`, `--set`, the variables, the settings file and the
//! reference page all come from these lists.

use crate::sources::{
    StartPoller, agent, annotations, arguments, debug_info, generated_code, gpu, memory, metrics,
    patch_server, perf, proc, python, pytorch, sampling, span_measures, timers,
};
use taut_config::{Component, Registry, window};

/// In the order of `taut avail`.
pub static COMPONENTS: Registry = &flatten::<{ count(GROUPS) }>(GROUPS);

type Groups = &'static [&'static [&'static Component]];

const GROUPS: Groups = &[
    &[
        &sampling::SAMPLING,
        &perf::COMPONENT,
        &timers::COMPONENT,
        &proc::BLOCKED_STACKS,
        &debug_info::SOURCE_LINES,
        &generated_code::COMPONENT,
        &perf::CPU_COUNTERS,
        &metrics::PROCESS,
        &metrics::SYSTEM,
        &memory::JOB,
        &agent::COMPONENT,
        &memory::HEAP,
        &annotations::REGIONS,
        &annotations::ROCTX,
        &annotations::NVTX,
        &gpu::CUDA,
        &gpu::ROCM,
        &memory::GPU,
        &gpu::COUNTERS,
        &gpu::SAMPLING,
        &gpu::TELEMETRY,
        &gpu::UNIFIED_MEMORY,
        &gpu::HOST_FAULTS,
    ],
    &taut_ingest::spans::WRAPPED_COMPONENTS,
    &[
        &patch_server::COMPONENT,
        &python::COMPONENT,
        &python::CALLS,
        &pytorch::COMPONENT,
        &pytorch::SHAPES,
        &span_measures::SPAN_CPU,
        &span_measures::SPAN_MEMORY,
        &span_measures::SPAN_FAULTS,
        &span_measures::SPAN_IO,
        &span_measures::SPAN_EVENTS,
        &window::COMPONENT,
        &arguments::COMPONENT,
    ],
];

const fn count(groups: Groups) -> usize {
    match groups {
        [first, rest @ ..] => first.len() + count(rest),
        [] => 0,
    }
}

const fn flatten<const COUNT: usize>(mut groups: Groups) -> [&'static Component; COUNT] {
    let mut all = [&Component::BLANK; COUNT];
    while let [first, rest @ ..] = groups {
        let free = all.split_at_mut(COUNT - count(groups)).1;
        free.split_at_mut(first.len()).0.copy_from_slice(first);
        groups = rest;
    }
    all
}

/// The components that the collector polls, each with the function that starts its poller.
pub const POLLERS: &[(&Component, StartPoller)] = &[
    (&metrics::PROCESS, metrics::start_process_poller),
    (&metrics::SYSTEM, metrics::start_system_poller),
    (&memory::JOB, memory::start_poller),
    (&gpu::SAMPLING, gpu::start_counter_sampling),
    (&gpu::TELEMETRY, gpu::start_telemetry),
];

#[cfg(test)]
mod tests {
    use super::*;
    use taut_config::Config;
    use taut_config::settings::{OTHER_VARIABLES, parse, template, variable_of};

    #[test]
    fn each_setting_belongs_to_its_component_and_takes_its_own_default() {
        for component in COMPONENTS {
            for setting in component.settings {
                assert!(setting.key.starts_with(&format!("{}.", component.name)), "{}", setting.key);
                Config::new(COMPONENTS).set(&format!("{}={}", setting.key, setting.default)).unwrap();
            }
        }
    }

    #[test]
    fn the_template_holds_every_key_and_no_two_share_a_variable() {
        let is_key = |line: &str| line.starts_with("# ") && line.split(' ').nth(2) == Some("=");
        let open = |line| if is_key(line) { &line[2..] } else { line };
        let config =
            parse(COMPONENTS, &Vec::from_iter(template(COMPONENTS).lines().map(open)).join("\n")).unwrap();
        assert_eq!(config.assignments().count() + COMPONENTS.len(), Config::new(COMPONENTS).keys().count());
        let variables = Config::new(COMPONENTS)
            .keys()
            .map(|key| variable_of(&key))
            .chain(OTHER_VARIABLES.map(variable_of));
        assert_eq!(
            std::collections::BTreeSet::from_iter(variables).len(),
            Config::new(COMPONENTS).keys().count() + OTHER_VARIABLES.len()
        );
    }

    #[test]
    fn a_damaged_file_is_read_or_refused() {
        let (whole, mut random) =
            (template(COMPONENTS).replace("\n# enabled", "\nenabled"), fastrand::Rng::with_seed(1));
        let mut damaged = || {
            let mut bytes = whole.as_bytes()[..random.usize(1..whole.len())].to_vec();
            (0..4).for_each(|_| *random.choice(&mut bytes).unwrap() = random.u8(..));
            parse(COMPONENTS, &String::from_utf8_lossy(&bytes))
        };
        let refused = (0..300).filter(|_| damaged().is_err()).count();
        assert!((1..300).contains(&refused), "{refused}");
    }
}
