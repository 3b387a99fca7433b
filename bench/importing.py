"""`taut import` beside Holistic Trace Analysis, which the Python in BENCH_PYTHON must have."""

import gzip
import json
import os
import shutil
import sys
from pathlib import Path

from harness import Bench, Command, show

PEER = """
import json, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
if sys.argv[2:]:
    idle = analysis.get_temporal_breakdown(visualize=False)["idle_time_pctg"].iloc[0]
    print(json.dumps([idle, analysis.get_comm_comp_overlap(visualize=False)["comp_comm_overlap_pctg"].iloc[0]]))
"""
IDS = ("correlation", "External id")


def repeat(source: Path, target: Path, megabytes: int) -> None:
    """Writes the trace's events again and again, each time later and with new ids."""
    with gzip.open(source) as packed:
        trace = json.load(packed)
    events = [event for event in trace.pop("traceEvents") if "ts" in event]
    length = max(event["ts"] + event.get("dur", 0) for event in events) - min(event["ts"] for event in events) + 100
    with target.open("w") as file:
        file.write(json.dumps(trace)[:-1] + ', "traceEvents": [')
        while file.tell() < megabytes * 1e6:
            file.write(json.dumps(events)[1:-1] + ",\n")
            for event in events:
                event["ts"] += length
                arguments = event.get("args", {})
                arguments.update({key: arguments[key] + 1_000_000 for key in IDS if key in arguments})
        file.write(json.dumps(events[0]) + "]}")


def importing(bench: Bench) -> None:
    """BENCH_TRACES names gzipped traces of PyTorch's profiler, separated by colons. The first is also made large."""
    traces = [Path(name) for name in os.environ["BENCH_TRACES"].split(":")]
    folder = bench.folder / "traces"
    peer: Command = [os.environ.get("BENCH_PYTHON", sys.executable), "-W", "ignore", "-c", PEER, folder]
    for trace in traces:
        folder.mkdir()
        bench.run([bench.taut, "import", shutil.copy(trace, folder), "-fo", "bench.rec"])
        gpu, theirs = bench.report()["gpus"][0], json.loads(bench.run([*peer, "figures"]).splitlines()[-1])
        ours = [100 * (1 - gpu["busy_seconds"] / gpu["active_seconds"]), gpu["overlap_percent"] or 0]
        show(
            f"{trace.name}: idle and overlap",
            "; ".join(f"{a:.2f}% and {b:.2f}%" for a, b in zip(ours, theirs, strict=True)),
        )
        shutil.rmtree(folder)
    folder.mkdir()
    ours_alone: Command = [bench.taut, "import", folder / "large.json", "-fo", "bench.rec"]
    for megabytes, commands in ((200, {"Taut": ours_alone, "the peer": peer}), (2000, {"Taut": ours_alone})):
        repeat(traces[0], folder / "large.json", megabytes)
        for name, command in commands.items():
            seconds, memory = bench.cost(command)
            show(f"{megabytes} MB, by {name}", f"{seconds:.1f} s, {memory:.0f} MB")
