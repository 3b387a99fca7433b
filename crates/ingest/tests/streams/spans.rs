//! Nesting spans, and summing them by call path.

use crate::stream::{MAIN, Ring, Stream, sampling, ticks};
use taut_ingest::input::Observed;
use taut_wire::record::{RangeStart, RangeStop, SyncCall, Word, family};

#[test]
fn spans_nest_and_are_summed_by_path_whether_or_not_they_are_cached() {
    let (mut stream, mut ring) = (Stream::new(sampling()), Ring::of(MAIN));
    for start in [0, 100, 200] {
        ring.begin(start, "step").begin(start + 10, "load").end(start + 30);
        // A round can end anywhere.
        stream.trace(&mut ring).round(start + 35);
        ring.begin(start + 40, "solve")
            .begin(start + 50, "load")
            .end(start + 55)
            .end(start + 80)
            .end(start + 90);
    }
    stream.trace(&mut ring);
    let snapshot = stream.finish(300);
    assert_eq!(
        snapshot.spans()[8..],
        ["10: step 200-290", "10:   load 210-230", "10:   solve 240-280", "10:     load 250-255"]
    );
    assert_eq!(
        snapshot.calls(),
        ["step x3 270 90", "step/load x3 60 60", "step/solve x3 120 105", "step/solve/load x3 15 15"]
    );
}

#[test]
fn open_spans_end_unfinished_with_their_thread_at_an_exec_or_with_the_recording() {
    let mut stream = Stream::new(sampling());
    stream.starts_thread(0, 11).trace(Ring::of(11).begin(10, "thread")).ends(100, 11);
    stream.forks(0, MAIN, 20).trace(Ring::in_process(20, 20, 0).begin(20, "image")).round(150);
    stream.in_process(200, 20, 20, Observed::Exec { name: "next".into() });
    stream.trace(Ring::of(MAIN).begin(30, "run"));
    assert_eq!(
        stream.finish(300).spans(),
        ["11: thread 10-100 unfinished", "20: image 20-200 unfinished", "10: run 30-300 unfinished"]
    );
}

#[test]
fn a_ring_that_passes_to_another_thread_keeps_its_names_and_not_its_spans() {
    let (mut stream, mut ring) = (Stream::new(sampling()), Ring::of(11));
    stream.starts_thread(0, 11).ends(50, 11).starts_thread(60, 12);
    stream.trace(ring.begin(10, "task").pass_to(12, 60).begin(70, "task").end(80));
    assert_eq!(stream.finish(100).spans(), ["11: task 10-50 unfinished", "12: task 70-80"]);
}

#[test]
fn spans_of_two_libraries_may_overlap() {
    let (mut stream, mut ring) = (Stream::new(sampling()), Ring::of(MAIN));
    ring.begin_in(family::NVTX, 10, "first").begin(20, "second").end_in(family::NVTX, 30).end(40);
    stream.trace(ring.begin(50, "third").end(60));
    assert_eq!(stream.finish(100).spans(), ["ranges: first 10-30", "10:   second 20-40", "10: third 50-60"]);
}

#[test]
fn a_range_is_joined_even_if_its_stop_is_read_first() {
    let mut stream = Stream::new(sampling());
    stream.starts_thread(0, 11).trace(Ring::of(11).message(RangeStop { id: 7, ticks: ticks(80) }, ""));
    stream.trace(Ring::of(MAIN).message(RangeStart { id: 7, ticks: ticks(20) }, "request"));
    assert_eq!(stream.finish(100).spans(), ["ranges: request 20-80"]);
}

#[test]
fn garbage_ends_a_batch_and_is_reported() {
    let mut stream = Stream::new(sampling());
    stream.trace(Ring::of(MAIN).begin(10, "kept").end(20).word(Word(0)).begin(30, "lost").end(40));
    let snapshot = stream.finish(100);
    assert_eq!(snapshot.spans(), ["10: kept 10-20"]);
    snapshot.assert_warns("process 10 overwrote Taut's shared memory");
}

#[test]
fn a_flood_gives_the_same_spans_and_totals_on_several_threads_as_on_one() {
    let decoded = |steps_in_round: u64| {
        let (mut stream, mut rings) = (Stream::new(sampling()), [MAIN, 11, 12].map(Ring::of));
        stream.starts_thread(0, 11).starts_thread(0, 12);
        for (step, start) in (0..24_000).map(|step| (step, 10 + 10 * step)) {
            for ring in &mut rings {
                // A round ends inside a span, and some spans are new in the middle of one.
                ring.end(start - 1)
                    .begin(start, "step")
                    .begin(start + 1, if step == 19_000 { "rare" } else { "inner" });
                ring.end(start + 2 + step % 5);
                if step % 1000 == 0 {
                    ring.message(
                        SyncCall { start: ticks(start + 7), end: ticks(start + 8), ..SyncCall::default() },
                        "",
                    );
                }
            }
            if (step + 1) % steps_in_round == 0 {
                rings.iter_mut().for_each(|ring| _ = stream.trace(ring));
                stream.round(start + 9);
            }
        }
        let (jobs, snapshot) = (stream.jobs, stream.finish(250_000));
        (jobs, snapshot.spans(), snapshot.calls())
    };
    let [(jobs, spans, calls), (no_jobs, expected_spans, expected_calls)] = [8000, 100].map(decoded);
    assert_eq!(([jobs, no_jobs], calls), ([6, 0], expected_calls));
    let of_thread =
        |spans: &[String], tid| Vec::from_iter(spans.iter().filter(|span| span.starts_with(tid)).cloned());
    assert!(
        ["10", "11", "12"].into_iter().all(|tid| of_thread(&spans, tid) == of_thread(&expected_spans, tid))
    );
}
