//! The thread that compresses chunks and appends them, so that a slow disk does not hold up collecting.

use super::appender::Appender;
use super::trim::Trim;
use crate::format::chunk::Chunk;
use std::fs::File;
use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

const QUEUED_BATCHES: usize = 4;

enum Request {
    Append(Vec<Chunk>),
    Trim(Trim),
}

pub struct Sink {
    requests: SyncSender<Request>,
    thread: JoinHandle<Appender>,
}

impl Sink {
    /// Writes the file header and `first` at once, so that a place with no room is refused up front.
    pub fn start(file: File, first: Chunk) -> io::Result<Self> {
        let mut appender = Appender::start(file)?;
        appender.append(&[first])?;
        let (requests, queue) = sync_channel(QUEUED_BATCHES);
        let thread =
            std::thread::Builder::new().name("taut-write".into()).spawn(|| serve(appender, queue))?;
        Ok(Self { requests, thread })
    }

    /// The chunks of a batch reach the file together or not at all.
    pub fn send(&self, batch: Vec<Chunk>) {
        self.request(Request::Append(batch));
    }

    pub fn trim(&self, trim: Trim) {
        self.request(Request::Trim(trim));
    }

    fn request(&self, request: Request) {
        self.requests.send(request).expect("the writing thread runs until the sink is finished");
    }

    /// The last of these empty batches fits the queue only once the thread has taken the first.
    pub fn wait_until_written(&self) {
        (0..=QUEUED_BATCHES).for_each(|_| self.send(Vec::new()));
    }

    pub fn finish(self) -> io::Result<()> {
        drop(self.requests);
        self.thread.join().expect("the writing thread does not panic").finish()
    }
}

fn serve(mut appender: Appender, requests: Receiver<Request>) -> Appender {
    let mut last_trim_warning = None;
    for request in requests {
        match request {
            Request::Append(batch) if batch.is_empty() => {}
            Request::Append(batch) => appender.append_or_count(&batch),
            Request::Trim(trim) => match appender.path_if_sound().map(|path| trim.apply(&path)) {
                Some(Ok(trimmed)) => {
                    appender.continue_in(trimmed);
                    last_trim_warning = trim.warning;
                }
                Some(Err(error)) => {
                    appender.warn(format!("the start of the run could not be cut off: {error}"))
                }
                None => {}
            },
        }
    }
    last_trim_warning.into_iter().for_each(|warning| appender.warn(warning));
    appender
}
