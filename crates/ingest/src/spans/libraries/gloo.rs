//! The collectives of `torch.distributed` over Gloo.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Gloo;

const COMPONENT: Component = Component {
    name: "gloo",
    summary: "The collectives of torch.distributed over Gloo, linked across ranks",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::by_default(Source::Gloo, CATEGORY, COMPONENT);
