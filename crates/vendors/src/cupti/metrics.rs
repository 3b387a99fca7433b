//! The metrics of a chip, and a set of them to collect.

use super::Refusal;
use super::calls::Object;
use crate::{Block, Library, text};
use core::ffi::{CStr, c_char};
use taut_wire::gpu::{Choice, MAX_COUNTERS};

const NAME_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    ByKernel = 0,
    Sampled = 1,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Counter = 0,
    Ratio = 1,
    Throughput = 2,
}

pub struct Metrics {
    pub(super) cupti: Library,
    host: Object,
    pub chip: &'static CStr,
}

/// # Safety
/// `names` points to that many strings, which CUPTI keeps.
unsafe fn texts(names: *const *const c_char, count: usize) -> impl Iterator<Item = &'static CStr> {
    // SAFETY: the caller's promise.
    (0..count).map(move |index| unsafe { text(names.add(index).read()) })
}

impl Metrics {
    /// The driver has been initialised.
    pub fn of(cupti: Library, device: u32, mode: Mode) -> Result<Self, Refusal> {
        // SAFETY: the chip's name is CUPTI's own static string.
        unsafe {
            call!(cupti, Initialize {})?;
            let chip = call!(cupti, ChipName { device: device as usize })?.chip;
            let host = call!(cupti, OpenHost { mode: mode as u32, chip })?.host;
            Ok(Self { cupti, host, chip: text(chip) })
        }
    }

    /// Without their suffixes.
    pub fn names(&self, kind: Kind) -> Result<impl Iterator<Item = &'static CStr> + use<>, Refusal> {
        // SAFETY: the host is open, and is never closed.
        unsafe {
            call!(self.cupti, BaseMetrics { host: self.host, kind: kind as u32 })
                .map(|found| texts(found.names, found.count))
        }
    }

    /// Each starts with its dot. They are valid until the next call.
    pub fn suffixes(&mut self, kind: Kind, name: &CStr) -> Result<impl Iterator<Item = &CStr>, Refusal> {
        // SAFETY: the host is open, and the name is a string.
        unsafe {
            call!(self.cupti, Suffixes { host: self.host, kind: kind as u32, name: name.as_ptr() })
                .map(|found| texts(found.names, found.count).map(|suffix| suffix as &CStr))
        }
    }

    /// Its description and its unit, which are valid until the next call.
    pub fn describe(&self, name: &CStr) -> Result<(&CStr, &CStr), Refusal> {
        // SAFETY: the host is open, and the results are null or strings.
        unsafe {
            call!(self.cupti, Properties { host: self.host, name: name.as_ptr() })
                .map(|found| (text(found.description), text(found.unit)))
        }
    }
}

pub struct CounterSet {
    pub metrics: Metrics,
    /// What `names` point into.
    _texts: Block,
    pub(super) names: [*const c_char; MAX_COUNTERS],
    pub(super) count: usize,
    pub(super) image: Block,
    pub passes: u32,
}

impl CounterSet {
    /// `miss` hears of each counter that was asked for by name and is left out.
    pub fn new<'a>(
        metrics: Metrics,
        choices: impl Iterator<Item = Choice<'a>>,
        mut miss: impl FnMut(&[u8]),
    ) -> Result<Self, Refusal> {
        let (cupti, host) = (metrics.cupti, metrics.host);
        let mut texts = Block::new(MAX_COUNTERS * NAME_BYTES).ok_or(Refusal::OUT_OF_MEMORY)?;
        let (mut names, mut count) = ([core::ptr::null(); MAX_COUNTERS], 0);
        for choice in choices {
            let slots = texts.as_chunks_mut::<NAME_BYTES>().0;
            let mut slot = [0; NAME_BYTES];
            slot.iter_mut().zip(choice.name).take(NAME_BYTES - 1).for_each(|(place, &byte)| *place = byte);
            if slots.iter().take(count).any(|earlier| *earlier == slot) {
                continue;
            }
            let is_added = slots.get_mut(count).zip(names.get_mut(count)).is_some_and(|(place, name)| {
                *place = slot;
                *name = place.as_ptr().cast();
                // SAFETY: the host is open, and there is one name.
                unsafe { call!(cupti, AddMetrics { host, names: name, count: 1 }) }.is_ok()
            });
            count += usize::from(is_added);
            if !is_added && !choice.is_optional {
                miss(choice.name);
            }
        }
        (count > 0).then_some(()).ok_or(Refusal::NO_COUNTERS)?;
        // SAFETY: the image has the size that CUPTI asks for.
        unsafe {
            let bytes = call!(cupti, ConfigurationSize { host })?.bytes;
            let image = Block::new(bytes).ok_or(Refusal::OUT_OF_MEMORY)?;
            call!(cupti, Configuration { host, bytes, image: image.pointer() })?;
            let passes = call!(cupti, Passes { bytes, image: image.pointer() })?.passes as u32;
            Ok(Self { metrics, _texts: texts, names, count, image, passes })
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &CStr> {
        // SAFETY: that many point to strings in this value's own block.
        self.names.iter().take(self.count).map(|&name| unsafe { text(name) })
    }

    /// The values of one range or sample, in the order of [`Self::names`].
    pub(super) fn evaluate(&self, data: &Block, index: usize) -> Result<[f64; MAX_COUNTERS], Refusal> {
        let mut values = [0.0; MAX_COUNTERS];
        let (host, names, count) = (self.metrics.host, self.names.as_ptr(), self.count);
        let (bytes, data) = (data.len(), data.pointer());
        // SAFETY: there is room for a value for each name.
        unsafe {
            call!(
                self.metrics.cupti,
                Evaluate { host, data, bytes, index, names, count, values: values.as_mut_ptr() }
            )
        }?;
        Ok(values)
    }
}
