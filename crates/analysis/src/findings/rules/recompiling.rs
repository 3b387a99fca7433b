//! A compiler such as `torch.compile` or `jax.jit` runs again after the first steps.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal, Scope};
use crate::findings::ranking::LEAST_KNOWN_FIX_GAIN;
use crate::findings::tally::Tally;
use crate::findings::view::{Sited, View};
use crate::sites::{Sites, StartUpKind};
use crate::words::{self, time_of_ns};

pub const SUBJECT: &str = "recompiling";

#[derive(Default)]
pub struct Recompiling(Tally);

pub fn is_recompiling(own: &Sited, view: &View) -> bool {
    own.site.start_up == Some(StartUpKind::Compiling)
        && view.run.third_step.is_some_and(|start| own.sample.time > start)
}

impl Recompiling {
    fn finding(&self, share: String, sites: &Sites) -> Finding {
        let evidence = format!(
            "It compiles for {} after the second step. New shapes and new Python values cause that, and with PyTorch `TORCH_LOGS=recompiles` names them.",
            time_of_ns(self.0.total())
        );
        let remedy = "Pad the inputs to one shape, mark them dynamic, or pass changing values as tensors";
        let title = format!("Compiling again takes {share}.");
        Finding::new(Kind::StartUp, title, evidence, remedy).at(self.0.top_line(), sites).about(SUBJECT)
    }

    /// For the first steps, which lie before the steady part if they are far slower than the rest.
    pub fn in_warm_up(&self, run_ns: f64, sites: &Sites) -> Option<Finding> {
        let gain = Some(100.0 * self.0.total() / run_ns).filter(|&gain| gain >= LEAST_KNOWN_FIX_GAIN)?;
        let share = format!("{} of the run", words::share(self.0.total(), run_ns));
        Some(self.finding(share, sites).with_gain([gain; 3], Scope::Run))
    }
}

impl Rule for Recompiling {
    fn observe(&mut self, view: &View, critical: &Critical) {
        critical
            .samples()
            .filter(|(own, _)| is_recompiling(own, view))
            .for_each(|(own, ns)| self.0.add(own.site, ns));
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let finding = totals
            .is_notable(self.0.total())
            .then(|| self.finding(totals.share(self.0.total()), totals.sites));
        let proposal =
            |finding| Proposal::new(finding, |view| view.without(|own| is_recompiling(&own, view)));
        Vec::from_iter(finding.map(|finding| Proposal { is_known_fix: true, ..proposal(finding) }))
    }
}
