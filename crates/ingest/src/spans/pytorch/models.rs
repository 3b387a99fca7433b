//! The names of layers. A layer goes by its path in its model, and the model itself by its class.
//!
//! Two models may have the same paths, as a generator and a discriminator do. The later one's then start with its name.

use rustc_hash::FxHashMap;
use taut_recording::{BACKWARD_SUFFIX, Definition, EventEncoder, Layer, StringId};

struct Model {
    name: String,
    /// One of its paths was taken, so its further paths start with its name too.
    is_prefixed: bool,
}

#[derive(Default)]
pub struct Models {
    /// By the agent's number for the model's form.
    models: FxHashMap<u64, Model>,
    /// How many forms each class has had.
    forms: FxHashMap<String, u32>,
    /// By the first part of a path: the model that has it without a prefix.
    owners: FxHashMap<String, u64>,
    /// By a layer's name: that of its backward pass.
    backward_names: FxHashMap<StringId, StringId>,
}

impl Models {
    /// `text` is that of a [`taut_wire::record::TorchName`].
    pub fn define(&mut self, number: u64, text: &[u8], encoder: &mut EventEncoder) -> StringId {
        let text = String::from_utf8_lossy(text);
        let mut parts = text.split('\0');
        let [path, class, model_class] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let model = self.models.entry(number).or_insert_with(|| {
            let form = *self.forms.entry(model_class.into()).and_modify(|count| *count += 1).or_insert(1);
            let name = if form == 1 { model_class.into() } else { format!("{model_class}#{form}") };
            Model { name, is_prefixed: false }
        });
        let first = path.split('.').next().unwrap_or_default();
        if !path.is_empty() && !model.is_prefixed {
            model.is_prefixed = *self.owners.entry(first.into()).or_insert(number) != number;
        }
        let name = match path {
            "" => model.name.clone(),
            _ if self.owners.get(first) == Some(&number) => path.into(),
            _ => format!("{}.{path}", model.name),
        };
        let interner = &encoder.interner;
        let id = interner.string(&name);
        self.backward_names.entry(id).or_insert_with(|| {
            let (class, model) = (interner.string(class), interner.string(&model.name));
            interner.note(Definition::Layer(Layer { name: id, class, model }));
            interner.string(&(name + BACKWARD_SUFFIX))
        });
        id
    }

    /// None unless `layer` is the name of a layer's forward pass.
    pub fn backward_name(&self, layer: StringId) -> Option<StringId> {
        self.backward_names.get(&layer).copied()
    }
}
