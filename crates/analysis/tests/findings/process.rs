//! A made-up process with one Python thread and one GPU, which writes its own recording as it "runs".

use std::fs::File;
use std::path::Path;
use taut_recording::*;

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1_000_000;
const THREAD: ThreadId = ThreadId(0);
const LATENCY_NS: u64 = 5 * MICROSECOND;

pub struct Program {
    writer: Writer,
    pub process: ProcessId,
    thread: TrackId,
    stream: TrackId,
    now: u64,
    sampled_until: u64,
    gpu_free_at: u64,
    calls: u64,
}

fn sync(time: u64) -> SyncPoint {
    SyncPoint { ticks: time, monotonic: time, boot: 0, realtime: time }
}

impl Program {
    /// `rank` is its rank and the size of its job.
    pub fn new(folder: &Path, rank: Option<(u32, u32)>) -> Self {
        let pid = 7 + rank.map_or(0, |(rank, _)| rank);
        let run =
            Run { cpu_count: 4, sample_period_ns: MILLISECOND, host: pid.to_string(), ..Run::default() };
        let writer = Writer::new(File::create(folder.join(format!("{pid}.taut"))).unwrap(), run).unwrap();
        rank.inspect(|&(rank, size)| writer.interner.note(Definition::Rank { rank, size }));
        let process = writer.interner.define(Process { pid, parent: None, start: 0 });
        let kind =
            TrackKind::Thread(writer.interner.define(Thread { process, tid: pid, index: 0, start: 0 }));
        let device = writer.interner.define(Device { name: "NVIDIA H100".into(), uuid: pid.to_string() });
        let track = |kind| writer.interner.define(Track { process, kind, clock: Clock::Ticks });
        let (thread, stream) = (track(kind), track(TrackKind::Stream { device, context: 1, stream: 1 }));
        Self { writer, process, thread, stream, now: 0, sampled_until: 0, gpu_free_at: 0, calls: 0 }
    }

    pub fn interner(&self) -> &Interner {
        &self.writer.interner
    }

    /// The thread runs that line of `model.py`.
    pub fn work(&mut self, (function, line): (&str, u32), ns: u64) {
        self.now += ns;
        let interner = &self.writer.interner;
        while self.sampled_until + MILLISECOND <= self.now {
            let (function, file) = (interner.string(function), Some(interner.string("model.py")));
            let frames = vec![Frame { function, file, line, kind: FrameKind::Python }];
            let stack = interner.stack(None, interner.define(Location { module: None, address: 0, frames }));
            self.sampled_until += MILLISECOND;
            let (time, metric, quality) = (self.sampled_until, MetricId::CPU, StackQuality::Whole);
            self.writer.events.sample(&Sample {
                thread: THREAD,
                time,
                stack,
                metric,
                weight: MILLISECOND,
                quality,
            });
        }
    }

    fn span(
        &mut self,
        track: TrackId,
        (name, category): (&str, Category),
        (start, end): (u64, u64),
        link: Option<Link>,
    ) {
        let (name, detail) =
            (self.writer.interner.string(name), Some(Box::new(Detail { link, attributes: Vec::new() })));
        self.writer.events.span(&Span {
            track,
            name,
            category,
            start,
            end,
            depth: 0,
            is_unfinished: false,
            detail,
        });
    }

    /// A call that takes that long. Returns the link for what it leads to.
    pub fn call(&mut self, call: (&str, Category), at: (&str, u32), ns: u64) -> Link {
        let (caused_at, key) = (self.now, self.calls + 1);
        self.work(at, ns);
        self.span(self.thread, call, (caused_at, self.now), Some(Link::Cause { key }));
        self.calls = key;
        Link::Effect { key, index: 0, track: self.thread, caused_at, scope: None }
    }

    /// A span around what `inside` does.
    pub fn within(&mut self, span: (&str, Category), inside: impl FnOnce(&mut Self)) {
        let start = self.now;
        inside(self);
        self.span(self.thread, span, (start, self.now), None);
    }

    pub fn launch(&mut self, kernel: &str, at: (&str, u32), ns: u64) {
        self.queue((kernel, Category::GpuKernel), at, ns);
    }

    pub fn queue(&mut self, work: (&str, Category), at: (&str, u32), ns: u64) {
        let start = (self.now + LATENCY_NS).max(self.gpu_free_at + MICROSECOND);
        let link = self.call(("cuLaunchKernel", Category::GpuApi), at, 3 * MICROSECOND);
        self.gpu_free_at = start + ns;
        self.span(self.stream, work, (start, start + ns), Some(link));
    }

    pub fn synchronise(&mut self, at: (&str, u32)) {
        let ns = self.gpu_free_at.saturating_sub(self.now) + LATENCY_NS;
        self.call(("hipStreamSynchronize", Category::GpuApi), at, ns);
    }

    pub fn join(&mut self, kind: CommunicatorKind, (rank, size): (u32, u32)) -> Route {
        let communicator =
            self.interner().define(Communicator { process: self.process, kind, key: 1, rank, size, side: 0 });
        Route { communicator, way: Way::Collective }
    }

    pub fn collective(
        &mut self,
        (name, category): (&str, Category),
        route: RouteId,
        number: u64,
        bytes: u64,
    ) {
        let start = self.now;
        self.call((name, category), ("reduce", 30), 10 * MICROSECOND);
        let call =
            TransferCall { track: self.thread, name: self.interner().string(name), start, end: self.now };
        let (phase, needs) = (Phase::Whole, Needs::All);
        self.writer.events.transfer(&Transfer {
            route,
            number,
            phase,
            needs,
            bytes,
            posted: start,
            call,
            shares_call: false,
            is_timed: true,
        });
    }

    /// The thread is blocked on that line until it is killed, in a call or not.
    pub fn hang(mut self, call: Option<(&str, Category)>, at: (&str, u32), until: u64) {
        let start = self.now;
        let (function, file) = (self.interner().string(at.0), Some(self.interner().string("model.py")));
        let frames = vec![Frame { function, file, line: at.1, kind: FrameKind::Python }];
        let stack = self
            .interner()
            .stack(None, self.interner().define(Location { module: None, address: 0, frames }));
        let (metric, quality) = (MetricId::BLOCKED, StackQuality::Whole);
        self.writer.events.sample(&Sample {
            thread: THREAD,
            time: until,
            stack,
            metric,
            weight: until - start,
            quality,
        });
        call.inspect(|&call| self.span(self.thread, call, (start, until), None));
        self.end(until, Exit::Signal(15));
    }

    pub fn finish(self) {
        let now = self.now;
        self.end(now, Exit::Status(0));
    }

    fn end(mut self, end: u64, exit: Exit) {
        for (start, end, activity) in [(0, self.now, Activity::Running), (self.now, end, Activity::Blocked)] {
            self.writer.events.state(&State {
                thread: THREAD,
                start,
                end,
                activity,
                cpu: 0,
                is_estimated: false,
            });
        }
        self.writer.interner.note(Definition::ThreadEnd { thread: THREAD, time: end });
        self.writer.interner.note(Definition::Outcome(Outcome { end, exit, ..Outcome::default() }));
        self.writer.finish(sync(end)).unwrap();
    }
}
