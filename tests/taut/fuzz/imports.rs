//! Other tools' files.

use super::{damage, for_each_seed, is_read_in_every_way, pick, survives};
use crate::harness::TestDir;
use crate::import::{CALLS, COUNTERS, KERNELS, LOG, rocprof_json};

const EXTREMES: [&[u8]; 8] = [b"0", b"-", b"\n", b"\"", b"9999", b"1e308", b"\xff", b"4294967295"];
const NUMBERS: [&str; 6] = ["0", "1", "4294967295", "9223372036854775808", "18446744073709551615", "NaN"];

fn replace_a_number(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let starts = (1..bytes.len()).filter(|&at| bytes[at].is_ascii_digit() && !bytes[at - 1].is_ascii_digit());
    if let Some(start) = random.choice(Vec::from_iter(starts)) {
        let length = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        bytes.splice(start..start + length, pick(random, &NUMBERS).bytes());
    }
}

#[test]
fn damaged_files_are_imported_or_refused() {
    let (dir, json, mut imported) = (TestDir::with(&[]), rocprof_json(), 0);
    let sets: [&[&str]; 3] = [&[KERNELS, CALLS, COUNTERS, LOG], &[&json], &[crate::causal::PROFILE]];
    for_each_seed(0..24, |seed, mut random| {
        let set = pick(&mut random, &sets);
        let mut files = Vec::from_iter(set.iter().map(|text| text.as_bytes().to_vec()));
        let file = random.choice(&mut files).unwrap();
        if random.bool() {
            replace_a_number(file, &mut random)
        } else {
            damage(file, &EXTREMES, &mut random)
        }
        let names = (0..).zip(files).map(|(number, bytes)| {
            std::fs::write(dir.path(&format!("f{number}")), bytes).unwrap();
            format!("f{number}")
        });
        if survives(&dir, &format!("import -fo r.rec {}", Vec::from_iter(names).join(" ")), seed) {
            assert!(is_read_in_every_way(&dir, seed), "seed {seed} was imported, and cannot be read");
            imported += 1;
        }
    });
    assert!(imported > 0);
}
