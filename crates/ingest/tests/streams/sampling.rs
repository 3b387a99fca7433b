//! Samples divide the running time, and never add to it.

use crate::stream::{MAIN, PERIOD_US, Stream, mapping, ns, sample_at, sampling};
use taut_ingest::input::{Observed, PerfRing};
use taut_recording::MetricId;

const HEAVY: u64 = 0x1000;
const LIGHT: u64 = 0x2000;

/// The program's first thread runs from time 0 on.
fn running() -> Stream {
    let mut stream = Stream::new(sampling());
    for (name, address) in [("heavy", HEAVY), ("light", LIGHT)] {
        stream.at(0, MAIN, Observed::Mapped(mapping(name, address).into()));
    }
    stream.runs(0, MAIN);
    stream
}

/// One sample at the end of each of these periods.
fn sample(stream: &mut Stream, periods: std::ops::Range<u64>, address: u64) {
    periods.for_each(|period| {
        _ = stream.at((period + 1) * PERIOD_US, MAIN, Observed::Sampled(sample_at(address)))
    });
}

#[test]
fn each_sample_weighs_one_period_and_the_last_also_the_rest() {
    let mut stream = running();
    sample(&mut stream, 0..30, HEAVY);
    sample(&mut stream, 30..40, LIGHT);
    assert_eq!(stream.finish(40_400).weights(MetricId::CPU), "[heavy] 30000, [light] 10400");
}

#[test]
fn periods_with_no_sample_are_the_kernels() {
    let mut stream = running();
    sample(&mut stream, 0..10, HEAVY);
    sample(&mut stream, 60..70, HEAVY);
    assert_eq!(stream.finish(70_000).weights(MetricId::CPU), "[heavy] 20000, [kernel] 50000");
}

#[test]
fn dropped_samples_are_made_up_by_their_neighbours_unless_the_gap_is_long() {
    // The last 20 ms before a sample are near enough to have its stack.
    for (periods, expected) in [(50, "[heavy] 70000"), (1000, "[heavy] 39000, [unsampled] 981000")] {
        let mut stream = running();
        sample(&mut stream, 0..10, HEAVY);
        let until = ns((10 + periods) * PERIOD_US);
        stream.at(10 * PERIOD_US, 0, Observed::Gap { cpu: 0, until, ring_kind: PerfRing::Samples });
        sample(&mut stream, 10 + periods..20 + periods, HEAVY);
        assert_eq!(stream.finish((20 + periods) * PERIOD_US).weights(MetricId::CPU), expected);
    }
}

#[test]
fn a_sample_in_code_whose_mapping_was_lost_waits_for_a_listing() {
    let mut stream = running();
    stream.at(1, 0, Observed::Lost { count: 1, ring_kind: PerfRing::Lifecycle });
    sample(&mut stream, 0..10, 0x3000);
    stream.round(10_000);
    assert_eq!(stream.ingest.tracker.take_proc_requests(ns(10_000)).maps, [MAIN]);
    stream.blocks(10_000, MAIN).at(11_000, MAIN, Observed::Maps(vec![mapping("plugin", 0x3000)]));
    assert_eq!(stream.finish(12_000).weights(MetricId::CPU), "[plugin] 10000");
}

#[test]
fn new_code_at_an_old_address_has_its_own_name_from_then_on() {
    let mut stream = running();
    sample(&mut stream, 0..20, HEAVY);
    stream.at(5500, MAIN, Observed::Mapped(mapping("reloaded", HEAVY).into()));
    assert_eq!(stream.finish(20_000).weights(MetricId::CPU), "[heavy] 5000, [reloaded] 15000");
}

/// 200 threads of half a period, none of which the clock samples. The first 20 run in a burst.
fn short_threads(burst_end_us: u64) -> String {
    let mut stream = running();
    stream.blocks(0, MAIN).at(0, 0, Observed::BurstStart { period_ns: 50_000, latest_end: ns(20_000) });
    for number in 0..200 {
        let (start, tid) = (1000 * number, 100 + number as u32);
        stream.starts_thread(start, tid).runs(start, tid).ends(start + 500, tid);
        for step in (0..10).filter(|_| number < 20) {
            stream.at(start + 25 + 50 * step, tid, Observed::SampledInBurst(sample_at(HEAVY)));
        }
    }
    stream.at(burst_end_us, 0, Observed::BurstEnd);
    stream.finish(200_000).weights(MetricId::CPU)
}

#[test]
fn threads_too_short_for_the_clock_take_the_stacks_of_those_in_a_burst() {
    assert_eq!(short_threads(20_000), "[heavy] 100000");
}

#[test]
fn threads_that_a_burst_lengthens_still_stand_for_the_others() {
    let mut stream = running();
    stream.blocks(0, MAIN).at(0, 0, Observed::BurstStart { period_ns: 50_000, latest_end: ns(20_000) });
    for number in 0..200 {
        let (start, tid, is_sampled) = (1000 * number, 100 + number as u32, number < 18);
        stream
            .starts_thread(start, tid)
            .runs(start, tid)
            .ends(start + if is_sampled { 550 } else { 500 }, tid);
        for step in (0..11).filter(|_| is_sampled) {
            stream.at(start + 25 + 50 * step, tid, Observed::SampledInBurst(sample_at(HEAVY)));
        }
    }
    stream.at(20_000, 0, Observed::BurstEnd);
    assert_eq!(stream.finish(200_000).weights(MetricId::CPU), "[heavy] 100900");
}

#[test]
fn a_burst_that_is_ended_late_counts_no_silence_past_its_latest_end() {
    assert_eq!(short_threads(150_000), "[heavy] 100000");
}
