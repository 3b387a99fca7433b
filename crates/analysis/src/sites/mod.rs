//! What a stack means to a user: the line of their own code, the library call that the line made, and what it is for.
//!
//! Stacks that mean the same share a [`Site`]. Each stack is worked out from its callers' stack, so the cost follows the
//! number of stacks and not their depth.

mod frames;

pub use frames::{PYTHONS_IMPORTS, StartUpKind, WaitKind};

use crate::numbering::Numbering;
use crate::system_code::is_spinning;
use crate::torch_names::operator_of_binding;
use frames::{Origin, Traits};
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;
use taut_recording::{Catalog, Frame, FrameKind, Location, LocationId, StackId, marker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(u32);

/// A function, as [`Sites`] numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RoutineId(u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Routine {
    pub name: String,
    pub file: Option<String>,
    /// The file name of its binary.
    pub module: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub routine: RoutineId,
    /// 0 where unknown.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// In the user's own code if the stack has any, and else in the innermost function that has a telling name.
    pub place: Option<Place>,
    pub is_users: bool,
    /// The library function that the place called.
    pub call: Option<RoutineId>,
    /// The user's function that called the place's.
    pub caller: Option<Place>,
    pub start_up: Option<StartUpKind>,
    pub wait: Option<WaitKind>,
    /// If it runs, it only waits.
    pub is_spinning: bool,
    /// It is in a library's own thread, with none of the user's code.
    pub is_in_pool: bool,
    pub is_collecting_garbage: bool,
    pub is_optimizer: bool,
}

impl Site {
    pub fn routine(&self) -> Option<RoutineId> {
        self.place.map(|place| place.routine)
    }

    /// Whether a thread that waits here is a library's worker with nothing to do.
    pub fn is_idle(&self) -> bool {
        use WaitKind::*;
        self.is_in_pool && !matches!(self.wait, Some(Gil | Lock | Mpi | Gpu | Disk | Write | Network))
    }
}

pub(crate) fn is_users_frame(frame: &Frame, location: &Location, catalog: &Catalog) -> bool {
    Traits::of(frame, location, catalog).origin == Origin::User
}

/// A frame of a location.
type FrameId = (LocationId, usize);

/// What the frames from a stack's root up to some frame say.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Reading {
    place: Option<(Origin, FrameId)>,
    call: Option<FrameId>,
    caller: Option<FrameId>,
    start_up: Option<StartUpKind>,
    purpose: Option<WaitKind>,
    primitive: Option<WaitKind>,
    /// The latest frame outside the system's libraries is Python's or its interpreter's.
    is_in_python: bool,
    /// The same frame is a pool's loop.
    is_in_pool_loop: bool,
    /// None before the root.
    is_in_thread: Option<bool>,
    is_collecting_garbage: bool,
    is_optimizer: bool,
}

impl Reading {
    fn enter(&mut self, id: FrameId, frame: &Frame, traits: Traits, catalog: &Catalog) {
        let is_librarys = traits.is_from_string && (self.call.is_some() || self.start_up.is_some());
        let (origin, is_named) = (
            if is_librarys { Origin::PythonLibrary } else { traits.origin },
            traits.origin > Origin::Unnamed,
        );
        match self.place {
            _ if origin == Origin::User => {
                let outer = self.place.filter(|&(origin, _)| origin == Origin::User).map(|(_, outer)| outer);
                let is_own = |outer: &FrameId| {
                    routine_name(frame_of(*outer, catalog), catalog) == routine_name(frame, catalog)
                };
                let caller = if outer.as_ref().is_some_and(is_own) { self.caller } else { outer };
                let Self { is_in_thread, is_optimizer, .. } = *self;
                *self =
                    Self { place: Some((origin, id)), caller, is_in_thread, is_optimizer, ..Self::default() };
            }
            // A runtime only runs such code, and is not to blame for its time.
            Some((Origin::Runtime | Origin::Library, _)) if traits.is_nameless_code => {
                (self.place, self.call) = (None, None)
            }
            Some((outer, _)) if outer > origin => {
                self.call = self.call.or((is_named && !traits.is_wrapper).then_some(id))
            }
            _ if is_named && !traits.is_system && !traits.is_interpreter => {
                (self.place, self.call) = (Some((origin, id)), None)
            }
            _ => {}
        }
        self.start_up = self.start_up.or(traits.start_up);
        self.purpose = self.purpose.or(traits.purpose);
        if traits.is_system {
            // Python waits on conditions only for the GIL. Its own locks are semaphores.
            let is_gil = self.is_in_python && catalog[frame.function].contains("pthread_cond_");
            self.primitive = if is_gil { Some(WaitKind::Gil) } else { self.primitive.or(traits.primitive) };
        } else {
            self.is_in_pool_loop = traits.is_pool_loop;
            (self.primitive, self.is_in_python) =
                (traits.primitive, frame.kind == FrameKind::Python || traits.is_interpreter);
        }
        self.is_in_thread.get_or_insert(traits.starts_thread);
        self.is_collecting_garbage |= traits.is_collecting_garbage;
        self.is_optimizer = traits.is_optimizer || self.is_optimizer && !traits.runs_pass;
    }
}

fn frame_of((location, place): FrameId, catalog: &Catalog) -> &Frame {
    &catalog[location].frames[place]
}

/// A closure, a comprehension or a parallel loop goes by the function that it is written in.
fn routine_name<'a>(frame: &Frame, catalog: &'a Catalog) -> &'a str {
    const PARTS: [&str; 8] = [
        ".<locals>.<",
        "::{{closure}}",
        "::{closure",
        "._omp_fn",
        ".omp_outlined",
        " [clone",
        ".constprop",
        ".isra",
    ];
    let name = &catalog[frame.function];
    &name[..PARTS.iter().filter_map(|part| name.find(part)).min().unwrap_or(name.len())]
}

#[derive(Default)]
struct OfPart {
    readings: Numbering<Reading>,
    /// By stack: one more than the number of its reading.
    of_stacks: Vec<Option<NonZeroU32>>,
    /// The reading that results where a location is entered from one with that reading.
    entered: FxHashMap<(Option<NonZeroU32>, LocationId), Option<NonZeroU32>>,
    sites: FxHashMap<StackId, SiteId>,
    traits: FxHashMap<LocationId, Vec<Traits>>,
    routines: FxHashMap<FrameId, RoutineId>,
}

impl OfPart {
    fn reading(&self, number: Option<NonZeroU32>) -> Reading {
        number.map(|number| self.readings[number.get() as usize - 1]).unwrap_or_default()
    }

    fn enter(
        &mut self,
        callers: Option<NonZeroU32>,
        id: LocationId,
        catalog: &Catalog,
    ) -> Option<NonZeroU32> {
        if let Some(&known) = self.entered.get(&(callers, id)) {
            return known;
        }
        let (mut reading, location) = (self.reading(callers), &catalog[id]);
        let of_frames = || location.frames.iter().map(|frame| Traits::of(frame, location, catalog)).collect();
        let traits = self.traits.entry(id).or_insert_with(of_frames);
        for (place, (frame, &traits)) in location.frames.iter().zip(&*traits).enumerate() {
            reading.enter((id, place), frame, traits, catalog);
        }
        *self
            .entered
            .entry((callers, id))
            .or_insert(NonZeroU32::new(self.readings.number(reading) as u32 + 1))
    }
}

/// The numbers hold across parts.
#[derive(Default)]
pub struct Sites {
    all: Numbering<Site>,
    routines: Numbering<Routine>,
    parts: FxHashMap<u32, OfPart>,
}

impl std::ops::Index<SiteId> for Sites {
    type Output = Site;

    fn index(&self, id: SiteId) -> &Site {
        &self.all[id.0 as usize]
    }
}

impl std::ops::Index<RoutineId> for Sites {
    type Output = Routine;

    fn index(&self, id: RoutineId) -> &Routine {
        &self.routines[id.0 as usize]
    }
}

impl Sites {
    /// Works out a stack, if that has not been done.
    pub fn add(&mut self, part: u32, stack: StackId, catalog: &Catalog) -> SiteId {
        let known = self.parts.get(&part).and_then(|own| own.sites.get(&stack).copied());
        known.unwrap_or_else(|| self.work_out(part, stack, catalog))
    }

    /// Of a stack that has been added.
    pub fn of(&self, part: u32, stack: StackId) -> SiteId {
        self.parts[&part].sites[&stack]
    }

    /// Frees what is kept for a part, whose stacks must then be added anew.
    pub fn forget_part(&mut self, part: u32) {
        self.parts.remove(&part);
    }

    fn work_out(&mut self, part: u32, stack: StackId, catalog: &Catalog) -> SiteId {
        let own = self.parts.entry(part).or_default();
        own.of_stacks.resize(catalog.stacks.len(), None);
        let outward = std::iter::successors(Some(stack), |&stack| catalog[stack].callers);
        let new = Vec::from_iter(outward.take_while(|stack| own.of_stacks[stack.0 as usize].is_none()));
        for &stack in new.iter().rev() {
            let callers = catalog[stack].callers.and_then(|callers| own.of_stacks[callers.0 as usize]);
            own.of_stacks[stack.0 as usize] = own.enter(callers, catalog[stack].location, catalog);
        }
        let reading = own.reading(own.of_stacks[stack.0 as usize]);
        let is_users = reading.place.is_some_and(|(origin, _)| origin == Origin::User);
        let wait =
            reading.primitive.filter(|&kind| kind == WaitKind::Gil).or(reading.purpose).or(reading.primitive);
        let wait = wait.or(reading.is_in_pool_loop.then_some(WaitKind::Barrier));
        let site = Site {
            place: reading.place.map(|(_, frame)| self.place(part, frame, catalog)),
            is_users,
            call: reading.call.map(|frame| self.place(part, frame, catalog).routine),
            caller: reading.caller.map(|frame| self.place(part, frame, catalog)),
            start_up: reading.start_up,
            wait,
            is_spinning: is_spinning(stack, catalog)
                || reading.is_in_pool_loop
                || matches!(reading.purpose, Some(WaitKind::Mpi | WaitKind::Gpu | WaitKind::Barrier)),
            is_in_pool: reading.is_in_thread == Some(true) && !is_users,
            is_collecting_garbage: reading.is_collecting_garbage,
            is_optimizer: reading.is_optimizer,
        };
        let id = SiteId(self.all.number(site) as u32);
        self.parts.entry(part).or_default().sites.insert(stack, id);
        id
    }

    fn place(&mut self, part: u32, id: FrameId, catalog: &Catalog) -> Place {
        let frame = frame_of(id, catalog);
        let number = || {
            let module = catalog[id.0].module.map_or("", |module| catalog[module].file_name());
            let file = frame.file.map(|file| catalog[file].into());
            let name = routine_name(frame, catalog);
            let routine = Routine {
                name: operator_of_binding(name).unwrap_or(name.into()),
                file,
                module: module.into(),
            };
            RoutineId(self.routines.number(routine) as u32)
        };
        Place {
            routine: *self.parts.entry(part).or_default().routines.entry(id).or_insert_with(number),
            line: frame.line,
        }
    }

    /// The name of a function as its user would say it. Python's top level has none.
    pub fn name(&self, routine: RoutineId) -> Option<&str> {
        let name = self[routine].name.rsplit(".<locals>.").next().unwrap_or_default();
        (!["<module>", "<genexpr>", "<listcomp>", "<lambda>", marker::KERNEL].contains(&name)).then_some(name)
    }

    /// Such as `train.py:15`.
    pub fn file_and_line(&self, place: Place) -> Option<String> {
        let file = self[place.routine].file.as_ref().filter(|_| place.line > 0)?;
        Some(format!("{}:{}", file.rsplit('/').next().unwrap_or_default(), place.line))
    }
}
