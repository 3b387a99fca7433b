//! Predictions from one recording of a made-up program, against a direct simulation of the changed program.

mod machine;

use machine::Step::{Lock, PollUntil, Receive, Send, Sleep, SleepUntil, Unlock, Work};
use machine::{Program, Step, TICK_NS};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use taut_analysis::replay::{GuessKind, Question, Replay, WhatIf};
use taut_recording::{Recording, Window};

const NAMES: [&str; 3] = ["a", "b", "c"];
/// The pipe through which each thread tells the first that it is done.
const DONE: usize = 15;

/// Adds the steps by which the first thread waits for the others.
fn program(mut threads: Vec<Vec<Step>>, cores: usize) -> Program {
    for id in 1..threads.len() {
        threads[id].push(Send(DONE));
        threads[0].push(Receive(DONE));
    }
    threads[0].push(Work("end", 60));
    Program { threads, cores }
}

/// Each action is added to its threads in one common order, so no program can deadlock.
fn any_program() -> impl Strategy<Value = Program> {
    let action = (0..4, 0..4usize, 0..4usize, 0..NAMES.len(), 20..200u64);
    (2..=4usize, 1..=3usize, prop::collection::vec(action, 20..50)).prop_map(|(count, cores, actions)| {
        let mut threads = vec![Vec::new(); count];
        for (kind, one, other, name, ticks) in actions {
            let (one, other, work) = (one % count, other % count, Work(NAMES[name], ticks));
            match kind {
                0 => threads[one].extend([Lock(other % 2), Work(NAMES[name], ticks / 2), Unlock(other % 2)]),
                1 if one != other => {
                    threads[one].extend([work, Send(4 * one + other)]);
                    threads[other].push(Receive(4 * one + other));
                }
                _ => threads[one].push(work),
            }
        }
        threads[0].extend(NAMES.map(|name| Work(name, 20)));
        program(threads, cores)
    })
}

fn ask(program: &Program, question: &Question, segment_events: u64) -> (WhatIf, f64) {
    let folder = tempfile::TempDir::new().unwrap();
    program.run().write(program.cores, folder.path());
    let recording = Recording::open(folder.path()).unwrap();
    let mut replay = Replay::in_segments(&recording, Window::default(), segment_events, &|_| ()).unwrap();
    let path_seconds = replay.critical_path(0).unwrap().parts.iter().map(|part| part.seconds).sum();
    (replay.what_if(question).unwrap(), path_seconds)
}

fn faster(name: &str, percent: u64) -> Question {
    Question { speedups: vec![(name.into(), percent as f64)], ..Question::default() }
}

fn gain(before: &Program, after: &Program) -> f64 {
    100.0 * (1.0 - after.run().ticks as f64 / before.run().ticks as f64)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_speed_up_gains_what_the_faster_program_gains(program in any_program(), name in 0..NAMES.len(), percent in 10..=90u64) {
        let (answer, path_seconds) = ask(&program, &faster(NAMES[name], percent), u64::MAX);
        let truth = gain(&program, &program.with_faster(NAMES[name], percent));
        prop_assert!((answer.gain - truth).abs() < 3.0, "{} for {truth}", answer.gain);
        prop_assert!((answer.replayed_seconds / answer.baseline_seconds - 1.0).abs() < 0.03, "{}", answer.replayed_seconds);
        prop_assert!((path_seconds - answer.baseline_seconds).abs() < 1e-9);
        prop_assert_eq!((answer.low, answer.high, answer.dropped_dependencies), (answer.gain, answer.gain, 0));
    }

    #[test]
    fn other_cores_take_as_long_as_they_really_do(program in any_program(), cores in 1..=4usize) {
        let (answer, _) = ask(&program, &Question { cores: Some(cores as u32), ..Question::default() }, u64::MAX);
        let truth = (Program { cores, ..program }.run().ticks * TICK_NS) as f64 / 1e9;
        prop_assert!((answer.predicted_seconds / truth - 1.0).abs() < 0.05, "{} for {truth}", answer.predicted_seconds);
    }
}

#[test]
fn threads_drift_apart_across_segments() {
    let long = vec![Work("long", 100); 100];
    let program = program(vec![vec![Sleep(9000)], long, vec![Work("short", 100); 60]], 2);
    for (name, percent) in [("long", 5), ("long", 50), ("short", 50)] {
        let (answer, path_seconds) = ask(&program, &faster(name, percent), 20);
        let truth = gain(&program, &program.with_faster(name, percent));
        assert!((answer.gain - truth).abs() < 1.0, "{name}: {} for {truth}", answer.gain);
        assert!((path_seconds - answer.baseline_seconds).abs() < 1e-9);
    }
}

#[test]
fn a_loop_gains_only_if_its_sleeps_have_a_fixed_length() {
    let rounds = |sleep: fn(u64) -> Step| {
        program(
            vec![(1..=50).flat_map(|round| [Work("frame", 40 + round * 7 % 20), sleep(round)]).collect()],
            1,
        )
    };
    for program in [rounds(|round| SleepUntil(100 * round)), rounds(|_| Sleep(50))] {
        let (answer, _) = ask(&program, &faster("frame", 50), u64::MAX);
        let truth = gain(&program, &program.with_faster("frame", 50));
        assert!(
            (answer.gain - truth).abs() < 1.0 && answer.high - answer.low < 1.0,
            "{} for {truth}",
            answer.gain
        );
    }
}

#[test]
fn a_sleep_that_may_be_for_a_deadline_gives_a_range() {
    let program = program(vec![vec![Work("frame", 1000), Sleep(937)]], 1);
    let (answer, _) = ask(&program, &faster("frame", 50), u64::MAX);
    let truth = gain(&program, &program.with_faster("frame", 50));
    assert!(answer.low < 0.1 && (answer.high - truth).abs() < 0.5, "{} to {}", answer.low, answer.high);
    assert_eq!((answer.gain, answer.guesses), (answer.high, vec![GuessKind::Deadline]));
}

#[test]
fn a_timer_that_paces_the_work_is_not_taken_for_a_heartbeat() {
    let (tick, stop, request, reply) = (0, 1, 2, 3);
    let timer = [[Sleep(100), Send(tick)].repeat(20), vec![Receive(stop)]].concat();
    let server = [Receive(request), Work("frame", 40), Send(reply)].repeat(20);
    let through_server = [Receive(tick), Send(request), Receive(reply)].repeat(20);
    let beside_other_work = [Receive(tick), Work("draw", 1)].repeat(20);
    for (mut first, other) in [(through_server, server), (beside_other_work, vec![Work("frame", 1900)])] {
        first.push(Send(stop));
        let program = program(vec![first, timer.clone(), other], 2);
        let (answer, _) = ask(&program, &faster("frame", 50), u64::MAX);
        let truth = gain(&program, &program.with_faster("frame", 50));
        assert!(truth < 2.0 && (answer.high - truth).abs() < 1.0, "{} for {truth}", answer.high);
    }
}

#[test]
fn ticks_that_the_recorded_run_waited_for_keep_their_lengths() {
    let (inbox, stop, reply) = (0, 1, 2);
    let timer = [vec![Receive(stop)], [Sleep(100), Send(inbox)].repeat(20), vec![Receive(stop)]].concat();
    let server =
        [[Receive(inbox), Send(reply)].repeat(5), vec![Receive(inbox); 20], vec![Send(reply)]].concat();
    let requests = [Work("request", 200), Send(inbox), Receive(reply)].repeat(5);
    let first = [requests, vec![Send(stop), Receive(reply), Send(stop)]].concat();
    let program = program(vec![first, timer, server], 2);
    let (answer, path_seconds) = ask(&program, &faster("request", 50), u64::MAX);
    let truth = gain(&program, &program.with_faster("request", 50));
    assert!((answer.gain - truth).abs() < 1.0, "{} for {truth}", answer.gain);
    assert!((answer.replayed_seconds / path_seconds - 1.0).abs() < 0.02, "{}", answer.replayed_seconds);
}

#[test]
fn a_heartbeat_that_ends_unjoined_just_before_its_process_holds_nothing_up() {
    let (tick, request, reply) = (0, 1, 2);
    let timer = [[Sleep(90), Send(tick)].repeat(10), vec![Sleep(90)]].concat();
    let server = [Receive(tick), Receive(tick), Receive(request), Send(reply)].repeat(5);
    let first =
        [[Work("request", 200), Send(request), Receive(reply)].repeat(5), vec![Work("end", 60)]].concat();
    let (answer, _) =
        ask(&Program { threads: vec![first, timer, server], cores: 3 }, &faster("request", 50), u64::MAX);
    assert!((answer.gain - 45.0).abs() < 3.0 && answer.low < 10.0, "{} from {}", answer.gain, answer.low);
    assert!(answer.guesses.contains(&GuessKind::Timer));
}

#[test]
fn faster_jobs_gain_nothing_under_a_scheduler_that_its_last_job_stops() {
    let (job, done, stop) = (0, 1, 2);
    let rounds = (1..=20).flat_map(|round| [PollUntil(100 * round), Send(job)]);
    let scheduler = rounds.chain([Receive(stop)]).collect();
    let worker = [[Receive(job), Work("job", 60)].repeat(20), vec![Send(done)]].concat();
    let program = program(vec![vec![Receive(done), Send(stop)], scheduler, worker], 2);
    let (answer, _) = ask(&program, &faster("job", 50), u64::MAX);
    let truth = gain(&program, &program.with_faster("job", 50));
    assert!((answer.high - truth).abs() < 1.0, "{} for {truth}", answer.high);
}

#[test]
fn a_second_timer_does_not_hide_a_loops_deadlines() {
    let round = |round: u64| {
        let heartbeat = (round % 3 != 1).then_some(PollUntil(400 * round - 20 - round * 37 % 80));
        [Work("frame", 200 + round * 7 % 50)].into_iter().chain(heartbeat).chain([PollUntil(400 * round)])
    };
    let program = program(vec![(1..=30).flat_map(round).collect()], 1);
    let (answer, _) = ask(&program, &faster("frame", 50), u64::MAX);
    assert!(answer.gain < 2.0, "{}", answer.gain);
}

#[test]
fn the_gain_under_a_back_off_may_be_nothing() {
    let polls = vec![Sleep(100), Sleep(300), Sleep(900), Sleep(2700), Receive(0)];
    let program = program(vec![polls, vec![Work("job", 3300), Send(0)]], 2);
    let (answer, _) = ask(&program, &faster("job", 50), u64::MAX);
    assert!(answer.low < 1.0 && answer.high > 30.0, "{} to {}", answer.low, answer.high);
}
