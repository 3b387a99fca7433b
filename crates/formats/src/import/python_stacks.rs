//! Python's calls, as PyTorch's profiler traces them, turned into samples of stacks.

use super::model::HostSpan;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::rc::Rc;
use taut_recording::{
    Category, Frame, FrameKind, GPU_METRIC, Location, LocationId, Metric, MetricId, Module, ModuleId, Sample,
    StackId, StackQuality, ThreadId, Writer,
};

/// A longer stretch in one stack gets several samples, so that a range of time cuts it where it should.
const LONGEST_SAMPLE_NS: u64 = 1_000_000;
const MOST_SAMPLES_OF_STRETCH: u64 = 1000;
/// A GPU call that takes longer is likely to wait, and becomes a frame.
const WAITING_CALL_NS: u64 = 50_000;

/// The profiler cuts the folder of installed code from each path, so libraries are known only by their names.
const LIBRARIES: &str = "torch torchvision torchaudio torchrec transformers diffusers accelerate deepspeed lightning \
    pytorch_lightning megatron vllm sglang triton timm torch_geometric torchmetrics torchdiffeq gpytorch \
    sentence_transformers peft trl datasets tokenizers einops xformers flash_attn transformer_engine apex fairscale ray \
    hydra scipy sklearn numpy pandas PIL tqdm threading.py contextlib.py functools.py typing.py \
    queue.py runpy.py selectors.py enum.py copy.py inspect.py warnings.py weakref.py multiprocessing concurrent logging \
    collections importlib asyncio";

#[derive(Default)]
pub struct PythonStacks {
    locations: FxHashMap<Rc<str>, LocationId>,
    modules: FxHashMap<String, ModuleId>,
    gpu_metric: Option<MetricId>,
    /// By the correlation id of a call.
    pub launchers: FxHashMap<u64, (ThreadId, StackId)>,
}

impl PythonStacks {
    /// `train.py(12): main` has the line on which the function starts. Any other name is that of a call or a kernel.
    fn location(&mut self, name: &str, writer: &Writer) -> Location {
        let parts = name.rsplit_once("): ").and_then(|(place, function)| {
            let (file, line) = place.rsplit_once('(')?;
            Some((file, line.parse::<u32>().ok()?, function))
        });
        let Some((file, line, function)) = parts else {
            let frame = Frame {
                function: writer.interner.string(name),
                file: None,
                line: 0,
                kind: FrameKind::Native,
            };
            return Location { module: None, address: 0, frames: vec![frame] };
        };
        let is_installed =
            LIBRARIES.split_whitespace().any(|library| file.split('/').next() == Some(library));
        let path = if is_installed { format!("python/site-packages/{file}") } else { file.into() };
        let [function, file] = [function, &path].map(|text| writer.interner.string(text));
        let define =
            |path: &String| writer.interner.define(Module { path: path.clone(), build_id: Vec::new() });
        let module = Some(*self.modules.entry(path).or_insert_with_key(define));
        Location {
            module,
            address: line.into(),
            frames: vec![Frame { function, file: Some(file), line, kind: FrameKind::Python }],
        }
    }

    fn enter(&mut self, callers: Option<StackId>, name: &Rc<str>, writer: &Writer) -> StackId {
        if !self.locations.contains_key(name) {
            let location = writer.interner.define(self.location(name, writer));
            self.locations.insert(name.clone(), location);
        }
        writer.interner.stack(callers, self.locations[name])
    }

    /// `frames` and `calls` are those of the thread. `flush` is called often.
    pub fn write(
        &mut self,
        thread: ThreadId,
        frames: &[HostSpan],
        calls: &[HostSpan],
        writer: &mut Writer,
        flush: impl Fn(&mut Writer),
    ) {
        let mut all = Vec::from_iter(
            frames.iter().chain(calls.iter().filter(|call| call.category == Category::GpuApi)),
        );
        all.sort_by_key(|span| (span.start, Reverse(span.end)));
        let (mut open, mut reached) = (Vec::<(u64, StackId)>::new(), 0);
        let mut advance = |open: &mut Vec<(u64, StackId)>, to: u64, writer: &mut Writer| {
            while let Some(&(end, stack)) = open.last() {
                let until = end.min(to);
                let step = LONGEST_SAMPLE_NS.max(until.saturating_sub(reached) / MOST_SAMPLES_OF_STRETCH);
                while reached < until {
                    let weight = step.min(until - reached);
                    reached += weight;
                    let (metric, quality) = (MetricId::CPU, StackQuality::Whole);
                    writer.events.sample(&Sample { thread, time: reached, stack, metric, weight, quality });
                }
                if open.pop_if(|_| end <= to).is_none() {
                    break;
                }
            }
            reached = reached.max(to);
        };
        for span in all {
            while open.last().is_some_and(|&(end, _)| end <= span.start) {
                let end = open[open.len() - 1].0;
                advance(&mut open, end, writer);
            }
            let (callers, is_call) = (open.last().copied(), span.category == Category::GpuApi);
            self.launchers
                .extend(callers.filter(|_| is_call).map(|(_, stack)| (span.correlation, (thread, stack))));
            if !is_call || callers.is_some() && span.end - span.start > WAITING_CALL_NS {
                advance(&mut open, span.start, writer);
                let stack = self.enter(callers.map(|(_, stack)| stack), &span.name, writer);
                open.push((callers.map_or(span.end, |(end, _)| end.min(span.end)), stack));
                flush(writer);
            }
        }
        advance(&mut open, u64::MAX, writer);
    }

    /// Charges GPU work to the stack that launched it. The work itself must be written next.
    pub fn charge(
        &mut self,
        correlation: u64,
        name: &Rc<str>,
        (start, end): (u64, u64),
        writer: &mut Writer,
    ) {
        let Some(&(thread, callers)) = self.launchers.get(&correlation) else { return };
        let metric = *self.gpu_metric.get_or_insert_with(|| {
            writer.interner.define(Metric { name: GPU_METRIC.into(), unit: "ns".into() })
        });
        let stack = self.enter(Some(callers), name, writer);
        writer.events.sample(&Sample {
            thread,
            time: start,
            stack,
            metric,
            weight: end - start,
            quality: StackQuality::Whole,
        });
    }
}
