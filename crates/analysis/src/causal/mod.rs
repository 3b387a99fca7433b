//! Causal profiles: which experiments to run, and what their results say.

mod candidates;
mod curves;
mod planner;
mod statistics;

pub use candidates::{Candidate, CodeRange, TargetScope, candidates};
pub use curves::{Curve, CurvePoint, curves};
pub use planner::ExperimentPlanner;
