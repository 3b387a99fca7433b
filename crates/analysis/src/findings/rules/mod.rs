//! The rules. Each sees every segment of the run, and then proposes findings, each with a remedy for the replay to try.
//!
//! A new rule is a module here and a line in [`all`].

mod build_order;
pub mod communication;
mod gpu_activity;
mod groups;
mod hot_code;
mod hot_kernels;
mod hot_operators;
mod hot_spans;
mod imbalance;
mod io;
mod launch_bound;
mod loader;
mod locks;
mod optimizer;
mod oversubscription;
pub mod recompiling;
mod serial_phase;
pub mod start_up;
mod starved_gpu;
mod synchronisation;

use super::critical::Critical;
use super::finding::{Proposal, Scope};
use super::run::Run;
use super::view::View;
use crate::sites::Sites;

/// What is known once all segments have been seen.
pub struct Totals<'a> {
    pub run: &'a Run<'a>,
    pub sites: &'a Sites,
    /// All the time that matters.
    pub whole_ns: f64,
    pub scope: Scope,
}

impl Totals<'_> {
    /// Whether that much time is worth a replay.
    fn is_notable(&self, ns: f64) -> bool {
        ns >= 0.05 * self.whole_ns
    }

    /// Such as "40% of a step".
    fn share(&self, ns: f64) -> String {
        let whole = match self.scope {
            Scope::Run => "the time",
            Scope::Steps => "a step",
            Scope::Requests => "a request's time",
        };
        format!("{} of {whole}", crate::words::share(ns, self.whole_ns))
    }
}

pub trait Rule {
    fn observe(&mut self, view: &View, critical: &Critical);

    fn propose(&self, totals: &Totals) -> Vec<Proposal>;
}

pub fn all() -> Vec<Box<dyn Rule>> {
    vec![
        Box::<hot_code::HotCode>::default(),
        Box::<hot_operators::HotOperators>::default(),
        Box::<hot_spans::HotSpans>::default(),
        Box::<hot_kernels::HotKernels>::default(),
        Box::<optimizer::UnfusedOptimizer>::default(),
        Box::<loader::SlowLoader>::default(),
        Box::<recompiling::Recompiling>::default(),
        Box::<launch_bound::LaunchBound>::default(),
        Box::<starved_gpu::StarvedGpu>::default(),
        Box::<synchronisation::Synchronisation>::default(),
        Box::<imbalance::Imbalance>::default(),
        Box::<communication::Communication>::default(),
        Box::<serial_phase::SerialPhase>::default(),
        Box::<build_order::BuildOrder>::default(),
        Box::<locks::Locks>::default(),
        Box::<oversubscription::Oversubscription>::default(),
        Box::<io::Io>::default(),
        Box::<start_up::StartUpTime>::default(),
    ]
}
