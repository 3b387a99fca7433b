//! OpenMP's parallel regions, loops, tasks and waits.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::OpenMp;

const COMPONENT: Component = Component {
    name: "openmp",
    summary: "Parallel regions and waits; with a runtime that has OMPT, also loops and tasks",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::by_default(Source::OpenMp, CATEGORY, COMPONENT);
