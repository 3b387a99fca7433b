//! The log that ROCr writes for `HSA_SVM_PROFILE`.

use super::format::{Format, Input, Parsing, Problem};
use super::model::{EventsWithoutPid, Imported, Process};
use taut_gpu::kfd::{self, Causes};
use taut_gpu::paging::{Event, Processor, Step, cause};

pub const FORMAT: Format = Format {
    name: "an HSA_SVM_PROFILE log",
    hint: None,
    recognises: |input| input.start().contains(PREFIX),
    read: Parsing::Whole(read),
};

const PREFIX: &str = "ROCr HMM event";

fn read(input: &Input, imported: &mut Imported) -> Result<(), Problem> {
    let mut events = Process::default();
    let mut lines = input.lines().skip_while(|(_, line)| !line.contains(PREFIX)).peekable();
    while let Some((number, line)) = lines.next() {
        if line.strip_prefix(PREFIX).is_some_and(|rest| rest.starts_with(" error")) {
            imported.warn(
                "ROCr could not read some of the driver's events, so the log lacks an unknown number".into(),
            );
            continue;
        }
        match line.strip_prefix(PREFIX).and_then(parse) {
            Some(event) => events.paging.push(event),
            // ROCr does not flush its log when the program ends.
            None if lines.peek().is_none()
                && !input.text.ends_with(['\n', '\r'])
                && !events.paging.is_empty() =>
            {
                imported
                    .warn(format!("the log is cut short in line {number}, so its last events are missing"))
            }
            None => {
                let start = &line[..line.floor_char_boundary(120)];
                return Err(Problem(
                    Some(number),
                    format!(
                        "`{start}` is no event as ROCr writes it. Two processes may have written at once: remove the line"
                    ),
                ));
            }
        }
    }
    imported.warn("ROCr's log names no process, drops events without a word, and wraps sizes at 4 GiB. `taut record` does none of these".into());
    imported.without_pid.push(EventsWithoutPid { file_prefix: Default::default(), tids: Vec::new(), events });
    Ok(())
}

fn processor(agent: &str) -> Option<Processor> {
    match agent.strip_prefix("GPU") {
        Some(rest) => rest
            .split_once('(')?
            .0
            .parse::<u16>()
            .ok()
            .filter(|_| rest.ends_with(')'))
            .map(|number| Some(number.into())),
        None => (agent == "CPU").then_some(None),
    }
}

fn cause_in(causes: Causes, word: &str) -> &'static str {
    causes.iter().find(|(theirs, _)| *theirs == word).map_or(cause::UNKNOWN, |(_, ours)| ours)
}

/// The address and the size, from the words `[0xFIRST,` and `0xLAST]`. A size that has wrapped to 0 was at least 4
/// GiB.
fn range(first: &str, last: &str) -> Option<(u64, u64)> {
    let hex = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
    let (first, last) = (hex(first.strip_prefix('[')?.strip_suffix(',')?)?, hex(last.strip_suffix(']')?)?);
    let bytes = last.checked_add(1)?.checked_sub(first)?;
    Some((first, if bytes == 0 { 1 << 32 } else { bytes }))
}

fn parse(rest: &str) -> Option<(u64, Step)> {
    let words: Vec<_> = rest.strip_prefix(':')?.split_whitespace().collect();
    let step = match words.get(1..)? {
        [name @ ("MIGRATE_START" | "MIGRATE_END"), trigger, way, first, last] => {
            let ((from, to), (address, bytes)) = (way.split_once("->")?, range(first, last)?);
            let event = Event::migration(
                processor(from)?,
                processor(to)?,
                cause_in(kfd::MIGRATION_CAUSES, trigger),
                address,
                bytes,
            );
            if *name == "MIGRATE_START" { Step::Start(event) } else { Step::End(event) }
        }
        ["PAGE_FAULT_START", access @ ("Read" | "Write"), agent, address] => {
            Step::Start(Event::fault(processor(agent)?, &access.to_lowercase(), address.parse().ok()?))
        }
        ["PAGE_FAULT_END", ending @ ("Migration" | "Map"), agent, address] => {
            Step::End(kfd::fault_end(processor(agent)?, address.parse().ok()?, *ending == "Migration"))
        }
        ["QUEUE_EVICTION", trigger, agent] => {
            Step::Start(kfd::eviction(processor(agent)?, cause_in(kfd::EVICTION_CAUSES, trigger)))
        }
        ["QUEUE_RESTORE", agent] | ["QUEUE_RESTORE", _, agent] => {
            Step::End(kfd::eviction(processor(agent)?, cause::UNKNOWN))
        }
        ["UNMAP_FROM_GPU", trigger, agent, first, last] => {
            let (address, bytes) = range(first, last)?;
            Step::Instant(kfd::unmap(processor(agent)?, cause_in(kfd::UNMAP_CAUSES, trigger), address, bytes))
        }
        _ => return None,
    };
    Some((words[0].parse().ok().filter(|&time: &u64| time < 1 << 63)?, step))
}
