//! The path of each layer in its model. A module that is called and has no path yet is taken to be a model, and gives
//! paths to all modules inside it.

use super::names::Name;
use super::python_api::{Bytes, Gil, Object, Weak};
use crate::sys::{Once, Text, memory};
use core::cell::Cell;
use taut_wire::hash::{fingerprint, mix};

/// The largest mixtures of experts have about 100,000 modules.
const SLOTS: usize = 1 << 18;
const WAYS: usize = 32;
const MAX_DEPTH: u32 = 48;
const PATH_BYTES: usize = 384;

/// All zero is a free slot.
struct Layer {
    address: Cell<usize>,
    /// The weak reference tells the module from a later one at the same address. The text is that of its [`Name`].
    kept: Cell<Option<(Weak, Bytes)>>,
    key: Cell<u64>,
    model: Cell<u64>,
    /// The address of its model.
    root: Cell<usize>,
    /// The walk that named it last. A module that is in a model twice keeps its first path.
    walk: Cell<u32>,
    /// How many modules that have no path have been called inside it.
    strangers: Cell<u32>,
}

struct Table {
    layers: &'static [Layer; SLOTS],
    walks: Cell<u32>,
}

// SAFETY: every use of the table needs a `Gil`, so only one thread uses it at a time.
unsafe impl Sync for Table {}

static TABLE: Once<Table> = Once::new();

pub fn prepare() -> Option<()> {
    // SAFETY: fresh memory of the right size that is never unmapped, and all zero is a valid slot.
    let layers = unsafe { memory::map_zeroed(size_of::<[Layer; SLOTS]>())?.cast().as_ref() };
    TABLE.set(Table { layers, walks: Cell::new(0) }).map(drop)
}

impl Layer {
    #[inline(always)]
    fn module(&self) -> Option<Object> {
        self.kept.get()?.0.at(self.address.get())
    }
}

impl Table {
    #[inline(always)]
    fn ways(&self, address: usize) -> core::slice::Iter<'static, Layer> {
        let first = (mix([address as u64, 0, 0, 0]) >> 40) as usize % SLOTS / WAYS * WAYS;
        self.layers.get(first..first + WAYS).unwrap_or_default().iter()
    }

    #[inline(always)]
    fn find(&self, address: usize) -> Option<&'static Layer> {
        self.ways(address)
            .find(|layer| layer.address.get() == address)
            .filter(|layer| layer.module().is_some())
    }

    /// A slot that the address had before, or else a free one, or else any.
    fn slot_for(&self, address: usize) -> Option<&'static Layer> {
        let ways = || self.ways(address);
        let own = ways().find(|layer| layer.address.get() == address);
        own.or_else(|| ways().find(|layer| layer.module().is_none())).or_else(|| ways().next())
    }
}

/// One pass over a model.
struct Walk<'a> {
    gil: Gil,
    table: &'a Table,
    number: u32,
    root: usize,
    model: u64,
    model_type: &'a [u8],
    path: Text<PATH_BYTES>,
    visits_left: usize,
}

fn children<'a>(gil: Gil, module: Object) -> impl Iterator<Item = (&'a [u8], Object)> {
    let all = gil.attribute(module, c"_modules").into_iter().flat_map(move |modules| gil.items(modules));
    all.filter(|(_, child)| child.type_name() != b"NoneType")
}

/// A hash of the names and classes of a module and of all modules inside it.
fn form(gil: Gil, module: Object, depth: u32, visits_left: &Cell<usize>) -> u64 {
    let visited = children(gil, module).take_while(|_| depth < MAX_DEPTH && visits_left.get() > 0);
    visited.fold(fingerprint(module.type_name()), |hash, (name, child)| {
        visits_left.set(visits_left.get().saturating_sub(1));
        mix([hash, fingerprint(name), form(gil, child, depth + 1, visits_left), 0])
    })
}

impl Walk<'_> {
    fn name_model(gil: Gil, table: &Table, root: Object) -> Option<()> {
        let known = table.find(root.address()).map(|known| known.model.get());
        let model = known.unwrap_or_else(|| form(gil, root, 0, &Cell::new(SLOTS)) | 1);
        table.walks.set(table.walks.get().wrapping_add(1));
        let (number, model_type, path) = (table.walks.get(), root.type_name(), Text::of(&[]));
        Walk { gil, table, number, root: root.address(), model, model_type, path, visits_left: SLOTS }
            .visit(root, 0)
    }

    /// Whether it has its path from this walk, or from a living model that is no part of this one. A slice of a
    /// `Sequential` is a new module each time, and must not take the layers that it borrows.
    fn has_path(&self, module: Object) -> bool {
        self.table.find(module.address()).is_some_and(|known| {
            let root = Some(known.root.get()).filter(|&root| root != module.address());
            known.walk.get() == self.number
                || root
                    .and_then(|root| self.table.find(root))
                    .is_some_and(|root| root.walk.get() != self.number)
        })
    }

    fn visit(&mut self, module: Object, depth: u32) -> Option<()> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        if self.has_path(module) {
            return Some(());
        }
        self.name(module)?;
        let length = self.path.as_bytes().len();
        for (name, child) in children(self.gil, module).take_while(|_| depth < MAX_DEPTH) {
            self.path.truncate(length);
            self.path.push(if depth == 0 { b"" } else { b"." });
            self.path.push(name);
            self.visit(child, depth + 1)?;
        }
        Some(())
    }

    /// Its own function, so that the text takes no room in each level of the recursion.
    #[inline(never)]
    fn name(&self, module: Object) -> Option<()> {
        let parts = [self.path.as_bytes(), b"\0", module.type_name(), b"\0", self.model_type, b"\0"];
        let (text, layer) = (Text::<{ 2 * PATH_BYTES }>::of(&parts), self.table.slot_for(module.address())?);
        if let Some(earlier) = layer.kept.replace(Some(self.gil.keep(module, text.as_bytes())?)) {
            // SAFETY: only the slot had them.
            unsafe { self.gil.release(earlier) };
        }
        layer.address.set(module.address());
        layer.key.set(mix([fingerprint(text.as_bytes()), self.model, 0, 0]));
        layer.model.set(self.model);
        layer.root.set(self.root);
        layer.walk.set(self.number);
        Some(())
    }
}

#[cold]
fn name_new(gil: Gil, table: &Table, module: Object, outermost: usize) -> Option<&'static Layer> {
    // The model may have gained a layer. A module that is made anew for each call must not cause a walk each time.
    if let Some(model) = table.find(outermost) {
        model.strangers.set(model.strangers.get().wrapping_add(1));
        if model.strangers.get().is_power_of_two() {
            Walk::name_model(gil, table, table.find(model.root.get()).unwrap_or(model).module()?);
        }
    }
    table.find(module.address()).or_else(|| {
        Walk::name_model(gil, table, module);
        table.find(module.address())
    })
}

/// Passes the module's name to `use_it`. `outermost` is the address of the outermost module that this thread is in, or 0.
#[inline(always)]
pub fn with_name<T>(gil: Gil, module: Object, outermost: usize, use_it: impl FnOnce(Name) -> T) -> Option<T> {
    let table = TABLE.get()?;
    let layer =
        table.find(module.address()).or_else(|| gil.quietly(|| name_new(gil, table, module, outermost)))?;
    let (_, text) = layer.kept.get()?;
    Some(use_it(Name { key: layer.key.get(), model: layer.model.get(), text: text.as_slice() }))
}
