//! Reading debug information once for all the ranks on a host.
//!
//! The first collector that needs a line reads for the others too. If it ends before them, the next takes over.

use crate::os::{HostLeader, address_space_limit};
use serde::{Deserialize, Serialize};
use std::io::{BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};
use taut_symbols::{Binary, DebugInfo, SourceFrame};

/// A name in DWARF can be this long.
const TEXT_BYTES: usize = 4 << 20;
/// At its end, a collector serves the others until they have been silent for this long.
const LINGER: Duration = Duration::from_millis(300);
/// For one answer, from a collector that may have been stopped.
const PATIENCE: Duration = Duration::from_secs(60);

/// Reading DWARF recurses.
pub fn stack_bytes() -> usize {
    (64 << 20).min(address_space_limit().map_or(usize::MAX, |limit| limit / 32))
}

#[derive(Serialize, Deserialize)]
pub struct FoundLines {
    pub frames: Vec<SourceFrame>,
    pub warnings: Vec<String>,
    /// The binary has no DWARF on this machine.
    pub lacks_lines: bool,
}

/// The debug information that this process has read.
pub struct DebugInfoCache {
    folders: Vec<PathBuf>,
    read: Vec<(Weak<Binary>, DebugInfo)>,
}

impl DebugInfoCache {
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, read: Vec::new() }
    }

    pub fn find(&mut self, binary: &Arc<Binary>, address: u64) -> FoundLines {
        let position = self.read.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(binary));
        let position = position.unwrap_or_else(|| {
            self.read.retain(|(binary, _)| binary.strong_count() > 0);
            self.read.push((Arc::downgrade(binary), DebugInfo::read(binary, &self.folders)));
            self.read.len() - 1
        });
        let info = &mut self.read[position].1;
        FoundLines {
            frames: info.frames(address),
            warnings: info.take_warnings(),
            lacks_lines: !info.has_lines(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Question {
    path: PathBuf,
    build_id: Vec<u8>,
    address: u64,
}

/// What the threads of one collector share.
pub struct LineServer {
    host_leader: HostLeader,
    /// The pid of the collector that reads for this one, or 0.
    pub server: AtomicU32,
    clients: AtomicUsize,
    last_answer: Mutex<Instant>,
    cache: Mutex<(DebugInfoCache, Vec<Arc<Binary>>)>,
}

pub enum Role {
    Undecided,
    Client(BufReader<UnixStream>, Vec<u8>),
    Server,
}

fn send(stream: &mut BufReader<UnixStream>, message: &impl Serialize) -> Option<()> {
    stream.get_mut().write_all(&postcard::to_stdvec(message).ok()?).ok()
}

fn receive<T: serde::de::DeserializeOwned>(
    stream: &mut BufReader<UnixStream>,
    texts: &mut [u8],
) -> Option<T> {
    postcard::from_io((stream, texts)).ok().map(|(message, _)| message)
}

impl LineServer {
    pub fn new(host_leader: HostLeader, folders: Vec<PathBuf>) -> Arc<Self> {
        let (last_answer, cache) =
            (Mutex::new(Instant::now()), Mutex::new((DebugInfoCache::new(folders), Vec::new())));
        Arc::new(Self {
            host_leader,
            server: AtomicU32::new(0),
            clients: AtomicUsize::new(0),
            last_answer,
            cache,
        })
    }

    /// None if the caller has to read it itself. Only a build id shows that two processes mean the same file.
    pub fn find(self: &Arc<Self>, role: &mut Role, binary: &Binary, address: u64) -> Option<FoundLines> {
        const ELECTIONS: usize = 4;
        let question = Question { path: binary.path.clone(), build_id: binary.build_id.clone(), address };
        for _ in (0..ELECTIONS).filter(|_| !question.build_id.is_empty()) {
            if let Role::Undecided = role {
                *role = self.take_role();
            }
            match role {
                Role::Server => return self.answer(&question),
                Role::Client(stream, texts) => {
                    match send(stream, &question).and_then(|()| receive(stream, texts)) {
                        Some(answer) => return answer,
                        None => *role = Role::Undecided,
                    }
                }
                Role::Undecided => {}
            }
        }
        None
    }

    fn take_role(self: &Arc<Self>) -> Role {
        self.server.store(0, Relaxed);
        if let Some(listener) = self.host_leader.claim() {
            let server = self.clone();
            spawn(move || server.accept(&listener));
            return Role::Server;
        }
        self.host_leader.reach().map_or(Role::Undecided, |(stream, pid)| {
            self.server.store(pid, Relaxed);
            let _ = stream.set_read_timeout(Some(PATIENCE));
            Role::Client(BufReader::new(stream), vec![0; TEXT_BYTES])
        })
    }

    fn accept(self: &Arc<Self>, listener: &UnixListener) {
        for stream in
            listener.incoming().map_while(Result::ok).filter(|stream| HostLeader::own_peer(stream).is_some())
        {
            let (server, mut stream, mut texts) = (self.clone(), BufReader::new(stream), [0; 8192]);
            spawn(move || {
                server.clients.fetch_add(1, Relaxed);
                while receive(&mut stream, &mut texts)
                    .and_then(|question| send(&mut stream, &server.answer(&question)))
                    .is_some()
                {}
                server.clients.fetch_sub(1, Relaxed);
            });
        }
    }

    fn answer(&self, question: &Question) -> Option<FoundLines> {
        let (library, opened) = &mut *self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let is_it = |binary: &Binary| binary.build_id == question.build_id;
        if !opened.iter().any(|binary| is_it(binary)) {
            opened.push(Binary::open(&question.path).ok().filter(is_it)?.into());
        }
        let found = library.find(opened.iter().find(|binary| is_it(binary))?, question.address);
        *self.last_answer.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        Some(found)
    }

    /// Ranks end at about the same time, and those that are a little later would have to read it all again.
    pub fn linger(&self, mut carry_on: impl FnMut() -> bool) {
        let start = Instant::now();
        let silence = || self.last_answer.lock().map_or(LINGER, |last| last.max(start).elapsed());
        while self.clients.load(Relaxed) > 0
            && (self.cache.try_lock().is_err() || silence() < LINGER)
            && carry_on()
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// It inherits the caller's low priority. Without it, the other end finds the connection closed and reads for itself.
fn spawn(work: impl FnOnce() + Send + 'static) {
    let _ = std::thread::Builder::new().name("taut-lines".into()).stack_size(stack_bytes()).spawn(work);
}
