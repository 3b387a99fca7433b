//! Generated code in the recording. A place in the source is one location, wherever and however often it was compiled.

use super::super::module::GENERATED;
use super::super::source_frames::recorded_frames;
use rustc_hash::FxHashMap;
use taut_recording::{Interner, Location, LocationId, Module, ModuleId};
use taut_symbols::SourceFrame;
use taut_symbols::jit::{self, Function, Origin};

/// Past this many they are forgotten, and defined again when they recur.
const MAX_KEPT: usize = 200_000;

#[derive(Default)]
pub struct GeneratedLocations {
    modules: FxHashMap<Origin, ModuleId>,
    known: FxHashMap<(Origin, Vec<SourceFrame>), LocationId>,
}

/// What `function` says of the instruction at `address`.
pub fn describe(function: &Function, address: u64) -> (Origin, SourceFrame) {
    let (origin, frame) = jit::describe(&function.name);
    let before =
        &function.lines[..function.lines.partition_point(|line| line.0 <= address - function.code.start)];
    match before.last().or(function.lines.first()) {
        // Some releases of V8 write freed memory as the file's name.
        Some((_, file, line)) => (
            origin,
            SourceFrame { file: frame.file.or_else(|| Some(file.to_string())), line: *line, ..frame },
        ),
        None => (origin, frame),
    }
}

impl GeneratedLocations {
    /// A location that no other place shares.
    pub fn define(
        &mut self,
        origin: Origin,
        address: u64,
        frames: &[SourceFrame],
        interner: &Interner,
    ) -> LocationId {
        let path = match origin {
            Origin::Program => GENERATED,
            Origin::Library => "[generated kernels]",
            Origin::Stub | Origin::PythonTrampoline => "[generated stubs]",
        };
        let module = self
            .modules
            .entry(origin)
            .or_insert_with(|| interner.define(Module { path: path.into(), build_id: Vec::new() }));
        interner.define(Location {
            module: Some(*module),
            address,
            frames: recorded_frames(frames, interner),
        })
    }

    pub fn of(&mut self, origin: Origin, frames: Vec<SourceFrame>, interner: &Interner) -> LocationId {
        if self.known.len() == MAX_KEPT {
            self.known.clear();
        }
        let key = (origin, frames);
        self.known.get(&key).copied().unwrap_or_else(|| {
            let location = self.define(origin, 0, &key.1, interner);
            self.known.insert(key, location);
            location
        })
    }
}
