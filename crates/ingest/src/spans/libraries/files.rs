//! The calls that use files.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Io;

const COMPONENT: Component = Component {
    name: "file-io",
    summary: "Opening, reading, writing and syncing files, with the path and the bytes",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::on_request(Source::Files, CATEGORY, COMPONENT);
