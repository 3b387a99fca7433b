//! The perf events that signal a thread that runs Python. The kernel's own samples cannot have its frames, so it takes
//! its own on the same events, and on a clock that is finer than the timer.

use crate::system::File;
use crate::timers::{SIGSETXID, signal_period_ns};
use crate::{arena, perf};
use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::control::SAMPLED_EVENTS;
use taut_wire::loss::Omission;

/// All zero is a thread that has none.
pub struct Triggers {
    clock: perf::Clock,
    events: [Event; SAMPLED_EVENTS],
}

struct Event {
    mapping: perf::Clock,
    /// It is closed, but each signal still carries the number.
    descriptor: Cell<c_int>,
    period: Cell<u64>,
    /// What its signals have stood for since its last sample.
    count: Cell<u64>,
}

fn chosen_events() -> impl Iterator<Item = [u64; 3]> {
    let events = arena::get().into_iter().flat_map(|arena| &arena.control.sampled_events);
    events.map(|event: &[AtomicU64; 3]| event.each_ref().map(|field| field.load(Relaxed)))
}

fn clock() -> Option<File> {
    perf::clock(signal_period_ns()?, SIGSETXID)
}

impl Triggers {
    pub fn has_events() -> bool {
        chosen_events().any(|[.., period]| period > 0)
    }

    pub fn has_clock(&self) -> bool {
        self.clock.get().is_some()
    }

    /// In the place of a timer.
    pub fn open_clock(&self) {
        self.clock.keep(clock());
        if signal_period_ns().is_some() && !self.has_clock() {
            arena::note(Omission::PythonEventFailed);
        }
    }

    /// All are open at once, so that each has a number of its own.
    pub fn open_all(&self) {
        let wants_clock = self.has_clock() || arena::is_known_to_record(Features::PYTHON_FULL_RATE);
        self.close();
        let (clock, mut files) = (wants_clock.then(clock).flatten(), [const { None }; SAMPLED_EVENTS]);
        for ((file, event), [kind, config, period]) in files.iter_mut().zip(&self.events).zip(chosen_events())
        {
            *file = (period > 0).then(|| perf::signalling(kind, config, period, SIGSETXID)).flatten();
            event.descriptor.set(file.as_ref().map_or(-1, File::descriptor));
            event.period.set(period);
        }
        for (event, file) in self.events.iter().zip(files).filter(|(_, file)| file.is_some()) {
            event.mapping.keep(file);
            if event.mapping.get().is_none() {
                arena::note(Omission::PythonEventFailed);
            }
        }
        self.clock.keep(clock);
    }

    fn find(&self, descriptor: c_int) -> Option<(u8, &Event)> {
        (0..)
            .zip(&self.events)
            .find(|(_, event)| event.period.get() > 0 && event.descriptor.get() == descriptor)
    }

    /// For each signal, even one that leads to no sample.
    pub fn count(&self, descriptor: c_int) {
        self.find(descriptor)
            .inspect(|(_, event)| event.count.set(event.count.get().wrapping_add(event.period.get())));
    }

    /// The event's index and what it has counted, or none for the clock.
    pub fn take(&self, descriptor: c_int) -> Option<(u8, u64)> {
        self.find(descriptor).map(|(index, event)| (index, event.count.take()))
    }

    pub fn close(&self) {
        self.clock.close();
        for event in &self.events {
            event.mapping.close();
            event.period.set(0);
            event.count.set(0);
        }
    }
}
