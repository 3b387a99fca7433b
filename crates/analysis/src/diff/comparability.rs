//! What makes two recordings unfit to compare.

use crate::summary::Summary;

/// Why the two recordings cannot show that nothing got slower, and the remedy.
pub fn why_not_comparable(before: &Summary, after: &Summary) -> Option<String> {
    // A recording made with `--ranks` counts as complete, though it lacks the other ranks.
    let lacks_rank_of = |own: &Summary, other: &Summary| {
        let missing = own.job.iter().flat_map(|job| &job.missing_ranks);
        let ranks = || other.job.iter().flat_map(|job| &job.ranks);
        missing.into_iter().any(|&(first, last)| ranks().any(|row| (first..=last).contains(&row.rank)))
    };
    [("first", before, after), ("second", after, before)].into_iter().find_map(|(side, own, other)| {
        if !own.complete {
            Some(format!(
                "the {side} recording is incomplete. Record every rank again, and let the program end"
            ))
        } else if has_failed(own) {
            Some(format!("the program failed in the {side} recording. Record a run that ends with status 0"))
        } else {
            lacks_rank_of(own, other).then(|| {
                format!("the {side} recording lacks a rank that the other has. Record the same ranks")
            })
        }
    })
}

fn has_failed(summary: &Summary) -> bool {
    summary.exit_status != Some(0) && !summary.imported && !summary.detached
}

pub(super) fn warnings(before: &Summary, after: &Summary) -> Vec<String> {
    let mut all = Vec::new();
    for (side, summary, other) in [("first", before, after), ("second", after, before)] {
        let extra = Vec::from_iter(
            summary.components.iter().filter(|name| !other.components.contains(name)).map(String::as_str),
        );
        all.extend(
            (!summary.complete)
                .then(|| format!("the {side} recording is incomplete, so its times are too short")),
        );
        all.extend(
            (summary.complete && has_failed(summary))
                .then(|| format!("the program failed in the {side} recording")),
        );
        all.extend(
            (summary.lost_events > 0)
                .then(|| format!("the {side} recording lost {} events", summary.lost_events)),
        );
        all.extend(
            (!extra.is_empty())
                .then(|| format!("only the {side} recording was made with {}", extra.join(", "))),
        );
        all.extend(summary.warnings.iter().map(|warning| format!("in the {side} recording, {warning}")));
    }
    all
}
