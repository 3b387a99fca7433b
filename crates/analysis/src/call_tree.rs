//! Sampled stacks, merged by function name across threads, processes and parts.
//!
//! A node always comes after its parent, so every pass is a loop, and a deep stack cannot overflow Taut's own.

use crate::add;
use crate::error::NoMatch;
use crate::memory::METRICS;
use crate::numbering::{Children, Numbering};
use crate::system_code::is_python_library;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::num::NonZeroU32;
use taut_recording::{Catalog, FrameKind, GPU_METRIC, LocationId, Module, StackId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Function {
    pub name: String,
    /// The file name of its binary. Empty for a marker such as `[kernel]`.
    pub module: String,
    /// A Python function from an installed package or from generated code.
    #[serde(skip)]
    pub is_python_library: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub(crate) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub usize);

/// What a weight counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Measure(pub(crate) usize);

impl Measure {
    pub const CPU: Self = Self(0);
    pub const BLOCKED: Self = Self(1);
    pub const GPU: Self = Self(2);
    /// In the order of [`METRICS`].
    pub(crate) const OF_MEMORY: [Self; METRICS.len()] = [Self(3), Self(4), Self(5), Self(6)];

    pub fn is_bytes(self) -> bool {
        Self::OF_MEMORY.contains(&self)
    }

    /// Whether the weights are nanoseconds, as opposed to bytes or counts of events.
    pub fn is_time(self) -> bool {
        self == Self::CPU || self == Self::BLOCKED || self == Self::GPU
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    /// One more than its number, or 0 for none.
    parent: u32,
    function: u32,
}

pub struct CallTree {
    functions: Numbering<Function>,
    nodes: Numbering<Node>,
    /// Each measure's name, and the weight of each node without its callees.
    measures: Vec<(String, Vec<u64>)>,
    pub(crate) sampled_measure: Measure,
}

impl Default for CallTree {
    fn default() -> Self {
        Self {
            functions: Numbering::default(),
            nodes: Numbering::default(),
            measures: ["cpu", "blocked", GPU_METRIC]
                .into_iter()
                .chain(METRICS)
                .map(|name| (name.into(), Vec::new()))
                .collect(),
            sampled_measure: Measure::CPU,
        }
    }
}

impl CallTree {
    /// The measure called `name`. With no name, the measure that triggered the samples: CPU time, or a CPU event.
    pub fn measure(&self, name: Option<&str>) -> Result<Measure, NoMatch> {
        let Some(name) = name else { return Ok(self.sampled_measure) };
        let is_there =
            |&measure: &Measure| measure != Measure::GPU && !measure.is_bytes() || self.sum(measure) > 0.0;
        let known = || {
            Vec::from_iter(self.measures().filter(|(measure, _)| is_there(measure)).map(|(_, name)| name))
                .join(", ")
        };
        self.find_measure(name)
            .filter(is_there)
            .ok_or_else(|| NoMatch::Metric { name: name.into(), known: known() })
    }

    fn find_measure(&self, name: &str) -> Option<Measure> {
        self.measures.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)).map(Measure)
    }

    pub fn name(&self, measure: Measure) -> &str {
        &self.measures[measure.0].0
    }

    pub fn measures(&self) -> impl Iterator<Item = (Measure, &str)> {
        self.measures.iter().enumerate().map(|(index, (name, _))| (Measure(index), name.as_str()))
    }

    pub fn functions(&self) -> impl Iterator<Item = (FunctionId, &Function)> {
        self.functions.iter().enumerate().map(|(index, function)| (FunctionId(index), function))
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub fn function(&self, node: NodeId) -> &Function {
        &self.functions[self.function_id(node).0]
    }

    pub(crate) fn function_with_id(&self, id: FunctionId) -> &Function {
        &self.functions[id.0]
    }

    pub(crate) fn function_id(&self, node: NodeId) -> FunctionId {
        FunctionId(self.nodes[node.0].function as usize)
    }

    pub fn parent(&self, node: NodeId) -> Option<NodeId> {
        (self.nodes[node.0].parent as usize).checked_sub(1).map(NodeId)
    }

    /// The node and its callers, innermost first.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.parent(node))
    }

    pub fn own_weight(&self, node: NodeId, measure: Measure) -> u64 {
        self.measures[measure.0].1.get(node.0).copied().unwrap_or(0)
    }

    pub fn sum(&self, measure: Measure) -> f64 {
        self.measures[measure.0].1.iter().map(|&weight| weight as f64).sum()
    }

    /// Each node's weight with its callees.
    pub fn totals(&self, measure: Measure) -> Vec<u64> {
        let mut totals: Vec<_> = self.nodes().map(|node| self.own_weight(node, measure)).collect();
        for node in self.nodes().rev() {
            if let Some(parent) = self.parent(node) {
                totals[parent.0] = totals[parent.0].saturating_add(totals[node.0]);
            }
        }
        totals
    }

    /// Every node with its depth, parents before their children, and siblings with larger `totals` first.
    pub fn depth_first(&self, totals: &[u64]) -> impl Iterator<Item = (NodeId, usize)> {
        let children =
            Children::new(self.nodes.len(), |node| self.parent(NodeId(node)).map(|parent| parent.0));
        let (mut to_visit, mut visited) = (Vec::new(), None::<(NodeId, usize)>);
        std::iter::from_fn(move || {
            let (first, depth) = (to_visit.len(), visited.map_or(0, |(_, depth)| depth + 1));
            to_visit.extend(children.of(visited.map(|(node, _)| node.0)).map(|child| (NodeId(child), depth)));
            to_visit[first..].sort_by_key(|(node, _)| totals.get(node.0));
            visited = to_visit.pop();
            visited
        })
        .fuse()
    }

    /// The nodes whose function is not among their own callers. Their totals count recursion once.
    pub(crate) fn outermost_calls(&self) -> Vec<NodeId> {
        let (mut path, mut times_on_path) = (Vec::<FunctionId>::new(), vec![0u32; self.functions.len()]);
        let is_outermost = |&(node, depth): &(NodeId, usize)| {
            path.drain(depth..).for_each(|left| times_on_path[left.0] -= 1);
            let function = self.function_id(node);
            path.push(function);
            times_on_path[function.0] += 1;
            times_on_path[function.0] == 1
        };
        self.depth_first(&[]).filter(is_outermost).map(|(node, _)| node).collect()
    }

    /// For each measure, each function's weight without and with its callees.
    pub(crate) fn by_function(&self) -> Vec<Vec<(u64, u64)>> {
        let outermost = self.outermost_calls();
        let of_measure = |(measure, _)| {
            let mut weights = vec![(0, 0); self.functions.len()];
            if self.sum(measure) == 0.0 {
                return weights;
            }
            let totals = self.totals(measure);
            self.nodes().for_each(|node| {
                add(&mut weights[self.function_id(node).0].0, self.own_weight(node, measure))
            });
            outermost.iter().for_each(|&node| add(&mut weights[self.function_id(node).0].1, totals[node.0]));
            weights
        };
        self.measures().map(of_measure).collect()
    }

    /// The functions called `name`, with or without their arguments, or failing that the functions whose names contain
    /// `name`.
    fn find(&self, name: &str) -> Result<FxHashSet<FunctionId>, NoMatch> {
        let matching = |test: &dyn Fn(&str) -> bool| {
            let found: FxHashSet<_> =
                self.functions().filter(|(_, function)| test(&function.name)).map(|(id, _)| id).collect();
            (!found.is_empty()).then_some(found)
        };
        matching(&|known| {
            known.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        })
        .or_else(|| matching(&|known| known.contains(name)))
        .ok_or_else(|| NoMatch::function(name, self.functions.iter().map(|function| function.name.as_str())))
    }

    /// A tree with the named functions at its roots, and their callers where callees would be.
    pub fn callers_of(&self, name: &str) -> Result<Self, NoMatch> {
        let functions = self.find(name)?;
        let mut inverted = Self::default();
        let totals: Vec<_> = self
            .measures()
            .map(|(measure, name)| (inverted.add_measure(name), measure))
            .filter(|&(_, measure)| self.sum(measure) > 0.0)
            .map(|(own, measure)| (own, self.totals(measure)))
            .collect();
        for call in
            self.outermost_calls().into_iter().filter(|node| functions.contains(&self.function_id(*node)))
        {
            let step = |parent, node| {
                let function = inverted.add_function(self.function(node).clone());
                Some(inverted.add_node(parent, function))
            };
            let root_caller = self.path(call).fold(None, step).expect("a path holds its own node");
            totals
                .iter()
                .for_each(|(measure, totals)| inverted.add_weight(root_caller, *measure, totals[call.0]));
        }
        Ok(inverted)
    }

    pub(crate) fn add_measure(&mut self, name: &str) -> Measure {
        self.find_measure(name).unwrap_or_else(|| {
            self.measures.push((name.into(), Vec::new()));
            Measure(self.measures.len() - 1)
        })
    }

    fn add_function(&mut self, function: Function) -> FunctionId {
        FunctionId(self.functions.number(function))
    }

    pub(crate) fn add_node(&mut self, parent: Option<NodeId>, function: FunctionId) -> NodeId {
        let parent = parent.map_or(0, |parent| parent.0 as u32 + 1);
        NodeId(self.nodes.number(Node { parent, function: function.0 as u32 }))
    }

    /// For a weight that has no stack.
    pub(crate) fn add_root(&mut self, marker: &str) -> NodeId {
        let function = self.add_function(Function {
            name: marker.into(),
            module: String::new(),
            is_python_library: false,
        });
        self.add_node(None, function)
    }

    pub(crate) fn add_weight(&mut self, node: NodeId, measure: Measure, weight: u64) {
        let weights = &mut self.measures[measure.0].1;
        weights.resize(weights.len().max(node.0 + 1), 0);
        add(&mut weights[node.0], weight);
    }
}

/// Every Python package has an `__init__.py`, so that file is named with its folder.
fn short_name(module: &Module) -> &str {
    let folder = module
        .path
        .strip_suffix("/__init__.py")
        .map(|package| package.rfind('/').map_or(0, |slash| slash + 1));
    folder.map_or(module.file_name(), |start| &module.path[start..])
}

/// Adds the stacks of one part to a tree, and remembers the node of each.
pub(crate) struct StackImporter<'a> {
    catalog: &'a Catalog,
    /// By stack: one more than the number of its node.
    nodes: Vec<Option<NonZeroU32>>,
    functions: FxHashMap<LocationId, Vec<FunctionId>>,
}

impl<'a> StackImporter<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, nodes: vec![None; catalog.stacks.len()], functions: FxHashMap::default() }
    }

    pub fn node(&mut self, stack: StackId, tree: &mut CallTree) -> NodeId {
        let catalog = self.catalog;
        let known = |nodes: &[Option<NonZeroU32>], stack: StackId| {
            nodes[stack.0 as usize].map(|node| NodeId(node.get() as usize - 1))
        };
        let outward = std::iter::successors(Some(stack), |&stack| catalog[stack].callers);
        let new: Vec<_> = outward.take_while(|&stack| known(&self.nodes, stack).is_none()).collect();
        for &stack in new.iter().rev() {
            let functions = self.functions.entry(catalog[stack].location).or_insert_with_key(|&location| {
                let module = catalog[location].module.map(|module| &catalog[module]);
                let is_python_library = catalog[location].frames[0].kind == FrameKind::Python
                    && module.is_some_and(|module| is_python_library(&module.path));
                let module = module.map_or("", short_name);
                let names = catalog[location].frames.iter().map(|frame| catalog[frame.function].to_owned());
                names
                    .map(|name| {
                        tree.add_function(Function { name, module: module.into(), is_python_library })
                    })
                    .collect()
            });
            let callers = catalog[stack].callers.and_then(|callers| known(&self.nodes, callers));
            let node =
                functions.iter().fold(callers, |parent, &function| Some(tree.add_node(parent, function)));
            self.nodes[stack.0 as usize] = node.and_then(|node| NonZeroU32::new(node.0 as u32 + 1));
        }
        known(&self.nodes, stack).expect("a location has at least one frame")
    }
}
