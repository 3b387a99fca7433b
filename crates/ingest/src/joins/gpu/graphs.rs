//! Where the nodes of GPU graphs were captured. Their work is charged there, and also to the spans around each replay.

use super::devices::Launcher;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use taut_recording::StringId;

/// Past this many nodes the older half is forgotten.
const MAX_NODES: usize = 1 << 20;

pub struct Capture {
    /// The layers and operators that were open, outermost first.
    pub spans: Vec<StringId>,
    pub launcher: Option<Launcher>,
}

/// By the ids of nodes: the newer ones, and the older.
#[derive(Default)]
pub struct Graphs([FxHashMap<u64, Rc<Capture>>; 2]);

impl Graphs {
    fn add(&mut self, node: u64, capture: Rc<Capture>) {
        let [newer, older] = &mut self.0;
        if newer.len() == MAX_NODES / 2 {
            *older = std::mem::take(newer);
        }
        newer.insert(node, capture);
    }

    pub fn add_capture(&mut self, node: u64, capture: Capture) {
        self.add(node, capture.into());
    }

    pub fn add_copy(&mut self, node: u64, original: u64) {
        self.capture_of(original).into_iter().for_each(|capture| self.add(node, capture));
    }

    pub fn capture_of(&self, node: u64) -> Option<Rc<Capture>> {
        self.0.iter().find_map(|nodes| nodes.get(&node)).cloned()
    }
}
