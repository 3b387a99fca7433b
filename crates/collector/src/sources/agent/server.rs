//! The collector's end of [`taut_wire::socket`]: a thread that answers the agents' questions.

use crate::os::{HostLeader, SharedFile, clock, host_prefix, is_alive};
use crate::sources::module_cache::KeptLibraries;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType,
};
use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use taut_wire::socket::{Answer, Ids, Question, topic};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Server {
    socket_file: Option<PathBuf>,
    secret: u64,
    about_perf: Receiver<PerfQuestion>,
    waiting: Vec<PerfQuestion>,
    /// The thread ends when this closes.
    _lifeline: UnixStream,
}

struct PerfQuestion {
    asker: Asker,
    time: u64,
}

struct Asker {
    connection: OwnedFd,
    pid: u32,
}

impl Server {
    /// The first of `files` is the arena. `hurry` is called when a question waits for [`Self::answer`].
    pub fn start(
        files: &[&SharedFile],
        folder: &Path,
        libraries: KeptLibraries,
        hurry: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let (name, secret) = (&files[0].socket_name, files[0].secret);
        remove_stale_files(folder);
        // Most runs need neither, so a sandbox or a file system may well refuse them.
        let socket_file = folder.join(name);
        let in_folder = SocketAddrUnix::new(&socket_file).and_then(|address| listen(&address)).ok();
        let socket_file = in_folder.is_some().then_some(socket_file);
        let nameless =
            SocketAddrUnix::new_abstract_name(name.as_bytes()).and_then(|address| listen(&address));
        let ((questions, about_perf), (_lifeline, its_end)) = (channel(), UnixStream::pair()?);
        let copy = |shared: &&SharedFile| Ok((shared.secret, shared.file.try_clone()?));
        let worker = Worker {
            listeners: nameless.into_iter().chain(in_folder).collect(),
            files: files.iter().map(copy).collect::<io::Result<_>>()?,
            depth: ids_in(Path::new("/proc/self")).map_or(1, |(ids, _)| ids.len()),
            about_perf: questions,
            libraries,
        };
        let server = Self { socket_file, secret, about_perf, waiting: Vec::new(), _lifeline };
        std::thread::Builder::new()
            .name("taut-server".into())
            .spawn(move || worker.serve(&its_end, hurry))?;
        Ok(server)
    }

    /// `perf_follows` must know all that the kernel had reported by `watermark`.
    pub fn answer(&mut self, watermark: u64, perf_follows: impl Fn(u32) -> bool) {
        self.waiting.extend(self.about_perf.try_iter());
        for PerfQuestion { asker, .. } in self.waiting.extract_if(.., |question| question.time <= watermark) {
            let is_yes = perf_follows(asker.pid).into();
            asker.reply(Answer { secret: self.secret, is_yes, ..Answer::default() }, None);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.socket_file.as_ref().map(fs::remove_file);
    }
}

fn socket() -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

fn listen(address: &SocketAddrUnix) -> rustix::io::Result<OwnedFd> {
    let socket = socket()?;
    net::bind(&socket, address)?;
    net::listen(&socket, libc::SOMAXCONN).map(|()| socket)
}

/// Those that killed collectors left. The folder may be shared with other hosts, and with other pid namespaces.
fn remove_stale_files(folder: &Path) {
    let prefix = host_prefix();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let pid = name.to_str().and_then(|name| name.strip_prefix(&prefix)?.split('-').next()?.parse().ok());
        let connect = || net::connect(socket()?, &SocketAddrUnix::new(entry.path())?);
        if pid.is_some_and(|pid| !is_alive(pid))
            && entry.file_type().is_ok_and(|kind| kind.is_socket())
            && connect() == Err(rustix::io::Errno::CONNREFUSED)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

impl Asker {
    /// None for another user's process.
    fn accept(connection: OwnedFd) -> Option<Self> {
        let pid = HostLeader::own_peer(&UnixStream::from(connection.try_clone().ok()?))?;
        Some(Self { connection, pid })
    }

    fn question(&self) -> Option<Question> {
        let mut words = [[0; 8]; 2];
        let (length, _) = net::recv(&self.connection, words.as_flattened_mut(), RecvFlags::empty()).ok()?;
        let [topic, value] = words.map(u64::from_ne_bytes);
        (length == size_of::<Question>()).then_some(Question { topic, value })
    }

    fn reply(&self, answer: Answer, file: Option<&File>) {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut rights, file) = (SendAncillaryBuffer::new(&mut room), file.map(File::as_fd));
        if file.is_some() {
            rights.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let Answer { secret, ids: Ids { pid, tid, parent }, is_yes } = answer;
        let (secret, rest) = (secret.to_ne_bytes(), [pid, tid, parent, is_yes].map(u32::to_ne_bytes));
        let body = [IoSlice::new(&secret), IoSlice::new(rest.as_flattened())];
        // An asker that has gone needs no answer.
        let _ = net::sendmsg(&self.connection, &body, &mut rights, SendFlags::NOSIGNAL);
    }
}

struct Worker {
    listeners: Vec<OwnedFd>,
    /// Each with its secret.
    files: Vec<(u64, File)>,
    /// Of the collector's pid namespace.
    depth: usize,
    about_perf: Sender<PerfQuestion>,
    libraries: KeptLibraries,
}

impl Worker {
    fn serve(&self, lifeline: &UnixStream, hurry: impl Fn()) {
        let mut askers: Vec<Asker> = Vec::new();
        loop {
            let sockets =
                askers.iter().map(|asker| &asker.connection).chain(&self.listeners).map(AsRawFd::as_raw_fd);
            let awaited = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
            let mut polled = Vec::from_iter(sockets.chain([lifeline.as_raw_fd()]).map(awaited));
            // SAFETY: the call is given that many live structures.
            unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, -1) };
            let mut are_ready = polled.iter().map(|polled| polled.revents != 0);
            if are_ready.next_back() == Some(true) {
                return;
            }
            for asker in askers.extract_if(.., |_| are_ready.next() == Some(true)) {
                self.answer(asker, &hurry);
            }
            for listener in &self.listeners {
                askers.extend(net::accept_with(listener, FLAGS).ok().and_then(Asker::accept));
            }
        }
    }

    fn answer(&self, asker: Asker, hurry: impl Fn()) {
        let (blank, process) =
            (Answer { secret: self.files[0].0, ..Answer::default() }, format!("/proc/{}", asker.pid));
        match asker.question() {
            Some(Question { topic: topic::FILE, value }) => {
                let is_nested = ids_in(process.as_ref()).is_some_and(|(ids, _)| ids.len() > self.depth);
                let file = self.files.iter().find(|(secret, _)| *secret == value).map(|(_, file)| file);
                asker.reply(Answer { is_yes: is_nested.into(), ..blank }, file);
            }
            Some(Question { topic: topic::IDS, value }) => {
                asker.reply(
                    Answer { ids: find_thread(asker.pid, value as u32).unwrap_or_default(), ..blank },
                    None,
                );
            }
            Some(Question { topic: topic::PERF, .. }) => {
                let _ = self.about_perf.send(PerfQuestion { asker, time: clock::now() });
                hurry();
            }
            Some(Question { topic: topic::LIBRARY, value }) => {
                let link = format!("{process}/fd/{value}");
                if let Ok(true) = fs::metadata(&link).map(|metadata| metadata.is_file()) {
                    File::open(link).into_iter().for_each(|file| self.libraries.keep(file));
                }
                asker.reply(blank, None);
            }
            _ => {}
        }
    }
}

/// A task's id in each pid namespace, from the outermost in, and its process's parent.
fn ids_in(task: &Path) -> Option<(Vec<u32>, u32)> {
    let status = fs::read(task.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let numbers = |key| {
        let line = status.lines().find_map(|line| line.strip_prefix(key))?;
        line.split_whitespace().map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()
    };
    Some((numbers("NSpid:")?, *numbers("PPid:")?.first()?))
}

fn find_thread(pid: u32, own_tid: u32) -> Option<Ids> {
    let threads = Path::new("/proc").join(format!("{pid}/task"));
    let listed = fs::read_dir(&threads).ok()?.flatten();
    let mut tids = Vec::from_iter(listed.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()));
    // A thread mostly asks when it is new.
    tids.sort_unstable_by_key(|&tid| Reverse(tid));
    tids.into_iter().find_map(|tid| {
        let (ids, parent) = ids_in(&threads.join(tid.to_string()))?;
        (ids.last() == Some(&own_tid)).then_some(Ids { pid, tid, parent })
    })
}
