//! Where the nodes of GPU graphs were captured. Their work is charged there, and also to the spans around each replay.

use super::devices::Launcher;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use taut_recording::StringId;

/// Past this many nodes the older half is forgotten.
const MAX_NODES: usize = 1 << 20;
/// How many times a node may be copied before its original is known.
const MAX_COPIES: usize = 8;

pub struct Capture {
    /// The layers and operators that were open, outermost first.
    pub spans: Vec<StringId>,
    pub launcher: Option<Launcher>,
}

#[derive(Clone)]
enum Node {
    Captured(Rc<Capture>),
    /// Its original is not known yet. The thread that captured a backward pass is decoded after the others.
    CopyOf(u64),
}

/// By the ids of nodes: the newer ones, and the older.
#[derive(Default)]
pub struct Graphs([FxHashMap<u64, Node>; 2]);

impl Graphs {
    fn add(&mut self, id: u64, node: Node) {
        let [newer, older] = &mut self.0;
        if newer.len() == MAX_NODES / 2 {
            *older = std::mem::take(newer);
        }
        newer.insert(id, node);
    }

    fn get(&self, id: u64) -> Option<&Node> {
        self.0.iter().find_map(|nodes| nodes.get(&id))
    }

    /// A copy is a new node too, but keeps its original.
    pub fn add_capture(&mut self, node: u64, capture: Capture) {
        if self.get(node).is_none() {
            self.add(node, Node::Captured(capture.into()));
        }
    }

    pub fn add_copy(&mut self, node: u64, original: u64) {
        self.add(node, self.get(original).cloned().unwrap_or(Node::CopyOf(original)));
    }

    /// Takes each new node of one call that instantiates a graph, with its original or 0.
    ///
    /// The driver moves the nodes of child graphs into the instance, and CUPTI does not tell of that. In CUDA 13.0 they get
    /// the ids after the instance's own, in order, and each child graph leaves one node that is no copy. Where the call
    /// does not look so, those nodes stay unknown.
    pub fn add_instance(&mut self, nodes: &[(u64, u64)]) -> Option<()> {
        let graph = |node: u64| node >> 32;
        let copies = || nodes.iter().filter(|&&(_, original)| original != 0).map(|&(node, _)| node);
        let instance = graph(copies().next_back()?);
        let (own, children): (Vec<_>, Vec<_>) = copies().partition(|&node| graph(node) == instance);
        let child_graphs = children.chunk_by(|&a, &b| graph(a) == graph(b)).count();
        (nodes.len() == 2 * (own.len() + children.len()) + child_graphs).then_some(())?;
        let first = own.into_iter().max()?;
        (1..).zip(children).for_each(|(place, child)| self.add_copy(first.wrapping_add(place), child));
        Some(())
    }

    pub fn capture_of(&self, node: u64) -> Option<Rc<Capture>> {
        let lineage = std::iter::successors(self.get(node), |node| match node {
            Node::CopyOf(original) => self.get(*original),
            Node::Captured(_) => None,
        });
        match lineage.take(MAX_COPIES + 1).last()? {
            Node::Captured(capture) => Some(capture.clone()),
            Node::CopyOf(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    /// The ids are those that CUPTI 13.0 gives for a graph of XLA's with two child graphs.
    #[test]
    fn the_nodes_of_child_graphs_keep_their_captures_in_the_instance() {
        let (mut graphs, id) = (super::Graphs::default(), |graph: u64, node: u64| graph << 32 | node);
        let copies = [(11, 0, 3), (11, 1, 3), (10, 0, 1), (10, 1, 1), (12, 0, 5), (12, 1, 5), (10, 2, 1)];
        let mut nodes = Vec::new();
        for (graph, node, original) in copies {
            let spans = vec![taut_recording::StringId(original as u32)];
            graphs.add_capture(id(original, node), super::Capture { spans, launcher: None });
            graphs.add_copy(id(graph, node), id(original, node));
            nodes.extend([(id(graph, node), 0), (id(graph, node), id(original, node))]);
        }
        assert_eq!(graphs.add_instance(&nodes), None);
        nodes.extend([(id(15, 0), 0), (id(15, 2), 0)]);
        graphs.add_instance(&nodes);
        let captured = [3, 4, 5, 6, 7].map(|node| graphs.capture_of(id(10, node)).map(|own| own.spans[0].0));
        assert_eq!(captured, [Some(3), Some(3), Some(5), Some(5), None]);
    }

    #[test]
    fn a_copy_may_be_read_before_its_original() {
        let mut graphs = super::Graphs::default();
        for (node, original) in [(3, 2), (2, 1), (4, 3), (5, 5)] {
            graphs.add_copy(node, original);
        }
        graphs.add_capture(1, super::Capture { spans: Vec::new(), launcher: None });
        assert_eq!([2, 3, 4, 5].map(|node| graphs.capture_of(node).is_some()), [true, true, true, false]);
    }
}
