//! Events on the calling thread's trace ring that are not part of a span.

use super::names::Name;
use super::state::current_or_count_lost;
use super::trace_writer::TraceWriter;
use crate::ring::arena;
use taut_wire::record::{Fields, Tag, Warning, Word};

/// `write` returns whether it had room, and so does this function. Without room, the event is counted as lost.
pub fn write_or_count_lost(write: impl FnOnce(&TraceWriter) -> bool) -> bool {
    let Some(thread) = current_or_count_lost() else { return false };
    let is_written = thread.trace.exclusively(|| write(&thread.trace)) == Some(true);
    if !is_written {
        thread.trace.channel.count_lost();
    }
    is_written
}

pub fn instant(tag: Tag, name: Name) {
    write_or_count_lost(|trace| {
        let slot = trace.prepare(name, 1);
        slot.map(|slot| trace.channel.put_word(Word::new(tag, 0, slot, arena::ticks()))).is_some()
    });
}

pub fn message(fields: &impl Fields, text: &[u8]) {
    write_or_count_lost(|trace| trace.send(fields, text, 0));
}

/// Adds a warning about this process to the recording.
pub fn warn(text: &[u8]) {
    message(&Warning { ticks: arena::ticks() }, text);
}
