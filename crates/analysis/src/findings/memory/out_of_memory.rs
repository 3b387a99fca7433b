//! `out_of_memory`: the run died for want of memory. The lines that held it are seldom the line that failed.

use crate::add;
use crate::ending::exit_of;
use crate::findings::finding::{Finding, Kind};
use crate::memory::{Failure, Limit, LimitKind, Lines, PoolKind, Usage};
use crate::words::{bytes, listed, share};
use std::collections::BTreeMap;
use taut_recording::{Catalog, Exit, MemorySite, ProcessId, Recording};

const SECOND: u64 = 1_000_000_000;
/// A kill is noticed this soon.
const NOTICE_NS: u64 = 2 * SECOND;
/// How long a program takes to end once it has failed.
const ENDING_NS: u64 = 20 * SECOND;
/// A program that catches a failure in order to exit does so within this long, and a nanosecond for each byte that it frees.
const GIVING_UP_NS: u64 = SECOND / 2;
/// A program that allocates more after a failure has recovered from it, unless that is little beside what it holds.
const LAST_BYTES: u64 = 32 << 20;
/// A recording that breaks off this close to the limit was killed with its job.
const FULL_SHARE: f64 = 0.95;
const NAMED_LINES: usize = 3;
const SIGKILL: i32 = 9;

/// How the run died, and what was live then.
struct Death {
    title: String,
    evidence: String,
    live: Vec<(u32, MemorySite, u64)>,
    rank: Option<u32>,
    is_on_gpu: bool,
}

fn catalog_of(part: u32, recording: &Recording) -> &Catalog {
    &recording.parts[part as usize].catalog
}

/// Only the status of the whole run is known, so a process is taken to have failed if the run failed right after it ended.
fn has_failed(part: u32, process: ProcessId, recording: &Recording) -> bool {
    let catalog = catalog_of(part, recording);
    exit_of(recording).is_some_and(|exit| ![Exit::Status(0), Exit::Unknown].contains(&exit))
        && catalog[process].end.is_some_and(|end| end + ENDING_NS >= catalog.end())
}

/// On the host, programs also ask for more than they need in order to learn what they can get.
fn is_fatal(failure: &Failure, recording: &Recording) -> bool {
    let (process, live) = (
        failure.site.process,
        failure.live.iter().fold(0, |sum, level| level.live_bytes.saturating_add(sum)),
    );
    let has_stopped = failure.later_bytes <= LAST_BYTES.max(live / 10);
    let end = failure.program_end.or(catalog_of(failure.part, recording)[process].end);
    let ends_within = |ns: u64| end.is_some_and(|end| end.saturating_sub(failure.time) <= ns);
    // A program that aborts may first read its debug information for a backtrace, or dump its core.
    let has_crashed = matches!(exit_of(recording), Some(Exit::Signal(_) | Exit::Status(129..)));
    match failure.site.kind.gpu() {
        Some(_) => has_stopped,
        None if !has_failed(failure.part, process, recording) => false,
        None if has_crashed => ends_within(2 * SECOND) || has_stopped && ends_within(ENDING_NS),
        None => has_stopped && ends_within(GIVING_UP_NS.saturating_add(live)),
    }
}

fn of_failure(failure: &Failure, recording: &Recording, lines: &mut Lines) -> Death {
    let (catalog, gpu) = (catalog_of(failure.part, recording), failure.site.kind.gpu());
    let all = failure.live.iter().map(|level| (failure.part, catalog[level.site], level.live_bytes));
    let (live, others): (Vec<_>, Vec<_>) = all.partition(|(_, site, _)| site.kind.is_in_use());
    let sum = |all: &[(u32, MemorySite, u64)]| all.iter().map(|&(.., bytes)| bytes as f64).sum::<f64>();
    let unused = (gpu.is_some() && sum(&others) >= sum(&live) / 10.0 && sum(&others) > 0.0).then(|| {
        format!(" PyTorch had another {} reserved, in pieces too small for it.", bytes(sum(&others)))
    });
    let number = lines.number(failure.part, failure.site, recording);
    let (place, asked) = (lines.all[number].describe(), bytes(failure.bytes as f64));
    // A request that dwarfs all that is live is itself the fault.
    let request = (failure.bytes as f64 > sum(&live)).then_some((failure.part, failure.site, 0));
    Death {
        title: gpu.map_or("The program ran out of memory, and then failed.".into(), |gpu| {
            format!("GPU {gpu} ran out of memory.")
        }),
        evidence: format!(
            "With {} in use, {place} asked for {asked} and failed.{}",
            bytes(sum(&live)),
            unused.unwrap_or_default()
        ),
        live: request.map_or(live, |request| vec![request]),
        rank: catalog[failure.site.process].rank,
        is_on_gpu: gpu.is_some(),
    }
}

/// The part and the process that ended as the kernel killed one. Without a control group, the kill may be anyone's.
fn victim(recording: &Recording, usage: &Usage) -> Option<(u32, ProcessId)> {
    let peak = usage.fullest(PoolKind::Resident).map(|pool| &usage.pools[pool]);
    let is_large = peak.is_some_and(|pool| {
        Limit::of(pool, recording).is_some_and(|limit| pool.peak_bytes > limit.bytes / 4)
    });
    let was_killed =
        [Some(Exit::Signal(SIGKILL)), Some(Exit::Status(128 + SIGKILL))].contains(&exit_of(recording));
    (0..)
        .zip(&recording.parts)
        .filter(|_| was_killed || is_large && exit_of(recording) != Some(Exit::Status(0)))
        .find_map(|(part, own)| {
            let kills = own
                .catalog
                .out_of_memory_kills
                .iter()
                .filter(|&&time| usage.window.clip(time.saturating_sub(NOTICE_NS), time).is_some());
            let ends = (0..)
                .map(ProcessId)
                .zip(&own.catalog.processes)
                .filter_map(|(id, process)| Some((process.end?, id)));
            let kill = *kills.min()?;
            ends.filter(|&(end, _)| end.abs_diff(kill) < NOTICE_NS)
                .min_by_key(|&(end, _)| end.abs_diff(kill))
                .map(|(_, id)| (part, id))
        })
}

/// A process that failed with no room left to map, with what it had mapped and its limit.
fn full_address_space(recording: &Recording, usage: &Usage) -> Option<(u32, ProcessId, [u64; 2])> {
    let parts = (0..).zip(&recording.parts).filter(|_| usage.window.to >= recording.end());
    let mut all = parts.flat_map(|(part, own)| {
        own.catalog.full_address_spaces.iter().map(move |&(process, bytes)| (part, process, bytes))
    });
    all.find(|&(part, process, _)| has_failed(part, process, recording))
}

fn of_limit(recording: &Recording, usage: &Usage) -> Option<Death> {
    let resident = usage.fullest(PoolKind::Resident).map(|pool| &usage.pools[pool]);
    let limit = resident.and_then(|pool| Limit::of(pool, recording));
    let is_full = resident.zip(limit).is_some_and(|(pool, limit)| {
        pool.peak_bytes as f64 >= FULL_SHARE * limit.bytes as f64
            && pool.peak_time + NOTICE_NS >= recording.end()
    });
    let (victim, full) = (victim(recording, usage), full_address_space(recording, usage));
    let title = match victim {
        Some(_) => "The kernel killed the program for want of memory.",
        None if full.is_some() => "The program failed with its memory at its limit.",
        None if is_full && exit_of(recording).is_none() => {
            "The recording stops with the job's memory at its limit."
        }
        None => return None,
    };
    let heap = usage.fullest(PoolKind::Heap).into_iter().flat_map(|pool| usage.sites_in(pool));
    let seen = match full.filter(|_| victim.is_none()) {
        Some((.., [mapped, limit])) => {
            Some((mapped, "mapped", Some(Limit { bytes: limit, kind: LimitKind::AddressSpace })))
        }
        None => resident.map(|pool| (pool.peak_bytes, "resident", limit)),
    };
    let evidence = seen.map(|(seen, what, limit)| {
        let of = limit.map(|limit| format!(", of {}", limit.describe())).unwrap_or_default();
        format!("It was last seen with {} {what}{of}.", bytes(seen as f64))
    });
    Some(Death {
        title: title.into(),
        evidence: evidence.unwrap_or_default(),
        live: heap
            .filter(|own| own.site.kind.is_in_use())
            .map(|own| (own.part, own.site, own.bytes.peak_bytes))
            .collect(),
        rank: victim
            .or(full.map(|(part, process, _)| (part, process)))
            .and_then(|(part, process)| catalog_of(part, recording)[process].rank),
        is_on_gpu: false,
    })
}

pub fn out_of_memory(recording: &Recording, usage: &Usage) -> Option<Finding> {
    let (mut lines, mut by_line) = (Lines::default(), BTreeMap::new());
    let failure = usage
        .failures
        .iter()
        .filter(|failure| is_fatal(failure, recording))
        .min_by_key(|failure| failure.time);
    let death = failure
        .map(|failure| of_failure(failure, recording, &mut lines))
        .or_else(|| of_limit(recording, usage))?;
    for &(part, site, live) in &death.live {
        add(by_line.entry(lines.number(part, site, recording)).or_default(), live);
    }
    let (whole, mut held) = (by_line.values().map(|&live| live as f64).sum::<f64>(), Vec::from_iter(by_line));
    held.sort_by_key(|&(_, live)| std::cmp::Reverse(live));
    let named = held.iter().take(NAMED_LINES).filter(|&&(_, live)| live as f64 > whole / 20.0).map(
        |&(number, live)| {
            format!(
                "{} ({}, {})",
                lines.all[number].describe(),
                bytes(live as f64),
                share(live as f64, whole)
            )
        },
    );
    let holders = Some(listed(named))
        .filter(|all| !all.is_empty())
        .map(|all| format!("The memory in use came from {all}. "));
    let remedy = match (held.first(), death.is_on_gpu) {
        (None, _) => "Record with --memory to see which lines hold the memory",
        (Some((_, 0)), _) => "Make that block smaller, or work on the data in pieces",
        (_, true) => {
            "Keep less of that alive. If it is all needed, use a smaller batch or activation checkpointing"
        }
        (_, false) => "Keep less of that alive, or work on the data in pieces",
    };
    let evidence = holders.unwrap_or_default() + &death.evidence;
    let finding = Finding {
        ranks: Vec::from_iter(death.rank),
        ..Finding::new(Kind::OutOfMemory, death.title, evidence, remedy)
    };
    Some(match held.first() {
        Some(&(number, _)) => finding.at_line(&lines.all[number]),
        None => finding,
    })
}
