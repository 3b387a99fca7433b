//! PyTorch's DataLoader has too few workers, so a program that uses no GPU waits for its batches while cores idle.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::Tally;
use crate::findings::view::View;
use crate::intervals::total_ns;
use crate::replay::{Change, Target};
use crate::torch_names::{LOADER, LOADER_THREAD, LOADER_WITH_WORKERS};
use crate::words::{self, three_figures};
use taut_recording::Category;

pub const MORE_WORKERS: &str = "Give the DataLoader more workers with `num_workers`";

/// How long a program waits for its batches.
#[derive(Default)]
pub struct Loading {
    /// Of the thread that waits longest in each segment.
    pub ns: f64,
    pub has_workers: bool,
}

#[derive(Default)]
pub struct SlowLoader {
    loading: Loading,
    sites: Tally,
    /// Of the host of the thread that waits longest.
    cpu_ns: f64,
    cores: usize,
    /// The trace has neither the workers nor the use of the cores.
    is_imported: bool,
}

fn fetches(view: &View) -> Vec<bool> {
    view.labels_where(Category::Region, |name| name.starts_with(LOADER))
}

fn is_worker(view: &View, lane: usize) -> bool {
    view.thread(lane)
        .is_some_and(|thread| view.catalog(lane).text(view.catalog(lane)[thread].name) == LOADER_THREAD)
}

impl Loading {
    /// Returns that thread, and when it waits.
    pub fn observe(&mut self, view: &View) -> Option<(usize, Vec<(u64, u64)>)> {
        let chosen = Some(fetches(view)).filter(|chosen| chosen.contains(&true))?;
        let all = view.threads().map(|lane| (lane, view.stretches_of(lane, &chosen)));
        let (lane, stretches) = all.max_by_key(|(_, stretches)| total_ns(stretches))?;
        self.ns += total_ns(&stretches) as f64;
        self.has_workers |= view.threads().any(|lane| is_worker(view, lane));
        self.has_workers |=
            view.labels_where(Category::Region, |name| name.starts_with(LOADER_WITH_WORKERS)).contains(&true);
        Some((lane, stretches))
    }
}

/// The workers' time is multiplied by `left`, and with no workers the loading loses the share `saved`.
fn with_more_workers(view: &View, saved: f64, left: Option<f64>) -> Change {
    let Some(left) = left else { return view.segment.change(&[(Target::Spans(fetches(view)), saved)]) };
    let (mut change, window) = (Change::blank(view.segment), view.segment.window);
    for lane in view.threads().filter(|&lane| is_worker(view, lane)) {
        change.scale(view.segment, lane, &[(window.from, window.to)], left);
    }
    change
}

impl Rule for SlowLoader {
    fn observe(&mut self, view: &View, _: &Critical) {
        let Some((lane, stretches)) = (!view.run.has_gpu_work).then(|| self.loading.observe(view)).flatten()
        else {
            return;
        };
        self.is_imported = view.catalog(lane).run.is_imported();
        let waiting = stretches.iter().flat_map(|&stretch| view.samples_in(lane, stretch));
        let in_workers =
            view.threads().filter(|&lane| is_worker(view, lane)).flat_map(|lane| view.samples(lane));
        let loading =
            in_workers.filter(|own| own.site.is_users).chain(waiting.filter(|_| !self.loading.has_workers));
        loading.for_each(|own| self.sites.add(own.site, own.weight()));
        let neighbours =
            view.threads().filter(|&other| view.catalog(other).run.host == view.catalog(lane).run.host);
        let samples = neighbours.flat_map(|lane| view.all_samples(lane));
        self.cpu_ns += samples
            .filter(|own| !own.sample.is_blocked && !own.site.is_spinning)
            .map(|own| own.weight())
            .sum::<f64>();
        self.cores = self.cores.max(view.cores(lane));
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let (run_ns, Loading { ns, has_workers }) = (totals.run.length_ns(), &self.loading);
        // The same work on all cores cannot take less.
        let spare_ns = run_ns - self.cpu_ns / self.cores.max(1) as f64;
        let saved_ns = if self.is_imported { ns / 2.0 } else { ns.min(spare_ns) };
        if !totals.is_notable(saved_ns) {
            return Vec::new();
        }
        let who = if *has_workers { "Its workers do not keep up" } else { "It has no workers" };
        let mut evidence = match self.is_imported {
            true => format!(
                "{who}. The trace does not say whether cores were free; the gain is for half the wait."
            ),
            false => format!(
                "{who}, while on average {} of {} are busy.",
                three_figures(self.cpu_ns / run_ns),
                words::counted(self.cores, "core", "cores"),
            ),
        };
        if self.sites.total() > 0.0 {
            evidence +=
                &format!(" The time goes to {}.", self.sites.leaders(self.sites.total(), totals.sites));
        }
        let title = format!("Waiting for the DataLoader takes {}.", totals.share(*ns));
        let finding =
            Finding::new(Kind::SerialPhase, title, evidence, MORE_WORKERS).at(self.sites.top(), totals.sites);
        let (saved, left) =
            (saved_ns / ns, (*has_workers && !self.is_imported).then(|| 1.0 - saved_ns / run_ns));
        let proposal =
            Proposal::new(finding.about("the DataLoader"), move |view| with_more_workers(view, saved, left));
        let sure_share = if self.is_imported { 0.0 } else { 0.7 };
        vec![Proposal { sure_share, explains: self.sites.routines(), ..proposal }]
    }
}
