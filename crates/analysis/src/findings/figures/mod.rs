//! What the first screen says beside its findings. Each of these sees every segment, as a rule does.

mod efficiencies;
mod own_cost;
mod phases;
mod slow_steps;
mod stages;

pub use efficiencies::{Efficiencies, MpiTimes};
pub use own_cost::OwnCost;
pub use phases::{Phase, PhaseTimes, Phases};
pub use slow_steps::SlowStepTimes;
pub use stages::{Stage, StageTimes};
