//! libnuma's calls.

use super::WrappedSource;
use taut_config::Component;
use taut_recording::Category;
use taut_wire::wrapped::Source;

const CATEGORY: Category = Category::Numa;

const COMPONENT: Component = Component {
    name: "numa",
    summary: "libnuma's calls that allocate, bind or move memory",
    categories: &[CATEGORY.name()],
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::on_request(Source::Numa, CATEGORY, COMPONENT);
