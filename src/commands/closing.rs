//! What `taut record` prints when it ends: the top findings, if they can be had in little time and memory.

use crate::text::{self, Printer};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use taut_analysis::findings::Diagnosis;
use taut_analysis::{Filter, Summary};
use taut_collector::Share;
use taut_recording::{Category, Recording, Window};

/// Counted from the program's end. The rest of a second is for printing and for ending.
const BUDGET: Duration = Duration::from_millis(850);
/// A larger recording is not read back at all.
const SUMMARISED_BYTES: u64 = 8 << 20;
/// Nor is one with more stacks, where a call path counts as several.
const SUMMARISED_STACKS: usize = 1_000_000;
const STACKS_PER_CALL_PATH: usize = 6;
/// A replay of this many events, or of this many stacks and threads, takes well under 100 MB.
const DIAGNOSED_EVENTS: u64 = 400_000;
/// The span of an operator or a layer waits for nothing, so this many take the memory of one other event.
const MODEL_SPANS_PER_EVENT: u64 = 3;
const DIAGNOSED_DEFINITIONS: usize = 150_000;
/// A larger job's parts are not opened while it ends.
const DIAGNOSED_RANKS: u32 = 32;
const COLUMNS: usize = 100;

fn time_left(recording: &Recording) -> Duration {
    let (catalog, now) =
        (&recording.parts[0].catalog, rustix::time::clock_gettime(rustix::time::ClockId::Monotonic));
    let end = Duration::from_nanos(
        catalog.run.start.monotonic.saturating_add(catalog.end().saturating_sub(catalog.start())),
    );
    (end + BUDGET).saturating_sub(Duration::new(now.tv_sec as u64, now.tv_nsec as u32)).min(BUDGET)
}

fn stacks_and_call_paths(recording: &Recording) -> usize {
    let catalogs = recording.parts.iter().map(|part| &part.catalog);
    catalogs.map(|catalog| catalog.stacks.len() + STACKS_PER_CALL_PATH * catalog.calls.len()).sum()
}

fn is_small(recording: &Recording) -> bool {
    let events: u64 = recording.parts.iter().flat_map(|part| part.chunk_ends()).map(|(_, count)| count).sum();
    let definitions: usize =
        recording.parts.iter().map(|part| part.catalog.stacks.len() + 10 * part.catalog.threads.len()).sum();
    let calls = recording.parts.iter().flat_map(|part| part.catalog.calls_with_totals());
    let of_model = calls.filter(|(call, _)| [Category::Operator, Category::Layer].contains(&call.category));
    let model_spans = of_model.fold(0, |sum, (_, totals)| totals.count.saturating_add(sum)).min(events);
    events - model_spans + model_spans / MODEL_SPANS_PER_EVENT <= DIAGNOSED_EVENTS
        && definitions <= DIAGNOSED_DEFINITIONS
}

/// Sends the summary with a death for want of memory, and then all findings.
fn analyse(
    recording: &Recording,
    results: &mpsc::Sender<(Option<Summary>, Option<Diagnosis>)>,
) -> Option<()> {
    let is_read = recording.untallied_bytes() <= SUMMARISED_BYTES
        && stacks_and_call_paths(recording) <= SUMMARISED_STACKS;
    let summary = is_read.then(|| Summary::of(recording, &Filter::default(), &|_| ()).ok());
    results.send((summary.flatten(), Diagnosis::of_death(recording))).ok()?;
    let is_quick = is_read && is_small(recording);
    let diagnosis =
        is_quick.then(|| Diagnosis::of(recording, Window::default(), &|_| ()).unwrap_or_default());
    results.send((None, diagnosis)).ok()
}

/// Runs the analysis on a thread that is left behind if it takes too long.
fn within(
    time: Duration,
    open: impl FnOnce() -> Option<Recording> + Send + 'static,
) -> (Option<Summary>, Option<Diagnosis>) {
    let ((sender, results), start) = (mpsc::channel(), std::time::Instant::now());
    // Where no thread can be started, the sender is dropped and there are no results.
    let _ = std::thread::Builder::new().spawn(move || analyse(&open()?, &sender));
    let each = std::iter::from_fn(|| results.recv_timeout(time.saturating_sub(start.elapsed())).ok());
    each.take(2).fold((None, None), |all, next| (all.0.or(next.0), next.1.or(all.1)))
}

fn printer() -> Printer {
    let mut out = Printer::with_prefix("taut: ");
    out.width = out.width.min(COLUMNS);
    out
}

pub fn closing_lines(path: &Path, is_quiet: bool) -> anyhow::Result<String> {
    let (recording, mut out) = (Recording::open(path)?, printer());
    let (plain, time) = (Summary::without_events(&recording), time_left(&recording));
    let (summary, diagnosis) = if is_quiet { (None, None) } else { within(time, || Some(recording)) };
    let (is_diagnosed, summary) = (diagnosis.is_some(), summary.unwrap_or(plain).with_diagnosis(diagnosis));
    if !is_quiet {
        text::closing_lines(&mut out, &summary, path, is_diagnosed);
    }
    text::caveats(&mut out, &summary);
    Ok(out.finish())
}

/// The whole job, once every rank has ended.
fn when_complete(path: PathBuf) -> Option<Recording> {
    const PERIOD: Duration = Duration::from_millis(50);
    let parts = taut_recording::parts_in(&path).ok()?;
    let bytes: u64 = parts.iter().filter_map(|part| part.metadata().ok()).map(|file| file.len()).sum();
    (bytes <= SUMMARISED_BYTES).then_some(())?;
    let attempt = |_| {
        Recording::open(&path).ok().filter(Recording::is_complete).or_else(|| {
            std::thread::sleep(PERIOD);
            None
        })
    };
    let mut recording = (0..BUDGET.div_duration_f64(PERIOD) as u32).find_map(attempt)?;
    (is_small(&recording) && taut_analysis::align_clocks(&mut recording).is_ok()).then_some(recording)
}

/// Only one rank prints. Its warnings are of its own part, since the other ranks may still be writing.
pub fn closing_lines_of_rank(path: &Path, share: &Share, is_quiet: bool) -> anyhow::Result<String> {
    let mut out = printer();
    if share.speaks_for_job {
        let own = Recording::open(&share.part)?;
        let mut summary = Summary::without_events(&own);
        summary.warnings = own.warnings();
        if !is_quiet {
            // A launcher ends the other ranks only once a failed rank has ended.
            let may_wait = (1..=DIAGNOSED_RANKS).contains(&share.ranks)
                && summary.exit_status == Some(0)
                && is_small(&own);
            let folder = path.to_owned();
            let diagnosis = may_wait.then(|| within(time_left(&own), || when_complete(folder)).1).flatten();
            text::findings(&mut out, &diagnosis.unwrap_or_default(), text::CLOSING_FINDINGS, false);
            let size = if share.ranks > 0 { format!(" of {} ranks", share.ranks) } else { String::new() };
            out.line(&format!("recorded a job{size}; see it with `taut report {}`", path.display()));
        }
        text::caveats(&mut out, &summary);
    }
    Ok(out.finish())
}
