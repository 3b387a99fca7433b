//! The operators that a thread's Python code calls, and the nodes of the backward pass that it runs.

use super::names::Labelled;
use taut_recording::StackId;

#[derive(Clone, Copy)]
pub struct Operator {
    pub span: Labelled,
    /// The label of the innermost layer.
    pub layer: Option<u32>,
    /// Of a node of the backward pass: the stack that called its forward operator.
    pub forward: Option<StackId>,
}

/// Only the outermost, in order. Spans are added as they end.
#[derive(Default)]
pub struct Operators(pub Vec<Operator>);

impl Operators {
    fn inside(&self, span: Labelled) -> usize {
        self.0.len() - self.0.iter().rev().take_while(|own| own.span.start >= span.start).count()
    }

    pub fn add(&mut self, span: Labelled, forward: Option<StackId>) {
        // The layers of a node lie inside it.
        let layer = self.0.drain(self.inside(span)..).find_map(|own| own.layer);
        self.0.push(Operator { span, layer, forward });
    }

    pub fn add_layer(&mut self, span: Labelled) {
        let first = self.inside(span);
        self.0[first..].iter_mut().for_each(|own| own.layer = own.layer.or(Some(span.label)));
    }

    pub fn at(&self, time: u64) -> Option<&Operator> {
        self.0.get(self.0.partition_point(|own| own.span.end < time)).filter(|own| own.span.start <= time)
    }
}
