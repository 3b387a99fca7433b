//! NCCL's and RCCL's calls.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Nccl;

const COMPONENT: Component = Component {
    name: "nccl",
    summary: "The collectives, sends and receives of NCCL and RCCL, with their bytes",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::by_default(Source::Nccl, CATEGORY, COMPONENT);
