//! A build leaves cores idle: its jobs run one at a time, or a long job runs alone at the end.

use super::{Rule, Totals};
use crate::build_jobs::BuildJob;
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::load::Load;
use crate::findings::view::View;
use crate::intervals::{total_ns, without};
use crate::replay::Change;
use crate::words::{counted, time_of_ns};

const FEWEST_JOBS: usize = 3;

/// A build runs on one host, and so lies in the first part.
#[derive(Default)]
pub struct BuildOrder {
    cores: usize,
}

fn length_ns(job: &BuildJob) -> f64 {
    (job.end - job.start) as f64
}

/// Multiplies the time of the chosen jobs, within some stretches.
fn scale_jobs(
    view: &View,
    is_chosen: impl Fn(usize) -> bool,
    stretches: &[(u64, u64)],
    factor: f64,
) -> Change {
    let mut change = Change::blank(view.segment);
    for lane in view.threads().filter(|&lane| view.part(lane) == 0) {
        if view.run.build_jobs[0].place_of(view.segment.processes[lane]).is_some_and(&is_chosen) {
            change.scale(view.segment, lane, stretches, factor);
        }
    }
    change
}

impl Rule for BuildOrder {
    fn observe(&mut self, view: &View, _: &Critical) {
        self.cores = view.threads().map(|lane| view.cores(lane)).fold(self.cores, usize::max);
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let (jobs, window) = (&totals.run.build_jobs[0].all, totals.run.window);
        if jobs.len() < FEWEST_JOBS
            || self.cores < 2
            || totals.run.has_ranks
            || jobs.iter().all(|job| job.is_just_in_time)
        {
            return Vec::new();
        }
        let load = Load::of(jobs.iter().map(|job| (job.start, job.end)));
        let slots =
            jobs.iter().map(|job| load.at(job.start.saturating_add(1))).max().unwrap_or(0).min(self.cores);
        let (all_ns, longest_ns) =
            (jobs.iter().map(length_ns).sum::<f64>(), jobs.iter().map(length_ns).fold(0.0, f64::max));
        if slots > 1 {
            return late_job(jobs, &load, slots, totals).into_iter().collect();
        }
        let evidence = format!(
            "{} take {}, and {} cores are there.",
            counted(jobs.len(), "job", "jobs"),
            time_of_ns(all_ns),
            self.cores
        );
        let remedy = format!("Run {} at once, as with `-j{0}`, if they do not need each other", self.cores);
        let finding = Finding::new(Kind::SerialPhase, "The jobs run one at a time.".into(), evidence, remedy);
        let factor = (longest_ns / all_ns.max(1.0)).max(1.0 / self.cores as f64);
        let at_once = move |view: &View| scale_jobs(view, |_| true, &[(window.from, window.to)], factor);
        vec![Proposal { sure_share: 0.8, ..Proposal::new(finding, at_once) }]
    }
}

/// The job that runs alone for longest. If it began beside another job it did not need all the others, and could have
/// started first.
fn late_job(jobs: &[BuildJob], load: &Load, slots: usize, totals: &Totals) -> Option<Proposal> {
    const TRIED: usize = 16;
    let mut longest = Vec::from_iter(0..jobs.len());
    longest.sort_by(|&a, &b| length_ns(&jobs[b]).total_cmp(&length_ns(&jobs[a])));
    let alone = |place: usize| {
        let others =
            jobs.iter().enumerate().filter(|&(other, _)| other != place).map(|(_, job)| (job.start, job.end));
        (place, without([(jobs[place].start, jobs[place].end)].into_iter(), others.collect()))
    };
    let (place, stretches) =
        longest.into_iter().take(TRIED).map(alone).max_by_key(|(_, stretches)| total_ns(stretches))?;
    let (job, alone_ns) = (&jobs[place], total_ns(&stretches) as f64);
    totals.is_notable(alone_ns).then_some(())?;
    let (spread_ns, late_ns) =
        (alone_ns * (1.0 - 1.0 / slots as f64), (job.start - jobs.iter().map(|job| job.start).min()?) as f64);
    let can_start_first = load.at(job.start.saturating_add(1)) > 1 && late_ns > spread_ns / 2.0;
    let (saved_ns, remedy) = match can_start_first {
        true => (spread_ns.min(late_ns), "Start it first, by naming it first among the prerequisites".into()),
        false => (spread_ns, format!("Split it, or let it use {slots} threads")),
    };
    let [length, late, alone] = [length_ns(job), late_ns, alone_ns].map(time_of_ns);
    let evidence =
        format!("It takes {length}, starts after {late}, and has no other job beside it for {alone}.");
    let finding = Finding::new(
        Kind::SerialPhase,
        format!("`{}` is built alone while other cores idle.", job.name),
        evidence,
        remedy,
    );
    let finding = Finding { file: Some(job.name.clone()), ..finding }.about(&job.name);
    let remedy =
        move |view: &View| scale_jobs(view, |own| own == place, &stretches, 1.0 - saved_ns / alone_ns);
    Some(Proposal { sure_share: 0.8, ..Proposal::new(finding, remedy) })
}
