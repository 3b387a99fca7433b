//! Putting a thread's calls, which files list in any order, into the order in which they nest.

use super::trace::Call;

pub enum Place<'a> {
    Begin(&'a Call),
    /// With how many enclose it.
    End(&'a Call, u32),
    /// It overlaps the end of another, as a range that one thread starts and another stops can.
    Apart(&'a Call),
}

/// The calls are sorted by start, and the longer first.
pub fn nest<'a>(calls: &'a [Call], mut visit: impl FnMut(Place<'a>)) {
    let mut open: Vec<&Call> = Vec::new();
    for call in calls.iter().map(Some).chain([None]) {
        while let Some(ended) = open.pop_if(|last| call.is_none_or(|call| last.end <= call.start)) {
            visit(Place::End(ended, open.len() as u32));
        }
        match call {
            Some(call) if open.last().is_some_and(|last| last.end < call.end) => visit(Place::Apart(call)),
            Some(call) => {
                visit(Place::Begin(call));
                open.push(call);
            }
            None => {}
        }
    }
}
