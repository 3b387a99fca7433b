//! Generated code that has no name yet. Some runtimes write their names late, or only as they exit.

use super::super::region::Region;
use super::super::source_frames::recorded_frames;
use super::locations::{GeneratedLocations, describe};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use taut_recording::{Definition, Interner, LocationId};
use taut_symbols::SourceFrame;
use taut_symbols::jit::{Function, Origin};

/// Further addresses share one location, and never get a name.
const MAX_ADDRESSES: usize = 1 << 16;
/// Fewer samples are not worth a warning.
const NOTABLE_SAMPLES: u64 = 20;

/// How the name of each runtime's binary starts, and what makes that runtime name its code.
const REMEDIES: [(&[&str], &str); 9] = [
    (
        &["node", "libnode", "electron"],
        "Start Node with `--perf-basic-prof --interpreted-frames-native-stack`",
    ),
    (&["deno"], "Start Deno with `--v8-flags=--perf-basic-prof`"),
    (&["libcoreclr"], "Set `DOTNET_PerfMapEnabled=3`"),
    (&["libjulia"], "Set `ENABLE_GDBLISTENER=1`"),
    (
        &["libjvm"],
        "Start Java with `-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit`",
    ),
    (&["beam"], "Start Erlang with `+JPperf map`"),
    (&["ruby", "libruby"], "Start Ruby with `--yjit-perf`"),
    (&["php"], "Start PHP with `-d opcache.jit_debug=16`"),
    (&["postgres"], "Start PostgreSQL with `-c jit_debugging_support=on`"),
];

#[derive(Default)]
pub struct Unnamed {
    /// Each with the time at which it was last met.
    addresses: BTreeMap<u64, (LocationId, u64)>,
    samples: FxHashMap<LocationId, u64>,
}

impl Unnamed {
    pub fn location(
        &mut self,
        address: u64,
        time: u64,
        region: &Region,
        locations: &mut GeneratedLocations,
        interner: &Interner,
    ) -> LocationId {
        if let Some((location, last_met)) = self.addresses.get_mut(&address) {
            *last_met = time;
            return *location;
        }
        let frames = vec![SourceFrame {
            function: Some(format!("[{}]", region.module.file_name())),
            ..SourceFrame::default()
        }];
        if self.addresses.len() == MAX_ADDRESSES {
            return locations.of(Origin::Program, frames, interner);
        }
        self.addresses
            .entry(address)
            .or_insert((locations.define(Origin::Program, address, &frames, interner), time))
            .0
    }

    pub fn count_sample(&mut self, location: LocationId) {
        *self.samples.entry(location).or_default() += 1;
    }

    /// Gives its name to the addresses that were met while it was loaded.
    pub fn name(&mut self, function: &Function, interner: &Interner) {
        for (address, (location, last_met)) in self.addresses.extract_if(function.code.clone(), |_, _| true) {
            if function.time.is_none_or(|loaded| loaded <= last_met) {
                self.samples.remove(&location);
                let frames = recorded_frames(&[describe(function, address).1], interner);
                interner.note(Definition::Refine { location, frames });
            }
        }
    }

    /// `regions` are those of the process, which is called `program`.
    pub fn warning(&self, program: &str, regions: &[Region]) -> Option<String> {
        (self.samples.values().sum::<u64>() >= NOTABLE_SAMPLES).then_some(())?;
        let is_loaded =
            |start: &&str| regions.iter().any(|region| region.module.file_name().starts_with(start));
        let remedy = REMEDIES.iter().find(|(starts, _)| starts.iter().any(is_loaded));
        let remedy = remedy
            .map_or("Have its compiler write a perf map or a jitdump, or use GDB's JIT interface", |found| {
                found.1
            });
        Some(format!("some code that `{program}` generated has no names. {remedy}"))
    }
}
