//! The agent's process ring, as observations.

use super::observation::{Mapping, MemoryEvent, Observation, Observed, StackSample};
use super::python_decoder::PythonDecoder;
use super::round::RingBatch;
use rustc_hash::FxHashMap;
use taut_symbols::Registers;
use taut_wire::arch::RegisterValues;
use taut_wire::record::{Allocated, Message, Record, Records};

/// A process can have 65,530 mappings by default.
const MAX_MAPS_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct ProcessRingDecoder {
    /// By slot: when a listing of maps was begun, and its text so far.
    partial_maps: FxHashMap<usize, (u64, Vec<u8>)>,
    python: FxHashMap<usize, PythonDecoder>,
}

impl ProcessRingDecoder {
    fn own_sample(&mut self, slot: usize, registers: RegisterValues, stack: &[u8]) -> StackSample {
        StackSample {
            event: None,
            weight: 0,
            in_kernel: false,
            registers: Some(Registers::from_dwarf_order(registers)),
            stack: stack.into(),
            python: Some(self.python.get_mut(&slot).map(PythonDecoder::take_stack).unwrap_or_default()),
            memory_event: None,
        }
    }

    /// Marks the batch as scribbled if it holds garbage. No observation gets a time after `now`.
    pub fn observe(&mut self, batch: &mut RingBatch, now: u64, observations: &mut Vec<Observation>) {
        let pid = batch.pid;
        let mut push =
            |time: u64, tid, what| observations.push(Observation { time: time.min(now), pid, tid, what });
        for record in Records(&batch.bytes) {
            match record {
                Record::Message(Message::Attach(attach), command) => {
                    let rank = attach.rank_plus_one.checked_sub(1);
                    push(
                        attach.time,
                        pid,
                        Observed::AgentLoaded { parent: attach.parent, command: command.into(), rank },
                    );
                }
                Record::Message(Message::Forked(fork), _) => {
                    push(fork.time, pid, Observed::AgentForked { parent: fork.parent })
                }
                Record::Message(Message::ThreadStart(start), _) => {
                    push(start.time, start.tid, Observed::Started { parent: None })
                }
                Record::Message(Message::ThreadEnd(end), name) => {
                    push(end.time, end.tid, Observed::Renamed { name: name.into() });
                    push(end.time, end.tid, Observed::TimerStopped { timed_ns: end.timed_ns });
                    push(end.time, end.tid, Observed::Ended { cpu_ns: Some(end.cpu_ns) });
                }
                Record::Message(Message::Sample(sample), stack) => {
                    let (weight, in_kernel) = (sample.weight, sample.in_system_call != 0);
                    let event = sample.event_plus_one.checked_sub(1).map(usize::from);
                    let own = self.own_sample(batch.slot, sample.registers, stack);
                    push(
                        sample.time,
                        sample.tid,
                        Observed::Sampled(Box::new(StackSample { event, weight, in_kernel, ..own })),
                    );
                }
                Record::Message(Message::Allocated(Allocated { tid, time, block, registers }), stack) => {
                    let (memory_event, own) =
                        (Some(MemoryEvent::Allocation(block)), self.own_sample(batch.slot, registers, stack));
                    push(time, tid, Observed::Sampled(Box::new(StackSample { memory_event, ..own })));
                }
                Record::Message(Message::Freed(freed), _) => push(freed.time, pid, Observed::Freed(freed)),
                Record::Message(Message::Maps(piece), text) => {
                    let (begun, listing) = self.partial_maps.entry(batch.slot).or_default();
                    if std::mem::replace(begun, piece.time) != piece.time || listing.len() > MAX_MAPS_BYTES {
                        listing.clear();
                    }
                    listing.extend(text);
                    if piece.is_last != 0 {
                        push(piece.time, pid, Observed::Maps(Mapping::parse_all(listing)));
                        self.partial_maps.remove(&batch.slot);
                    }
                }
                Record::Message(Message::ReturnSite(site), _) => {
                    push(site.time, pid, Observed::ReturnSite(site))
                }
                Record::Message(Message::Stubs(stubs), _) => push(stubs.time, pid, Observed::Stubs(stubs)),
                Record::Message(Message::PythonRoot(root), _) => {
                    push(root.time, pid, Observed::PythonRoot(root.into()))
                }
                Record::Message(Message::GeneratedCode(code), name) => {
                    if let Some(kernel) = taut_symbols::jit::Function::new(code.start, code.bytes, name) {
                        push(code.time, pid, Observed::Generated(kernel.into()));
                    }
                }
                Record::Message(Message::PauseRequest(switch), _) => {
                    push(switch.time, pid, Observed::PauseRequest(switch))
                }
                Record::Message(message, text) => {
                    batch.is_corrupt |=
                        self.python.entry(batch.slot).or_default().message(message, text).is_none()
                }
                Record::Word(tag, word) => {
                    batch.is_corrupt |= self.python.entry(batch.slot).or_default().word(tag, word).is_none()
                }
                Record::Garbage => batch.is_corrupt = true,
            }
        }
        if batch.is_last {
            self.python.remove(&batch.slot);
            self.partial_maps.remove(&batch.slot);
        }
    }
}
