//! The analysis of a job on simulated recordings, which can have more ranks and hosts than a test machine.

mod simulation;

use taut_analysis::{Filter, Summary, align_clocks};
use taut_recording::Recording;

fn summary(job: &simulation::Job) -> Summary {
    let folder = tempfile::tempdir().unwrap();
    job.write(folder.path());
    let mut recording = Recording::open(folder.path()).unwrap();
    align_clocks(&mut recording).unwrap();
    Summary::of(&recording, &Filter::default(), &|_| ()).unwrap()
}

fn waiting_ns(summary: &Summary) -> f64 {
    summary.job.iter().flat_map(|job| &job.ranks).map(|rank| rank.waiting_seconds * 1e9).sum()
}

#[test]
fn on_one_host_every_wait_is_exact() {
    let job = simulation::Job { ranks: 24, ranks_per_host: 24, steps: 48_000 / simulation::EVENTS_PER_STEP };
    let summary = summary(&job);
    assert_eq!(waiting_ns(&summary).round(), job.waiting_ns() as f64);
    let found = summary.job.unwrap();
    assert_eq!((found.linked_messages, found.unlinked_transfers), (2 * 24 * job.steps, 0));
    assert!(found.ranks.iter().all(|rank| rank.last_arrivals == job.steps / 24));
}

#[test]
fn h20_on_many_hosts_the_clocks_are_found_and_no_receive_ends_before_its_send() {
    let job = simulation::Job { ranks: 24, ranks_per_host: 4, steps: 2000 };
    let summary = summary(&job);
    assert_eq!(summary.warnings, [""; 0]);
    for (host, clock) in (0..).zip(&summary.clocks) {
        let bound = clock.error_seconds.unwrap();
        assert!(
            (clock.offset_seconds + 3e-3 * f64::from(host)).abs() <= bound + 1e-6 && bound < 10e-6,
            "{clock:?}"
        );
        assert!((clock.drift_ppm + 7.0 * f64::from(host)).abs() < 1.0, "{clock:?}");
    }
    assert!(summary.clocks.len() == 6 && (waiting_ns(&summary) / job.waiting_ns() as f64 - 1.0).abs() < 0.01);
}
