//! timemory's summaries: a boxed table, and JSON that is both flat and a tree.

use crate::console::column_widths;
use crate::settings::Settings;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use taut_formats::export::call_trees::{Sums, Tree, TreeOwner, Trees};
use taut_formats::printable;

const TIME_UNITS: [(&str, f64); 6] =
    [("hr", 3600e9), ("min", 60e9), ("sec", 1e9), ("msec", 1e6), ("usec", 1e3), ("nsec", 1.0)];

#[derive(Clone)]
pub struct Node {
    pub name: String,
    pub sums: Sums,
    pub children: Vec<Node>,
}

pub struct Summary {
    pub id: String,
    pub description: String,
    /// The unit's name, and its size in the units of the sums.
    pub unit: (String, f64),
    pub roots: BTreeMap<TreeOwner, Vec<Node>>,
}

pub struct Style {
    pub time_unit: (String, f64),
    pub keeps_threads_apart: bool,
    is_flat: bool,
    max_depth: usize,
    precision: usize,
    label_width: usize,
    has_flat_json: bool,
    has_tree_json: bool,
}

impl Node {
    pub fn leaf(name: impl Into<String>, sums: Sums) -> Self {
        Self { name: name.into(), sums, children: Vec::new() }
    }

    /// The heaviest first.
    fn children_of(tree: &Tree, node: Option<usize>) -> Vec<Self> {
        let child = |child| Self {
            children: Self::children_of(tree, Some(child)),
            ..Self::leaf(tree.label(child).0, tree.sums(child))
        };
        let mut children = Vec::from_iter(tree.children(node).into_iter().map(child));
        children.sort_by(|a, b| b.sums.total.total_cmp(&a.sums.total));
        children
    }

    pub fn roots(trees: &Trees) -> BTreeMap<TreeOwner, Vec<Self>> {
        trees.by_owner.iter().map(|(&owner, tree)| (owner, Self::children_of(tree, None))).collect()
    }

    fn add_to(&self, nodes: &mut Vec<Self>, has_sums: bool) {
        let place = nodes.binary_search_by(|node| node.name.cmp(&self.name));
        let place = place.unwrap_or_else(|free| {
            nodes.insert(free, Self::leaf(&self.name, Sums::default()));
            free
        });
        nodes[place].sums.add(if has_sums { self.sums } else { Sums::default() });
        self.children.iter().for_each(|child| child.add_to(&mut nodes[place].children, has_sums));
    }

    fn own(&self) -> Sums {
        self.sums.less(self.children.iter().map(|child| child.sums.total).sum())
    }

    /// Each node with its depth, depth first.
    fn rows(nodes: &[Self]) -> Vec<(usize, &Self)> {
        let (mut rows, mut to_visit) = (Vec::new(), Vec::from_iter(nodes.iter().rev().map(|node| (0, node))));
        while let Some((depth, node)) = to_visit.pop() {
            rows.push((depth, node));
            to_visit.extend(node.children.iter().rev().map(|child| (depth + 1, child)));
        }
        rows
    }

    fn cut(&mut self, levels: usize) {
        self.children.truncate(if levels == 0 { 0 } else { usize::MAX });
        self.children.iter_mut().for_each(|child| child.cut(levels - 1));
    }

    fn hash(&self) -> u64 {
        let digest = md5::compute(&self.name);
        // The hash is never 0, and has 53 bits, so that a reader that parses it as a float keeps it whole.
        u64::from_le_bytes(std::array::from_fn(|byte| digest[byte])) >> 11 | 1
    }
}

impl Style {
    pub fn of(settings: &Settings) -> anyhow::Result<Self> {
        let named = settings.text("TIMING_UNITS").to_lowercase();
        let is_named =
            |(name, _): &(&str, f64)| *name == named || named.ends_with('s') && name.starts_with(&named);
        let unit = TIME_UNITS
            .into_iter()
            .find(is_named)
            .ok_or_else(|| settings.bad_value("TIMING_UNITS", "hr, min, sec, msec, usec or nsec"))?;
        let count = |name| {
            anyhow::Ok(settings.number(name)?.filter(|&count| count >= 0.0).map(|count| count as usize))
        };
        Ok(Self {
            time_unit: (unit.0.into(), unit.1),
            keeps_threads_apart: !settings.is_on("COLLAPSE_THREADS")?,
            is_flat: settings.is_on("FLAT_PROFILE")?,
            max_depth: count("MAX_DEPTH")?.unwrap_or(usize::MAX),
            precision: count("TIMING_PRECISION")?.unwrap_or(6).min(17),
            label_width: count("MAX_WIDTH")?
                .filter(|&width| width > 0)
                .unwrap_or(usize::MAX)
                .clamp(20, 10_000),
            has_flat_json: settings.is_on("JSON_OUTPUT")?,
            has_tree_json: settings.is_on("TREE_OUTPUT")?,
        })
    }

    pub fn has_json(&self) -> bool {
        self.has_flat_json || self.has_tree_json
    }

    pub fn shape(&self, summary: &mut Summary) {
        summary.number_threads();
        for nodes in summary.roots.values_mut() {
            nodes.iter_mut().for_each(|node| node.cut(self.max_depth));
            if self.is_flat {
                let (mut by_name, mut path) = (BTreeMap::<&str, Sums>::new(), Vec::new());
                for (depth, node) in Node::rows(nodes) {
                    path.truncate(depth);
                    // The outermost call of a recursion has the time of the others.
                    let sums = if path.contains(&&node.name) {
                        Sums { count: node.sums.count, ..Sums::default() }
                    } else {
                        node.sums
                    };
                    by_name.entry(&node.name).or_default().add(sums);
                    path.push(&node.name);
                }
                let mut flat = Vec::from_iter(by_name.into_iter().map(|(name, sums)| Node::leaf(name, sums)));
                flat.sort_by(|a, b| b.sums.total.total_cmp(&a.sums.total));
                *nodes = flat;
            }
        }
    }
}

impl Summary {
    /// rocprof-sys sees one process for each rank, so the threads of further processes are numbered after those of the
    /// first.
    fn number_threads(&mut self) {
        let (mut process, mut first, mut next) = ((None, 0), 0, 0);
        let number = |(owner, nodes): (TreeOwner, Vec<Node>)| {
            let Some((pid, index)) = owner.thread else { return (owner, nodes) };
            match std::mem::replace(&mut process, (owner.rank, pid)) {
                (rank, _) if rank != owner.rank => first = 0,
                (_, earlier) if earlier != pid => first = next,
                _ => {}
            }
            next = first + index + 1;
            (TreeOwner { thread: Some((pid, first + index)), ..owner }, nodes)
        };
        self.roots = std::mem::take(&mut self.roots).into_iter().map(number).collect();
    }

    /// Each node with its owner, its label and its depth.
    fn labelled(&self) -> Vec<(TreeOwner, String, usize, &Node)> {
        let digits = |of: fn(&TreeOwner) -> Option<u32>| {
            self.roots.keys().filter_map(of).max().unwrap_or(0).to_string().len()
        };
        let index_of = |owner: &TreeOwner| Some(owner.thread.map_or(0, |(_, index)| index));
        let (rank_digits, thread_digits, mut rows) =
            (digits(|owner| owner.rank), digits(index_of), Vec::new());
        for (owner, nodes) in &self.roots {
            let rank = owner.rank.map(|rank| format!("|{rank:0rank_digits$}")).unwrap_or_default();
            let start = format!("{rank}|{:0thread_digits$}>>> ", index_of(owner).unwrap_or(0));
            rows.extend(Node::rows(nodes).into_iter().map(|(depth, node)| {
                let indent =
                    depth.checked_sub(1).map(|levels| "  ".repeat(levels) + "|_").unwrap_or_default();
                (*owner, format!("{start}{indent}{}", node.name), depth, node)
            }));
        }
        rows
    }

    pub fn text(&self, style: &Style) -> String {
        let headings = [
            "LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV",
            "% SELF",
        ];
        let mut rows = vec![headings.map(String::from).to_vec()];
        for (_, label, depth, node) in self.labelled() {
            let (stats, precision) = (&node.sums.json(self.unit.1)["stats"], style.precision);
            let [sum, mean, min, max, deviation] =
                ["sum", "mean", "min", "max", "stddev"].map(|key| stats[key].as_f64().unwrap_or(0.0));
            let mut label = printable(&label).into_owned();
            if label.chars().count() > style.label_width {
                label = label.chars().take(style.label_width - 3).chain("...".chars()).collect();
            }
            let mut row = vec![
                label,
                node.sums.count.to_string(),
                depth.to_string(),
                self.id.clone(),
                self.unit.0.clone(),
            ];
            row.extend(
                [sum, mean, min, max, deviation * deviation, deviation]
                    .map(|value| format!("{value:.precision$}")),
            );
            row.push(format!(
                "{:.1}",
                if node.sums.total > 0.0 { 100.0 * node.own().total / node.sums.total } else { 100.0 }
            ));
            rows.push(row);
        }
        let widths = column_widths(&rows);
        let inner = widths.iter().map(|width| width + 3).sum::<usize>() - 1;
        let line = |row: &Vec<String>| {
            let cell = |(column, (text, &width)): (usize, (&String, &usize))| {
                if [0, 3, 4].contains(&column) {
                    format!("| {text:<width$} ")
                } else {
                    format!("| {text:>width$} ")
                }
            };
            String::from_iter(row.iter().zip(&widths).enumerate().map(cell)) + "|\n"
        };
        let (rule, title) = (format!("|{}|\n", "-".repeat(inner)), self.description.to_uppercase());
        let under =
            String::from_iter(widths.iter().map(|width| format!("|{}", "-".repeat(width + 2)))) + "|\n";
        format!(
            "{rule}|{title:^inner$}|\n{rule}{}{under}{}{rule}",
            line(&rows[0]),
            String::from_iter(rows[1..].iter().map(line))
        )
    }

    /// Threads are summed, and each rank is filled with zeros, since Hatchet fails if one rank has a node that another
    /// lacks.
    fn branch(&self, node: &Node, depth: usize) -> Value {
        json!({
            "node": {
                "hash": node.hash(), "prefix": node.name, "tid": [0], "pid": [0], "depth": depth, "is_dummy": false,
                "inclusive": node.sums.json(self.unit.1), "exclusive": node.own().json(self.unit.1),
            },
            "children": Vec::from_iter(node.children.iter().map(|child| self.branch(child, depth + 1))),
        })
    }

    pub fn json(&self, style: &Style) -> Value {
        let mut by_rank = BTreeMap::<u32, (Vec<Value>, Vec<Node>)>::new();
        let (mut callers, mut of_any_rank) = (Vec::<u64>::new(), Vec::new());
        for (owner, label, depth, node) in self.labelled() {
            let (rows, merged) = by_rank.entry(owner.rank.unwrap_or(0)).or_default();
            callers.truncate(depth);
            callers.push(callers.last().map_or(0, |sum| *sum).wrapping_add(node.hash()));
            let mut row = node.sums.json(self.unit.1);
            for (key, value) in [
                ("hash", json!(node.hash())),
                ("prefix", json!(label)),
                ("depth", json!(depth)),
                ("rolling_hash", json!(callers[depth])),
            ] {
                row[key] = value;
            }
            rows.push(row);
            if depth == 0 {
                node.add_to(merged, true);
                node.add_to(&mut of_any_rank, false);
            }
        }
        let ranks = by_rank.len();
        let mut component = json!({
            "properties": {"id": self.id}, "type": self.id, "description": self.description, "unit_value": self.unit.1 as u64,
            "unit_repr": self.unit.0, "thread_scope_only": false, "thread_count": self.roots.len(), "concurrency": self.roots.len(),
            "mpi_size": ranks, "upcxx_size": 1, "process_count": ranks, "num_ranks": ranks,
        });
        let (mut flat, mut trees) = (Vec::new(), Vec::new());
        for (rank, (rows, mut children)) in by_rank {
            of_any_rank.iter().for_each(|node| node.add_to(&mut children, false));
            let mut root =
                self.branch(&Node { children, ..Node::leaf("unknown-hash=0", Sums::default()) }, 0);
            root["node"]["hash"] = 0.into();
            flat.push(json!({"rank": rank, "graph_size": rows.len(), "graph": rows}));
            trees.push([root]);
        }
        if style.has_flat_json {
            component["ranks"] = flat.into();
        }
        if style.has_tree_json {
            component[if ranks > 1 { "mpi" } else { "graph" }] = json!(trees);
        }
        json!({"timemory": {&self.id: component}})
    }
}
