//! The thread that makes a growing part visible to other hosts. A sync can take seconds, so nothing waits for it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(500);
const STACK_BYTES: usize = 128 << 10;

/// The thread ends when this is dropped.
pub struct Syncer {
    has_new_data: Arc<AtomicBool>,
    failures: Receiver<io::Error>,
    _alive: Sender<()>,
}

impl Syncer {
    pub fn start(file: Arc<File>) -> io::Result<Self> {
        let (has_new_data, (_alive, dropped), (fail, failures)) =
            (Arc::new(AtomicBool::new(false)), channel(), channel());
        let is_due = Arc::clone(&has_new_data);
        let sync = move || {
            while dropped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                if is_due.swap(false, Ordering::Relaxed)
                    && let Err(error) = file.sync_data()
                    && ![ErrorKind::InvalidInput, ErrorKind::Unsupported].contains(&error.kind())
                {
                    let _ = fail.send(error);
                }
            }
        };
        std::thread::Builder::new().name("taut-sync".into()).stack_size(STACK_BYTES).spawn(sync)?;
        Ok(Self { has_new_data, failures, _alive })
    }

    pub fn note_write(&self) {
        self.has_new_data.store(true, Ordering::Relaxed);
    }

    /// NFS may report a full disk only to a sync, and then only once.
    pub fn check(&self) -> io::Result<()> {
        self.failures.try_recv().map_or(Ok(()), Err)
    }
}
