//! One program image's spans, summed by call path as they end.

use crate::time::TscCalibration;
use rustc_hash::FxHashMap;
use taut_recording::{Call, CallId, Category, Definition, EventEncoder, ProcessId, Span, StringId, Totals};
use taut_wire::Ticks;

/// Further paths are summed by name alone, under one node.
const MAX_NODES: usize = 1 << 17;
const OVERFLOW_NAME: &str = "[more call paths]";

#[derive(Clone, Copy, PartialEq)]
pub struct NodeId(u32);

impl NodeId {
    pub const ROOT: Self = Self(0);
    const OVERFLOW: Self = Self(1);

    #[inline(always)]
    pub fn number(self) -> u64 {
        self.0.into()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Label {
    pub name: StringId,
    pub category: Category,
}

#[derive(Clone)]
pub struct CallSums {
    pub count: u64,
    total: Ticks,
    children: Ticks,
    min: Ticks,
    max: Ticks,
    first_start: Ticks,
    last_end: Ticks,
    squares: u128,
    pub untimed: u64,
    pub unfinished: u64,
}

/// What the hot path does not touch.
#[derive(Default)]
struct Description {
    caller: u32,
    label: Option<Label>,
    is_recursive: bool,
    is_mark: bool,
    /// Its definition, and how many calls it had when its totals were last written.
    call: Option<CallId>,
    written: u64,
}

pub struct CallTree {
    process: ProcessId,
    sums: Vec<CallSums>,
    descriptions: Vec<Description>,
    nodes: FxHashMap<u64, NodeId>,
    /// By node. Few have any.
    attributes: FxHashMap<u32, Vec<(StringId, u64)>>,
}

#[inline(always)]
fn key(caller: NodeId, label: Label, flags: u64) -> u64 {
    u64::from(label.name.0) | u64::from(caller.0) << 32 | (label.category as u64) << 56 | flags << 62
}

impl CallSums {
    pub const NONE: Self = Self {
        count: 0,
        total: Ticks::ZERO,
        children: Ticks::ZERO,
        min: Ticks::MAX,
        max: Ticks::ZERO,
        first_start: Ticks::MAX,
        last_end: Ticks::ZERO,
        squares: 0,
        untimed: 0,
        unfinished: 0,
    };

    /// Returns its length.
    #[inline(always)]
    pub fn add(&mut self, start: Ticks, end: Ticks, children: Ticks) -> Ticks {
        let length = end.since(start);
        self.count += 1;
        self.total += length;
        self.children += children;
        (self.min, self.max) = (self.min.min(length), self.max.max(length));
        (self.first_start, self.last_end) = (self.first_start.min(start), self.last_end.max(end));
        self.squares = self.squares.wrapping_add(u128::from(length.raw()).pow(2));
        length
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.total += other.total;
        self.children += other.children;
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        (self.first_start, self.last_end) =
            (self.first_start.min(other.first_start), self.last_end.max(other.last_end));
        self.squares = self.squares.wrapping_add(other.squares);
        self.untimed += other.untimed;
    }

    /// There is at least one span.
    #[inline(always)]
    pub fn mean(&self) -> Ticks {
        Ticks::from_raw(self.total.raw() / self.count)
    }

    fn totals(&self, attributes: &[(StringId, u64)], calibration: TscCalibration) -> Totals {
        if self.count == 0 {
            return Totals { untimed: self.untimed, ..Totals::default() };
        }
        let ns = |ticks: Ticks| calibration.length_in_ns(ticks).round() as u64;
        let squared_deviations =
            self.squares.saturating_sub(u128::from(self.total.raw()).pow(2) / u128::from(self.count));
        Totals {
            count: self.count,
            unfinished: self.unfinished,
            untimed: self.untimed,
            total_ns: ns(self.total),
            self_ns: ns(self.total.since(self.children)),
            min_ns: ns(self.min),
            max_ns: ns(self.max),
            squared_deviations: squared_deviations as f64 / calibration.ticks_per_ns().powi(2),
            first_start: self.first_start.raw(),
            last_end: self.last_end.raw(),
            attributes: attributes.into(),
        }
    }
}

impl CallTree {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            sums: vec![CallSums::NONE, CallSums::NONE],
            descriptions: Vec::from(<[Description; 2]>::default()),
            nodes: FxHashMap::default(),
            attributes: FxHashMap::default(),
        }
    }

    pub fn node(&mut self, caller: NodeId, label: Label, is_recursive: impl FnOnce() -> bool) -> NodeId {
        match self.nodes.get(&key(caller, label, 0)) {
            Some(&node) => node,
            None => self.add_node(caller, label, is_recursive(), false),
        }
    }

    #[cold]
    fn add_node(&mut self, caller: NodeId, label: Label, is_recursive: bool, is_mark: bool) -> NodeId {
        let is_full =
            self.sums.len() >= MAX_NODES || self.descriptions[caller.0 as usize].caller == NodeId::OVERFLOW.0;
        let caller = if is_full { NodeId::OVERFLOW } else { caller };
        let flags = u64::from(is_mark) << 1 | u64::from(is_full && is_recursive);
        *self.nodes.entry(key(caller, label, flags)).or_insert_with(|| {
            self.sums.push(CallSums::NONE);
            self.descriptions.push(Description {
                caller: caller.0,
                label: Some(label),
                is_recursive,
                is_mark,
                ..Description::default()
            });
            NodeId(self.sums.len() as u32 - 1)
        })
    }

    #[inline(always)]
    pub fn sums(&mut self, node: NodeId) -> &mut CallSums {
        &mut self.sums[node.0 as usize]
    }

    pub fn node_count(&self) -> usize {
        self.sums.len()
    }

    /// `others` are by node.
    pub fn add_sums(&mut self, others: &[CallSums]) {
        self.sums.iter_mut().zip(others).for_each(|(own, other)| own.merge(other));
    }

    /// Each node's category, and how many spans it has had.
    pub fn counts(&self) -> impl Iterator<Item = (Category, u64)> {
        self.descriptions
            .iter()
            .zip(&self.sums)
            .filter_map(|(own, sums)| Some((own.label?.category, sums.count)))
    }

    pub fn is_recursive(&self, node: NodeId) -> bool {
        self.descriptions[node.0 as usize].is_recursive
    }

    pub fn add_attribute(&mut self, node: NodeId, name: StringId, value: u64) {
        let attributes = self.attributes.entry(node.0).or_default();
        match attributes.iter_mut().find(|(known, _)| *known == name) {
            Some((_, sum)) => *sum = sum.saturating_add(value),
            None => attributes.push((name, value)),
        }
    }

    pub fn add_mark(&mut self, label: Label, ticks: Ticks) {
        let node = self.add_node(NodeId::ROOT, label, false, true);
        self.sums(node).add(ticks, ticks, Ticks::ZERO);
    }

    /// Writes a span that nests in nothing.
    pub fn write_range(&mut self, span: &Span, encoder: &mut EventEncoder) {
        let node = self.node(NodeId::ROOT, Label { name: span.name, category: span.category }, || false);
        self.sums(node).add(Ticks::from_raw(span.start), Ticks::from_raw(span.end), Ticks::ZERO);
        self.sums(node).unfinished += u64::from(span.is_unfinished);
        encoder.tallied_span(span);
    }

    /// Writes the totals that have changed.
    pub fn write(&mut self, calibration: TscCalibration, encoder: &mut EventEncoder) {
        let has_overflowed = self.sums.len() > MAX_NODES;
        for index in if has_overflowed { NodeId::OVERFLOW.0 as usize } else { 2 }..self.sums.len() {
            let (sums, Description { caller, label, is_recursive, is_mark, call, written }) =
                (&self.sums[index], &self.descriptions[index]);
            let call = call.unwrap_or_else(|| {
                let overflow =
                    || Label { name: encoder.interner.string(OVERFLOW_NAME), category: Category::Function };
                let Label { name, category } = label.unwrap_or_else(overflow);
                let caller = self.descriptions[*caller as usize].call;
                encoder.interner.define(Call {
                    process: self.process,
                    caller,
                    name,
                    category,
                    is_recursive: *is_recursive,
                    is_mark: *is_mark,
                })
            });
            if sums.count + sums.untimed != *written {
                encoder.interner.note(Definition::CallTotals {
                    call,
                    totals: sums
                        .totals(self.attributes.get(&(index as u32)).map_or(&[], Vec::as_slice), calibration),
                });
            }
            (self.descriptions[index].call, self.descriptions[index].written) =
                (Some(call), sums.count + sums.untimed);
        }
    }
}
