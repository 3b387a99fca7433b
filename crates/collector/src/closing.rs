//! What is written once the program has ended.

use crate::clock;
use crate::launch::{self, Ending, Signals};
use crate::options::Stage;
use crate::perf::{EventChoice, Perf};
use crate::recorder::Recorder;
use taut_recording::{Cost, Definition, MetricId, Outcome, Writer};

pub fn write_totals(perf: &Perf, events: &[EventChoice], metrics: &[MetricId], writer: &mut Writer) {
    for (index, count, share) in perf.totals() {
        let (name, percent) = (&events[index].name, share * 100.0);
        if share < 0.95 {
            writer.interner.warn(format!("{name} had a hardware counter for only {percent:.0}% of the time, and counts only that. Name fewer events"));
        }
        let count = if share > 0.0 { Ok(count) } else { Err("no hardware counter was free".into()) };
        writer.interner.note(Definition::Total { metric: metrics[index], count });
    }
}

pub fn finish(
    mut recorder: Recorder,
    ending: &Ending,
    signals: Option<&Signals>,
    show: &mut impl FnMut(Stage),
) -> Writer {
    if ending.stopped_ns > 0 {
        let seconds = ending.stopped_ns as f64 / 1e9;
        recorder.writer.interner.warn(format!(
            "the job was stopped for {seconds:.1} s, which counts as wall time and as blocked time"
        ));
    }
    // Debug information can take long, so all else is safe on disk first.
    recorder.writer.interner.note(outcome(ending, recorder.ring_wait_ns));
    recorder.flush();
    recorder.trim(ending.time);
    let Recorder { mut writer, mut history, ring_wait_ns, .. } = recorder;
    history.stacks.lines.finish(&mut writer.new_encoder(), |addresses_left| {
        if writer.is_full() {
            writer.flush(clock::sync_point(), []);
        }
        show(Stage::ReadingDebugInfo { addresses_left, is_interruptible: signals.is_some() });
        !signals.is_some_and(Signals::is_interrupted)
    });
    writer.interner.note(outcome(ending, ring_wait_ns));
    writer
}

fn outcome(ending: &Ending, ring_wait_ns: u64) -> Definition {
    let own = launch::own_usage();
    Definition::Outcome(Outcome {
        end: ending.time,
        exit: ending.exit,
        user_ns: ending.usage.user_ns,
        system_ns: ending.usage.system_ns,
        peak_memory_bytes: ending.usage.peak_memory_bytes,
        cost: Cost {
            collector_cpu_ns: own.user_ns + own.system_ns,
            collector_peak_memory_bytes: own.peak_memory_bytes,
            ring_wait_ns,
        },
    })
}
