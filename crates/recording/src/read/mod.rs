//! Reading a recording.

mod catalog;
mod excerpt;
mod masking;
mod part;
mod recording;
mod summed_names;
mod tables;
mod transfers;

pub use catalog::*;
pub use part::{Part, Progress, Window};
pub use recording::Recording;
pub use summed_names::MAX_SUMMED_NAMES;
pub use tables::Strings;
pub use transfers::Transfers;
