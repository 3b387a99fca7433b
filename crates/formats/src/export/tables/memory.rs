//! The table of memory: one row for each stack and layer that allocated.

use super::schema::TableId;
use super::{Cell, Name, RowOwner, Rows, Sink, Text, integer, nullable};
use taut_analysis::memory::{Lines, Usage};
use taut_recording::{MemoryKind, Recording};

impl<'a, S: Sink<'a>> Rows<'a, '_, S> {
    pub(super) fn memory(&mut self, usage: &Usage, recording: &Recording) {
        let (mut lines, part, catalog) = (Lines::default(), self.index, self.catalog);
        for own in usage.sites_of(part) {
            let kind = match own.site.kind {
                MemoryKind::Heap => "heap",
                MemoryKind::Tensor(_) => "tensor",
                MemoryKind::Device(_) => "device",
                MemoryKind::Reservation | MemoryKind::Cached(_) | MemoryKind::Resident => continue,
            };
            let RowOwner { rank, pid, upid, .. } = self.of_process(own.site.process);
            let number = lines.number(part, own.site, recording);
            let (line, device) = (&lines.all[number], nullable(own.site.kind.gpu()));
            let (function, file) = (Text(&line.function), line.file.as_deref().map_or(Cell::Null, Text));
            let layer = own.site.layer.map_or(Cell::Null, |layer| Name(&catalog[layer]));
            let [peak, end, allocated] =
                [own.bytes.peak_bytes, own.bytes.end_bytes, own.bytes.allocated_bytes].map(integer);
            let stack = nullable(own.site.stack.map(|stack| self.stack(rank, stack)));
            let cells = [
                pid,
                Name(kind),
                device,
                function,
                file,
                nullable(line.line),
                layer,
                peak,
                end,
                allocated,
                stack,
                upid,
            ];
            self.put(TableId::Memory, rank, &cells);
        }
    }
}
