//! How the program ended.

use taut_recording::{Exit, Recording};

/// None if that is not recorded. A job ends as its first rank to fail does.
pub fn exit_of(recording: &Recording) -> Option<Exit> {
    let catalogs = || recording.parts.iter().map(|part| &part.catalog);
    let outcomes_of_ranks = catalogs().filter_map(|catalog| catalog.own_rank.and(catalog.outcome.as_ref()));
    let failure = outcomes_of_ranks
        .filter(|outcome| ![Exit::Status(0), Exit::Unknown].contains(&outcome.exit))
        .min_by_key(|outcome| outcome.end);
    let has_ended = catalogs().all(|catalog| catalog.own_rank.is_none() || catalog.outcome.is_some());
    failure.or(recording.parts[0].catalog.outcome.as_ref().filter(|_| has_ended)).map(|outcome| outcome.exit)
}
