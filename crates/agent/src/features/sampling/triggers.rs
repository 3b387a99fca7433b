//! The perf events that signal a thread that runs Python. The kernel's own samples lack Python's frames, so the
//! thread takes its own samples on the same events, and on a clock that is finer than the timer.

use super::mode::{SIGNAL, sampled_events, signal_period_ns};
use crate::ring::arena;
use crate::sys::{File, omissions, perf};
use core::cell::Cell;
use core::ffi::c_int;
use taut_wire::Features;
use taut_wire::control::SAMPLED_EVENTS;
use taut_wire::loss::Omission;

/// All zero is a thread with no event open.
pub struct Triggers {
    clock: perf::Clock,
    events: [Event; SAMPLED_EVENTS],
}

struct Event {
    mapping: perf::Clock,
    /// The descriptor is closed, but each signal still carries its number.
    descriptor: Cell<c_int>,
    period: Cell<u64>,
    /// How many events the signals have stood for since the last sample.
    count: Cell<u64>,
}

fn clock() -> Option<File> {
    perf::clock(signal_period_ns()?, SIGNAL)
}

impl Triggers {
    pub fn has_clock(&self) -> bool {
        self.clock.is_open()
    }

    /// Opens a clock event, on a kernel whose timers are not safe to use.
    pub fn open_clock(&self) {
        self.clock.keep(clock());
        if signal_period_ns().is_some() && !self.has_clock() {
            omissions::note(Omission::PythonEventFailed);
        }
    }

    /// All events are open at the same time, so that each gets a descriptor number of its own.
    pub fn open_all(&self) {
        let wants_clock = self.has_clock() || arena::is_known_to_record(Features::PYTHON_FULL_RATE);
        self.close();
        let (clock, mut files) = (wants_clock.then(clock).flatten(), [const { None }; SAMPLED_EVENTS]);
        for ((file, event), [kind, config, period]) in
            files.iter_mut().zip(&self.events).zip(sampled_events())
        {
            *file = (period > 0).then(|| perf::signalling(kind, config, period, SIGNAL)).flatten();
            event.descriptor.set(file.as_ref().map_or(-1, File::descriptor));
            event.period.set(period);
        }
        for (event, file) in self.events.iter().zip(files).filter(|(_, file)| file.is_some()) {
            event.mapping.keep(file);
            if !event.mapping.is_open() {
                omissions::note(Omission::PythonEventFailed);
            }
        }
        self.clock.keep(clock);
    }

    fn find(&self, descriptor: c_int) -> Option<(u8, &Event)> {
        (0..)
            .zip(&self.events)
            .find(|(_, event)| event.period.get() > 0 && event.descriptor.get() == descriptor)
    }

    /// Call it for each signal, even for a signal that leads to no sample. False for the clock.
    pub fn count(&self, descriptor: c_int) -> bool {
        self.find(descriptor)
            .inspect(|(_, event)| event.count.set(event.count.get().wrapping_add(event.period.get())))
            .is_some()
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
