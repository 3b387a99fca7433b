//! Findings of made-up recordings, whose faults and gains are exact. `tests/taut` has those of real programs.

mod process;
mod pytorch;

use process::{MICROSECOND, MILLISECOND, Program};
use std::path::Path;
use taut_analysis::findings::{Diagnosis, Kind};
use taut_recording::{Category, CommunicatorKind, Definition, Recording, ThreadId, Way, Window};

const STEPS: u64 = 100;

fn diagnose(write: impl FnOnce(&Path)) -> Diagnosis {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path());
    Diagnosis::of(&Recording::open(folder.path()).unwrap(), Window::default(), &|_| ()).unwrap()
}

/// Two seconds of setting up, and then steps.
fn training(step: impl Fn(&mut Program, u64)) -> Diagnosis {
    diagnose(|folder| {
        let mut program = Program::new(folder, None);
        program.work(("set_up", 1), 2000 * MILLISECOND);
        (0..STEPS).for_each(|number| step(&mut program, number));
        program.synchronise(("main", 2));
        program.finish();
    })
}

/// An embedding, 12 layers and a head. The host works for `host_us` before each kernel of `kernel_us`.
fn forward(program: &mut Program, host_us: u64, kernel_us: u64) {
    for kernel in
        ["embed"].into_iter().chain(["norm", "attend", "norm", "project"].repeat(12)).chain(["head"])
    {
        program.work(("forward", 10), host_us * MICROSECOND);
        program.launch(kernel, ("forward", 10), kernel_us * MICROSECOND);
    }
}

/// The first finding is of that kind at that line, its gain is that of the twin, and the twin has only hot code.
#[track_caller]
fn assert_diagnoses(faulty: Diagnosis, mended: Diagnosis, kind: Kind, line: u32) {
    let [before, after] = [&faulty, &mended].map(|own| own.steps.as_ref().expect("there are steps"));
    assert_eq!((before.count, after.count), (STEPS, STEPS));
    let (first, truth) = (&faulty.findings[0], 100.0 * (1.0 - after.median_seconds / before.median_seconds));
    assert_eq!(
        (first.kind, first.file.as_deref(), first.line),
        (kind, Some("model.py"), Some(line)),
        "{}",
        first.title
    );
    assert!((first.gain.unwrap() - truth).abs() < 3.0, "{:?} for {truth}", first.gain);
    assert!(mended.findings.iter().all(|finding| [Kind::HotCode, Kind::StartUp].contains(&finding.kind)));
}

#[test]
fn a_gpu_that_waits_for_launches_is_launch_bound() {
    let [faulty, mended] = [100, 0].map(|host_us| training(|program, _| forward(program, host_us, 20)));
    assert_diagnoses(faulty, mended, Kind::LaunchBound, 10);
}

#[test]
fn a_gpu_that_waits_for_input_is_starved() {
    let [faulty, mended] = [30, 0].map(|ms| {
        training(|program, _| {
            program.work(("next_batch", 20), ms * MILLISECOND);
            forward(program, 10, 200);
        })
    });
    assert_diagnoses(faulty, mended, Kind::StarvedGpu, 20);
}

#[test]
fn input_that_could_overlap_the_gpu_is_put_down_to_the_wait_that_keeps_it_from_that() {
    let [faulty, mended] = [true, false].map(|reads_back| {
        training(|program, _| {
            program.work(("next_batch", 20), 6 * MILLISECOND);
            forward(program, 10, 200);
            reads_back.then(|| program.synchronise(("log", 25)));
        })
    });
    assert!(faulty.findings.iter().all(|finding| finding.kind != Kind::StarvedGpu));
    assert_diagnoses(faulty, mended, Kind::Synchronisation, 25);
}

#[test]
fn start_up_comes_last_and_slow_steps_are_named_with_their_cause() {
    let diagnosis = training(|program, number| {
        forward(program, 100, 20);
        program.work(("save", 40), if number % 30 == 29 { (10 + number) * MILLISECOND } else { 0 });
    });
    let (slow, last) = (diagnosis.steps.unwrap().slow.unwrap(), diagnosis.findings.last().unwrap());
    assert_eq!((slow.slowest, slow.difference.as_deref()), (vec![90, 60, 30], Some("`save` (model.py:40)")));
    assert_eq!((last.kind, last.function.as_deref()), (Kind::StartUp, Some("set_up")));
    assert!((diagnosis.start_up.unwrap().seconds - 2.0).abs() < 0.01);
}

const ALL_REDUCE: (&str, Category) = ("MPI_Allreduce", Category::Mpi);
const KILLED_AT: u64 = 5000 * MILLISECOND;

/// Each rank makes some collectives and is then handed to `end`.
fn job(
    size: u32,
    kind: CommunicatorKind,
    count: impl Fn(u32) -> u64,
    end: impl Fn(Program, u32, taut_recording::Route),
) -> Diagnosis {
    diagnose(|folder| {
        for rank in 0..size {
            let mut program = Program::new(folder, Some((rank, size)));
            let route = program.join(kind, (rank, size));
            let (id, call) = (
                program.interner().define(route),
                if kind == CommunicatorKind::Nccl { ("ncclAllReduce", Category::Nccl) } else { ALL_REDUCE },
            );
            (0..count(rank)).for_each(|number| program.collective(call, id, number, 8));
            end(program, rank, route);
        }
    })
}

fn hang_in(program: Program, call: (&str, Category), route: taut_recording::Route, line: u32) {
    program.interner().note(Definition::LongCall { thread: ThreadId(0), route: Some(route) });
    program.hang(Some(call), ("step", line), KILLED_AT);
}

#[test]
fn one_of_1024_ranks_that_does_not_come_is_named_and_the_rest_share_a_line() {
    let diagnosis = job(
        1024,
        CommunicatorKind::MpiWorld,
        |_| 3,
        |program, rank, route| match rank {
            700 => program.hang(None, ("write_log", 50), KILLED_AT),
            _ => hang_in(program, ALL_REDUCE, route, 30),
        },
    );
    let [hang] = &diagnosis.findings[..] else { panic!("not one finding") };
    assert_eq!((hang.kind, &hang.ranks[..], hang.line, hang.gain), (Kind::Hang, &[700][..], Some(50), None));
    assert_eq!(hang.waits.len(), 3, "{:?}", hang.waits);
    assert!(
        hang.waits[2].starts_with("Ranks 1-699, 701-1023: waiting in `MPI_Allreduce`"),
        "{:?}",
        hang.waits
    );
}

#[test]
fn the_rank_that_calls_another_collective_is_named() {
    let diagnosis = job(
        4,
        CommunicatorKind::MpiWorld,
        |_| 3,
        |program, rank, route| {
            hang_in(program, if rank == 1 { ("MPI_Barrier", Category::Mpi) } else { ALL_REDUCE }, route, 30)
        },
    );
    assert_eq!(
        diagnosis.findings[0].title,
        "Rank 1 called `MPI_Barrier` where ranks 0, 2-3 called `MPI_Allreduce`."
    );
}

#[test]
fn a_ring_of_receives_is_a_deadlock() {
    let diagnosis = job(
        64,
        CommunicatorKind::MpiWorld,
        |_| 1,
        |program, rank, route| {
            let way = Way::Receive { peer: (rank + 1) % 64, tag: 4 };
            hang_in(program, ("MPI_Recv", Category::Mpi), taut_recording::Route { way, ..route }, 35)
        },
    );
    let hang = &diagnosis.findings[0];
    assert_eq!((&*hang.title, hang.waits.len()), ("Deadlock: ranks 0-63 wait for each other.", 4));
    assert!(hang.waits[0].contains("tag 4 from rank 1 on MPI_COMM_WORLD"), "{:?}", hang.waits);
}

#[test]
fn a_rank_that_has_ended_is_named() {
    let diagnosis = job(
        3,
        CommunicatorKind::MpiWorld,
        |_| 3,
        |program, rank, route| match rank {
            2 => program.finish(),
            _ => hang_in(program, ALL_REDUCE, route, 30),
        },
    );
    assert_eq!(
        (&*diagnosis.findings[0].title, &diagnosis.findings[0].ranks[..]),
        ("Rank 2 ended, and the others wait.", &[2][..])
    );
}

#[test]
fn the_rank_that_made_fewer_calls_of_nccl_is_named() {
    let diagnosis = job(
        4,
        CommunicatorKind::Nccl,
        |rank| if rank == 3 { 36 } else { 37 },
        |program, rank, _| {
            program.hang(
                (rank != 3).then_some(("cuStreamSynchronize", Category::GpuApi)),
                ("step", 30 + rank / 3),
                KILLED_AT,
            )
        },
    );
    let hang = &diagnosis.findings[0];
    assert_eq!(
        (&*hang.title, hang.line),
        ("Rank 3 never called the `ncclAllReduce` that the others wait in.", Some(31))
    );
}
