//! pprof's `profile.proto`, gzipped. Each metric is a type of sample, and the thread, process and rank are labels.

use super::protobuf::messages;
use super::{Contents, Error, Format, Request, Writer, stacks};
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::Write;
use taut_analysis::memory::METRICS;
use taut_recording::{Catalog, Frame, LocationId, ModuleId, ProcessId, ThreadId};

pub const FORMAT: Format = Format {
    name: "pprof",
    summary: "Stacks with lines and labels, for pprof",
    writer: Writer::Binary(write),
    contents: Contents::Tree,
    own_options: &["--metric"],
};

messages! {
    Profile {
        "1" sample_type: [message, repeated] Vec<ValueType>,
        "2" sample: [message, repeated] Vec<Sample>,
        "3" mapping: [message, repeated] Vec<Mapping>,
        "4" location: [message, repeated] Vec<Location>,
        "5" function: [message, repeated] Vec<Function>,
        "6" string_table: [string, repeated] Vec<String>,
        "9" time_nanos: [uint64] u64,
        "10" duration_nanos: [uint64] u64,
        "13" comment: [uint64, repeated] Vec<u64>,
        "14" default_sample_type: [uint64] u64,
    }
    ValueType {
        "1" name: [uint64] u64,
        "2" unit: [uint64] u64,
    }
    Sample {
        "1" location_id: [uint64, repeated] Vec<u64>,
        "2" value: [uint64, repeated] Vec<u64>,
        "3" label: [message, repeated] Vec<Label>,
    }
    Label {
        "1" key: [uint64] u64,
        "2" text: [uint64] u64,
    }
    Mapping {
        "1" id: [uint64] u64,
        "5" filename: [uint64] u64,
        "7" has_functions: [bool] bool,
        "8" has_filenames: [bool] bool,
        "9" has_line_numbers: [bool] bool,
        "10" has_inline_frames: [bool] bool,
    }
    Location {
        "1" id: [uint64] u64,
        "2" mapping_id: [uint64] u64,
        "3" address: [uint64] u64,
        "4" line: [message, repeated] Vec<Line>,
    }
    Line {
        "1" function_id: [uint64] u64,
        "2" line: [uint32] u32,
    }
    Function {
        "1" id: [uint64] u64,
        "2" name: [uint64] u64,
        "4" filename: [uint64] u64,
    }
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: FxHashMap<String, u64>,
    mappings: FxHashMap<u64, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    /// The ids of the current part's locations.
    locations: FxHashMap<LocationId, u64>,
}

fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    let (mut builder, mut metrics) = (Builder::default(), Vec::<&str>::new());
    builder.string("");
    let usage = request.memory()?;
    let memory = Vec::from_iter(usage.weights());
    let has_weight = |&place: &usize| memory.iter().any(|(_, weights)| weights[place] > 0);
    let (of_samples, of_memory) =
        (stacks::metrics(request), Vec::from_iter((0..METRICS.len()).filter(has_weight)));
    let types =
        of_samples.iter().map(|own| (&*own.name, if own.unit == "ns" { "nanoseconds" } else { "count" }));
    for (name, unit) in types.chain(of_memory.iter().map(|&place| (METRICS[place], "bytes"))) {
        metrics.push(name);
        let (name, unit) = (builder.string(name), builder.string(unit));
        builder.profile.sample_type.push(ValueType { name, unit });
    }
    for (index, part) in request.parts() {
        let catalog = &part.catalog;
        builder.locations.clear();
        for (own, weights) in memory.iter().filter(|(own, _)| own.part == index) {
            let bytes = of_memory.iter().map(|&place| weights[place].min(i64::MAX as u64));
            let value = std::iter::repeat_n(0, of_samples.len()).chain(bytes).collect();
            let locations = own.site.stack.into_iter().flat_map(|stack| catalog.unwind(stack));
            let location_id = locations.map(|location| builder.location(location, catalog)).collect();
            let label = builder.labels(own.site.process, None, catalog);
            builder.profile.sample.push(Sample { location_id, value, label });
        }
        for ((thread, stack, metric), (weight, _)) in stacks::weights(request, part)? {
            let value = metrics
                .iter()
                .map(|&name| if name == catalog[metric].name { weight.min(i64::MAX as u64) } else { 0 })
                .collect();
            let location_id =
                catalog.unwind(stack).map(|location| builder.location(location, catalog)).collect();
            let label = builder.labels(catalog[thread].process, Some(thread), catalog);
            builder.profile.sample.push(Sample { location_id, value, label });
        }
    }
    if builder.profile.sample.is_empty() {
        return Err(Error::NoSamples);
    }
    let profile = Profile {
        comment: request.caveats().iter().map(|caveat| builder.string(caveat)).collect(),
        default_sample_type: builder
            .string(stacks::chosen_metric(&metrics, request.metric.unwrap_or("cpu"))?),
        time_nanos: request.recording.parts[0].catalog.run.start.realtime + request.cut.window.from,
        duration_nanos: request.recording.end().min(request.cut.window.to) - request.cut.window.from,
        ..builder.profile
    };
    let mut packed = GzEncoder::new(output, flate2::Compression::default());
    packed.write_all(&profile.encode_to_vec())?;
    Ok(packed.finish().map(drop)?)
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            self.profile.string_table.push(text.into());
            *self.strings.entry(text.into()).or_insert(self.profile.string_table.len() as u64 - 1)
        })
    }

    fn labels(&mut self, process: ProcessId, thread: Option<ThreadId>, catalog: &Catalog) -> Vec<Label> {
        let (thread, process) = (thread.map(|thread| &catalog[thread]), &catalog[process]);
        let numbers =
            [("pid", Some(process.pid)), ("tid", thread.map(|thread| thread.tid)), ("rank", process.rank)];
        let labels = numbers.into_iter().filter_map(|(key, number)| Some((key, number?.to_string())));
        let name = thread
            .and_then(|thread| thread.name)
            .map(|name| ("thread", catalog[name].to_owned()))
            .filter(|(_, name)| !name.is_empty());
        labels
            .chain(name)
            .map(|(key, text)| Label { key: self.string(key), text: self.string(&text) })
            .collect()
    }

    /// The mapping is marked as symbolized, or pprof would look for the binary.
    fn mapping(&mut self, module: ModuleId, catalog: &Catalog) -> u64 {
        let (filename, all) = (self.string(&catalog[module].path), &mut self.profile.mapping);
        *self.mappings.entry(filename).or_insert_with(|| {
            let id = all.len() as u64 + 1;
            all.push(Mapping {
                id,
                filename,
                has_functions: true,
                has_filenames: true,
                has_line_numbers: true,
                has_inline_frames: true,
            });
            id
        })
    }

    fn line(&mut self, frame: &Frame, catalog: &Catalog) -> Line {
        let (name, filename) = (self.string(&catalog[frame.function]), self.string(catalog.text(frame.file)));
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.profile.function.len() as u64 + 1;
            self.profile.function.push(Function { id, name, filename });
            id
        });
        Line { function_id, line: frame.line }
    }

    fn location(&mut self, own: LocationId, catalog: &Catalog) -> u64 {
        self.locations.get(&own).copied().unwrap_or_else(|| {
            let (id, location) = (self.profile.location.len() as u64 + 1, &catalog[own]);
            let mapping_id = location.module.map_or(0, |module| self.mapping(module, catalog));
            let line = location.frames.iter().rev().map(|frame| self.line(frame, catalog)).collect();
            self.profile.location.push(Location { id, mapping_id, address: location.address, line });
            *self.locations.entry(own).or_insert(id)
        })
    }
}
