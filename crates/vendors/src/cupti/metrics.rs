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
/// `names` points to that many strings, which live for `'a`.
unsafe fn texts<'a>(names: *const *const c_char, count: usize) -> impl Iterator<Item = &'a CStr> {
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
    pub fn names(&self, kind: Kind) -> Result<impl Iterator<Item = &CStr>, Refusal> {
        // SAFETY: the host is open.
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
                .map(|found| texts(found.names, found.count))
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

impl Drop for Metrics {
    fn drop(&mut self) {
        // SAFETY: the host is open.
        let _ = unsafe { call!(self.cupti, CloseHost { host: self.host }) };
    }
}

/// A way to collect some counters, with CUPTI's image of it and the number of passes that it takes.
type Plan = (Metrics, Block, u32);

/// They are given at once, since CUPTI starts a new pass for each group.
fn plan(cupti: Library, device: u32, mode: Mode, names: &[*const c_char]) -> Result<Plan, Refusal> {
    let metrics = Metrics::of(cupti, device, mode)?;
    let host = metrics.host;
    // SAFETY: the names are strings, and the image has the size that CUPTI asks for.
    unsafe {
        call!(cupti, AddMetrics { host, names: names.as_ptr(), count: names.len() })
            .map_err(|_| Refusal::NO_COUNTERS)?;
        let bytes = call!(cupti, ConfigurationSize { host })?.bytes;
        let image = Block::new(bytes).ok_or(Refusal::OUT_OF_MEMORY)?;
        call!(cupti, Configuration { host, bytes, image: image.pointer() })?;
        let passes = call!(cupti, Passes { bytes, image: image.pointer() })?.passes as u32;
        if mode == Mode::Sampled && passes > 1 {
            Err(Refusal::NO_COUNTERS)
        } else {
            Ok((metrics, image, passes))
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
    /// `miss` hears of each counter that was asked for by name and is left out: the device lacks it, or cannot sample it
    /// beside those before it.
    pub fn new<'a>(
        (cupti, device, mode): (Library, u32, Mode),
        choices: impl Iterator<Item = Choice<'a>>,
        mut miss: impl FnMut(&CStr),
    ) -> Result<Self, Refusal> {
        let mut texts = Block::new(MAX_COUNTERS * NAME_BYTES).ok_or(Refusal::OUT_OF_MEMORY)?;
        let (slots, mut count) = (texts.as_chunks_mut::<NAME_BYTES>().0, 0);
        let mut wanted = [(core::ptr::null(), false); MAX_COUNTERS];
        for choice in choices {
            let mut name = [0; NAME_BYTES];
            name.iter_mut().zip(choice.name).take(NAME_BYTES - 1).for_each(|(place, &byte)| *place = byte);
            let is_new = slots.iter().take(count).all(|earlier| *earlier != name);
            if let Some((slot, entry)) = slots.get_mut(count).zip(wanted.get_mut(count)).filter(|_| is_new) {
                *slot = name;
                (*entry, count) = ((slot.as_ptr().cast(), choice.is_optional), count + 1);
            }
        }
        let plan = |names: &[_; MAX_COUNTERS], count| {
            plan(cupti, device, mode, names.get(..count).unwrap_or_default())
        };
        let mut names = wanted.map(|(name, _)| name);
        let mut best = plan(&names, count);
        if matches!(best, Err(Refusal::NO_COUNTERS)) {
            for &(name, is_optional) in wanted.iter().take(core::mem::take(&mut count)) {
                names.get_mut(count).into_iter().for_each(|place| *place = name);
                match plan(&names, count + 1) {
                    Ok(larger) => (best, count) = (Ok(larger), count + 1),
                    // SAFETY: it points to a string in the block.
                    Err(_) if !is_optional => miss(unsafe { text(name) }),
                    Err(_) => {}
                }
            }
        }
        best.map(|(metrics, image, passes)| Self { metrics, _texts: texts, names, count, image, passes })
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
