//! The bytes that go through pipes and sockets. A reader pairs each read with the write that it needed.

use super::budget::{self, record};
use super::call::Call;
use super::descriptors;
use super::waits::is_brief;
use crate::ring::arena;
use core::ffi::c_int;
use taut_wire::wrapped::{ObjectKind, SyncOperation};

#[inline(never)]
fn transfer(call: Call, operation: SyncOperation, bytes_of: fn(usize) -> Option<u64>) -> usize {
    let (start, result) = (budget::start(), call.pass_on());
    if let Some((start, bytes)) = start.zip(bytes_of(result))
        && let Some(object) = descriptors::identify(call.int(0))
    {
        record(operation, object, bytes, start);
    }
    result
}

#[inline(always)]
fn is_left_out(call: &Call) -> bool {
    descriptors::is_ignored(call.int(0)) || budget::skips_transfer()
}

fn bytes_moved(result: usize) -> Option<u64> {
    u64::try_from(result as isize).ok()
}

#[inline(always)]
pub fn read(call: Call, flags: c_int) -> usize {
    match flags & (libc::MSG_PEEK | libc::MSG_ERRQUEUE) {
        _ if is_left_out(&call) => call.pass_on(),
        0 => transfer(call, SyncOperation::Read, bytes_moved),
        // A peek may wait for bytes, and leaves them to a later read.
        _ => transfer(call, SyncOperation::Poll, bytes_moved),
    }
}

#[inline(always)]
pub fn write(call: Call) -> usize {
    if is_left_out(&call) { call.pass_on() } else { transfer(call, SyncOperation::Write, bytes_moved) }
}

pub fn write_event(call: Call) -> usize {
    transfer(call, SyncOperation::Write, |result| (result as c_int == 0).then_some(8))
}

/// Asio wakes its loop by arming anew an `eventfd` that is always readable. That counts as a write to it.
pub fn change_interest(call: Call) -> usize {
    let event = descriptors::known(call.int(2))
        .filter(|&(kind, _)| kind == ObjectKind::EventCounter && call.int(1) == libc::EPOLL_CTL_MOD);
    let (start, result) = (event.and_then(|_| budget::start()), call.pass_on());
    start.zip(event).inspect(|&(start, event)| record(SyncOperation::Write, event, 0, start));
    result
}

/// `address` is the same for both ends of the connection, and is asked for only if the socket is local.
fn record_end(operation: SyncOperation, descriptor: c_int, address: impl FnOnce() -> Option<u64>) {
    if let Some(object @ (ObjectKind::LocalSocket, _)) = descriptors::identify(descriptor)
        && let Some(address) = address()
    {
        record(operation, object, address, arena::ticks());
    }
}

pub fn accept(call: Call) -> usize {
    let (start, result) = (budget::start(), call.pass_on());
    let accepted = result as c_int;
    if accepted >= 0 {
        descriptors::forget(accepted);
        if let Some((start, listener)) =
            start.and_then(|start| Some((start, descriptors::listener(call.int(0))?)))
        {
            record(SyncOperation::Accept, listener, 0, start);
        }
        record_end(SyncOperation::ServerEnd, accepted, || descriptors::local_name(accepted, false));
    }
    result
}

pub fn connect(call: Call) -> usize {
    let (start, result, descriptor) = (budget::start(), call.pass_on(), call.int(0));
    descriptors::forget(descriptor);
    if result as c_int == 0 {
        let waited = start.filter(|&start| !is_brief(start));
        waited.inspect(|&start| record(SyncOperation::Poll, (ObjectKind::Descriptor, 0), 0, start));
        record_end(SyncOperation::ClientEnd, descriptor, || descriptors::local_name(descriptor, true));
    }
    result
}

/// # Safety
/// If the call succeeds, it has written two descriptors through that argument.
unsafe fn make_two(call: &Call, place: u8) -> (usize, Option<[c_int; 2]>) {
    let result = call.pass_on();
    // SAFETY: the caller's promise.
    let made =
        (result as c_int == 0).then(|| unsafe { (call.word(place) as *const [c_int; 2]).read_unaligned() });
    made.into_iter().flatten().for_each(descriptors::forget);
    (result, made)
}

/// # Safety
/// The call is `pipe` or `pipe2`.
pub unsafe fn make_pipe(call: Call) -> usize {
    // SAFETY: the caller's promise.
    unsafe { make_two(&call, 0) }.0
}

/// # Safety
/// The call is `socketpair`.
pub unsafe fn make_socket_pair(call: Call) -> usize {
    // SAFETY: the caller's promise.
    let (result, made) = unsafe { make_two(&call, 3) };
    if let Some([first, second]) = made
        && let Some((_, inode)) = descriptors::identify(first)
    {
        record_end(SyncOperation::ClientEnd, first, || Some(inode));
        record_end(SyncOperation::ServerEnd, second, || Some(inode));
    }
    result
}

/// libc closes descriptors of its own unseen, so a new descriptor may have the number of a known one.
pub fn make_descriptor(call: Call) -> usize {
    let result = call.pass_on();
    descriptors::forget(result as c_int);
    result
}

#[inline(always)]
pub fn close(call: Call) -> usize {
    descriptors::forget(call.int(0));
    call.pass_on()
}
