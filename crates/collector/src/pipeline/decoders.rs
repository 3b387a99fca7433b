//! The threads that help the recorder through a flood of spans. They are started at the first flood, and sleep between.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::OnceCell;
use taut_ingest::spans::SpanJob;

/// More could not be fed by the one thread that empties the rings.
const MOST_THREADS: usize = 16;

#[derive(Default)]
pub struct Decoders(OnceCell<Option<ThreadPool>>);

impl Decoders {
    pub fn run(&self, jobs: &mut [SpanJob]) {
        let start = || {
            let cpus = std::thread::available_parallelism().map_or(1, usize::from);
            let pool = ThreadPoolBuilder::new().num_threads(cpus.min(MOST_THREADS));
            pool.thread_name(|_| "taut-decode".into()).build().ok()
        };
        match self.0.get_or_init(start) {
            Some(pool) => pool.install(|| jobs.par_iter_mut().for_each(SpanJob::run)),
            None => jobs.iter_mut().for_each(SpanJob::run),
        }
    }
}
