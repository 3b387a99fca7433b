//! Damaged recordings. Their checksums are computed again, so that the damage reaches the decoders.

use super::{damage, for_each_seed, is_read_in_every_way};
use crate::harness::TestDir;
use crate::parts;

/// As variable-length integers: 0, 2^20, 2^32 - 1, 2^50, 2^63 and 2^64 - 1.
const EXTREMES: [&[u8]; 6] = [
    b"\0",
    b"\x80\x80\x40",
    b"\xff\xff\xff\xff\x0f",
    b"\x80\x80\x80\x80\x80\x80\x80\x02",
    b"\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

pub fn damage_the_recording_of(dir: &TestDir) {
    let paths = std::fs::read_dir(dir.path("r.rec")).unwrap().map(|part| part.unwrap().path());
    let whole = Vec::from_iter(paths.map(|path| (std::fs::read(&path).unwrap(), path)));
    let mut reports = 0;
    dir.expect_forged_events();
    for_each_seed(0..8, |seed, mut random| {
        whole.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
        let (_, path) = &whole[random.usize(..whole.len())];
        let mut chunks = parts::read(path);
        let chosen = random.usize(..chunks.len());
        match random.u8(..8) {
            0 => *random.choice(&mut chunks[chosen].contents).unwrap() = random.u64(..) >> random.u8(..64),
            _ => damage(&mut chunks[chosen].plain, &EXTREMES, &mut random),
        }
        parts::write(path, &chunks);
        reports += u32::from(is_read_in_every_way(dir, seed));
    });
    assert!(reports > 0, "no damage got as far as the readers");
}

#[test]
fn of_threads_with_traced_calls() {
    let dir = TestDir::with(&["waits.c"]);
    dir.record("--enable locks,file-io,span-cpu-time --functions . --freq 200", "waits barrier");
    damage_the_recording_of(&dir);
}

#[test]
fn of_ranks() {
    let dir = TestDir::with(&[]);
    crate::simulation::Job { ranks: 4, ranks_per_host: 2, steps: 5 }.write(&dir.path("r.rec"));
    damage_the_recording_of(&dir);
}
