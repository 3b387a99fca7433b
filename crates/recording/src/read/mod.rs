//! Reading a recording.

mod catalog;
mod excerpt;
mod masking;
mod part;
mod recording;
mod transfers;

pub use catalog::*;
pub use part::{Part, Progress, Window};
pub use recording::Recording;
pub use transfers::Transfers;
