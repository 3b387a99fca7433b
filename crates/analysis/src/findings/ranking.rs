//! Which proposals become findings, and in what order.

use super::finding::{Finding, Kind, Proposal};

/// In percent. A program has a fault only if mending it gains this much.
const LEAST_GAIN: f64 = 10.0;
const LEAST_HOT_CODE_GAIN: f64 = 2.5;
pub const LEAST_KNOWN_FIX_GAIN: f64 = 5.0;
pub const LEAST_START_UP_GAIN: f64 = 25.0;

fn gain(finding: &Finding) -> f64 {
    finding.gain.unwrap_or(0.0)
}

fn is_worth_saying(Proposal { finding, is_known_fix, .. }: &Proposal) -> bool {
    gain(finding)
        >= match finding.kind {
            _ if *is_known_fix => LEAST_KNOWN_FIX_GAIN,
            Kind::HotCode => LEAST_HOT_CODE_GAIN,
            Kind::StartUp => LEAST_START_UP_GAIN,
            _ => LEAST_GAIN,
        }
}

/// Nobody knows that hot code can be made twice as fast, and start-up is paid only once, so those gains count for less.
fn score(Proposal { finding, is_known_fix, .. }: &Proposal) -> f64 {
    gain(finding)
        * match finding.kind {
            _ if *is_known_fix => 1.0,
            Kind::HotCode => 0.4,
            Kind::StartUp => 0.33,
            _ => 1.0,
        }
}

fn repeats(own: &Proposal, other: &Proposal) -> bool {
    let (kind, finding) = (other.finding.kind, &own.finding);
    let is_explained = own.explains.iter().any(|routine| other.explains.contains(routine))
        || finding.file.is_some() && finding.subject == other.finding.subject;
    finding.kind == Kind::HotCode && kind != Kind::HotCode && is_explained
        || own.yields_to.iter().any(|&wanted| has_share(other, own, wanted))
}

fn has_share(other: &Proposal, own: &Proposal, (kind, share): (Kind, f64)) -> bool {
    other.finding.kind == kind && gain(&other.finding) >= share * gain(&own.finding)
}

/// Each proposal's finding has its gain.
pub fn best_first(mut proposals: Vec<Proposal>) -> Vec<Finding> {
    proposals.retain(is_worth_saying);
    let mut new =
        Vec::from_iter(proposals.iter().filter(|own| !proposals.iter().any(|other| repeats(own, other))));
    new.sort_by(|a, b| score(b).total_cmp(&score(a)));
    for place in 0..new.len() {
        let own = new[place];
        let easier = |other: &&Proposal| own.follows.is_some_and(|wanted| has_share(other, own, wanted));
        if let Some(later) = new[place..].iter().position(easier) {
            new[place..=place + later].rotate_right(1);
        }
    }
    new.into_iter().map(|proposal| proposal.finding.clone()).collect()
}
