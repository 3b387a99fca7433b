//! Parsing the event stream of AMD's kernel driver, KFD, in each form that its lines have had.

use crate::paging::{Event, Processor, Step, cause};
use taut_recording::paging::ERROR;

const PAGE_BYTES: u64 = 4096;
/// The driver's lines are shorter than 96 bytes, so a longer line is damaged.
const MAX_LINE_BYTES: usize = 256;
/// A preferred or prefetch location that is not set.
const NOWHERE: u64 = 0xffff_ffff;

/// Indexed by the driver's number for a cause: ROCr's name for the cause, and Taut's.
pub type Causes = &'static [(&'static str, &'static str)];

pub const MIGRATION_CAUSES: Causes = &[
    ("PREFETCH", cause::PREFETCH),
    ("PAGEFAULT_GPU", cause::GPU_FAULT),
    ("PAGEFAULT_CPU", cause::CPU_FAULT),
    ("TTM_EVICTION", cause::EVICTION),
];
pub const EVICTION_CAUSES: Causes = &[
    ("SVM", "shared memory moved"),
    ("USERPTR", "pinned memory moved"),
    ("TTM", "device memory moved"),
    ("SUSPEND", "suspend"),
    ("CRIU_CHECKPOINT", "checkpoint"),
    ("CRIU_RESTORE", "restore from a checkpoint"),
];
pub const UNMAP_CAUSES: Causes = &[
    ("MMU_NOTIFY", "host mapping changed"),
    ("MMU_NOTIFY_MIGRATE", "migration"),
    ("UNMAP_FROM_CPU", "unmapped on the host"),
];

pub fn eviction(gpu: Processor, cause: &str) -> Event {
    Event::other(gpu, format!("queues stopped: {cause}"))
}

pub fn unmap(gpu: Processor, cause: &str, address: u64, bytes: u64) -> Event {
    Event::other(gpu, format!("unmap from GPU: {cause}")).in_range(address, bytes)
}

pub fn fault_end(gpu: Processor, address: u64, has_migrated: bool) -> Event {
    Event::fault(gpu, "page", address).with("migrated", Some(has_migrated))
}

#[derive(Debug, PartialEq)]
pub struct Line {
    /// In `CLOCK_BOOTTIME`. An event that concerns the whole device has no time.
    pub time: Option<u64>,
    /// The pid in the host's initial namespace, or with later kernels in the program's namespace.
    pub pid: Option<u64>,
    pub step: Step,
}

/// Splits a byte stream into lines, wherever its reads end.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn take(&mut self, bytes: &[u8], mut visit: impl FnMut(&str)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend(piece.iter().take(MAX_LINE_BYTES - self.0.len()));
            if piece.ends_with(b"\n") {
                visit(&String::from_utf8_lossy(&std::mem::take(&mut self.0)));
            }
        }
    }
}

struct Fields<'a, I: Iterator<Item = &'a str>>(I);

impl<'a, I: Iterator<Item = &'a str>> Fields<'a, I> {
    fn decimal(&mut self) -> Option<u64> {
        self.0.next()?.parse().ok()
    }

    fn hex(&mut self) -> Option<u64> {
        u64::from_str_radix(self.0.next()?, 16).ok()
    }

    fn pages(&mut self) -> Option<u64> {
        self.hex()?.checked_mul(PAGE_BYTES)
    }

    fn cause(&mut self, causes: Causes) -> Option<&'static str> {
        Some(causes.get(self.decimal()? as usize).map_or(cause::UNKNOWN, |(_, name)| name))
    }
}

/// `own` is the GPU whose stream holds the line. `number` maps the driver's id of a GPU to the GPU's number.
pub fn parse(line: &str, own: Processor, mut number: impl FnMut(u64) -> u32) -> Option<Line> {
    // Some kernels write a zero byte in place of the last field of a restore.
    let separators = [' ', '-', '@', '(', ')', '>', ':', '\0', '\n'];
    let mut fields = Fields(line.split(separators).filter(|field| !field.is_empty()));
    let mut processor = |id: u64| (id != 0).then(|| number(id));
    let untimed = |pid, event| Some(Line { time: None, pid, step: Step::Instant(event) });
    let id = fields.hex()?;
    match id {
        1 => return untimed(Some(fields.hex()?), Event::other(own, "invalid GPU memory access")),
        2 => {
            return untimed(
                None,
                Event::other(own, "thermal throttling").with("reasons", Some(fields.hex()?)),
            );
        }
        3 | 4 => {
            let name = if id == 3 { "GPU reset begins" } else { "GPU reset ends" };
            return untimed(None, Event::other(own, name).with("sequence", Some(fields.hex()?)));
        }
        12 | 13 => return Some(Line { time: None, pid: None, step: Step::Nothing }),
        _ => {}
    }
    let (time, pid) = (Some(fields.decimal()?), Some(fields.decimal()?));
    let step = match id {
        5 | 6 => {
            let (address, bytes, from, to) =
                (fields.pages()?, fields.pages()?, processor(fields.hex()?), processor(fields.hex()?));
            let hints = if id == 5 { [fields.hex()?, fields.hex()?] } else { [NOWHERE; 2] };
            let [prefetch, preferred] = hints.map(|id| (id != NOWHERE).then(|| processor(id)).flatten());
            let event = Event::migration(from, to, fields.cause(MIGRATION_CAUSES)?, address, bytes);
            match id {
                5 => Step::Start(event.with("prefetch_gpu", prefetch).with("preferred_gpu", preferred)),
                _ => Step::End(event.with(ERROR, fields.decimal().filter(|&error| error != 0))),
            }
        }
        7 | 8 => {
            let (address, gpu) = (fields.pages()?, processor(fields.hex()?));
            match (id, fields.0.next()?) {
                (7, "R") => Step::Start(Event::fault(gpu, "read", address)),
                (7, "W") => Step::Start(Event::fault(gpu, "write", address)),
                (8, ending @ ("M" | "U")) => Step::End(fault_end(gpu, address, ending == "M")),
                _ => return None,
            }
        }
        9 => Step::Start(eviction(processor(fields.hex()?), fields.cause(EVICTION_CAUSES)?)),
        10 => match (processor(fields.hex()?), fields.0.next()) {
            (gpu, Some("R")) => Step::Instant(Event::other(gpu, "restoring queues is put off")),
            (gpu, _) => Step::End(eviction(gpu, cause::UNKNOWN)),
        },
        11 => {
            let (address, bytes, gpu) = (fields.pages()?, fields.pages()?, processor(fields.hex()?));
            Step::Instant(unmap(gpu, fields.cause(UNMAP_CAUSES)?, address, bytes))
        }
        14 => Step::Dropped(fields.decimal()?),
        _ => return None,
    };
    Some(Line { time, pid, step })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(line: &str) -> Option<Step> {
        parse(line, Some(0), |id| id as u32).map(|line| line.step)
    }

    #[test]
    fn every_form_of_a_restore_ends_an_eviction_unless_it_is_put_off() {
        for line in ["a 5 -7 313d\n", "a 5 -7 313d 0\n", "a 5 -7 313d \0\n"] {
            assert_eq!(step(line), Some(Step::End(eviction(Some(0x313d), cause::UNKNOWN))));
        }
        assert!(matches!(step("a 5 -7 313d R\n"), Some(Step::Instant(_))));
    }

    #[test]
    fn a_migration_keeps_a_size_past_32_bits_and_its_error() {
        let event = || Event::migration(Some(9), None, cause::EVICTION, 0x7000, 5 << 30);
        assert_eq!(step("6 5 -7 @7(140000) 9->0 3\n"), Some(Step::End(event())));
        assert_eq!(step("6 5 -7 @7(140000) 9->0 3 0\n"), Some(Step::End(event())));
        assert_eq!(step("6 5 -7 @7(140000) 9->0 3 -12\n"), Some(Step::End(event().with(ERROR, Some(12u64)))));
    }

    #[test]
    fn a_damaged_line_is_read_or_refused_and_spoils_no_other() {
        let long = [b'f'; 2 * MAX_LINE_BYTES];
        let damages: [&[u8]; 8] = [b"", b"z", b"\xff", b"\0", b"-", b" ", b"fffffffffffff", &long];
        for whole in [
            "5 5 -7 @7f(2) 0->9 9:0 1",
            "6 9 -7 @7f(2) 0->9 1 0",
            "7 5 -7 @7f(9) R",
            "9 5 -7 9 1",
            "b 9 -7 @7f(1) 9 2",
            "e 1 -7 3",
        ] {
            for (at, damage) in (0..whole.len()).flat_map(|at| damages.map(|damage| (at, damage))) {
                let (before, after) = whole.as_bytes().split_at(at);
                let (mut lines, mut steps) = (Lines::default(), Vec::new());
                for piece in [before, damage, &after[1..], b"\ne 1 -7 42\n"] {
                    lines.take(piece, |line| steps.push(step(line)));
                }
                assert!(matches!(steps[..], [_, Some(Step::Dropped(42))]), "{whole} at {at}");
                let has_spoilt_a_number = damage == b"z" && after[0].is_ascii_digit() && at + 1 < whole.len();
                assert!(!has_spoilt_a_number || steps[0].is_none(), "{whole} at {at}");
            }
        }
    }

    #[test]
    fn a_line_that_is_cut_or_too_large_is_refused() {
        let whole = "5 5 -7 @7f(2) 0->9 9:0 1";
        assert!(step(whole).is_some());
        (0..whole.len()).for_each(|length| assert_eq!(step(&whole[..length]), None));
        assert_eq!(step("b 5 -7 @ffffffffffffffff(1) 9 0"), None);
    }
}
