//! The calls that create and join threads.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Thread;

const COMPONENT: Component = Component {
    name: "threads",
    summary: "Creating and joining threads, and waiting at barriers",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::by_default(Source::Threads, CATEGORY, COMPONENT);
