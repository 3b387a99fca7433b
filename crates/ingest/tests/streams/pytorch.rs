//! Joining PyTorch's backward pass to its forward pass, across rings.

use crate::stream::{MAIN, Ring, Stream, sampling, ticks};
use taut_recording::BACKWARD_NODE;
use taut_wire::pytorch::Sequence;
use taut_wire::record::{Tag, TorchName, Word, family};

/// Each name is defined anew in the one slot.
fn begin<'a>(
    ring: &'a mut Ring,
    us: u64,
    model: u64,
    name: &str,
    sequence: Option<Sequence>,
) -> &'a mut Ring {
    ring.message(TorchName { slot: 0, model }, name);
    sequence.inspect(|sequence| _ = ring.word(sequence.word()));
    ring.word(Word::wide_at(Tag::Torch, 0, ticks(us)))
}

fn forward(ring: &mut Ring, us: u64, layer: &str, number: u32) {
    begin(ring, us, 1, &format!("{layer}\0Linear\0Net\0"), None);
    begin(ring, us + 1, 0, "f", Some(Sequence { is_backward: false, thread: 1, number }));
    ring.end_in(family::OPERATOR, us + 2).end_in(family::LAYER, us + 3);
}

fn backward(ring: &mut Ring, us: u64, number: u32) {
    begin(ring, us, 0, BACKWARD_NODE, None);
    begin(ring, us + 1, 0, "b", Some(Sequence { is_backward: true, thread: 1, number }));
    ring.end_in(family::OPERATOR, us + 2).end_in(family::OPERATOR, us + 3);
}

#[test]
fn a_node_waits_for_a_forward_operator_that_is_drained_a_round_later() {
    let (mut stream, mut main, mut engine) = (Stream::new(sampling()), Ring::of(MAIN), Ring::of(11));
    forward(&mut main, 10, "first", 5);
    // This operator makes no node, and the next makes two.
    forward(&mut main, 20, "idle", 6);
    stream.starts_thread(0, 11).trace(&mut main);
    forward(&mut main, 30, "second", 6);
    for (us, number) in [(40, 7), (50, Sequence::ACCUMULATION), (60, 5)] {
        backward(&mut engine, us, number);
    }
    stream.trace(&mut engine).round(70).trace(&mut main).round(80);
    let spans = stream.finish(100).spans();
    let expected =
        ["11:   second (backward) 41-43", "11:   second (backward) 51-53", "11:   first (backward) 61-63"];
    assert_eq!(Vec::from_iter(spans.iter().filter(|span| span.contains("(backward)"))), expected);
}
