//! What a user can choose: components, their settings, and the units in which values are typed.
//!
//! This crate declares no data source. The collector's registry lists them, and a [`Config`] refers to that list.

#![forbid(unsafe_code)]

mod component;
mod error;
pub mod settings;
pub mod units;
pub mod window;

pub use component::{Component, Config, Measure, Registry, RunMode, Setting};
pub use error::UsageError;
