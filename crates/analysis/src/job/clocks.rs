//! Aligning hosts by the job's own messages: nothing is received before it is sent, and nobody leaves a barrier
//! before all have entered. Taut sends nothing itself.

use super::clock_fit::{self, Delays};
use super::links::{Endpoint, Links, Peer};
use super::matching::{self, Collectives, Observer, Partner};
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::{CommunicatorKind, Error, Needs, Phase, Recording, Transfer, Way};

#[derive(Debug, Serialize)]
pub struct ClockRow {
    pub host: String,
    /// What was added to this host's wall clock at the start, so that it agrees with the first host's.
    pub offset_seconds: f64,
    pub drift_ppm: f64,
    /// `None` if the host's messages do not go both ways. Its times then rest on its wall clock.
    pub error_seconds: Option<f64>,
}

/// The number of each part's clock, and how many clocks there are. Parts from the same boot share a clock.
fn hosts(recording: &Recording) -> (Vec<usize>, usize) {
    let mut known = FxHashMap::default();
    let number = |part: &taut_recording::Part| {
        let next = known.len();
        *known.entry(part.catalog.run.boot_id.clone()).or_insert(next)
    };
    let hosts = recording.parts.iter().map(number).collect();
    (hosts, known.len())
}

struct DelayObserver<'a> {
    part: u32,
    links: &'a Links<'a>,
    hosts: &'a [usize],
    /// By the sending host.
    delays: FxHashMap<usize, Delays>,
}

impl DelayObserver<'_> {
    #[inline(always)]
    fn add_delay(&mut self, from: Endpoint, sent: u64, received: u64) {
        self.delays.entry(self.hosts[from.part as usize]).or_default().add(sent, received);
    }
}

impl Observer for DelayObserver<'_> {
    const COMPARES_CLOCKS: bool = true;

    fn on_read(&mut self, _: &Transfer) {}

    #[inline(always)]
    fn on_matched(&mut self, call: &[Transfer], partners: &[Partner], collectives: &[Collectives]) {
        for (transfer, partner) in
            call.iter().zip(partners).filter(|(transfer, _)| transfer.phase != Phase::Peek)
        {
            match *partner {
                Partner::Peer(sender)
                    if transfer.phase == Phase::Whole
                        && matches!(
                            self.links.catalog(self.part)[transfer.route].way,
                            Way::Receive { .. }
                        ) =>
                {
                    self.add_delay(sender.by, sender.time, transfer.call.end)
                }
                // Each member is compared only with the first member, so that the number of pairs does not grow with
                // the square of the number of hosts.
                Partner::Members { group, first_start, .. } if transfer.needs == Needs::All => {
                    let members = &self.links.groups[group as usize];
                    let compared = if members[0].part == self.part { 1..members.len() } else { 0..1 };
                    for member in compared {
                        let start = collectives[group as usize].starts[first_start + member];
                        if start != u64::MAX {
                            self.add_delay(members[member], start, transfer.call.end);
                        }
                    }
                }
                _ => {}
            }
        }
    }
}

/// Corrects the times of every host but the first. A recording of one host is left as it is.
pub fn align_clocks(recording: &mut Recording) -> Result<(), Error> {
    let (hosts, host_count) = hosts(recording);
    if host_count < 2 {
        return Ok(());
    }
    let mut links = Links::of(recording);
    links.retain_between_classes(|links, end| {
        (links.communicator(end).kind != CommunicatorKind::Nccl).then(|| hosts[end.part as usize])
    });
    let observers = matching::match_transfers(&links, |part| {
        let has_links = links.peers[part].iter().any(|link| *link != Peer::None);
        has_links.then(|| DelayObserver {
            part: part as u32,
            links: &links,
            hosts: &hosts,
            delays: FxHashMap::default(),
        })
    })?;
    let mut delays = FxHashMap::<_, Delays>::default();
    for observer in observers {
        let to = hosts[observer.part as usize];
        observer
            .delays
            .into_iter()
            .for_each(|(from, more)| delays.entry((from, to)).or_default().merge(more));
    }
    let mut corrections = clock_fit::corrections(host_count, delays, recording.end());
    // No time may come to lie before the recording's start.
    let starts = recording.parts.iter().zip(&hosts).map(|(part, &host)| {
        let (start, correction) = (part.catalog.start() as f64, corrections[host]);
        start * (1.0 + correction.drift()) + correction.offset_ns as f64
    });
    let shift = (-starts.fold(0.0, f64::min)).ceil() as i64;
    corrections
        .iter_mut()
        .for_each(|correction| correction.offset_ns = correction.offset_ns.saturating_add(shift));
    recording.parts.iter_mut().zip(hosts).for_each(|(part, host)| part.catalog.correct(corrections[host]));
    Ok(())
}

pub fn clock_rows(recording: &Recording) -> Vec<ClockRow> {
    let (mut rows, mut first_offset) = (Vec::new(), None);
    for (part, host) in recording.parts.iter().zip(hosts(recording).0) {
        if let Some(correction) = part.catalog.correction().filter(|_| host == rows.len()) {
            rows.push(ClockRow {
                host: part.catalog.run.host.clone(),
                offset_seconds: (correction.offset_ns as f64
                    - *first_offset.get_or_insert(correction.offset_ns) as f64)
                    / 1e9,
                drift_ppm: correction.drift() * 1e6,
                error_seconds: correction.error_ns.map(crate::seconds),
            });
        }
    }
    rows
}
