//! The calls by which threads wait for each other. They are no spans: only a replay reads them.

use super::WrappedSource;
use crate::spans::context::Context;
use taut_config::Component;
use taut_recording::{Category, Definition, ObjectKind, SocketEnd, SyncCall, SyncObject, SyncOperation};
use taut_wire::record;
use taut_wire::wrapped::{self, Source};

/// A reader keeps the ends of local sockets in memory. For later sockets, it infers who woke a reader.
const MAX_SOCKET_ENDS: u32 = 1 << 20;

const COMPONENT: Component = Component {
    name: "wakeups",
    summary: "Who woke whom, through locks, conditions, semaphores, futexes, pipes and sockets, for predictions",
    unsupported_reason: |run| run.needs_events().or(run.needs_plain_run()),
    ..Component::BLANK
};

pub const SOURCE: WrappedSource = WrappedSource::by_default(Source::Wakeups, Category::Thread, COMPONENT);

pub fn decode(call: record::SyncCall, context: &mut Context) {
    let (operation, amount) = match call.operation {
        wrapped::SyncOperation::ClientEnd | wrapped::SyncOperation::ServerEnd => {
            return define_socket_end(call, context);
        }
        wrapped::SyncOperation::Deadline => {
            let length_ns = context.calibration.length_in_ns(call.end.since(call.start)) as u64;
            (SyncOperation::Timeout, length_ns.saturating_sub(call.amount))
        }
        shared => (SyncOperation::ALL[shared as usize], call.amount),
    };
    // The thread that a call wakes may pause the recording before that call returns.
    let wakes = matches!(operation, SyncOperation::Wake | SyncOperation::Unlock | SyncOperation::Write);
    let is_paused = context.pauses().covers(call.end) && (!wakes || context.pauses().covers(call.start));
    if !context.owner.is_helper && !is_paused {
        let object = SyncObject { kind: ObjectKind::ALL[call.kind as usize], number: call.number };
        let (track, start, end) = (context.owner.track, call.start.raw(), call.end.raw());
        context.encoder.sync_call(&SyncCall { track, operation, object, amount, start, end });
    }
}

fn define_socket_end(call: record::SyncCall, context: &mut Context) {
    if context.tables.socket_ends < MAX_SOCKET_ENDS {
        context.tables.socket_ends += 1;
        let is_server = call.operation == wrapped::SyncOperation::ServerEnd;
        let end = SocketEnd { inode: call.number, address: call.amount, is_server, ticks: call.end.raw() };
        context.encoder.interner.note(Definition::SocketEnd(end));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_and_the_recording_number_operations_and_objects_alike() {
        for (place, operation) in SyncOperation::ALL.into_iter().enumerate() {
            assert_eq!(format!("{operation:?}"), format!("{:?}", wrapped::SyncOperation::ALL[place]));
        }
        assert_eq!(format!("{:?}", ObjectKind::ALL), format!("{:?}", wrapped::ObjectKind::ALL));
    }
}
