//! Numbering a part's definitions, and encoding them in the order of their numbers.

use crate::model::*;
use crate::secrets::Masking;
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard};

// What is interned is forgotten past these limits, and then defined again under a new number when it
// recurs. So the memory is bounded however many distinct names and stacks a run has.
const INTERNED_STRING_BYTES: usize = 8 << 20;
const INTERNED_NODES: usize = 400_000;

/// A handle: its clones share one numbering, from any thread.
#[derive(Clone)]
pub struct Interner(Arc<Mutex<Tables>>);

struct Tables {
    masking: Masking,
    /// The definitions that the file does not have yet.
    pending: Vec<u8>,
    counts: [u32; TABLES],
    track_clocks: Vec<Clock>,
    strings: FxHashMap<Box<str>, StringId>,
    string_bytes: usize,
    has_forgotten_strings: bool,
    stacks: FxHashMap<Stack, StackId>,
    scopes: FxHashMap<Scope, ScopeId>,
}

impl Tables {
    fn note(&mut self, definition: Definition) {
        self.masking.apply(definition).encode(&mut self.pending);
    }

    fn define<E: Entity>(&mut self, entity: E) -> E::Id {
        let definition = entity.into();
        if let Definition::Track(track) = &definition {
            self.track_clocks.push(track.clock);
        }
        self.note(definition);
        self.counts[E::Id::TABLE] += 1;
        E::Id::new(self.counts[E::Id::TABLE] - 1)
    }

    #[inline]
    fn intern<E: Entity + Copy + Eq + Hash>(
        &mut self,
        node: E,
        table: fn(&mut Self) -> &mut FxHashMap<E, E::Id>,
    ) -> E::Id {
        if let Some(&id) = table(self).get(&node) {
            return id;
        }
        if table(self).len() >= INTERNED_NODES {
            table(self).clear();
        }
        let id = self.define(node);
        table(self).insert(node, id);
        id
    }
}

impl Interner {
    /// Begins with the definitions that every part begins with.
    pub(super) fn new(run: Run) -> Self {
        let mut tables = Tables {
            masking: Masking::of(&run),
            pending: Vec::new(),
            counts: [0; TABLES],
            track_clocks: Vec::new(),
            strings: FxHashMap::default(),
            string_bytes: 0,
            has_forgotten_strings: false,
            stacks: FxHashMap::default(),
            scopes: FxHashMap::default(),
        };
        tables.note(Definition::Run(run));
        for name in ["cpu", "blocked"] {
            tables.define(Metric { name: name.into(), unit: "ns".into() });
        }
        Self(Arc::new(Mutex::new(tables)))
    }

    #[inline]
    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().expect("nothing panics while it holds the tables")
    }

    pub fn define<E: Entity>(&self, entity: E) -> E::Id {
        self.tables().define(entity)
    }

    /// Writes a definition that gets no number.
    pub fn note(&self, definition: Definition) {
        self.tables().note(definition);
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.note(Definition::Warning(text.into()));
    }

    pub fn lose(&self, cause: &str, count: u64) {
        if count > 0 {
            self.note(Definition::Loss { cause: cause.into(), count });
        }
    }

    pub fn string(&self, text: &str) -> StringId {
        let mut tables = self.tables();
        if let Some(&id) = tables.strings.get(text) {
            return id;
        }
        if tables.string_bytes > INTERNED_STRING_BYTES {
            tables.strings.clear();
            (tables.string_bytes, tables.has_forgotten_strings) = (0, true);
        }
        let id = tables.define(text.to_owned());
        tables.string_bytes += text.len() + 48;
        tables.strings.insert(text.into(), id);
        id
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    pub fn string_from_bytes(&self, bytes: &[u8]) -> StringId {
        self.string(&String::from_utf8_lossy(bytes))
    }

    /// A command line, quoted as by [`crate::command_line`].
    pub fn command(&self, line: &str) -> StringId {
        let masking = self.tables().masking;
        self.string(&masking.command(line))
    }

    /// False only if the text is certain never to have been interned.
    pub fn may_have_string(&self, text: &str) -> bool {
        let tables = self.tables();
        tables.has_forgotten_strings || tables.strings.contains_key(text)
    }

    pub fn stack(&self, callers: Option<StackId>, location: LocationId) -> StackId {
        self.tables().intern(Stack { callers, location }, |tables| &mut tables.stacks)
    }

    pub fn scope(&self, outer: Option<ScopeId>, region: StringId) -> ScopeId {
        self.tables().intern(Scope { outer, region }, |tables| &mut tables.scopes)
    }

    /// Adds the clocks of the tracks that `known` lacks.
    #[cold]
    pub(super) fn extend_track_clocks(&self, known: &mut Vec<Clock>) {
        known.extend_from_slice(&self.tables().track_clocks[known.len()..]);
    }

    pub(super) fn pending_bytes(&self) -> usize {
        self.tables().pending.len()
    }

    pub(super) fn take_pending(&self) -> Vec<u8> {
        std::mem::take(&mut self.tables().pending)
    }
}
