//! MPI's calls.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Mpi;

const COMPONENT: Component = Component {
    name: "mpi",
    summary: "Calls to Open MPI or MPICH from any language, with bytes, peer and tag; sends are linked to their receives",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::by_default(Source::Mpi, CATEGORY, COMPONENT);
