//! Linking GPU work to its calls, numbering messages, and finding the waits at barriers.

use crate::stream::{MAIN, Ring, Stream, ns, sampling, ticks};
use taut_wire::record::{
    CallKind, CallName, GpuKernel, GpuWork, NewCommunicator, ParallelRegion, Tag, Transfer, Word, family,
};
use taut_wire::wrapped::{ANY, CommunicatorKind, ParallelStep, Source, TransferMode, TransferStep};

const WORLD: u64 = 1;

fn launch(ring: &mut Ring, us: u64, correlation: u64) -> &mut Ring {
    ring.word(Word::with_value(Tag::Correlate, CallKind::Launch as u8, correlation));
    ring.begin_in(family::GPU_CALL, us, "launch").end_in(family::GPU_CALL, us + 5)
}

fn kernel(ring: &mut Ring, start_us: u64, correlation: u32) -> &mut Ring {
    let work = GpuWork { start: ns(start_us), end: ns(start_us + 50), correlation, ..GpuWork::default() };
    ring.message(GpuKernel { work, ..GpuKernel::default() }, "_Z4gemmv")
}

#[test]
fn a_kernel_is_linked_to_its_launch_and_region_even_if_it_is_read_first() {
    let mut stream = Stream::new(sampling());
    stream.starts_thread(0, 11).trace(kernel(&mut Ring::of(11), 40, 1)).round(100);
    stream.trace(launch(Ring::of(MAIN).begin(10, "forward"), 20, 1).end(30)).round(110);
    assert_eq!(
        stream.finish(200).spans(),
        ["10: forward 10-30", "10:   launch 20-25", "gpu: gemm() 40-90 from 10 at 20 in forward"]
    );
}

#[test]
fn a_launch_whose_work_never_came_is_a_loss() {
    let mut stream = Stream::new(sampling());
    stream.trace(kernel(launch(launch(&mut Ring::of(MAIN), 10, 1), 20, 2), 30, 1));
    let snapshot = stream.finish(100);
    let losses = Vec::from_iter(&snapshot.catalog().losses);
    assert!(matches!(losses[..], [(cause, 1)] if cause.contains("never reported")), "{losses:?}");
}

fn mpi_ring(tid: u32) -> Ring {
    let mut ring = Ring::of(tid);
    ring.message(CallName { id: 0, source: Source::Mpi }, "MPI_Call");
    if tid == MAIN {
        let (scope, ticks) = (CommunicatorKind::MpiWorld, ticks(0));
        ring.message(
            NewCommunicator { scope, handle: WORLD, size: 2, ticks, ..NewCommunicator::default() },
            "",
        );
    }
    ring
}

/// A call that ends at `us`.
fn call(ring: &mut Ring, us: u64, transfer: Transfer) {
    ring.word(Word::wide_at(Tag::Call, 0, ticks(us - 5))).message(transfer, "").end_in(family::WRAPPED, us);
}

fn transfer(step: TransferStep, peer: i32, tag: i32) -> Transfer {
    Transfer { step, communicator: WORLD, peer, tag, bytes: 8, ..Transfer::default() }
}

#[test]
fn the_sends_of_all_threads_are_numbered_in_the_order_of_their_times() {
    let (mut stream, mut first, mut second) = (Stream::new(sampling()), mpi_ring(MAIN), mpi_ring(11));
    call(&mut first, 20, transfer(TransferStep::Send, 1, 3));
    call(&mut first, 60, transfer(TransferStep::Send, 1, 3));
    call(&mut second, 40, transfer(TransferStep::Send, 1, 3));
    call(&mut second, 80, transfer(TransferStep::Send, 1, 4));
    stream.starts_thread(0, 11).trace(&mut first).trace(&mut second);
    assert_eq!(
        stream.finish(100).messages(),
        [
            "send to 1 tag 3 #0 at 20",
            "send to 1 tag 3 #1 at 40",
            "send to 1 tag 3 #2 at 60",
            "send to 1 tag 4 #0 at 80"
        ]
    );
}

#[test]
fn a_wildcard_takes_the_first_message_even_if_a_later_receive_ends_sooner() {
    let (mut stream, mut ring) = (Stream::new(sampling()), mpi_ring(MAIN));
    call(
        &mut ring,
        20,
        Transfer { mode: TransferMode::Started, request: 9, ..transfer(TransferStep::Receive, ANY, ANY) },
    );
    call(&mut ring, 40, transfer(TransferStep::Receive, 1, 3));
    stream.trace(&mut ring).round(45).round(50);
    call(&mut ring, 60, Transfer { communicator: 0, request: 9, ..transfer(TransferStep::Complete, 1, 3) });
    stream.trace(&mut ring);
    assert_eq!(
        stream.finish(100).messages(),
        ["receive from 1 tag 3 #1 at 40", "receive from 1 tag 3 #0 at 60"]
    );
}

#[test]
fn after_a_loss_no_message_gets_a_number_that_may_be_wrong() {
    let (mut stream, mut ring) = (Stream::new(sampling()), mpi_ring(MAIN));
    call(&mut ring, 20, transfer(TransferStep::Receive, 1, 3));
    ring.lost = 1;
    stream.trace(&mut ring);
    let snapshot = stream.finish(100);
    assert_eq!(snapshot.messages(), [""; 0]);
    snapshot.assert_warns("not linked to their partners, since it lost events");
}

#[test]
fn each_thread_of_a_team_waits_from_its_arrival_until_the_region_ends() {
    let mut stream = Stream::new(sampling());
    let step = |step, us| ParallelRegion { step, team: 1, place: 0, ticks: ticks(us) };
    stream.trace(
        Ring::of(MAIN).message(step(ParallelStep::Arrive, 70), "").message(step(ParallelStep::End, 75), ""),
    );
    stream.starts_thread(0, 11).trace(Ring::of(11).message(step(ParallelStep::Arrive, 20), ""));
    let name = taut_recording::OMP_END;
    assert_eq!(stream.finish(100).spans(), [format!("11: {name} 20-75"), format!("10: {name} 70-75")]);
}
