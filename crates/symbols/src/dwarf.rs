//! Source lines and inlined calls, from DWARF in the binary, a debug file, or split `.dwo` and `.dwp`.

use crate::binary::Binary;
use crate::cython_lines::CythonLines;
use crate::demangle::{demangle_in, is_fortran_program, is_from_cython_source};
use crate::source_frame::SourceFrame;
use crate::symbol_table::SymbolTable;
use crate::{Bytes, debug_file};
use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, Reader, SectionId};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct DebugInfo {
    /// The file that holds the DWARF, for messages.
    path: PathBuf,
    context: Option<Context<Bytes>>,
    package: Option<DwarfPackage<Bytes>>,
    /// A debug file's symbols, which name what was stripped from the binary.
    symbols: SymbolTable,
    /// As [`demangle_in`] takes it.
    module: String,
    cython_lines: CythonLines,
    warnings: Vec<String>,
    has_warned_of_damage: bool,
}

fn empty() -> Bytes {
    Bytes::new(Arc::new([]), gimli::LittleEndian)
}

/// Leaves out the sections that say where variables are, which are large and of no use here.
fn section(binary: &Binary, id: SectionId, name: Option<&str>) -> Bytes {
    use SectionId::*;
    let is_needed =
        !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugTypes | DebugNames);
    name.filter(|_| is_needed).and_then(|name| binary.section_bytes(name)).unwrap_or_else(empty)
}

fn load(binary: &Binary, name: fn(SectionId) -> Option<&'static str>) -> Dwarf<Bytes> {
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(section(binary, id, name(id))));
    dwarf
}

impl DebugInfo {
    /// `roots` are folders like `/usr/lib/debug`. Slow: this decompresses and indexes all units.
    pub fn read(binary: &Binary, roots: &[PathBuf]) -> Self {
        let mut warnings = Vec::new();
        let separate = (!binary.has_debug_info()).then(|| debug_file::find(binary, roots, &mut warnings));
        Self { warnings, ..Self::default_for(binary) }.filled(binary, separate.flatten(), roots)
    }

    /// `debug` is the debug file of `binary`.
    pub fn read_separate(binary: &Binary, debug: Binary, roots: &[PathBuf]) -> Self {
        Self::default_for(binary).filled(binary, Some(debug), roots)
    }

    fn default_for(binary: &Binary) -> Self {
        Self {
            path: binary.path.clone(),
            context: None,
            package: None,
            symbols: SymbolTable::default(),
            module: binary.stem().into(),
            cython_lines: CythonLines::new(&binary.path),
            warnings: Vec::new(),
            has_warned_of_damage: false,
        }
    }

    /// Whether any DWARF was found.
    pub fn has_lines(&self) -> bool {
        self.context.is_some()
    }

    fn filled(mut self, binary: &Binary, separate: Option<Binary>, roots: &[PathBuf]) -> Self {
        let source = separate.as_ref().unwrap_or(binary);
        self.path = source.path.clone();
        self.symbols =
            separate.as_ref().map(|debug| SymbolTable::read_for(debug, binary)).unwrap_or_default();
        if source.has_debug_info() {
            self.index(source, roots);
            self.package = open_package(&binary.path);
        }
        self
    }

    fn index(&mut self, source: &Binary, roots: &[PathBuf]) {
        let mut dwarf = load(source, |id| Some(id.name()));
        if let Some(shared) = debug_file::find_shared(source, roots, &mut self.warnings) {
            dwarf.set_sup(load(&shared, |id| Some(id.name())));
        }
        if source.has_changed() {
            return self.warnings.push(format!(
                "{} was overwritten while in use, so it has no source lines",
                self.path.display()
            ));
        }
        if gimli::Section::reader(&dwarf.debug_info).is_empty() {
            return self.warn_of_damage("its .debug_info cannot be read");
        }
        if let Some(offset) = crate::units::blank_out_damaged(&mut dwarf) {
            self.warn_of_damage(format_args!("the unit at {offset:#x} cannot be parsed"));
        }
        match Context::from_dwarf(dwarf) {
            Ok(context) => self.context = Some(context),
            Err(error) => self.warn_of_damage(error),
        }
    }

    fn warn_of_damage(&mut self, what: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.has_warned_of_damage, true) {
            self.warnings
                .push(format!("skipped damaged debug information in {}: {what}", self.path.display()));
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// The function at `address` and those inlined into it there, outermost first. Empty if unknown.
    pub fn frames(&mut self, address: u64) -> Vec<SourceFrame> {
        let mut frames = self.dwarf_frames(address).unwrap_or_else(|error| {
            self.warn_of_damage(error);
            Vec::new()
        });
        if let Some(symbol) = self.symbols.lookup(address, None) {
            frames.resize_with(frames.len().max(1), SourceFrame::default);
            if !is_fortran_program(&symbol.name) || frames[0].function.is_none() {
                frames[0].function = Some(symbol.name);
            }
        }
        frames
    }

    fn dwarf_frames(&mut self, address: u64) -> gimli::Result<Vec<SourceFrame>> {
        let Some(context) = &self.context else { return Ok(Vec::new()) };
        let mut lookup = context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(found) => break found?,
                LookupResult::Load { load, continuation } => {
                    let unit = split_unit(&load, self.package.as_ref(), &self.path);
                    lookup = continuation
                        .resume(unit.map_err(|warning| self.warnings.push(warning)).ok().map(Arc::new));
                }
            }
        };
        let (mut frames, mut has_cython) = (Vec::<SourceFrame>::new(), false);
        while let Some(frame) = found.next()? {
            let (location, symbol) =
                (frame.location.as_ref(), frame.function.as_ref().and_then(|name| name.raw_name().ok()));
            let name = match symbol.as_deref() {
                Some(symbol) if is_fortran_program(symbol) => {
                    plain_name(context, address, frame.dw_die_offset)
                }
                _ => None,
            };
            let mut source = SourceFrame {
                function: name.or_else(|| symbol.as_ref().map(|symbol| demangle_in(symbol, &self.module))),
                file: location.and_then(|location| location.file).map(Into::into),
                line: location.and_then(|location| location.line).unwrap_or(0),
            };
            if symbol.is_some_and(|symbol| is_from_cython_source(&symbol)) {
                self.cython_lines.translate(&mut source);
                // The helpers that are inlined into a statement are part of it, and a `def` has a wrapper of its name.
                if !std::mem::replace(&mut has_cython, true) {
                    frames
                        .retain(|inner| inner.function.as_ref().is_some_and(|name| !is_cython_helper(name)));
                } else if frames.last().is_some_and(|inner| inner.function == source.function) {
                    continue;
                }
            }
            frames.push(source);
        }
        frames.reverse();
        Ok(frames)
    }
}

fn is_cython_helper(name: &str) -> bool {
    ["__Pyx", "__pyx", "Py", "_Py"].iter().any(|prefix| name.starts_with(prefix))
}

/// The name in the source of the function with this entry.
fn plain_name(context: &Context<Bytes>, address: u64, entry: Option<gimli::UnitOffset>) -> Option<String> {
    let unit = context.find_dwarf_and_unit(address).skip_all_loads()?;
    let mut entry = unit.entry(entry?).ok()?;
    if let Some(gimli::AttributeValue::UnitRef(origin)) = entry.attr_value(gimli::DW_AT_abstract_origin) {
        entry = unit.entry(origin).ok()?;
    }
    Some(unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?.to_string_lossy().ok()?.into())
}

fn open_package(binary: &Path) -> Option<DwarfPackage<Bytes>> {
    let package = Binary::open(&binary.with_added_extension("dwp")).ok()?;
    // Its index has ranges in every section, so none can be left out.
    let whole =
        |id: SectionId| id.dwo_name().and_then(|name| package.section_bytes(name)).unwrap_or_else(empty);
    DwarfPackage::load(|id| gimli::Result::Ok(whole(id)), empty()).ok()
}

fn split_unit(
    wanted: &SplitDwarfLoad<Bytes>,
    package: Option<&DwarfPackage<Bytes>>,
    owner: &Path,
) -> Result<Dwarf<Bytes>, String> {
    if let Some(unit) = package.and_then(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?) {
        return Ok(unit);
    }
    let as_path = |bytes: &Option<Bytes>| {
        PathBuf::from(&*String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()))
    };
    let built_at = as_path(&wanted.comp_dir).join(as_path(&wanted.path));
    let beside = owner.with_file_name(built_at.file_name().unwrap_or_default());
    let skipped = |why| {
        format!(
            "skipped the debug file {}, which is {why}; its inlined calls are not shown",
            built_at.display()
        )
    };
    let file = Binary::open(&built_at).or_else(|_| Binary::open(&beside)).map_err(|_| skipped("missing"))?;
    let mut dwarf = load(&file, SectionId::dwo_name);
    let mut units = dwarf.units();
    let mut ids = std::iter::from_fn(|| units.next().ok()?).map(|header| dwarf.unit(header).ok()?.dwo_id);
    if !ids.any(|id| id == Some(wanted.dwo_id)) {
        return Err(skipped("stale"));
    }
    dwarf.make_dwo(&wanted.parent);
    Ok(dwarf)
}
