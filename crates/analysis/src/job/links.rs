//! Which routes belong together across parts: the two ends of a channel, or the members of a series of collectives.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use taut_recording::{Catalog, Communicator, CommunicatorKind, ProcessId, Recording, Route, RouteId, Way};

/// A route of one part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub part: u32,
    pub route: u32,
}

/// What lies at the other end of a route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    /// The partner is not in the recording.
    None,
    Pair(Endpoint),
    Group(u32),
}

pub struct Links<'a> {
    pub recording: &'a Recording,
    /// By part and route.
    pub(super) peers: Vec<Vec<Peer>>,
    pub(super) groups: Vec<Vec<Endpoint>>,
    /// The size of each group, including members that are not in the recording.
    pub(super) group_sizes: Vec<u32>,
    /// By part and communicator: a hash that is the same for all members of the communicator.
    identities: Vec<Vec<u64>>,
    /// By identity, side and rank: the rank in the job.
    ranks: FxHashMap<(u64, u8, u32), u32>,
}

fn other_side(communicator: &Communicator) -> u8 {
    [0, 2, 1].get(usize::from(communicator.side)).copied().unwrap_or(0)
}

/// A script may launch one job after another, and their keys are then the same. So the first process to be
/// rank 3 is taken to be of the first job, and so on.
fn identities(recording: &Recording) -> Vec<Vec<u64>> {
    let catalogs = || recording.parts.iter().map(|part| &part.catalog).enumerate();
    let mut worlds = Vec::new();
    for (part, catalog) in catalogs() {
        let own = catalog.communicators.iter().filter(|communicator| communicator.kind.is_world());
        worlds.extend(own.map(|world| (catalog[world.process].start, part, world)));
    }
    worlds.sort_by_key(|&(start, ..)| start);
    let (mut seen, mut jobs) = (FxHashMap::<_, u32>::default(), FxHashMap::default());
    for (_, part, world) in worlds {
        let earlier = seen.entry((world.key, world.rank)).and_modify(|count| *count += 1).or_default();
        jobs.insert((part, world.process), (world.key, *earlier));
    }
    let identity = |part, communicator: &Communicator| {
        let job =
            jobs.get(&(part, communicator.process)).filter(|_| communicator.kind != CommunicatorKind::Nccl);
        FxBuildHasher.hash_one((communicator.key, job))
    };
    catalogs()
        .map(|(part, catalog)| catalog.communicators.iter().map(|each| identity(part, each)).collect())
        .collect()
}

impl<'a> Links<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        let peers = recording.parts.iter().map(|part| vec![Peer::None; part.catalog.routes.len()]).collect();
        let (groups, ranks, identities) = (Vec::new(), FxHashMap::default(), identities(recording));
        let mut all = Self { recording, peers, groups, group_sizes: Vec::new(), identities, ranks };
        let (mut halves, mut groups) = (FxHashMap::default(), FxHashMap::default());
        for (part, catalog) in (0..).zip(recording.parts.iter().map(|part| &part.catalog)) {
            for (communicator, &identity) in catalog.communicators.iter().zip(&all.identities[part as usize])
            {
                let place = (identity, communicator.side, communicator.rank);
                all.ranks.extend(catalog[communicator.process].rank.map(|rank| (place, rank)));
            }
            for (route, &Route { communicator, way }) in (0..).zip(&catalog.routes) {
                let (end, identity) =
                    (Endpoint { part, route }, all.identities[part as usize][communicator.0 as usize]);
                let communicator = &catalog[communicator];
                let (own, side) = ((communicator.side, communicator.rank), other_side(communicator));
                let (channel, is_send) = match way {
                    Way::Send { peer, tag } => ((identity, own, (side, peer), tag), true),
                    Way::Receive { peer, tag } => ((identity, (side, peer), own, tag), false),
                    Way::Unnumbered { .. } => continue,
                    Way::Collective => {
                        let group = *groups.entry(identity).or_insert(all.groups.len());
                        all.groups.resize(all.groups.len().max(group + 1), Vec::new());
                        all.groups[group].push(end);
                        all.set(end, Peer::Group(group as u32));
                        continue;
                    }
                };
                match halves.remove(&(channel, !is_send)) {
                    Some(other) => {
                        [(end, other), (other, end)].into_iter().for_each(|(a, b)| all.set(a, Peer::Pair(b)))
                    }
                    None => drop(halves.insert((channel, is_send), end)),
                }
            }
        }
        let size = |members: &Vec<Endpoint>| {
            let of_side = |side| {
                members
                    .iter()
                    .map(|&end| all.communicator(end))
                    .find(|each| each.side == side)
                    .map(|each| each.size)
            };
            of_side(0)
                .unwrap_or_else(|| of_side(1).zip(of_side(2)).map_or(u32::MAX, |(a, b)| a.saturating_add(b)))
        };
        all.group_sizes = all.groups.iter().map(size).collect();
        all
    }

    pub(crate) fn for_each_route<T>(&self, new: impl Fn() -> T) -> Vec<Vec<T>> {
        self.peers.iter().map(|routes| routes.iter().map(|_| new()).collect()).collect()
    }

    pub(crate) fn peer(&self, end: Endpoint) -> Peer {
        self.peers[end.part as usize][end.route as usize]
    }

    pub(crate) fn group_count(&self) -> u32 {
        self.groups.len() as u32
    }

    pub(crate) fn members(&self, group: u32) -> &[Endpoint] {
        &self.groups[group as usize]
    }

    fn set(&mut self, end: Endpoint, peer: Peer) {
        self.peers[end.part as usize][end.route as usize] = peer;
    }

    pub(crate) fn catalog(&self, part: u32) -> &'a Catalog {
        &self.recording.parts[part as usize].catalog
    }

    pub(crate) fn communicator(&self, end: Endpoint) -> &'a Communicator {
        let catalog = self.catalog(end.part);
        &catalog[catalog[RouteId(end.route)].communicator]
    }

    pub(crate) fn process(&self, end: Endpoint) -> ProcessId {
        self.communicator(end).process
    }

    /// Keeps only the links between endpoints of different classes. A group keeps its first member of each class.
    pub(super) fn retain_between_classes(&mut self, class: impl Fn(&Self, Endpoint) -> Option<usize>) {
        for part in 0..self.peers.len() {
            for route in 0..self.peers[part].len() {
                let end = Endpoint { part: part as u32, route: route as u32 };
                let crosses = |other| class(self, end).is_some_and(|own| Some(own) != class(self, other));
                if !matches!(self.peers[part][route], Peer::Pair(other) if crosses(other)) {
                    self.set(end, Peer::None);
                }
            }
        }
        self.group_sizes.fill(0);
        for group in 0..self.groups.len() {
            let (mut members, mut seen) =
                (std::mem::take(&mut self.groups[group]), rustc_hash::FxHashSet::default());
            members.retain(|&end| class(self, end).is_some_and(|class| seen.insert(class)));
            if members.len() > 1 {
                members.iter().for_each(|&end| self.set(end, Peer::Group(group as u32)));
                self.groups[group] = members;
            }
        }
    }

    /// The rank in the job of a route's peer, if that is known.
    pub fn peer_rank(&self, end: Endpoint) -> Option<u32> {
        let (route, communicator) = (self.catalog(end.part)[RouteId(end.route)], self.communicator(end));
        let (Way::Send { peer, .. } | Way::Receive { peer, .. } | Way::Unnumbered { peer }) = route.way
        else {
            return None;
        };
        let identity = self.identities[end.part as usize][route.communicator.0 as usize];
        let known = self.ranks.get(&(identity, other_side(communicator), peer)).copied();
        known.or(communicator.kind.is_world().then_some(peer))
    }

    /// The sending end of a channel whose two ends are both in the recording.
    pub fn sender(&self, end: Endpoint) -> Option<Endpoint> {
        let Peer::Pair(other) = self.peers[end.part as usize][end.route as usize] else { return None };
        Some(if matches!(self.catalog(end.part)[RouteId(end.route)].way, Way::Send { .. }) {
            end
        } else {
            other
        })
    }
}
