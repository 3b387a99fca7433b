//! Building a stream, and feeding it to ingestion in rounds as the collector does.

use crate::snapshot::Snapshot;
use std::fs::File;
use std::rc::Rc;
use taut_ingest::input::{Mapping, Observation, Observed, RingBatch, Round, RunEnd, StackSample};
use taut_ingest::spans::SpanJob;
use taut_ingest::stacks::{GrowingFile, LiveProcesses, Module, ModuleLoader, NameFile};
use taut_ingest::{Ingest, Settings};
use taut_recording::{Interner, Recording, Run, SyncPoint, Writer};
use taut_symbols::{FileOffset, Registers};
use taut_wire::Ticks;
use taut_wire::record::{Fields, Name, Owner, Tag, Word, family, write_message};

/// The pid of the program, and the tid of its first thread.
pub const MAIN: u32 = 10;
pub const PERIOD_US: u64 = 1000;
const START_NS: u64 = 1_000_000_000;

/// On the monotonic clock.
pub fn ns(us: u64) -> u64 {
    START_NS + 1000 * us
}

/// The agent's clock runs at three ticks a nanosecond, so that a time in the wrong unit shows.
pub fn ticks(us: u64) -> Ticks {
    Ticks::from_raw(3 * ns(us))
}

fn sync_point(us: u64) -> SyncPoint {
    SyncPoint { ticks: ticks(us).raw(), monotonic: ns(us), boot: ns(us), realtime: ns(us) }
}

/// A system in which no file and no memory can be read. All of a mapping is then one function, named after its file.
struct Unreadable;

impl ModuleLoader for Unreadable {
    fn load(&mut self, _: u32, _: u64, mapping: &Mapping, _: &Interner) -> Rc<Module> {
        Module::new(&mapping.path, None)
    }
}

impl LiveProcesses for Unreadable {
    fn read_memory(&self, _: u32, _: u64, _: &mut [u8]) -> usize {
        0
    }

    fn is_running(&self, _: u32, _: u32) -> bool {
        false
    }

    fn name_file(&self, _: u32, _: NameFile) -> Option<Box<dyn GrowingFile>> {
        None
    }

    fn files_beside(&self, _: u32, _: u64) -> Vec<Mapping> {
        Vec::new()
    }
}

pub fn mapping(name: &str, start: u64) -> Mapping {
    Mapping {
        start,
        end: start + 0x1000,
        offset: FileOffset(0),
        path: name.into(),
        inode: 0,
        build_id: Vec::new(),
    }
}

/// A sample that the kernel's clock took at `address`.
pub fn sample_at(address: u64) -> Box<StackSample> {
    Box::new(StackSample {
        event: None,
        weight: 1000 * PERIOD_US,
        in_kernel: false,
        registers: Some(Registers::from_pointers(address, 0x7000_0000)),
        stack: vec![0; 64],
        python: None,
        memory_event: None,
    })
}

pub fn sampling() -> Settings {
    Settings { sample_period_ns: Some(1000 * PERIOD_US), ..Settings::default() }
}

pub struct Stream {
    pub ingest: Ingest,
    writer: Writer,
    folder: tempfile::TempDir,
    round: Round,
    /// How many batches other threads have decoded.
    pub jobs: usize,
}

impl Stream {
    /// Nothing has been observed yet.
    pub fn empty(settings: Settings) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = File::create(folder.path().join("part.taut")).unwrap();
        let mut writer = Writer::new(file, Run { start: sync_point(0), ..Run::default() }).unwrap();
        let ingest = Ingest::new(
            &settings,
            sync_point(0),
            Box::new(Unreadable),
            Box::new(Unreadable),
            &mut writer.events,
        );
        Self { ingest, writer, folder, round: Round::default(), jobs: 0 }
    }

    /// The program has been launched at time 0.
    pub fn new(settings: Settings) -> Self {
        let mut stream = Self::empty(settings);
        stream.start([(MAIN, Observed::Launched { arguments: b"program\0".into() })]);
        stream
    }

    /// Takes the first observations, each with its thread of the program's process.
    pub fn start(&mut self, first: impl IntoIterator<Item = (u32, Observed)>) {
        let first = first.into_iter().map(|(tid, what)| Observation { time: ns(0), pid: MAIN, tid, what });
        self.ingest.tracker.start(first.collect(), ns(0), &mut self.writer.events);
    }

    /// Of a thread of the program's first process.
    pub fn at(&mut self, us: u64, tid: u32, what: Observed) -> &mut Self {
        self.in_process(us, MAIN, tid, what)
    }

    pub fn in_process(&mut self, us: u64, pid: u32, tid: u32, what: Observed) -> &mut Self {
        self.round.observations.push(Observation { time: ns(us), pid, tid, what });
        self
    }

    pub fn runs(&mut self, us: u64, tid: u32) -> &mut Self {
        self.at(us, tid, Observed::SwitchedIn { cpu: tid % 2 })
    }

    pub fn blocks(&mut self, us: u64, tid: u32) -> &mut Self {
        self.at(us, tid, Observed::SwitchedOut { cpu: tid % 2, was_preempted: false })
    }

    pub fn starts_thread(&mut self, us: u64, tid: u32) -> &mut Self {
        self.at(us, tid, Observed::Started { parent: Some((MAIN, MAIN)) })
    }

    pub fn forks(&mut self, us: u64, parent: u32, child: u32) -> &mut Self {
        self.in_process(us, child, child, Observed::Started { parent: Some((parent, parent)) })
    }

    pub fn ends(&mut self, us: u64, tid: u32) -> &mut Self {
        self.at(us, tid, Observed::Ended { cpu_ns: None })
    }

    /// Adds what the ring holds to the next round.
    pub fn trace(&mut self, ring: &mut Ring) -> &mut Self {
        let (bytes, lost) = (std::mem::take(&mut ring.bytes), std::mem::take(&mut ring.lost));
        let batch = RingBatch { slot: ring.slot, pid: ring.pid, bytes, lost, ..RingBatch::default() };
        self.round.add_ring_counters(&batch);
        self.round.traces.push(batch);
        self
    }

    /// Delivers all that has been added, in a round at `us`.
    pub fn round(&mut self, us: u64) -> &mut Self {
        let (mut round, encoder) = (std::mem::take(&mut self.round), &mut self.writer.events);
        round.watermark = ns(us);
        round.traces.iter_mut().for_each(|batch| batch.ticks = ticks(us));
        self.ingest.begin_round(&mut round, sync_point(us), encoder);
        let run = |jobs: &mut [SpanJob]| {
            self.jobs += jobs.len();
            std::thread::scope(|scope| jobs.iter_mut().for_each(|job| _ = scope.spawn(|| job.run())))
        };
        self.ingest.decode_floods(&mut round, run, encoder);
        round.traces.iter().for_each(|batch| self.ingest.decode(batch, encoder));
        self.ingest.end_round(&round, encoder);
        self
    }

    /// The recording ends at `us`, while whatever has not ended runs on.
    pub fn finish(self, us: u64) -> Snapshot {
        self.finish_with(RunEnd { time: ns(us), has_program_ended: false, charged_ns: 0 })
    }

    pub fn finish_with(mut self, end: RunEnd) -> Snapshot {
        let us = (end.time - START_NS) / 1000;
        self.round(us);
        self.ingest.finish(end, |_| true, &mut self.writer.events);
        self.writer.finish(sync_point(us)).unwrap();
        Snapshot::new(Recording::open(self.folder.path()).unwrap(), self.folder)
    }
}

/// A thread's trace ring, as its agent fills it.
pub struct Ring {
    slot: usize,
    pid: u32,
    bytes: Vec<u8>,
    names: Vec<String>,
    pub lost: u64,
}

impl Ring {
    pub fn of(tid: u32) -> Self {
        Self::in_process(MAIN, tid, 0)
    }

    pub fn in_process(pid: u32, tid: u32, us: u64) -> Self {
        let mut ring = Self { slot: tid as usize, pid, bytes: Vec::new(), names: Vec::new(), lost: 0 };
        ring.pass_to(tid, us);
        ring
    }

    pub fn pass_to(&mut self, tid: u32, us: u64) -> &mut Self {
        self.message(Owner { pid: self.pid, tid, time: ns(us), is_helper: 0 }, "")
    }

    pub fn message(&mut self, fields: impl Fields, text: &str) -> &mut Self {
        write_message(&fields, text.as_bytes(), |word| self.bytes.extend(word.to_le_bytes()));
        self
    }

    pub fn word(&mut self, word: Word) -> &mut Self {
        self.bytes.extend(word.0.to_le_bytes());
        self
    }

    pub fn begin(&mut self, us: u64, name: &str) -> &mut Self {
        self.begin_in(family::TAUT, us, name)
    }

    pub fn end(&mut self, us: u64) -> &mut Self {
        self.end_in(family::TAUT, us)
    }

    pub fn begin_in(&mut self, family: u8, us: u64, name: &str) -> &mut Self {
        let slot = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.message(Name { slot: self.names.len() as u8 }, name);
            self.names.push(name.into());
            self.names.len() - 1
        });
        self.word(Word::new(Tag::Begin, family, slot as u8, ticks(us)))
    }

    pub fn end_in(&mut self, family: u8, us: u64) -> &mut Self {
        self.word(Word::new(Tag::End, family, 0, ticks(us)))
    }
}
