//! The tree of layers, with repeated blocks folded.

use super::layers::LayerRow;
use crate::torch_names::folded;
use rustc_hash::FxHashMap;

/// The layers of one type whose paths differ only in their numbers.
#[derive(serde::Serialize)]
pub struct LayerBlock {
    pub depth: usize,
    /// How many layers it stands for.
    pub copies: usize,
    /// Their sums. The name has a star for each number that differs.
    pub sums: LayerRow,
    /// Of both passes, on the host and on the GPU: the time that no layer below it has.
    pub self_seconds: [f64; 2],
}

/// The nearest layer that was called, among those that the path leads through.
fn parent<'a>(layer: &LayerRow, by_name: &FxHashMap<&str, &'a LayerRow>) -> Option<&'a LayerRow> {
    let paths = layer.name.rmatch_indices('.').map(|(end, _)| &layer.name[..end]);
    let model = Some(&*layer.model).filter(|model| *model != layer.name);
    paths.chain(model).find_map(|name| by_name.get(name).copied().filter(|own| own.model == layer.model))
}

fn common_name(members: &[&LayerRow]) -> String {
    let (first, starred) = (&members[0].name, folded(&members[0].name));
    let is_shared = |place, part| members.iter().all(|own| own.name.split('.').nth(place) == Some(part));
    let parts = first.split('.').zip(starred.split('.')).enumerate();
    Vec::from_iter(parts.map(|(place, (part, star))| if is_shared(place, part) { part } else { star }))
        .join(".")
}

/// In the order of their first calls.
fn blocks_of(mut layers: Vec<&LayerRow>) -> Vec<Vec<&LayerRow>> {
    layers.sort_by(|a, b| {
        a.first_start_seconds.unwrap_or(f64::MAX).total_cmp(&b.first_start_seconds.unwrap_or(f64::MAX))
    });
    let (mut blocks, mut places) = (Vec::<Vec<_>>::new(), FxHashMap::default());
    for layer in layers {
        let place = *places.entry((folded(&layer.name), &layer.class)).or_insert(blocks.len());
        blocks.resize(blocks.len().max(place + 1), Vec::new());
        blocks[place].push(layer);
    }
    blocks
}

/// Each block comes before the blocks inside it.
pub fn layer_tree(layers: &[LayerRow]) -> Vec<LayerBlock> {
    let by_name = FxHashMap::from_iter(layers.iter().map(|layer| (&*layer.name, layer)));
    let mut children = FxHashMap::<_, Vec<_>>::default();
    layers.iter().for_each(|layer| {
        children.entry(parent(layer, &by_name).map(|own| &*own.name)).or_default().push(layer)
    });
    let at_depth = |layers, depth| blocks_of(layers).into_iter().rev().map(move |block| (depth, block));
    let (mut tree, mut to_visit) =
        (Vec::new(), Vec::from_iter(at_depth(children.remove(&None).unwrap_or_default(), 0)));
    while let Some((depth, members)) = to_visit.pop() {
        let inside =
            Vec::from_iter(members.iter().filter_map(|own| children.remove(&Some(&*own.name))).flatten());
        let sum = |layers: &[&LayerRow], of: &dyn Fn(&LayerRow) -> f64| {
            layers.iter().map(|own| of(own)).fold(0.0, |sum, own| sum + own)
        };
        let sums = LayerRow {
            name: common_name(&members),
            count: members.iter().fold(0, |count, own| own.count.saturating_add(count)),
            host_seconds: sum(&members, &|own| own.host_seconds),
            gpu_seconds: sum(&members, &|own| own.gpu_seconds),
            backward_host_seconds: sum(&members, &|own| own.backward_host_seconds),
            backward_gpu_seconds: sum(&members, &|own| own.backward_gpu_seconds),
            ..members[0].clone()
        };
        let self_seconds =
            [0, 1].map(|side| (sums.seconds()[side] - sum(&inside, &|own| own.seconds()[side])).max(0.0));
        tree.push(LayerBlock { depth, copies: members.len(), sums, self_seconds });
        to_visit.extend(at_depth(inside, depth + 1));
    }
    tree
}
