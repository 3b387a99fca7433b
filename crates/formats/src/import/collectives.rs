//! Matching the collectives across the ranks' traces. The files do not number them, so they go by their order.

use super::model::{Collective, Imported, Membership};
use std::collections::BTreeMap;
use std::rc::Rc;

/// By how much the clocks of two hosts may differ.
const CLOCK_ERROR_NS: u64 = 2_000_000;

/// Members that wait for each other must all be there at some moment.
fn are_the_same(members: &[&Vec<Collective>]) -> bool {
    let count = members[0].len();
    let agree = |number: usize| {
        let all = || members.iter().map(|own| &own[number]);
        all().all(|own| !own.needs_all)
            || all().all(|own| own.needs_all)
                && all().map(|own| own.start).max() <= all().map(|own| own.end + CLOCK_ERROR_NS).min()
    };
    members.iter().all(|own| own.len() == count) && (0..count).all(agree)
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
