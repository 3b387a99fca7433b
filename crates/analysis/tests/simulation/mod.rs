//! A simulated job whose waits are known. In each step a rank computes for a random time, exchanges halos with
//! its two neighbours, computes again and joins a reduction. Each host's clock has an offset and a drift.

use rayon::prelude::*;
use std::fs::File;
use std::path::Path;
use taut_recording::*;

/// Eight MPI calls, a sample and a state.
pub const EVENTS_PER_STEP: u64 = 10;
const STEP_NS: u64 = 1_000_000;
const CALL_NS: u64 = 300;
const LATENCY_NS: u64 = 2_000;
const BOOT_NS: u64 = 5_000_000_000;
const FUNCTIONS: u64 = 200;

pub struct Job {
    pub ranks: u32,
    pub ranks_per_host: u32,
    pub steps: u64,
}

fn random(rank: u32, step: u64, salt: u64) -> u64 {
    fastrand::Rng::with_seed(u64::from(rank) << 40 | step << 4 | salt).u64(..)
}

impl Job {
    fn neighbours(&self, rank: u32) -> [u32; 2] {
        [(rank + 1) % self.ranks, (rank + self.ranks - 1) % self.ranks]
    }

    /// When it posts its two receives, and then its two sends.
    fn exchanges_at(rank: u32, step: u64) -> u64 {
        step * STEP_NS + random(rank, step, 0) % 40_000
    }

    /// Its start, and when the last message that it waits for was sent.
    fn wait_all(&self, rank: u32, step: u64) -> (u64, u64) {
        let [next, previous] = self.neighbours(rank).map(|other| Self::exchanges_at(other, step));
        (Self::exchanges_at(rank, step) + 4 * CALL_NS, (next + 3 * CALL_NS).max(previous + 2 * CALL_NS))
    }

    /// One rank in turn comes last, at a fixed time.
    fn reduces_at(&self, rank: u32, step: u64) -> u64 {
        let is_last = step % u64::from(self.ranks) == u64::from(rank);
        step * STEP_NS + 900_000 - if is_last { 0 } else { 1 + random(rank, step, 1) % 100_000 }
    }

    pub fn waiting_ns(&self) -> u64 {
        let of_step = |rank, step| {
            let (start, sent) = self.wait_all(rank, step);
            sent.saturating_sub(start) + step * STEP_NS + 900_000 - self.reduces_at(rank, step)
        };
        (0..self.ranks)
            .into_par_iter()
            .map(|rank| (0..self.steps).map(|step| of_step(rank, step)).sum::<u64>())
            .sum()
    }

    pub fn write(&self, folder: &Path) {
        std::fs::create_dir_all(folder).unwrap();
        (0..self.ranks).into_par_iter().for_each(|rank| self.write_rank(rank, folder));
    }

    fn write_rank(&self, rank: u32, folder: &Path) {
        let host = u64::from(rank / self.ranks_per_host);
        let clock = |time: u64| BOOT_NS + time + time * (host * 7 % 50) / 1_000_000;
        let sync = |time| SyncPoint {
            ticks: clock(time),
            monotonic: clock(time),
            boot: 0,
            realtime: BOOT_NS + host * 3_000_000,
        };
        let run = Run {
            host: format!("node{host}"),
            boot_id: host.to_string(),
            sample_period_ns: STEP_NS,
            start: sync(0),
            ..Run::default()
        };
        let mut writer =
            Writer::new(File::create(folder.join(format!("rank{rank}.taut"))).unwrap(), run).unwrap();
        writer.interner.note(Definition::Rank { rank, size: self.ranks });
        let process = writer.interner.define(Process { pid: 7, parent: None, start: clock(0) });
        let thread = writer.interner.define(Thread { process, tid: 7, index: 0, start: clock(0) });
        let track =
            writer.interner.define(Track { process, kind: TrackKind::Thread(thread), clock: Clock::Ticks });
        let kind = CommunicatorKind::MpiWorld;
        let communicator =
            writer.interner.define(Communicator { process, kind, key: 1, rank, size: self.ranks, side: 0 });
        let [next, previous] = self.neighbours(rank);
        let ways = [
            Way::Send { peer: next, tag: 0 },
            Way::Send { peer: previous, tag: 1 },
            Way::Receive { peer: previous, tag: 0 },
            Way::Receive { peer: next, tag: 1 },
            Way::Collective,
        ];
        let routes = ways.map(|way| writer.interner.define(Route { communicator, way }));
        let names = ["MPI_Irecv", "MPI_Isend", "MPI_Waitall", "MPI_Test", "MPI_Allreduce", "MPI_Finalize"]
            .map(|name| writer.interner.string(name));
        let (bytes, mut stacks, mut totals) =
            (writer.interner.string(BYTES_ATTRIBUTE), Vec::new(), vec![Totals::default(); names.len()]);
        for number in 0..FUNCTIONS {
            let frames = vec![Frame {
                function: writer.interner.string(&format!("f{number}")),
                file: None,
                line: 0,
                kind: FrameKind::Native,
            }];
            let location = writer.interner.define(Location { module: None, address: number, frames });
            stacks.push(writer.interner.stack(stacks.get(number as usize / 2).copied(), location));
        }
        for step in 0..self.steps {
            let mut call = |writer: &mut Writer, name: usize, start: u64, end: u64| {
                let (start, end, category) = (clock(start), clock(end), Category::Mpi);
                let span = Span {
                    track,
                    name: names[name],
                    category,
                    start,
                    end,
                    depth: 0,
                    is_unfinished: false,
                    detail: None,
                };
                writer.events.tallied_span_with(&span, &[(bytes, 8000)]);
                (totals[name].count, totals[name].total_ns) =
                    (totals[name].count + 1, totals[name].total_ns + end - start);
                TransferCall { track, name: names[name], start, end }
            };
            let transfer = |route: usize, phase, call: TransferCall| Transfer {
                route: routes[route],
                number: step,
                phase,
                needs: if route == 4 { Needs::All } else { Needs::Some },
                bytes: 8000,
                posted: call.start,
                call,
                shares_call: false,
                is_timed: true,
            };
            let (begin, (start, sent)) = (Self::exchanges_at(rank, step), self.wait_all(rank, step));
            let posts = [0, 1, 2, 3]
                .map(|n| call(&mut writer, n as usize / 2, begin + n * CALL_NS, begin + (n + 1) * CALL_NS));
            (0..2).for_each(|route| writer.events.transfer(&transfer(route, Phase::Post, posts[2 + route])));
            let end = start.max(sent + LATENCY_NS) + random(rank, step, 2) % 1000;
            let wait = call(&mut writer, 2, start, end);
            for route in 0..4 {
                let (phase, posted) =
                    if route < 2 { (Phase::End, wait.start) } else { (Phase::Whole, posts[route - 2].start) };
                writer.events.transfer(&Transfer {
                    posted,
                    shares_call: route > 0,
                    ..transfer(route, phase, wait)
                });
            }
            (1..3).for_each(|n| _ = call(&mut writer, 3, end + n * 100_000, end + n * 100_000 + CALL_NS));
            let done = step * STEP_NS + 900_000 + LATENCY_NS + random(rank, step, 3) % 1000;
            let reduction = call(&mut writer, 4, self.reduces_at(rank, step), done);
            writer.events.transfer(&transfer(4, Phase::Whole, reduction));
            let (stack, time) =
                (stacks[(random(rank, step, 4) % FUNCTIONS) as usize], clock((step + 1) * STEP_NS));
            writer.events.sample(&Sample {
                thread,
                time,
                stack,
                metric: MetricId::CPU,
                weight: STEP_NS,
                quality: StackQuality::Whole,
            });
            let (start, activity) = (clock(step * STEP_NS), Activity::Running);
            writer.events.state(&State { thread, start, end: time, activity, cpu: 0, is_estimated: false });
            if step % 400 == 399 {
                writer.flush(sync((step + 1) * STEP_NS), []);
            }
        }
        for (name, totals) in names.into_iter().zip(totals) {
            let call = writer.interner.define(Call {
                process,
                caller: None,
                name,
                category: Category::Mpi,
                is_recursive: false,
                is_mark: false,
            });
            writer.interner.note(Definition::CallTotals { call, totals });
        }
        let end = self.steps * STEP_NS + 1;
        writer.interner.note(Definition::Outcome(Outcome { end: clock(end), ..Outcome::default() }));
        writer.finish(sync(end)).unwrap();
    }
}
