//! Warnings about the ranks that a recording lacks, or that did not end as they should.

use crate::words;
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{Category, CommunicatorKind, Exit, Recording};

/// The warnings that take all parts to find, and then the recording's own.
pub fn warnings(recording: &Recording) -> Vec<String> {
    let mut endings = BTreeMap::<String, BTreeSet<u32>>::new();
    for part in &recording.parts {
        let (catalog, exit) = (&part.catalog, part.catalog.outcome.as_ref().map(|outcome| outcome.exit));
        let mut note = |ending: String, rank: Option<u32>| endings.entry(ending).or_default().extend(rank);
        match exit {
            Some(Exit::Status(0) | Exit::Unknown) if part.is_complete => {}
            Some(Exit::Status(status @ (..0 | 1..))) => {
                note(format!("exit status {status}"), catalog.own_rank)
            }
            Some(Exit::Signal(signal)) => note(format!("killed by signal {signal}"), catalog.own_rank),
            _ => note("only partly recorded".into(), catalog.own_rank),
        }
        let finalized: BTreeSet<_> = catalog
            .calls
            .iter()
            .filter(|call| call.category == Category::Mpi && &catalog[call.name] == "MPI_Finalize")
            .map(|call| call.process)
            .collect();
        let worlds = catalog.communicators.iter().filter(|each| each.kind == CommunicatorKind::MpiWorld);
        let has_all_calls = part.has_final_totals() && part.is_complete && !catalog.has_pauses;
        for world in worlds.filter(|world| has_all_calls && !finalized.contains(&world.process)) {
            note("ended without `MPI_Finalize`".into(), catalog[world.process].rank);
        }
    }
    let missing = recording.missing_ranks();
    let remedy = match recording.parts[0].catalog.own_rank {
        _ if recording.parts[0].catalog.chooses_ranks => "Only some ranks were asked for",
        Some(_) => "All ranks must run under Taut, and write to a folder that they share",
        None => "To record other hosts, put Taut after the launcher: `mpirun taut record -o REC -- CMD`",
    };
    let absent = (!missing.is_empty()).then(|| {
        format!(
            "the recording lacks {} of {}, and the figures leave that out. {remedy}",
            words::rank_ranges(&missing),
            recording.job_size()
        )
    });
    let endings = endings.into_iter().filter(|(_, ranks)| !ranks.is_empty());
    let endings = endings.map(|(ending, ranks)| format!("{}: {ending}", words::ranks(ranks)));
    absent.into_iter().chain(endings).chain(recording.warnings()).collect()
}
