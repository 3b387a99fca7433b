//! The collector's own sums over spans, by call path. A report needs no more of them than this, so its time
//! does not grow with their number. Like all definitions these types are the file format, and never change.

use super::event::Category;
use super::ids::{CallId, ProcessId, StringId};
use serde::{Deserialize, Serialize};

/// The spans of one name in a process, inside those of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub process: ProcessId,
    pub caller: Option<CallId>,
    pub name: StringId,
    pub category: Category,
    /// A span of the same name encloses it, and has its time already.
    pub is_recursive: bool,
    /// It stands for marks, which only a recording with no events tallies.
    pub is_mark: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub count: u64,
    pub unfinished: u64,
    /// Further calls that were only counted. They have no span.
    pub untimed: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    /// The sum of the squares of the differences from the mean.
    pub squared_deviations: f64,
    /// In ticks for a writer.
    pub first_start: u64,
    pub last_end: u64,
    /// The sums of the attributes that add up.
    pub attributes: Vec<(StringId, u64)>,
}
