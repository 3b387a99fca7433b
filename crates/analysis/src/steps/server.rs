//! Recognising a server: a program that answers requests from outside the recording, and is idle between them.

use super::{Source, Steps};
use crate::median;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{Catalog, ObjectKind, SyncCall, SyncObject, SyncOperation, ThreadId, Window};

/// Of connections, of requests' lengths and of waits for replies, each. Later ones are left out.
const MAX_KEPT: usize = 1 << 20;

#[derive(Default)]
pub struct Server {
    pub is_idle: bool,
    /// By thread: when it waited for the reply to a request of its own, as to a database. In order.
    pub replies: FxHashMap<ThreadId, Vec<(u64, u64)>>,
}

struct Connection {
    /// The first thing that happened on it was a read.
    is_incoming: bool,
    /// When the request that is not yet answered came, or went.
    asked_at: Option<u64>,
    requests: u64,
    window: Window,
}

#[derive(Default)]
pub struct Traffic {
    connections: FxHashMap<SyncObject, Connection>,
    /// The time that each request took, and its connection.
    answers: Vec<(SyncObject, u64)>,
    server: Server,
    replies: usize,
    is_thinned: bool,
    has_accepted: bool,
}

/// The inodes of the local sockets whose peers are in the same part.
pub fn paired_sockets(catalog: &Catalog) -> FxHashSet<u64> {
    let addresses = |is_server| {
        FxHashSet::from_iter(
            catalog.socket_ends.iter().filter(|end| end.is_server == is_server).map(|end| end.address),
        )
    };
    let (servers, clients) = (addresses(true), addresses(false));
    catalog
        .socket_ends
        .iter()
        .filter(|end| servers.contains(&end.address) && clients.contains(&end.address))
        .map(|end| end.inode)
        .collect()
}

impl Traffic {
    pub fn add(&mut self, call: &SyncCall, thread: ThreadId) {
        self.is_thinned |= call.operation == SyncOperation::Thinned;
        self.has_accepted |= call.operation == SyncOperation::Accept;
        let is_read = call.operation == SyncOperation::Read;
        let is_socket = matches!(call.object.kind, ObjectKind::Connection | ObjectKind::LocalSocket);
        let is_transfer = is_socket && call.amount > 0 && (is_read || call.operation == SyncOperation::Write);
        if !is_transfer || self.connections.len() >= MAX_KEPT && !self.connections.contains_key(&call.object)
        {
            return;
        }
        let window = Window { from: call.end, to: call.end };
        let new = || Connection { is_incoming: is_read, asked_at: None, requests: 0, window };
        let connection = self.connections.entry(call.object).or_insert_with(new);
        if is_read == connection.is_incoming {
            connection.asked_at.get_or_insert(call.end);
        } else if let Some(asked_at) = connection.asked_at.take() {
            (connection.requests, connection.window.to) = (connection.requests + 1, call.end);
            if connection.is_incoming && self.answers.len() < MAX_KEPT {
                self.answers.push((call.object, call.end.saturating_sub(asked_at)));
            } else if !connection.is_incoming && self.replies < MAX_KEPT {
                self.replies += 1;
                self.server.replies.entry(thread).or_default().push((asked_at, call.end));
            }
        }
    }

    /// Whether it sent any request of its own.
    pub fn has_asked(&self) -> bool {
        self.connections.iter().any(|(object, own)| object.kind == ObjectKind::Connection && !own.is_incoming)
    }

    /// `is_paired` tells the inodes of local sockets whose peers are in the recording. The requests are not counted if
    /// some calls were left out.
    pub fn finish(mut self, is_paired: impl Fn(u64) -> bool) -> Option<(Server, Option<Steps>, Window)> {
        let is_from_outside = |object: &SyncObject| match object.kind {
            ObjectKind::Connection => {
                !self.connections.contains_key(&SyncObject { number: object.number ^ 1, ..*object })
            }
            _ => !is_paired(object.number),
        };
        let incoming = || {
            self.connections
                .iter()
                .filter(|(object, own)| own.is_incoming && own.requests > 0 && is_from_outside(object))
        };
        let count = incoming().map(|(_, own)| own.requests).sum::<u64>();
        (self.has_accepted && count > 0).then_some(())?;
        let window = incoming()
            .map(|(_, own)| own.window)
            .reduce(|a, b| Window { from: a.from.min(b.from), to: a.to.max(b.to) })?;
        let usual =
            median(self.answers.iter().filter(|(object, _)| is_from_outside(object)).map(|&(_, ns)| ns))?;
        let steps = Steps::even(Source::Requests, count, window, usual);
        self.server.replies.values_mut().for_each(|own| own.sort_unstable());
        (window.from < window.to).then_some((self.server, Some(steps).filter(|_| !self.is_thinned), window))
    }
}
