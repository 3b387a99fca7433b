//! What drivers say of one process's unified memory.

use super::devices::{Devices, Numbering};
use crate::clock;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use taut_gpu::paging::{Pager, Step};
use taut_gpu::{cuda_paging, kfd};
use taut_recording::{EventEncoder, ProcessId};
use taut_wire::record::{CudaPaging, KfdLines};

pub struct Paging {
    pager: Pager,
    /// By device.
    streams: FxHashMap<u32, kfd::Lines>,
    /// The process's id as the driver gives it.
    pid: Option<u64>,
    was_full: bool,
    has_shown_a_line: bool,
}

impl Paging {
    pub fn new(process: ProcessId) -> Self {
        Self {
            pager: Pager::new(process),
            streams: FxHashMap::default(),
            pid: None,
            was_full: false,
            has_shown_a_line: false,
        }
    }

    pub fn take_record(
        &mut self,
        record: &CudaPaging,
        numbering: &mut Numbering,
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        let step = cuda_paging::step(record);
        self.pager.take(
            record.start,
            step,
            &mut |number, encoder| numbering.device(number, devices, encoder),
            encoder,
        );
    }

    pub fn take_lines(
        &mut self,
        piece: &KfdLines,
        bytes: &[u8],
        numbering: &mut Numbering,
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        if piece.was_full != 0 && !std::mem::replace(&mut self.was_full, true) {
            encoder.interner.warn("the GPU driver's buffer of unified-memory events seems to have been full, so it may have dropped some, which it does not count");
        }
        let suspended_ns = taut_wire::gpu::suspended_ns(clock::read(ClockId::Boottime), clock::now());
        self.streams.entry(piece.device).or_default().take(bytes, |text| {
            let Some(kfd::Line { time, pid, step }) =
                kfd::parse(text, Some(piece.device), |id| numbering.number_of(id))
            else {
                if !std::mem::replace(&mut self.has_shown_a_line, true) {
                    encoder.interner.warn(format!(
                        "the GPU driver sent an event that Taut does not know: `{}`",
                        text.trim_end()
                    ));
                }
                return encoder.interner.lose("events of the GPU driver that were not understood", 1);
            };
            // Only the process's own events have a time. The others go to every listener.
            self.pid = time.and(pid).or(self.pid);
            let is_foreign = pid.is_some_and(|pid| pid != self.pid.unwrap_or(numbering.pid.into()));
            let time = time.map_or(piece.time, |time| time.saturating_sub(suspended_ns));
            let step = if is_foreign { Step::Nothing } else { step };
            self.pager.take(
                time,
                step,
                &mut |number, encoder| numbering.device(number, devices, encoder),
                encoder,
            );
        });
    }

    pub fn finish(&mut self, numbering: &mut Numbering, devices: &mut Devices, encoder: &mut EventEncoder) {
        self.pager.finish(&mut |number, encoder| numbering.device(number, devices, encoder), encoder);
    }
}
