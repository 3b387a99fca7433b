//! What Kokkos reports to its tools.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Kokkos;

const COMPONENT: Component = Component {
    name: "kokkos",
    summary: "Kokkos's kernels, regions, fences and copies, by their labels",
    categories: &[CATEGORY.name()],
    environment: |_, agent| match std::env::var_os("KOKKOS_PROFILE_LIBRARY") {
        // Kokkos stops if its old and its new variable differ, so this only leads to the warning.
        Some(theirs) if !theirs.is_empty() => vec![("KOKKOS_PROFILE_LIBRARY", agent.into())],
        _ => vec![("KOKKOS_TOOLS_LIBS", agent.into())],
    },
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::by_default(Source::Kokkos, CATEGORY, COMPONENT);
