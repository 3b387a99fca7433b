//! Thread states from context switches and from polled totals.

use crate::stream::{MAIN, Stream, ns, sampling};
use taut_ingest::input::{AttachedProcess, AttachedThread, Observed, PerfRing, RunEnd, SchedStat};
use taut_ingest::{SchedulerSource, Settings};
use taut_recording::{FIRST_UNFOLLOWED_TID, MetricId};

fn polled(running_us: u64, runnable_us: u64) -> Observed {
    let totals = SchedStat { running_ns: 1000 * running_us, runnable_ns: 1000 * runnable_us, switches: 0 };
    Observed::Polled { totals, is_blocked: true }
}

#[test]
fn switches_divide_a_threads_life_into_states() {
    let mut stream = Stream::new(sampling());
    stream.starts_thread(100, 11).runs(150, 11).blocks(400, 11).runs(900, 11);
    stream.at(950, 11, Observed::SwitchedOut { cpu: 1, was_preempted: true }).runs(1200, 11).ends(1300, 11);
    assert_eq!(
        stream.finish(2000).states(11),
        "runnable 100-150, running 150-400, blocked 400-900, running 900-950, runnable 950-1200, running 1200-1300"
    );
}

#[test]
fn observations_are_applied_by_time_whichever_round_brings_them() {
    let mut stream = Stream::new(sampling());
    // One CPU's ring is read after the watermark was taken, and so runs ahead of the other's.
    stream.runs(0, MAIN).runs(700, MAIN).round(500);
    stream.blocks(600, MAIN);
    assert_eq!(stream.finish(1000).states(MAIN), "running 0-600, blocked 600-700, running 700-1000");
}

#[test]
fn a_wait_that_no_poll_caught_is_blocked_time_with_an_unknown_stack() {
    let mut stream = Stream::new(Settings { wants_blocked_stacks: true, ..sampling() });
    stream.runs(0, MAIN).blocks(100, MAIN).round(200);
    assert_eq!(stream.ingest.tracker.take_proc_requests(ns(200)).newly_blocked, [MAIN]);
    stream.runs(50_100, MAIN);
    assert_eq!(stream.finish(50_200).weights(MetricId::BLOCKED), "[unknown] 50000");
}

#[test]
fn lost_switches_leave_a_gap_that_the_cpu_clock_fills() {
    let mut stream = Stream::new(sampling());
    stream.runs(0, MAIN).at(
        10_000,
        0,
        Observed::Gap { cpu: 0, until: ns(110_000), ring_kind: PerfRing::Lifecycle },
    );
    stream.at(110_000, 0, Observed::Lost { count: 7, ring_kind: PerfRing::Lifecycle }).blocks(110_000, MAIN);
    stream.at(120_000, MAIN, Observed::Charged { cpu_ns: 110_000_000 }).round(120_000);
    assert!(stream.ingest.tracker.take_proc_requests(ns(120_000)).may_have_missed_ends);
    let snapshot = stream.finish(120_000);
    assert_eq!(snapshot.states(MAIN), "running 0-10000, blocked 110000-120000");
    assert_eq!(snapshot.states(FIRST_UNFOLLOWED_TID), "~running 10000-110000");
    assert_eq!(snapshot.catalog().losses.values().sum::<u64>(), 7);
}

#[test]
fn the_cpu_time_of_an_exit_goes_to_the_last_thread() {
    let mut stream = Stream::new(sampling());
    stream.runs(0, MAIN).ends(500, MAIN).round(600);
    assert_eq!(stream.ingest.tracker.take_exits_to_read(), [MAIN]);
    stream.at(3000, MAIN, Observed::ChargedAtExit { cpu_ns: Some(2_500_000) });
    let snapshot =
        stream.finish_with(RunEnd { time: ns(5000), has_program_ended: true, charged_ns: 2_600_000 });
    assert_eq!(snapshot.states(MAIN), "running 0-500, ~running 500-2600");
}

#[test]
fn polled_totals_become_estimated_states_of_exact_lengths() {
    let mut stream = Stream::new(Settings { scheduler_source: SchedulerSource::Polling, ..sampling() });
    stream.at(10_000, MAIN, polled(3000, 1000)).at(20_000, MAIN, polled(5000, 1000));
    assert_eq!(
        stream.finish(20_000).states(MAIN),
        "~runnable 0-1000, ~running 1000-4000, ~blocked 4000-14000, ~running 14000-16000, ~blocked 16000-20000"
    );
}

#[test]
fn an_attached_thread_has_none_of_the_time_from_before() {
    let settings = Settings { scheduler_source: SchedulerSource::Polling, is_attached: true, ..sampling() };
    let mut stream = Stream::empty(settings);
    let process = AttachedProcess { parent: None, cpu_ns: None, arguments: b"server\0".into(), rank: None };
    let totals = SchedStat { running_ns: 9_000_000_000, ..SchedStat::default() };
    let thread = AttachedThread { name: "server".into(), is_running: true, cpu: 0, totals };
    stream.start([
        (MAIN, Observed::AttachedProcess(process.into())),
        (MAIN, Observed::AttachedThread(thread.into())),
    ]);
    stream.at(10_000, MAIN, polled(9_002_000, 0));
    assert_eq!(stream.finish(10_000).states(MAIN), "~running 0-2000, ~blocked 2000-10000");
}
