//! The agent's trace rings: regions, traced calls, marks and GPU work.

mod call_tree;
mod context;
mod decoder;
mod fast_path;
mod floods;
mod function_table;
mod launches;
mod libraries;
mod open_spans;
mod pytorch;
mod ranges;
mod thread_decoder;
mod wrapped_calls;

pub use decoder::SpanDecoder;
pub use floods::SpanJob;
pub use function_table::no_match;
pub use libraries::{WRAPPED_COMPONENTS, needs_on_request_agent};
