//! The samples of an OpenMP team's workers get the callers of the thread that started the team.

use super::gather::{Contents, Owner};
use crate::call_tree::{CallTree, NodeId};
use crate::system_code::is_runtime;
use rustc_hash::FxHashMap;

const FORKS: [&str; 3] = ["GOMP_parallel", "__kmpc_fork_call", "__kmp_fork_call"];

/// For each node inside a parallel region, the function that began the outermost region.
fn forking_callers(tree: &CallTree) -> Vec<Option<NodeId>> {
    let mut callers = Vec::new();
    for node in tree.nodes() {
        let (parent, name) = (tree.parent(node), &tree.function(node).name);
        let own = || parent.filter(|_| FORKS.iter().any(|fork| name.starts_with(fork)));
        callers.push(parent.and_then(|parent| callers[parent.0]).or_else(own));
    }
    callers
}

/// Samples and handed stretches are in order.
pub fn adopt_callers(contents: &mut [Contents], tree: &mut CallTree) {
    let (mut callers, mut grafted) = (None, FxHashMap::default());
    for master in 0..contents.len() {
        let is_of_team = |&&(_, lane, _): &&(u64, u32, (u64, u64))| {
            matches!(contents[lane as usize].owner, Owner::Thread(_))
        };
        let shares = Vec::from_iter(contents[master].handed.iter().filter(is_of_team).copied());
        if shares.is_empty() {
            continue;
        }
        let callers = callers.get_or_insert_with(|| forking_callers(tree));
        let forks = contents[master]
            .samples
            .iter()
            .filter_map(|sample| Some((sample.time, (*callers.get(sample.stack as usize)?)?)));
        let forks = Vec::from_iter(forks);
        for (_, worker, (start, end)) in shares {
            let samples = &mut contents[worker as usize].samples;
            let first = samples.partition_point(|sample| sample.time < start);
            for sample in samples[first..].iter_mut().take_while(|sample| sample.time <= end) {
                // A short region seldom has a sample of its master. One of the nearest region is right on average.
                let next = forks.partition_point(|&(time, _)| time < sample.time);
                let near = forks[next.saturating_sub(1)..].iter().take(2);
                let distance = |time: u64| (!(start..=end).contains(&time), time.abs_diff(sample.time));
                let Some(&(_, caller)) = near.min_by_key(|&&(time, _)| distance(time)) else { break };
                let stack = NodeId(sample.stack as usize);
                sample.stack =
                    *grafted.entry((caller, stack)).or_insert_with(|| graft(tree, caller, stack).0 as u32);
            }
        }
    }
}

/// The frames of `stack` from the first that is no runtime's, under `caller`.
fn graft(tree: &mut CallTree, caller: NodeId, stack: NodeId) -> NodeId {
    let frames = Vec::from_iter(tree.path(stack));
    let own = frames
        .iter()
        .rposition(|&node| !is_runtime(&tree.function(node).name, &tree.function(node).module))
        .unwrap_or(0);
    frames[..=own]
        .iter()
        .rev()
        .fold(caller, |parent, &node| tree.add_node(Some(parent), tree.function_id(node)))
}
