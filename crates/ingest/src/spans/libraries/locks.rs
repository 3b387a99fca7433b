//! Waits for locks and conditions.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Thread;

const COMPONENT: Component = Component {
    name: "locks",
    summary: "Each wait for a contended mutex or read-write lock, or for a condition, and which thread it was for",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::on_request(Source::Locks, CATEGORY, COMPONENT);
