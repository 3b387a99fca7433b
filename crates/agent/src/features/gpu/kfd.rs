//! The events of AMD's kernel driver: faults, migrations and evictions.
//!
//! The driver gives them only to the process that they are about, and drops them silently when its small
//! buffer is full. So a thread of the agent does nothing but copy them to a ring.

use super::MAX_DEVICES;
use crate::ring::arena;
use crate::sys::syscall::syscall;
use crate::sys::{self, Text, seccomp};
use crate::thread::helper::HelperThread;
use crate::thread::trace;
use core::ffi::{CStr, c_int, c_void};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use taut_wire::Features;
use taut_wire::record::{GpuDevice, KfdLines, PagingWatched};

const GET_VERSION: libc::Ioctl = libc::_IOR::<[u32; 2]>(b'K' as u32, 0x01);
const OPEN_EVENTS: libc::Ioctl = libc::_IOWR::<[u32; 2]>(b'K' as u32, 0x1f);
const FIRST_VERSION: [u32; 2] = [1, 10];
/// Events 1 to 11, and 14.
const WANTED: u64 = 0x7ff | 1 << 13;
/// The size of the driver's buffer in kernels until 2022, and in later kernels.
const DRIVERS_BUFFER_BYTES: [usize; 2] = [1024, 8192];
const LONGEST_LINE_BYTES: usize = 96;
/// A piece of this size fits the smallest ring.
const PIECE_BYTES: usize = 1024;
/// Nothing can wake the thread, so this is how long the process may wait for it at its end.
const POLL_NS: u64 = 20_000_000;

pub static READER: HelperThread = HelperThread::new(c"taut-kfd", read_events);

pub fn start() {
    extern "C" fn on_exit(_: *mut c_void) {
        READER.finish();
    }
    if arena::records(Features::UNIFIED_MEMORY) && !READER.was_started() && READER.start() {
        sys::at_exit(on_exit);
        READER.wait_until_ready();
    }
}

pub fn open(path: &CStr, access: c_int) -> Option<sys::File> {
    // SAFETY: `path` is a string, and the result is a new descriptor.
    unsafe { sys::File::adopt(libc::open(path.as_ptr(), access | libc::O_CLOEXEC).into()) }
}

/// The driver's id of each GPU, in order.
fn gpu_ids() -> impl Iterator<Item = u32> {
    let node = |node| {
        let mut path = Text::<64>::of(&[b"/sys/class/kfd/kfd/topology/nodes/"]);
        path.push_decimal(node);
        path.push(b"/gpu_id");
        open(path.as_c_str(), libc::O_RDONLY)
    };
    // A processor has the id 0, and the id of a GPU which this job may not use cannot be read.
    let id = |file: sys::File| sys::parse_decimal(file.read(&mut [0; 16]).trim_ascii());
    (0..).map_while(node).filter_map(id).filter(|&id| id != 0)
}

fn open_stream(driver: &sys::File, gpu: u32) -> Option<sys::File> {
    let mut request = [gpu, 0];
    // SAFETY: the request has the driver's layout, and returns a new descriptor that takes an 8-byte mask.
    unsafe {
        (libc::ioctl(driver.descriptor(), OPEN_EVENTS, &mut request) == 0).then_some(())?;
        let stream = sys::File::adopt(request[1].into())?;
        libc::fcntl(stream.descriptor(), libc::F_SETFD, libc::FD_CLOEXEC);
        (syscall!(SYS_write, stream.descriptor(), core::ptr::from_ref(&WANTED), 8) == 8).then_some(stream)
    }
}

/// Gives this thread its own table of descriptors, and takes `CAP_SYS_ADMIN` from it. Other threads are unchanged.
fn isolate_thread() {
    const CLOSE_RANGE_UNSHARE: u32 = 2;
    // SAFETY: from Linux 5.9, this gives the thread an empty table of descriptors, which the program cannot close.
    unsafe { syscall!(SYS_close_range, 0, u32::MAX, CLOSE_RANGE_UNSHARE) };
    // An administrator would get every process's events, under ids that mean nothing in a container.
    if [libc::SYS_capget, libc::SYS_capset].into_iter().all(seccomp::allows_any)
        && let Ok(mut sets) = capabilities(None)
    {
        sets.effective.remove(CapabilitySet::SYS_ADMIN);
        let _ = set_capabilities(None, sets);
    }
}

fn read_events(helper: &HelperThread) {
    isolate_thread();
    let Some(driver) = open(c"/dev/kfd", libc::O_RDWR) else { return };
    let mut version = [0u32; 2];
    // SAFETY: the request has the driver's layout.
    if unsafe { libc::ioctl(driver.descriptor(), GET_VERSION, &mut version) } != 0 || version < FIRST_VERSION
    {
        return;
    }
    let mut streams = [const { None }; MAX_DEVICES];
    let mut polled = [libc::pollfd { fd: -1, events: libc::POLLIN, revents: 0 }; MAX_DEVICES];
    for ((device, gpu), (stream, polled)) in (0..).zip(gpu_ids()).zip(streams.iter_mut().zip(&mut polled)) {
        trace::message(&GpuDevice { device, uuid: [0, gpu.into()], memory_bytes: 0 }, &[]);
        *stream = open_stream(&driver, gpu);
        polled.fd = stream.as_ref().map_or(-1, sys::File::descriptor);
    }
    let Some(count) = streams.iter().rposition(Option::is_some).map(|last| last + 1) else { return };
    trace::message(&PagingWatched { time: sys::monotonic_ns() }, &[]);
    let mut longest_read = 0;
    loop {
        let is_last = !helper.sleep_while_running(0);
        let mut timeout = sys::timespec(if is_last { 0 } else { POLL_NS });
        // SAFETY: `count` entries are initialised, and the timeout is a live value.
        unsafe { syscall!(SYS_ppoll, polled.as_mut_ptr(), count, &raw mut timeout) };
        for (device, (stream, polled)) in (0..).zip(streams.iter().zip(&mut polled)) {
            if stream.as_ref().is_some_and(|stream| {
                polled.revents != 0 && !forward_lines(stream, device, &mut longest_read)
            }) {
                polled.fd = -1;
            }
        }
        if is_last {
            return;
        }
    }
}

/// Returns false if nothing could be read, which means that the stream has broken.
fn forward_lines(stream: &sys::File, device: u32, longest_read: &mut usize) -> bool {
    let mut buffer = [0; 2 * DRIVERS_BUFFER_BYTES[1]];
    let mut bytes: &[u8] = stream.read(&mut buffer);
    let (time, length) = (sys::monotonic_ns(), bytes.len());
    *longest_read = length.max(*longest_read);
    let room = DRIVERS_BUFFER_BYTES.into_iter().find(|room| room >= longest_read).unwrap_or(0);
    let lines = KfdLines { time, device, was_full: (length + LONGEST_LINE_BYTES > room).into() };
    // Each piece holds whole lines, so a piece that a full ring drops does not spoil the others.
    while let Some(most) = bytes.chunks(PIECE_BYTES).next() {
        let end = most.iter().rposition(|&byte| byte == b'\n').map_or(most.len(), |last| last + 1);
        let Some((piece, rest)) = bytes.split_at_checked(end) else { break };
        trace::message(&lines, piece);
        bytes = rest;
    }
    length > 0
}
