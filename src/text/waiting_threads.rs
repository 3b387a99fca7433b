//! Where the threads of a program that hangs are waiting.

use super::Printer;
use super::names::fit;
use super::units::{counted, time};
use std::collections::BTreeMap;
use taut_analysis::summary::{Summary, ThreadRow};

const STACK_FRAMES: usize = 12;

/// Whether the recording stopped with the program stuck, or in the middle of an MPI call.
pub fn may_hang(summary: &Summary) -> bool {
    let is_idle = summary.times.cpu_seconds < summary.wall_seconds / 10.0;
    summary.exit_status.is_none() && (!summary.detached || is_idle)
        || !summary.detached && summary.threads.iter().any(is_in_call)
}

fn is_in_call(thread: &ThreadRow) -> bool {
    thread.waiting.as_ref().is_some_and(|waiting| waiting.call.is_some())
}

/// Threads with the same stack are shown together. The rarest stacks come first, since their threads are likely to be
/// holding the others up.
pub fn stacks(out: &mut Printer, summary: &Summary, rows: usize, shows_whole_stacks: bool) {
    let mut groups = BTreeMap::<&[String], Vec<(&ThreadRow, f64)>>::new();
    // A library's helper threads always wait, and would hide the ranks.
    let has_calls = summary.threads.iter().any(is_in_call);
    let shown = |thread: &&ThreadRow| {
        !has_calls || is_in_call(thread) || thread.tid == thread.pid && thread.rank.is_some()
    };
    for (thread, waiting) in
        summary.threads.iter().filter(shown).filter_map(|thread| Some((thread, thread.waiting.as_ref()?)))
    {
        groups.entry(&waiting.stack).or_default().push((thread, waiting.seconds));
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, threads)| (threads.len(), threads[0].0.tid));
    for (stack, threads) in groups.iter().take(rows) {
        let (first, shortest) =
            (threads[0].0, threads.iter().map(|(_, seconds)| *seconds).fold(f64::MAX, f64::min));
        let others = if threads.len() > 1 {
            format!(", and {},", counted(threads.len() - 1, "other", "others"))
        } else {
            String::new()
        };
        out.gap();
        out.line(&format!(
            "Thread {} ({}) of {}{others} has been waiting for {} in {}",
            first.tid,
            first.name,
            first.rank.map_or(format!("process {}", first.pid), |rank| format!("rank {rank}")),
            time(shortest),
            first.waiting.as_ref().and_then(|waiting| waiting.call.as_deref()).unwrap_or_default()
        ));
        let shown = if shows_whole_stacks { stack.len() } else { STACK_FRAMES };
        stack.iter().take(shown).for_each(|frame| out.line(&format!("    {}", fit(frame, out.width - 4))));
        if stack.is_empty() || stack.len() > shown {
            out.line(if stack.is_empty() { "    [unknown]" } else { "    …" });
        }
    }
    if groups.len() > rows {
        out.line(&format!("  … {} more stacks; -n 0 shows all", groups.len() - rows));
    }
}
