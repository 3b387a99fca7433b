//! Workers that take their tasks from one queue. A replay gives each task, in the recorded order, to whichever worker
//! is free first.

mod phases;
mod processes;
mod threads;

pub use phases::Phase;

use super::channels::Peers;
use super::gather::{Events, Model};

/// The plan is settled, and has all waits. `teams` are the phases of OpenMP's teams.
pub fn connect(run: &mut Model, parts: &[Events], peers: &Peers, teams: &[Phase]) {
    let mut additions = phases::Additions::default();
    teams.iter().for_each(|team| team.slice(&run.plan, &mut additions));
    let is_in_team = rustc_hash::FxHashSet::from_iter(teams.iter().flat_map(Phase::lanes));
    for events in parts {
        processes::readers(&mut run.plan, events, peers, &mut additions);
        processes::children(&mut run.plan, events, &mut additions);
        for group in threads::alike(run, events)
            .iter()
            .filter(|group| !group.iter().any(|lane| is_in_team.contains(lane)))
        {
            threads::connect(&run.plan, events, group, &mut additions);
        }
    }
    additions.apply(&mut run.plan);
}
