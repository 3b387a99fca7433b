//! Seeded damage to all that Taut parses. Each command gives a result or a refusal, in little time and memory.
//!
//! `FUZZ_SEEDS=100..2000 cargo test fuzz` tries other seeds than the default seeds.

mod imports;
pub mod recordings;
mod rings;

use crate::harness::{TestDir, text};
use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Goes on after a failure, so that one run shows all.
fn for_each_seed(usual: impl Iterator<Item = u64>, mut try_one: impl FnMut(u64, Rng)) {
    let chosen = std::env::var("FUZZ_SEEDS").ok().map(|range| {
        let (from, to) = range.split_once("..").expect("a range such as 100..2000");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let fails = |&seed: &u64| catch_unwind(AssertUnwindSafe(|| try_one(seed, Rng::with_seed(seed)))).is_err();
    let seeds = chosen.map_or_else(|| Vec::from_iter(usual), Vec::from_iter);
    assert_eq!(Vec::from_iter(seeds.into_iter().filter(fails)), [0; 0], "these seeds failed");
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Flips, cuts, repeats or overwrites something, or puts in one of the `extremes`.
fn damage(bytes: &mut Vec<u8>, extremes: &[&[u8]], random: &mut Rng) {
    if bytes.is_empty() {
        return;
    }
    let at = random.usize(..bytes.len());
    let piece = at..bytes.len().min(at + random.usize(1..24));
    match random.u8(..10) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(piece)),
        2 => drop(bytes.splice(at..at, bytes[piece].to_vec())),
        3 => bytes[at] = random.u8(..),
        4..7 => bytes[at] ^= 1 << random.u8(..8),
        _ => drop(bytes.splice(at..=at, pick(random, extremes).iter().copied())),
    }
}

/// Returns whether the command gave a result.
#[track_caller]
fn survives(dir: &TestDir, arguments: &str, seed: u64) -> bool {
    let limits = "ulimit -c 0 -t 30 -d 1000000 -f 200000";
    let output = dir.attempt(&format!("{limits}; taut {arguments} >/dev/null"));
    let said = text(&output.stderr);
    let is_refusal = output.status.code() == Some(1) && said.starts_with("taut: ");
    assert!(
        output.status.success() || is_refusal,
        "seed {seed}, `taut {arguments}`: {}\n{said}",
        output.status
    );
    output.status.success()
}

/// Reads `r.rec` in every way that has code of its own. Returns whether it gave a report.
#[track_caller]
fn is_read_in_every_way(dir: &TestDir, seed: u64) -> bool {
    let has_report = survives(dir, "report r.rec", seed);
    let views = ["--json --critical-path", "--tree", "--calls", "--threads", "--ranks", "--unified-memory"];
    let reports = views.into_iter().chain(["--gpu-counters", "--from 1us", "-f --html r.html"]);
    let formats = ["perfetto", "ctf", "firefox", "rocpd", "sqlite", "parquet", "pprof", "hatchet", "coz"];
    let others = (reports.map(|view| format!("report r.rec {view}")))
        .chain(formats.map(|format| format!("export r.rec --format {format} -fo r.{format}")))
        .chain(["whatif r.rec".into(), "diff r.rec r.rec".into()]);
    others.filter(|_| has_report).for_each(|arguments| _ = survives(dir, &arguments, seed));
    has_report
}
