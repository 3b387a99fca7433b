//! What depends on the processor.

pub mod inspect;
mod prologue;
pub mod stub;
pub mod sweep;
