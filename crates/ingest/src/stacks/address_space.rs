//! Which code a process has where, at the moment that the recorder has reached.

use super::detours::Detours;
use super::generated::GeneratedCode;
use super::module::ModuleLoader;
use super::outer_frames::OuterFrames;
use super::python_runtime::PythonRuntime;
use super::region::Region;
use crate::input::Mapping;
use crate::time::MILLISECOND;
use std::rc::Rc;
use taut_recording::Interner;

/// An address that a listing this recent lacks is no code at all.
const FRESH_NS: u64 = 50 * MILLISECOND;

/// A fork shares its parent's list until one of them changes it.
#[derive(Clone, Default)]
pub struct AddressSpace {
    regions: Rc<Vec<Region>>,
    listed_at: u64,
    pub(super) outer_frames: OuterFrames,
    pub(super) detours: Rc<Detours>,
    pub(super) generated: GeneratedCode,
    pub python: Option<Rc<PythonRuntime>>,
}

impl AddressSpace {
    pub fn forked(&self, time: u64) -> Self {
        Self { generated: self.generated.forked(time), ..self.clone() }
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<&Region> {
        self.regions
            .get(self.regions.partition_point(|region| region.end <= address))
            .filter(|region| region.start <= address)
    }

    /// The kernel reports no unmapping: new code just takes the place of what was there.
    pub fn map(&mut self, region: Region) {
        if region.module.binary.is_some() && self.detours.has_stubs_in(region.start..region.end) {
            self.detours_mut().forget_stubs(region.start..region.end);
        }
        let regions = Rc::make_mut(&mut self.regions);
        let first = regions.partition_point(|old| old.end <= region.start);
        let last = first.max(regions.partition_point(|old| old.start < region.end));
        let overlapped = &regions[first..last];
        let before = overlapped
            .first()
            .filter(|old| old.start < region.start)
            .map(|old| Region { end: region.start, ..old.clone() });
        let after = overlapped
            .last()
            .filter(|old| old.end > region.end)
            .map(|old| Region { start: region.end, ..old.clone() });
        regions.splice(first..last, before.into_iter().chain([region]).chain(after));
    }

    pub fn add_kernel(&self, pid: u32, time: u64, kernel: taut_symbols::jit::Function) {
        self.generated.add_kernel(pid, time, kernel);
    }

    pub fn detours_mut(&mut self) -> &mut Detours {
        Rc::make_mut(&mut self.detours)
    }

    /// What stayed in place keeps its module, even if its file has gone since.
    pub fn replace(
        &mut self,
        mappings: &[Mapping],
        pid: u32,
        time: u64,
        loader: &mut dyn ModuleLoader,
        interner: &Interner,
    ) {
        let (detours, python, generated) =
            (self.detours.clone(), self.python.clone(), std::mem::take(&mut self.generated));
        let old =
            std::mem::replace(self, Self { listed_at: time, detours, python, generated, ..Self::default() });
        for mapping in mappings {
            let kept = old.find(mapping.start).filter(|region| {
                (region.start, region.end) == (mapping.start, mapping.end)
                    && region.module.is_at(&mapping.path)
            });
            self.map(
                kept.cloned()
                    .unwrap_or_else(|| Region::new(mapping, loader.load(pid, time, mapping, interner))),
            );
        }
    }

    pub fn may_be_out_of_date(&self, now: u64) -> bool {
        now.saturating_sub(self.listed_at) > FRESH_NS
    }

    pub(super) fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// For a process from which no agent has been heard.
    pub fn reason_for_no_agent(&self) -> &'static str {
        if self.is_static() {
            "statically linked"
        } else if self.regions.iter().any(|region| region.module.is_agent()) {
            "it was preloaded, but Taut's variables were cleared, or a sandbox kept it from Taut's memory and socket"
        } else {
            "set-user-id, started with a cleared environment, or where the agent's file cannot be seen"
        }
    }

    /// A dynamic program asks for its loader, which no other file does.
    pub fn is_static(&self) -> bool {
        let mut binaries = self.regions.iter().filter_map(|region| region.module.binary.as_ref()).peekable();
        binaries.peek().is_some() && binaries.all(|binary| binary.is_static)
    }
}
