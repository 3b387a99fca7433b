//! The sources whose spans come from the agent's wrappers of other libraries.

mod files;
mod gloo;
mod kokkos;
mod locks;
mod mpi;
mod nccl;
mod numa;
mod openmp;
mod threads;
pub mod wakeups;

use taut_config::{Component, Config};
use taut_recording::Category;
use taut_wire::Features;
use taut_wire::wrapped::Source;

/// In the order of [`Source`], which the build checks.
const SOURCES: [&WrappedSource; Source::ALL.len()] = [
    &mpi::SOURCE,
    &openmp::SOURCE,
    &threads::SOURCE,
    &kokkos::SOURCE,
    &nccl::SOURCE,
    &gloo::SOURCE,
    &locks::SOURCE,
    &files::SOURCE,
    &numa::SOURCE,
    &wakeups::SOURCE,
];

pub const WRAPPED_COMPONENTS: [&Component; SOURCES.len()] = {
    let (mut components, mut index) = ([&Component::BLANK; SOURCES.len()], 0);
    while index < SOURCES.len() {
        assert!(SOURCES[index].source as usize == index);
        components[index] = &SOURCES[index].component;
        index += 1;
    }
    components
};

pub struct WrappedSource {
    source: Source,
    /// The category of its spans.
    category: Category,
    component: Component,
}

impl WrappedSource {
    const fn by_default(source: Source, category: Category, component: Component) -> Self {
        Self { source, category, component: Component { agent_feature: Features::of(source), ..component } }
    }

    /// Only the agent's `on-request` build has its wrappers, and that build takes no part in causal experiments.
    const fn on_request(source: Source, category: Category, component: Component) -> Self {
        let component =
            Component { on_by_default: false, unsupported_reason: |run| run.needs_plain_run(), ..component };
        Self::by_default(source, category, component)
    }
}

pub fn needs_on_request_agent(config: &Config) -> bool {
    WRAPPED_COMPONENTS.iter().any(|component| !component.on_by_default && config.is_on(component))
}

pub fn category(source: Source) -> Category {
    SOURCES[source as usize].category
}
