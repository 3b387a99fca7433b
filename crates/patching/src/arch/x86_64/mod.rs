//! Decoding and moving the instructions of x86-64.

pub mod inspect;
mod prologue;
pub mod stub;
pub mod sweep;
