//! Imports, loading and compiling, as one finding.

use super::recompiling::is_recompiling;
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal, Scope};
use crate::findings::tally::{Tally, location_of};
use crate::findings::view::{Sited, View};
use crate::sites::{Sites, StartUpKind};
use crate::words::{self, time_of_ns};

/// Every program takes a moment to start.
pub const SHORTEST_NS: f64 = 200e6;

/// Where the critical time goes.
#[derive(Default)]
pub struct StartUpTime {
    sites: Tally,
    /// All that it observes lies before the steady part, and so is start-up whatever it does.
    is_before_steps: bool,
}

impl StartUpTime {
    pub fn before_steps() -> Self {
        Self { sites: Tally::default(), is_before_steps: true }
    }

    pub fn ns_of(&self, kind: StartUpKind) -> f64 {
        self.sites.only(|site| site.start_up == Some(kind)).total()
    }

    pub fn known_ns(&self) -> f64 {
        self.sites.only(|site| site.start_up.is_some()).total()
    }

    pub fn finding(&self, all_ns: f64, run_ns: f64, sites: &Sites) -> Finding {
        use StartUpKind::*;
        let with_rest = self.is_before_steps;
        let rest = self.sites.only(|site| site.start_up.is_none() && with_rest);
        let other = rest
            .top()
            .map(|top| (location_of(&top, sites), rest.only(|site| site.routine() == top.routine()).total()));
        let mut parts = Vec::from_iter(
            [Imports, Loading, Compiling]
                .map(|kind| (kind.name().to_owned(), self.ns_of(kind)))
                .into_iter()
                .chain(other),
        );
        parts.sort_by(|a, b| b.1.total_cmp(&a.1));
        let remedy = match &*parts[0].0 {
            "imports" => "Import only what is used, or keep the process alive between runs",
            "compiling" => "Keep the compiled code in a cache, or keep the process alive between runs",
            _ => "Keep the process alive between runs, or make runs longer",
        };
        let notable = parts
            .iter()
            .filter(|(_, ns)| *ns >= all_ns / 20.0)
            .map(|(name, ns)| format!("{} for {name}", time_of_ns(*ns)));
        let evidence = Some(words::listed(notable))
            .filter(|parts| !parts.is_empty())
            .map(|parts| format!(", with {parts}"));
        let evidence = format!("That is {}{}.", time_of_ns(all_ns), evidence.unwrap_or_default());
        let title = format!("Start-up takes {} of the run.", words::share(all_ns, run_ns));
        let site = self.sites.only(|site| site.is_users && (site.start_up.is_some() || with_rest)).top_line();
        Finding::new(Kind::StartUp, title, evidence, remedy).at(site, sites)
    }
}

impl Rule for StartUpTime {
    fn observe(&mut self, view: &View, critical: &Critical) {
        let is_own = |own: &Sited| self.is_before_steps || !is_recompiling(own, view);
        critical.samples().filter(|(own, _)| is_own(own)).for_each(|(own, ns)| self.sites.add(own.site, ns));
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let ns = self.known_ns();
        let finding = (ns >= SHORTEST_NS && totals.is_notable(ns))
            .then(|| self.finding(ns, totals.whole_ns, totals.sites));
        let late = format!("Late imports, loading or compiling take {}.", totals.share(ns));
        let finding =
            finding.map(|own| if totals.scope == Scope::Run { own } else { Finding { title: late, ..own } });
        // What was imported is also torn down at the end, where no Python frame is left.
        let at_best =
            |view: &View| view.without(|own| own.site.start_up.is_some() || own.site.place.is_none());
        let proposal = |finding| {
            Proposal::new(finding, |view| {
                view.without(|own| own.site.start_up.is_some() && !is_recompiling(&own, view))
            })
        };
        Vec::from_iter(
            finding.map(|finding| Proposal { at_best: Some(Box::new(at_best)), ..proposal(finding) }),
        )
    }
}
