//! Matching the collectives across the ranks' traces. The files do not number them, so they go by their order.

use super::model::{Collective, Imported, Membership};
use std::collections::BTreeMap;
use std::rc::Rc;

/// By how much the clocks of two hosts may differ.
const CLOCK_ERROR_NS: u64 = 2_000_000;

/// Members that wait for each other must all be there at some moment. Others may not, but run in the same time.
fn are_the_same(members: &[&Vec<Collective>]) -> bool {
    let count = members[0].len();
    let overlap = |first: usize, last: usize| {
        members.iter().map(|own| own[first].start).max()
            <= members.iter().map(|own| own[last].end + CLOCK_ERROR_NS).min()
    };
    let agree = |number: usize| match members.iter().all(|own| own[number].needs_all) {
        true => overlap(number, number),
        false => members.iter().all(|own| own[number].name == members[0][number].name),
    };
    members.iter().all(|own| own.len() == count) && overlap(0, count - 1) && (0..count).all(agree)
}

/// Returns whether several ranks had collectives that could not be matched.
pub fn link(imported: &mut Imported) -> bool {
    let mut groups = BTreeMap::<Rc<str>, BTreeMap<_, Vec<_>>>::new();
    for (key, process) in imported.processes.iter_mut().filter(|(_, process)| process.rank.is_some()) {
        for collective in std::mem::take(&mut process.collectives) {
            let members = groups.entry(collective.group.clone()).or_default();
            members.entry((process.rank, key.clone())).or_default().push(collective);
        }
    }
    let mut has_unmatched = false;
    for (key, mut members) in (1..).zip(groups.into_values().filter(|members| members.len() > 1)) {
        members.values_mut().for_each(|own| own.sort_by_key(|collective| collective.start));
        if !are_the_same(&Vec::from_iter(members.values())) {
            has_unmatched = true;
            continue;
        }
        let size = members.len() as u32;
        for (rank, ((_, process), collectives)) in (0..).zip(members) {
            imported.processes.entry(process).or_default().memberships.push(Membership {
                key,
                rank,
                size,
                collectives,
            });
        }
    }
    has_unmatched
}
