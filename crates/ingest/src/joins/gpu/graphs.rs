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
