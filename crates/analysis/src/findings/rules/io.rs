//! The critical path waits for a disk, for a peer outside the job, or for a timer.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, call_of, heaviest, ranked};
use crate::findings::view::Sited;
use crate::findings::view::View;
use crate::sites::{Place, Site, WaitKind};
use crate::words::time_of_ns;

const CANDIDATES: usize = 2;

#[derive(Default)]
pub struct Io {
    waits: Tally,
}

fn is_outward(site: &Site) -> bool {
    use WaitKind::*;
    site.start_up.is_none()
        && matches!(site.wait, Some(Disk | Network | Read | Write | Poll | Accept | Sleep))
}

impl Rule for Io {
    fn observe(&mut self, _: &View, critical: &Critical) {
        for (own, ns) in critical.samples().filter(|(own, _)| own.sample.is_blocked && is_outward(&own.site))
        {
            self.waits.add(own.site, ns);
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let places =
            ranked(self.waits.iter().map(|(site, ns)| (site.place, ns))).into_iter().take(CANDIDATES);
        places
            .filter(|&(_, ns)| totals.is_notable(ns))
            .filter_map(|(place, ns)| self.of_place(place, ns, totals))
            .collect()
    }
}

impl Io {
    fn of_place(&self, place: Option<Place>, ns: f64, totals: &Totals) -> Option<Proposal> {
        let own = self.waits.only(|site| site.place == place);
        let (title, remedy) = match heaviest(own.iter().map(|(site, ns)| (site.wait, ns)))?.0? {
            WaitKind::Disk => {
                ("The program waits for the disk.", "Batch these operations, or do them in the background")
            }
            WaitKind::Sleep => ("The program sleeps.", "Wait for the event itself, in place of a fixed time"),
            WaitKind::Read => (
                "The program waits for input from outside the job.",
                "Read ahead in the background, or from a faster source",
            ),
            WaitKind::Write => {
                ("The program waits for its output to be taken.", "Write less, or in the background")
            }
            // An event loop waits for both in the same call.
            WaitKind::Poll => (
                "The program waits for a peer outside the job, or for a timer.",
                "Ask less often, or have several requests under way",
            ),
            _ => (
                "The program waits for a peer outside the job.",
                "Ask less often, or have several requests under way",
            ),
        };
        let site = own.top_line();
        let call = site.map(|site| format!(" in {}", call_of(&site, totals.sites))).unwrap_or_default();
        let evidence = format!("It waits{call} for {}, or {}.", time_of_ns(ns), totals.share(ns));
        let subject = place.map_or("", |place| &totals.sites[place.routine].name);
        let finding =
            Finding::new(Kind::Io, title.into(), evidence, remedy).at(site, totals.sites).about(subject);
        // The system calls go with their waits. The library's work around them may go too.
        let is_there = move |own: &Sited| own.site.place == place;
        let at_best = Box::new(move |view: &View| {
            view.without(|own| is_there(&own) && (own.site.call.is_some() || is_outward(&own.site)))
        });
        let proposal =
            Proposal::new(finding, move |view| view.without(|own| is_there(&own) && is_outward(&own.site)));
        let yields_to = &[(Kind::Imbalance, 0.4), (Kind::StarvedGpu, 0.8), (Kind::LockContention, 0.45)];
        Some(Proposal {
            sure_share: 0.9,
            explains: Vec::from_iter(site.filter(|site| site.call.is_some()).and_then(|site| site.routine())),
            at_best: Some(at_best),
            yields_to,
            ..proposal
        })
    }
}
