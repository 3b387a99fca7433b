//! One pass over a recording's first part, which hands each kind of event to the search for steps.

use super::markers::Event as Occurrence;
use super::sequence::Sequences;
use super::server::{Server, Traffic, paired_sockets};
use super::{Source, Steps};
use crate::sites::{Sites, WaitKind};
use crate::system_code::{is_mpi_poll, starts_with_any};
use crate::torch_names::{LOADER_THREAD, OPTIMIZER_STEP, is_frameworks_region};
use crate::xla_names::is_thunk;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::{BuildHasher, Hash};
use taut_recording::{
    BYTES_ATTRIBUTE, Catalog, Category, Error, Event, GPU_METRIC, Link, MetricId, ObjectKind, Recording,
    Sample, Span, StringId, SyncCall, SyncOperation, ThreadId, ThreadInfo, Window,
};

/// A region that is shorter is no step.
const SHORTEST_REGION_NS: u64 = 20_000;

#[derive(Default)]
pub struct Survey {
    pub steps: Option<Steps>,
    /// With the time from its first request to its last.
    pub server: Option<(Server, Window)>,
    pub has_gpu_work: bool,
}

struct Reader<'a> {
    catalog: &'a Catalog,
    window: Window,
    sites: Sites,
    sequences: Sequences,
    traffic: Traffic,
    /// The names of the layers that have others inside them, and are inside none.
    models: FxHashSet<StringId>,
    /// By thread: whether its last launch was the optimizer's. It serves where PyTorch's regions are not recorded.
    is_in_optimizer: FxHashMap<u32, bool>,
    /// By thread.
    cpu_ns: Vec<u64>,
    /// How long the first threads of processes waited for connections and their data.
    listening_ns: Vec<u64>,
    has_gpu_work: bool,
    has_operators: bool,
}

fn token(kind: impl Hash) -> u32 {
    FxBuildHasher.hash_one(kind) as u32
}

/// All ranks take the same steps, so the lowest speaks for them.
pub fn survey(recording: &Recording, window: Window, progress: &dyn Fn(u64)) -> Result<Survey, Error> {
    let part =
        recording.parts.iter().min_by_key(|part| part.catalog.own_rank).expect("a recording has a part");
    let (catalog, (sites, sequences, traffic, is_in_optimizer)) = (&part.catalog, Default::default());
    let (cpu_ns, listening_ns) = (vec![0; catalog.threads.len()], vec![0; catalog.threads.len()]);
    let mut reader = Reader {
        catalog,
        window,
        sites,
        sequences,
        traffic,
        models: catalog
            .layers
            .iter()
            .filter(|layer| layer.name != layer.model)
            .map(|layer| layer.model)
            .collect(),
        is_in_optimizer,
        cpu_ns,
        listening_ns,
        has_gpu_work: false,
        has_operators: catalog.calls.iter().any(|call| call.category == Category::Operator),
    };
    part.read(window, progress, |event| match event {
        Event::Span(span) if window.from <= span.start && span.end <= window.to => reader.span(span),
        Event::Mark(mark)
            if mark.category == Category::Progress && window.clip(mark.time, mark.time).is_some() =>
        {
            let point = Occurrence { start: mark.time, end: mark.time, token: mark.name.0, detail: 0 };
            reader.sequences.push(Source::Progress, catalog[mark.track].process.0, point)
        }
        Event::Sample(sample) if window.clip(sample.time, sample.time).is_some() => reader.sample(sample),
        _ => {}
    })?;
    part.read_sync_calls(window, |call| reader.sync_call(&call))?;
    Ok(reader.finish())
}

impl Reader<'_> {
    fn is_first_thread(&self, thread: ThreadId) -> bool {
        self.catalog[thread].index == 0
    }

    fn span(&mut self, span: &Span) {
        let (catalog, &Span { start, end, .. }) = (self.catalog, span);
        let (name, track) = (&catalog[span.name], &catalog[span.track]);
        let own = Occurrence { start, end, token: span.name.0, detail: 0 };
        match (span.category, track.kind.thread()) {
            (Category::GpuKernel, _) => {
                let launch = span.detail.as_ref().and_then(|detail| detail.link);
                let detail =
                    if let Some(Link::Effect { caused_at, .. }) = launch { caused_at } else { start };
                self.has_gpu_work = true;
                self.sequences.push(Source::Kernels, track.process.0, Occurrence { detail, ..own })
            }
            (Category::Region, _) if name.starts_with(OPTIMIZER_STEP) => {
                self.sequences.push(Source::Optimizer, track.process.0, own)
            }
            (Category::Layer, Some(thread))
                if self.models.contains(&span.name)
                    && catalog.text(catalog[thread].name) != LOADER_THREAD =>
            {
                self.sequences.push(Source::Model, track.process.0, own)
            }
            // Each call of a function that XLA has compiled is a region, and may be a step.
            (Category::Region, _)
                if is_thunk(name) || is_frameworks_region(name) && !name.starts_with("XlaModule") => {}
            (Category::Region, _) if end - start >= SHORTEST_REGION_NS => {
                let is_named = ["step", "Step", "iter", "Iter"].iter().any(|word| name.contains(word));
                self.sequences.push(
                    Source::Regions,
                    span.track.0,
                    Occurrence { detail: is_named.into(), ..own },
                )
            }
            // A rank that is alone calls MPI only now and then, and not in each step.
            (Category::Mpi, Some(thread))
                if catalog.job_size > 1
                    && !is_mpi_poll(name)
                    && !starts_with_any(name, &["MPI_Init", "MPI_Finalize"]) =>
            {
                let detail = catalog.attribute(&span.detail, BYTES_ATTRIBUTE).unwrap_or(0);
                self.sequences.push(Source::Mpi, thread.0, Occurrence { detail, ..own })
            }
            (Category::OpenMp, Some(thread))
                if self.is_first_thread(thread) && name.starts_with("omp parallel") =>
            {
                self.sequences.push(Source::OpenMp, thread.0, own)
            }
            (Category::Thread, Some(thread)) if name.starts_with("pthread_barrier") => {
                self.sequences.push(Source::Waits, thread.0, own)
            }
            _ => {}
        }
    }

    fn sample(&mut self, sample: &Sample) {
        let (catalog, Sample { thread, time, weight, .. }) = (self.catalog, *sample);
        if sample.metric == MetricId::CPU {
            crate::add(&mut self.cpu_ns[thread.0 as usize], weight);
        }
        let is_launch = sample.metric != MetricId::CPU && catalog[sample.metric].name == GPU_METRIC;
        if !is_launch && !self.is_first_thread(thread) {
            return;
        }
        let id = self.sites.add(0, sample.stack, catalog);
        let (site, own) = (self.sites[id], Occurrence { start: time, end: time, token: 0, detail: 0 });
        if is_launch {
            let process = catalog[thread].process.0;
            if self.is_in_optimizer.insert(thread.0, site.is_optimizer) != Some(true)
                && site.is_optimizer
                && !self.has_operators
            {
                self.sequences.push(Source::Optimizer, process, own);
            }
        } else if sample.metric == MetricId::CPU && site.is_users && site.start_up.is_none() {
            self.sequences.push(Source::Samples, thread.0, Occurrence { token: token(site.place), ..own });
        } else if sample.metric == MetricId::BLOCKED
            && matches!(site.wait, Some(WaitKind::Poll | WaitKind::Accept))
        {
            crate::add(&mut self.listening_ns[thread.0 as usize], weight);
        }
    }

    fn sync_call(&mut self, call: &SyncCall) {
        let Some(thread) = self.catalog[call.track].kind.thread() else { return };
        self.traffic.add(call, thread);
        let is_telling = match (call.operation, call.object.kind) {
            (SyncOperation::Wait, _) | (SyncOperation::Timeout, ObjectKind::None) => true,
            (SyncOperation::Read | SyncOperation::Write, kind) => kind != ObjectKind::Pipe,
            _ => false,
        };
        if is_telling
            && self.is_first_thread(thread)
            && call.start >= self.window.from
            && call.end <= self.window.to
        {
            let own =
                Occurrence { start: call.start, end: call.end, token: call.operation as u32, detail: 0 };
            self.sequences.push(Source::Waits, thread.0, own);
        }
    }

    /// A server that has no recorded request: none came, or Taut attached to it and so saw no calls.
    fn quiet_server(&self) -> Option<Server> {
        let catalog = self.catalog;
        let is_listening = |(thread, &ns): (&ThreadInfo, &u64)| {
            catalog.listeners.contains(&thread.process) && ns > (self.window.to - self.window.from) / 10
        };
        let is_server =
            catalog.threads.iter().zip(&self.listening_ns).any(is_listening) && !self.traffic.has_asked();
        // A launcher or a debugger's port listens too, while the job works.
        let elsewhere = catalog
            .threads
            .iter()
            .zip(&self.cpu_ns)
            .filter(|(thread, _)| !catalog.listeners.contains(&thread.process));
        let is_its_own = 2 * elsewhere.map(|(_, &ns)| u128::from(ns)).sum::<u128>()
            <= self.cpu_ns.iter().map(|&ns| u128::from(ns)).sum();
        let is_attached = !catalog.run.components.iter().any(|name| name == "wakeups");
        (is_server && is_its_own).then(|| Server { is_idle: !is_attached, ..Server::default() })
    }

    fn finish(self) -> Survey {
        /// A thread that does less of the work waits at its own pace, as a launcher does.
        const WORKING_SHARE: u64 = 8;
        let (has_gpu_work, catalog) = (self.has_gpu_work, self.catalog);
        let may_serve = !has_gpu_work && catalog.processes.iter().all(|process| process.rank.is_none());
        let (quiet_server, paired) = (self.quiet_server().filter(|_| may_serve), paired_sockets(catalog));
        if let Some((server, steps, window)) =
            self.traffic.finish(|inode| paired.contains(&inode)).filter(|_| may_serve)
        {
            return Survey { steps, server: Some((server, window)), has_gpu_work };
        } else if let Some(server) = quiet_server {
            return Survey { steps: None, server: Some((server, self.window)), has_gpu_work };
        }
        let most_ns = self.cpu_ns.iter().copied().max().unwrap_or(0);
        let mut all = self.sequences.finish(catalog);
        all.retain(|(owner, steps)| {
            steps.counted_by < Source::Waits || self.cpu_ns[*owner as usize] >= most_ns / WORKING_SHARE
        });
        Survey { steps: most_telling(all), server: None, has_gpu_work }
    }
}

/// `all` has each sequence's owner and steps.
fn most_telling(mut all: Vec<(u32, Steps)>) -> Option<Steps> {
    // Waits and samples may recur by chance, and for longer than a short training loop lasts.
    if all.iter().any(|(_, steps)| steps.counted_by == Source::Optimizer) {
        all.retain(|(_, steps)| steps.counted_by < Source::Waits);
    }
    // A host that runs ahead has ended its steps long before the GPU has. The same steps are then timed on the GPU.
    let on_host = all.iter().filter(|(_, steps)| steps.counted_by < Source::Kernels);
    if let Some((source, count, ns)) =
        on_host.map(|(_, own)| (own.counted_by, own.count, own.length_ns())).min()
    {
        let is_behind = |(_, own): &(u32, Steps)| {
            own.counted_by == Source::Kernels
                && own.count.abs_diff(count) <= 1
                && own.length_ns() > ns + ns / 5
        };
        if let Some(place) = all.iter().position(is_behind) {
            (all[place].1.counted_by, all[place].1.count) = (source, count);
        }
    }
    // A pattern that also occurs during start-up spans it, but does not explain it.
    let longest_ns = all.iter().map(|(_, steps)| steps.explained_ns).max()?;
    all.retain(|(_, steps)| steps.length_ns() >= longest_ns / 2);
    let rank =
        |(owner, steps): &(u32, Steps)| (steps.counted_by, std::cmp::Reverse(steps.length_ns()), *owner);
    all.into_iter().min_by_key(rank).map(|(_, steps)| steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_pattern_of_waits_does_not_replace_the_optimizers_steps() {
        let steps = |(source, ns): (Source, u64)| {
            (0, Steps::of(source, (0..20).map(|step| step * ns).collect(), None).unwrap())
        };
        let chosen = |short| {
            most_telling([(short, 1000), (Source::Waits, 9000)].map(steps).into()).unwrap().counted_by
        };
        assert_eq!([Source::Optimizer, Source::Kernels].map(chosen), [Source::Optimizer, Source::Waits]);
    }

    #[test]
    fn waits_that_also_occur_between_compilations_do_not_replace_the_kernels_steps() {
        let steps = |source, marks: Vec<u64>| (0, Steps::of(source, marks, None).unwrap());
        let in_loop = |every| (6000..10_000).step_by(every);
        let compiling = (0..6).flat_map(|burst| (1000 * burst..).step_by(2).take(20));
        let all = vec![
            steps(Source::Waits, compiling.chain(in_loop(2)).collect()),
            steps(Source::Kernels, in_loop(100).collect()),
        ];
        assert_eq!(most_telling(all).map(|own| (own.counted_by, own.count)), Some((Source::Kernels, 40)));
    }
}
