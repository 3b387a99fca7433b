//! Who waits for whom in a job that has stopped making progress, down to the root.

mod messages;
mod ranks;
mod stall;
mod threads;

use super::finding::{Finding, Kind};
use crate::sites::Sites;
use crate::steps::Steps;
use stall::{Stall, Waiter};
use std::collections::BTreeMap;
use taut_recording::{Error, Exit, Recording, Window};

/// How many groups of equal stacks are listed.
const MAX_GROUPS: usize = 8;

/// A root cause, before it is worded as a finding.
struct Cause<'a> {
    title: String,
    /// What is known beyond who waits where.
    evidence: String,
    remedy: &'static str,
    /// Those at the root, each with what it waits for. The first gives the finding its place.
    chain: Vec<(&'a Waiter<'a>, String)>,
    ranks: Vec<u32>,
}

/// The remedy for collectives that do not agree.
const SAME_COLLECTIVES: &str = "Make every rank call the same collectives, in the same order";

/// A program that ended well did not hang, nor does a part of a run that ends sooner than the recording.
pub fn find(
    recording: &Recording,
    window: Window,
    steps: Option<&Steps>,
    sites: &mut Sites,
) -> Result<Option<Finding>, Error> {
    let has_ended_well = recording
        .parts
        .iter()
        .all(|part| part.catalog.outcome.as_ref().is_some_and(|outcome| outcome.exit == Exit::Status(0)));
    if has_ended_well || window.to < recording.end() {
        return Ok(None);
    }
    let stall = Stall::of(recording, window, sites)?;
    let cause = match ranks::cause(&stall, steps)? {
        None => threads::cause(&stall),
        found => found,
    };
    Ok(cause.map(|cause| finding(cause, &stall, sites)))
}

fn finding(cause: Cause, stall: &Stall, sites: &Sites) -> Finding {
    let longest_ns = cause.chain.iter().map(|(waiter, _)| stall.waited_ns(waiter)).max().unwrap_or(0);
    let evidence =
        format!("{} The wait has lasted {}.", cause.evidence, crate::words::time_of_ns(longest_ns as f64));
    let site = cause
        .chain
        .iter()
        .map(|(waiter, _)| waiter.site)
        .find(|site| site.is_users)
        .or(cause.chain.first().map(|(waiter, _)| waiter.site));
    let finding =
        Finding::new(Kind::Hang, cause.title, evidence.trim_start().into(), cause.remedy).at(site, sites);
    let mut waits = Vec::from_iter(
        cause
            .chain
            .iter()
            .take(MAX_GROUPS)
            .map(|(waiter, what)| waiter.sentence(&waiter.name(), what, sites)),
    );
    let is_listed =
        |waiter: &&Waiter| cause.chain.iter().take(MAX_GROUPS).any(|(own, _)| std::ptr::eq(*own, *waiter));
    waits.extend(groups(stall.notable().filter(|waiter| !is_listed(waiter)), sites));
    Finding { waits, ranks: cause.ranks, ..finding }
}

/// One line for all that wait for the same thing in the same place. The smallest groups come first.
fn groups<'a>(waiters: impl Iterator<Item = &'a Waiter<'a>>, sites: &Sites) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<&Waiter>>::new();
    waiters.for_each(|waiter| alike.entry((waiter.site.place, waiter.what())).or_default().push(waiter));
    let mut groups = Vec::from_iter(alike);
    groups.sort_by_key(|(_, members)| members.len());
    let line = |((_, what), members): &((_, String), Vec<&Waiter>)| {
        let ranks = Vec::from_iter(members.iter().filter_map(|waiter| waiter.rank()));
        let who = match members[..] {
            [only] => only.name(),
            _ if ranks.len() == members.len() => crate::words::ranks(ranks),
            _ => format!("{} threads", members.len()),
        };
        members[0].sentence(&who, what, sites)
    };
    let more = groups
        .len()
        .checked_sub(MAX_GROUPS + 1)
        .map(|more| format!("{} more places, which `taut report -n 0` shows", more + 1));
    groups.iter().take(MAX_GROUPS).map(line).chain(more).collect()
}
