//! The test takes the place of a program, and fills rings with records that are well formed and make no sense.

use super::{damage, for_each_seed, is_read_in_every_way, pick};
use crate::harness::{SAMPLERS, TestDir};
use fastrand::Rng;
use std::fs::File;
use std::io::Write;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use taut_wire::Ticks;
use taut_wire::control::{Control, Layout};
use taut_wire::record::{self, Fields, Record, Records, Tag, Word, write_message};
use taut_wire::ring::{RingKind, Slot, state};

/// The collector stops reading a batch at its first fault, so many short rings get further than a long one.
const RINGS: usize = 300;
/// Above the slots that the real agent takes.
const FIRST_SLOT: usize = 16;
const TEXTS: [&[u8]; 8] = [
    b"",
    b"name",
    b"\xff\0\n",
    b"counter\0unit\0\0\0\0\0\0\0\xf0\x7f",
    b"1000-ffffffffffff r-xp 0 00:00 0 /bin/sh\n",
    b"5 5 -7 @7f(2) 0->9 9:0 1\n6 9 -7 @7f(2) 0->9 1 0\n",
    b"7 5 -7 @7f(9) R\n8 9 -7 @7f(9) M\n",
    b"9 5 -7 9 1\na 9 -7 9\nb 9 -7 @7f(1) 9 2\ne 1 -7 3\n",
];

struct Scribbler {
    random: Rng,
    pid: u32,
    monotonic: u64,
    ticks: u64,
    words: Vec<u64>,
}

impl Scribbler {
    fn message(&mut self, fields: &impl Fields, text: &[u8]) {
        write_message(fields, text, |word| self.words.push(word));
    }

    fn number(&mut self) -> u64 {
        let (small, later, any) = (self.random.u64(..4), self.random.u64(..1 << 20), self.random.u64(..));
        let plausible =
            [small, small, small, later, self.pid.into(), self.monotonic + later, self.ticks + later];
        let extreme = [any, any >> 20, u32::MAX.into(), 1 << 63, u64::MAX];
        let is_extreme = self.random.u8(..6) == 0;
        pick(&mut self.random, if is_extreme { &extreme } else { &plausible })
    }

    fn any_word(&mut self) {
        let (family, id) = (self.random.u8(..7), self.random.u8(..4));
        let ticks =
            if self.random.u8(..8) == 0 { self.number() } else { self.ticks + self.random.u64(..1 << 20) };
        let ticks = Ticks::from_raw(ticks);
        let narrow = [Tag::Begin, Tag::End, Tag::End, Tag::Mark, Tag::Progress, Tag::Abandon];
        let word = match self.random.u8(..16) {
            0 => Word(self.random.u64(..)),
            1..3 => {
                Word::with_value(pick(&mut self.random, &[Tag::Correlate, Tag::Attribute]), id, self.number())
            }
            3..6 => Word::wide_at(Tag::Call, id.into(), ticks),
            _ => Word::new(pick(&mut self.random, &narrow), family, id, ticks),
        };
        self.words.push(word.0);
    }

    /// A message of a random kind. Fields are added to it until it parses.
    fn any_message(&mut self) {
        let mut text = pick(&mut self.random, &TEXTS).to_vec();
        if self.random.bool() {
            damage(&mut text, &[b"ffffffffffff", b"-"], &mut self.random);
        }
        let mut words = vec![15 | self.random.u64(1..60) << 8];
        let parses = |words: &[u64]| matches!(Records(&bytes_of(words)).next(), Some(Record::Message(..)));
        while !parses(&words) {
            if words.len() > 32 {
                return;
            }
            words.push(self.number());
        }
        words[0] |= (text.len() as u64) << 32;
        text.resize(text.len().next_multiple_of(8), 0);
        self.words
            .extend(words.into_iter().chain(text.as_chunks().0.iter().copied().map(u64::from_le_bytes)));
    }

    fn ring(&mut self, kind: RingKind) -> Vec<u8> {
        if kind == RingKind::Trace {
            self.message(
                &record::Owner { pid: self.pid, tid: self.pid, time: self.monotonic, is_helper: 0 },
                &[],
            );
            for slot in 0..4 {
                self.message(&record::Name { slot }, b"region");
                self.message(&record::CallName { id: slot.into(), ..Default::default() }, b"MPI_Send");
            }
        }
        for _ in 0..40 {
            if kind == RingKind::Trace && self.random.bool() { self.any_word() } else { self.any_message() }
        }
        bytes_of(&std::mem::take(&mut self.words))
    }
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn fill_rings(arena: &File, scribbler: &mut Scribbler) {
    let put = |offset: usize, bytes: &[u8]| arena.write_all_at(bytes, offset as u64).unwrap();
    let get = |offset: usize| {
        let mut bytes = [0; 4];
        arena.read_exact_at(&mut bytes, offset as u64).map(|()| u32::from_le_bytes(bytes) as usize).unwrap()
    };
    let layout = Layout {
        slot_count: get(offset_of!(Control, slot_count)),
        ring_bytes: get(offset_of!(Control, ring_bytes)),
    };
    for index in FIRST_SLOT..FIRST_SLOT + RINGS {
        let kind = pick(&mut scribbler.random, &[RingKind::Trace, RingKind::Trace, RingKind::Process]);
        let (ring, slot) = (scribbler.ring(kind), Layout::SLOTS_OFFSET + index * size_of::<Slot>());
        put(layout.ring_offset(index), &ring);
        put(slot + offset_of!(Slot, head), &(ring.len() as u64 / 8).to_le_bytes());
        put(slot + offset_of!(Slot, pid), &scribbler.pid.to_le_bytes());
        put(slot + offset_of!(Slot, kind), &(kind as u32).to_le_bytes());
        put(slot + offset_of!(Slot, state), &state::OPEN.to_le_bytes());
    }
    put(offset_of!(Control, slots_used), &((FIRST_SLOT + RINGS) as u32).to_le_bytes());
}

#[test]
fn nonsense_in_the_rings_is_named_and_leaves_a_recording_that_reads() {
    let dir = TestDir::with(&["unruly.c"]);
    dir.expect_forged_events();
    // Seeds 123 and 265 give a ring that outlives its owner, and at times a frame pointer at the end of memory.
    for_each_seed((0..4).chain([123, 265]), |seed, mut random| {
        let sampler = pick(&mut random, &SAMPLERS);
        let limits = "prlimit --core=0 --cpu=30 --data=1000000000";
        let mut job = dir.start(&format!("{limits} taut record -fo r.rec {sampler} -- unruly lend 2>said"));
        let line = job.line();
        let [arena, pid, monotonic, ticks] = Vec::from_iter(line.split(' '))[..] else { panic!("{line}") };
        let arena = File::options().read(true).write(true).open(arena.rsplit_once('/').unwrap().0).unwrap();
        let (pid, monotonic, ticks) =
            (pid.parse().unwrap(), monotonic.parse().unwrap(), ticks.parse().unwrap());
        fill_rings(&arena, &mut Scribbler { random, pid, monotonic, ticks, words: Vec::new() });
        writeln!(job.child.stdin.take().unwrap()).unwrap();
        let (status, said) = (job.wait(), dir.run("cat said"));
        assert!(status.code() == Some(3) && !said.contains("panicked"), "seed {seed}: {status}\n{said}");
        assert!(is_read_in_every_way(&dir, seed), "seed {seed}: {}", dir.refusal("taut report r.rec"));
        dir.report("").assert_warns("overwrote Taut's shared memory");
    });
}
