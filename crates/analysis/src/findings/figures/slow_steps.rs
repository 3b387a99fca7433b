//! What the slow steps spent their extra time in.

use crate::findings::critical::Critical;
use crate::findings::tally::{Tally, call_of, heaviest, location_of, name_of};
use crate::intervals::{is_within, total_ns};
use crate::sites::{Site, Sites};
use crate::steps::Steps;

/// The critical time in slow steps, and in the others.
#[derive(Default)]
pub struct SlowStepTimes {
    slow: Tally,
    usual: Tally,
}

impl SlowStepTimes {
    pub fn observe(&mut self, steps: &Steps, critical: &Critical) {
        let garbage = Site { is_collecting_garbage: true, ..Site::default() };
        for (own, ns) in critical
            .samples()
            .filter(|(own, _)| steps.window.clip(own.sample.time, own.sample.time).is_some())
        {
            let tally = if is_within(&steps.slow_stretches, own.sample.time) {
                &mut self.slow
            } else {
                &mut self.usual
            };
            tally.add(if own.site.is_collecting_garbage { garbage } else { own.site }, ns);
        }
    }

    /// None unless one function has a good part of that time.
    pub fn difference(&self, steps: &Steps, sites: &Sites) -> Option<String> {
        let (extra_ns, slow_ns) =
            (steps.slow.as_ref()?.extra_seconds * 1e9, total_ns(&steps.slow_stretches) as f64);
        let (scale, mut surplus) =
            ((slow_ns - extra_ns) / (steps.length_ns() as f64 - slow_ns).max(1.0), self.slow.clone());
        self.usual.iter().for_each(|(site, ns)| surplus.add(site, -scale * ns));
        let ((routine, is_garbage), ns) =
            heaviest(surplus.iter().map(|(site, ns)| ((site.routine(), site.is_collecting_garbage), ns)))?;
        (ns >= extra_ns / 2.0).then_some(())?;
        if is_garbage {
            return Some("garbage collection".into());
        }
        let site = surplus.only(|site| site.routine() == routine).top_line()?;
        let call = Some(call_of(&site, sites))
            .filter(|call| *call != name_of(&site, sites))
            .map(|call| format!("{call}, called by "));
        let what = site.start_up.map(|kind| format!("{}, in ", kind.name())).or(call).unwrap_or_default();
        Some(what + &location_of(&site, sites))
    }
}
