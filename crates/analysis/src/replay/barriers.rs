//! Barriers, OpenMP's teams and the start of MPI. Every member needs the others, also one that did not have to wait.

use super::gather::{Events, Model, Role, WaitingCall};
use super::plan::{Dependency, LaneId, Plan, Point, TimeKind};
use super::pools::Phase;
use rustc_hash::FxHashMap;

/// The calls of one barrier are those that are under way at once.
fn meet_overlapping(plan: &mut Plan, mut calls: Vec<WaitingCall>, is_inferred: bool) {
    calls.sort_by_key(|call| call.start);
    let mut rest = &calls[..];
    while let Some(first) = rest.first() {
        let mut first_end = first.end;
        let is_member = |call: &&WaitingCall| {
            let is_member = call.start < first_end;
            first_end = first_end.min(call.end);
            is_member
        };
        let members;
        (members, rest) = rest.split_at(1 + rest[1..].iter().take_while(is_member).count());
        meet(plan, members, is_inferred);
    }
}

fn meet(plan: &mut Plan, members: &[WaitingCall], is_inferred: bool) {
    if members.len() > 1 {
        let last = plan.barrier(&Vec::from_iter(
            members.iter().map(|call| Point { lane: call.lane, time: call.start }.known()),
        ));
        for call in members {
            plan.call(
                call.lane,
                (call.start, call.end),
                TimeKind::Communication,
                &[Dependency { is_inferred, ..last.known() }],
            );
        }
    }
}

/// Returns the phases in which the threads of an OpenMP team all worked.
pub fn connect(run: &mut Model, parts: &[Events]) -> Vec<Phase> {
    let mut phases = Vec::new();
    let starts = parts.iter().flat_map(|events| &events.calls).filter(|call| call.role == Role::MpiInit);
    meet_overlapping(&mut run.plan, starts.copied().collect(), false);
    for events in parts {
        let mut by_process = std::collections::BTreeMap::<_, Vec<WaitingCall>>::new();
        events
            .calls
            .iter()
            .for_each(|&call| by_process.entry(events.process(call.lane)).or_default().push(call));
        for calls in by_process.values() {
            let of = |roles: &[Role]| {
                Vec::from_iter(calls.iter().copied().filter(|call| roles.contains(&call.role)))
            };
            meet_overlapping(&mut run.plan, of(&[Role::Barrier]), true);
            meet_overlapping(&mut run.plan, of(&[Role::OmpBarrier]), false);
            phases.extend(teams(
                run,
                events,
                of(&[Role::OmpShare, Role::OmpWorkersShare]),
                of(&[Role::OmpEnd, Role::OmpEndWithTasks]),
            ));
        }
    }
    phases
}

/// A team's last waits all end when its master goes on. Between regions a worker waits for the next, though it may spin.
fn teams(
    run: &mut Model,
    events: &Events,
    mut shares: Vec<WaitingCall>,
    mut ends: Vec<WaitingCall>,
) -> Vec<Phase> {
    shares.sort_by_key(|share| (share.lane, share.end));
    ends.sort_by_key(|call| (call.end, call.lane));
    let (mut idle_since, mut phases) = (FxHashMap::<LaneId, u64>::default(), Vec::new());
    for team in ends.chunk_by_mut(|a, b| a.end == b.end) {
        let share = |member: &WaitingCall| {
            shares[..shares.partition_point(|share| (share.lane, share.end) <= (member.lane, member.start))]
                .last()
                .filter(|share| share.lane == member.lane)
        };
        let Some(master) = share(&team[0]).filter(|_| team.len() > 1) else { continue };
        for (member, share) in team[1..].iter().filter_map(|member| Some((member, share(member)?))) {
            let fork = Point { lane: master.lane, time: master.start.min(share.start) };
            run.contents[master.lane as usize].handed.push((
                fork.time,
                member.lane,
                (share.start, member.end),
            ));
            if share.role == Role::OmpWorkersShare {
                let since = idle_since
                    .insert(member.lane, member.end)
                    .unwrap_or(events.catalog[events.thread(member.lane)].start);
                run.plan.call(member.lane, (since, share.start), TimeKind::WaitingForCpu, &[fork.known()]);
            }
        }
        let members =
            team.iter().filter_map(|member| Some((member.lane, share(member)?.start, member.start)));
        phases.extend(Phase::of(members));
        // Tasks ran in those at times that are not known, so all of it counts as work.
        team.iter_mut()
            .filter(|call| call.role == Role::OmpEndWithTasks)
            .for_each(|call| call.start = call.end.saturating_sub(1));
        meet(&mut run.plan, team, false);
    }
    let workers = Vec::from_iter(idle_since);
    for (lane, since) in
        workers.into_iter().filter(|&(lane, _)| events.catalog[events.thread(lane)].index > 0)
    {
        let last_share =
            shares[..shares.partition_point(|share| share.lane <= lane)].last().map_or(0, |share| share.end);
        if last_share <= since {
            run.plan.lane(lane).end = run.plan.lane(lane).end.min(since);
        }
    }
    phases
}
