//! Allocations and frees, against a direct account of the same events.

use crate::stream::{MAIN, Ring, Stream, ns, sample_at, ticks};
use taut_ingest::Settings;
use taut_ingest::input::{MemoryEvent, Observed};
use taut_wire::record::{Block, Freed, TorchTensor, allocation};

fn allocated(kind: u8, address: u64, bytes: u64, weight: u64) -> Observed {
    let mut sample = sample_at(0x1000);
    sample.memory_event =
        Some(MemoryEvent::Allocation(Block { kind, address, bytes, weight, ..Block::default() }));
    Observed::Sampled(sample)
}

fn freed(us: u64, kind: u8, address: u64, bytes: u64) -> Observed {
    Observed::Freed(Freed { time: ns(us), kind, address, bytes, is_at_exit: 0 })
}

#[test]
fn the_peak_is_exact_in_whatever_order_the_rings_come_and_few_levels_are_written() {
    for seed in 0..20 {
        let (mut random, mut stream) = (fastrand::Rng::with_seed(seed), Stream::new(Settings::default()));
        let (mut rings, mut live, mut peak, mut all) = ([MAIN, MAIN + 1].map(Ring::of), [0; 30], 0, 0);
        for us in 1..=3000 {
            let slot = random.usize(..live.len());
            live[slot] = if live[slot] == 0 { random.u64(1..1000) } else { 0 };
            (peak, all) = (live.iter().sum::<u64>().max(peak), all + live[slot]);
            let tensor = TorchTensor {
                ticks: ticks(20 * us),
                address: 1 + slot as u64,
                bytes: live[slot],
                ..Default::default()
            };
            rings[random.usize(..2)].message(tensor, "");
            if us % 200 == 0 {
                random.shuffle(&mut rings);
                rings.iter_mut().for_each(|ring| _ = stream.trace(ring));
                stream.round(20 * us);
            }
        }
        let (totals, allocated) = stream.finish(100_000).memory();
        assert_eq!(
            (totals.iter().max(), totals.last(), allocated),
            (Some(&peak), Some(&live.iter().sum()), all)
        );
        assert!(totals.len() < 40, "{}", totals.len());
    }
}

#[test]
fn a_part_of_a_sampled_mapping_frees_its_share() {
    let mut stream = Stream::new(Settings::default());
    stream.at(10, MAIN, allocated(allocation::MAPPING, 0x10000, 0x4000, 400));
    stream.at(20_000, MAIN, freed(20_000, allocation::MAPPING, 0x11000, 1));
    stream.at(40_000, MAIN, freed(40_000, allocation::MAPPING, 0x13000, 0x9000));
    stream.at(60_000, MAIN, freed(60_000, allocation::MAPPING, 0, 0x20000));
    assert_eq!(stream.finish(100_000).memory().0, [400, 300, 200, 0]);
}

#[test]
fn a_free_that_comes_after_the_next_use_of_its_address_frees_nothing_more() {
    let mut stream = Stream::new(Settings::default());
    stream.at(10, MAIN, allocated(allocation::HEAP, 0x10000, 100, 100));
    stream.at(30_000, MAIN, allocated(allocation::HEAP, 0x10000, 7, 7)).round(50_000).round(60_000);
    stream.at(20_000, MAIN, freed(20_000, allocation::HEAP, 0x10000, 0));
    assert_eq!(stream.finish(100_000).memory().0, [100, 7]);
}

#[test]
fn an_exec_frees_all() {
    let mut stream = Stream::new(Settings::default());
    stream.at(10, MAIN, allocated(allocation::HEAP, 0x10000, 100, 100));
    stream.at(20_000, MAIN, Observed::Exec { name: b"next".into() });
    assert_eq!(stream.finish(100_000).memory().0, [100, 0]);
}
