//! The events that an event waited for or came from, and those that waited for it or came from it.

use super::blocks::{Block, Placer};
use super::event::{Found, link_of};
use super::{FIRST_CHART_ROW, LaneOwner, Position, SAMPLE_ROW, Timeline};
use crate::replay::{Dependencies, Dependency, Owner, Relation};
use serde::Serialize;
use std::sync::PoisonError;
use taut_recording::{Error, Event, Link, Window};

/// In each direction.
const MAX_LINKS: usize = 8;
/// A call's GPU work is looked for until this long after the call.
const LONGEST_QUEUE_NS: u64 = 10_000_000_000;

#[derive(Serialize)]
pub struct LinkedEvent<'a> {
    #[serde(flatten)]
    pub position: Position,
    pub name: &'a str,
    /// What it is to the other event, such as "Launched by".
    pub relation: &'static str,
    /// The arrow leads from it to the other event.
    pub is_cause: bool,
    pub is_inferred: bool,
    /// The times at which the arrow starts and ends.
    pub arrow: [u64; 2],
}

/// What the cause is to the effect, and what the effect is to the cause.
fn words(relation: Relation) -> [&'static str; 2] {
    match relation {
        Relation::Message => ["Its partner is", "Its partner is"],
        Relation::LastArrival => ["The last to come was", "It kept waiting"],
        Relation::GpuWork => ["Waited for", "It kept waiting"],
        Relation::WakeUp => ["Woken by", "It woke"],
    }
}

impl<'a> Timeline<'a> {
    pub fn links(&self, at: Position) -> Result<Vec<LinkedEvent<'a>>, Error> {
        if at.lane >= self.lanes.len() || at.row == SAMPLE_ROW || at.row >= FIRST_CHART_ROW {
            return Ok(Vec::new());
        }
        let is_it = |row, block: &Block, _: &Event| {
            ((row, block.start, block.end) == (at.row, at.start, at.end)).then_some(())
        };
        let Some(found) = self.best(at.lane, Window { from: at.start, to: at.start }, is_it)? else {
            return Ok(Vec::new());
        };
        let mut links = self.launches(&found)?;
        for link in self.waits(at)? {
            links.extend(links.iter().all(|known| known.position != link.position).then_some(link));
        }
        Ok(links)
    }

    fn linked(
        &self,
        other: &Found,
        relation: &'static str,
        is_cause: bool,
        arrow: [u64; 2],
    ) -> LinkedEvent<'a> {
        LinkedEvent {
            position: other.position,
            name: self.describe(other).name,
            relation,
            is_cause,
            is_inferred: false,
            arrow,
        }
    }

    fn launches(&self, Found { position, event, .. }: &Found) -> Result<Vec<LinkedEvent<'a>>, Error> {
        let part = self.lanes[position.lane].part;
        match link_of(event) {
            Some(Link::Effect { key, track, caused_at, .. }) => {
                let lane = self.lane_of(part, LaneOwner::of(track, &self.recording.parts[part].catalog));
                let is_call =
                    |_, _: &Block, event: &Event| (link_of(event) == Some(Link::Cause { key })).then_some(());
                let call = lane
                    .map(|lane| self.best(lane, Window { from: caused_at, to: caused_at }, is_call))
                    .transpose()?;
                Ok(Vec::from_iter(
                    call.flatten()
                        .map(|call| self.linked(&call, "Launched by", true, [caused_at, position.start])),
                ))
            }
            Some(Link::Cause { key }) => self.effects(part, key, position.start),
            None => Ok(Vec::new()),
        }
    }

    fn effects(&self, index: usize, wanted: u64, called: u64) -> Result<Vec<LinkedEvent<'a>>, Error> {
        let (part, mut links) = (&self.recording.parts[index], Vec::new());
        let is_near = |block: &Block| block.end >= called && block.start <= called + LONGEST_QUEUE_NS;
        for (chunk, overview) in self.overviews[index].iter().enumerate() {
            let mut tracks =
                overview.rows.rows.iter().filter(|((owner, _), _)| matches!(owner, LaneOwner::Track(_)));
            if !links.is_empty() || !tracks.any(|(_, blocks)| blocks.iter().any(is_near)) {
                continue;
            }
            let mut placer = Placer::new(&part.catalog);
            part.read_chunk(chunk, |event| {
                if let Some(((owner, row), Block { start, end, name, .. })) = placer.place(event)
                    && matches!(link_of(event), Some(Link::Effect { key, .. }) if key == wanted)
                    && let Some(lane) = self.lane_of(index, owner).filter(|_| links.len() < MAX_LINKS)
                {
                    links.push(LinkedEvent {
                        position: Position { lane, row, start, end },
                        name: &part.catalog[taut_recording::StringId(name)],
                        relation: "It launched",
                        is_cause: false,
                        is_inferred: false,
                        arrow: [called, start],
                    });
                }
            })?;
        }
        Ok(links)
    }

    /// The longest waits in the event, and the longest for it.
    fn waits(&self, at: Position) -> Result<Vec<LinkedEvent<'a>>, Error> {
        let lane_owner = |(part, owner): (u32, Owner)| match owner {
            Owner::Thread(thread) => (part as usize, LaneOwner::Thread(thread)),
            Owner::Stream(track) => (part as usize, LaneOwner::Track(track)),
        };
        let own = (self.lanes[at.lane].part, self.lanes[at.lane].owner);
        let mut known = self.dependencies.lock().unwrap_or_else(PoisonError::into_inner);
        known.take_if(|known| !known.holds(at.end));
        let all = &known.get_or_insert_with(|| Dependencies::around(self.recording, at.end)).all;
        let is_in =
            |wait: &&Dependency| lane_owner(wait.waiter) == own && wait.end > at.start && wait.start < at.end;
        let is_for =
            |wait: &&Dependency| lane_owner(wait.source) == own && (at.start..=at.end).contains(&wait.time);
        let mut links = Vec::new();
        for (is_cause, mut waits) in [
            (true, Vec::from_iter(all.iter().filter(is_in))),
            (false, Vec::from_iter(all.iter().filter(is_for))),
        ] {
            waits.sort_by_key(|wait| std::cmp::Reverse((wait.end - wait.start, wait.time)));
            for wait in waits.into_iter().take(MAX_LINKS) {
                let ((part, owner), time) = match is_cause {
                    true => (lane_owner(wait.source), wait.time),
                    false if matches!(wait.waiter.1, Owner::Stream(_)) => {
                        (lane_owner(wait.waiter), wait.end + 1)
                    }
                    false => (lane_owner(wait.waiter), wait.start.midpoint(wait.end)),
                };
                let Some(lane) = self.lane_of(part, owner) else { continue };
                let relation = words(wait.relation)[usize::from(!is_cause)];
                links.extend(self.event_at(lane, time)?.map(|other| LinkedEvent {
                    is_inferred: wait.is_inferred,
                    ..self.linked(&other, relation, is_cause, [wait.time, wait.end])
                }));
            }
        }
        Ok(links)
    }
}
