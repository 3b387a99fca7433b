//! One thread runs alone while cores idle, in a program that is parallel elsewhere.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::load::Load;
use crate::findings::tally::{Tally, call_of, name_of};
use crate::findings::view::View;
use crate::sites::Site;
use crate::words::time_of_ns;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::ThreadId;

/// A program is parallel if this share of its critical time is.
const PARALLEL_SHARE: f64 = 0.1;
/// Code that runs alone for less of its time is parallel code that ends unevenly.
const ALONE_SHARE: f64 = 0.7;

#[derive(Default)]
pub struct SerialPhase {
    alone: Tally,
    /// On the critical path or not.
    together: Tally,
    /// By line: the thread that ran it on the critical path, or none if several did.
    runners: FxHashMap<Site, Option<(u32, Option<ThreadId>)>>,
    parallel_ns: f64,
    /// That time, multiplied by the threads that were at work.
    thread_ns: f64,
}

/// Sites that differ only in what they call or in their callers are one line.
fn line(site: &Site) -> Site {
    Site { place: site.place, ..Site::default() }
}

impl Rule for SerialPhase {
    fn observe(&mut self, view: &View, critical: &Critical) {
        if view.run.has_gpu_work || view.run.server.is_some() {
            return;
        }
        // Each rank is a program of its own.
        let mut by_rank = std::collections::BTreeMap::<_, Vec<usize>>::new();
        view.threads().for_each(|lane| by_rank.entry(view.process(lane).rank).or_default().push(lane));
        let loads = std::collections::BTreeMap::from_iter(
            by_rank.into_iter().map(|(rank, lanes)| (rank, Load::of_work(view, lanes.into_iter()))),
        );
        let is_own = |lane: usize| {
            let (part, process) = (view.part(lane), view.segment.processes[lane]);
            !view.is_compiling(lane) && !view.run.stages[part as usize].contains(&process)
        };
        for (own, ns) in critical.samples().filter(|(own, _)| own.is_work() && is_own(own.lane)) {
            let runner = Some((view.part(own.lane), view.thread(own.lane)));
            self.runners.entry(line(&own.site)).or_insert(runner).take_if(|first| Some(*first) != runner);
            match loads[&view.process(own.lane).rank].at(own.sample.time).min(view.cores(own.lane)) {
                0 | 1 => self.alone.add(own.site, ns),
                threads => {
                    self.together.add(line(&own.site), ns);
                    (self.parallel_ns, self.thread_ns) =
                        (self.parallel_ns + ns, self.thread_ns + ns * threads as f64);
                }
            }
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let (mut by_line, sites) = (Tally::default(), totals.sites);
        self.alone.iter().for_each(|(site, ns)| by_line.add(line(&site), ns));
        let together = FxHashMap::from_iter(self.together.iter());
        let is_serial =
            |(site, ns): &(Site, f64)| *ns >= ALONE_SHARE * (ns + together.get(site).unwrap_or(&0.0));
        let serial = FxHashSet::from_iter(by_line.iter().filter(is_serial).map(|(site, _)| site));
        let alone = self.alone.only(|site| serial.contains(&line(site)));
        // A helper thread that runs now and then makes no program parallel.
        let alone_ns = FxHashMap::from_iter(by_line.iter());
        let parallel = self.together.iter().filter_map(|(site, ns)| {
            let all_ns = ns + alone_ns.get(&site).unwrap_or(&0.0);
            // Where other jobs delay a team, its last thread often ends alone.
            let least = if self.runners[&site].is_none() { 1.0 - ALONE_SHARE } else { ALONE_SHARE };
            (site.place.is_some() && ns >= least * all_ns).then_some(ns)
        });
        let is_parallel = parallel.sum::<f64>() >= PARALLEL_SHARE * totals.whole_ns;
        let Some(site) = alone.top().filter(|_| is_parallel) else { return Vec::new() };
        let own = alone.only(|own| own.routine() == site.routine());
        if !totals.is_notable(own.total()) {
            return Vec::new();
        }
        let is_one_call = own.only(|own| own.call == site.call).total() >= own.total() / 2.0;
        let name = if is_one_call && site.is_users { call_of(&site, sites) } else { name_of(&site, sites) };
        let width = (self.thread_ns / self.parallel_ns).round();
        let title = format!("{} runs alone while other cores idle.", crate::words::capitalised(&name));
        let evidence = format!(
            "That takes {}, or {}. Elsewhere {width} threads work at once.",
            time_of_ns(own.total()),
            totals.share(own.total())
        );
        let finding =
            Finding::new(Kind::SerialPhase, title, evidence, format!("Spread it over {width} threads too"))
                .at(Some(site), sites)
                .about(name);
        let chosen = FxHashSet::from_iter(own.iter().map(|(site, _)| site.place));
        let spread = move |view: &View| {
            view.change(
                |own| if own.is_work() && chosen.contains(&own.site.place) { 1.0 / width } else { 1.0 },
            )
        };
        let yields_to = &[(Kind::LockContention, 0.5), (Kind::Gil, 0.5), (Kind::Imbalance, 0.6)];
        vec![Proposal {
            sure_share: 0.8,
            explains: own.routines(),
            yields_to,
            ..Proposal::new(finding, spread)
        }]
    }
}
