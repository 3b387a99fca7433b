#!/usr/bin/env python3
"""Measures Taut beside its peers, and prints the rows of a Markdown table. docs/performance.md has the method."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from accuracy import accuracy
from causal import causal, causal_overhead, causal_timers, causal_waits, coz
from findings import closing, findings, findings_gpu
from gpu import pytorch, pytorch_budget, pytorch_cores, pytorch_kernels
from harness import ROOT, Bench, Command, ratios, show, spread
from held_out import predictions_held_out
from importing import importing
from memory import heap_cost, heap_length, heap_lines, tensors
from operators import operators
from predictions import cores, predictions, predictions_gpu, steadiness, wakeups_cost
from ranks import lammps, many_ranks, mpi_calls
from reading import exports, view
from runtimes import runtimes
from scale import busy_threads, distinct, short_processes, soak, switches, ten_times
from totals import totals
from tracing import calls, python_calls, python_depth, python_sampling, start_up
from whatif import critical_path, whatif_gpu, whatif_pytorch, whatif_ranks, whatif_threads


def perf(command: Command, frequency: int) -> Command:
    options = [
        "-qN",
        "-e",
        "cpu-clock:u",
        "--user-callchains",
        "--no-bpf-event",
        "--call-graph",
        "dwarf",
        "-F",
        str(frequency),
        "-o",
        "perf.data",
    ]
    return ["perf", "record", *options, "--", *command]


def two_second_program(bench: Bench) -> Command:
    program, trial = bench.build("deep"), 200_000_000
    return [program, str(int(2 * trial / float(bench.run([program, str(trial)]))))]


def sampling(bench: Bench) -> None:
    program = two_second_program(bench)
    losses: list[int] = []

    def recorded(frequency: int) -> float:
        seconds = bench.printed(bench.record(program, f"--freq={frequency}"))
        losses.append(bench.report()["lost_events"])
        return seconds

    for frequency in (1000, 10_000):
        losses.clear()
        results = bench.interleave(
            {
                "bare": partial(bench.printed, program),
                "taut": partial(recorded, frequency),
                "perf": partial(bench.printed, perf(program, frequency)),
            }
        )
        figure = f"{spread(ratios(results, 'taut'), 2)}, with {sum(losses)} samples lost over all rounds; "
        figure += f"perf {spread(ratios(results, 'perf'), 2)}"
        show(f"Slowdown at {frequency:,} samples a second", figure)


def turnaround(bench: Bench) -> None:
    program = two_second_program(bench)
    results = bench.interleave(
        {
            "bare": lambda: bench.seconds(program),
            "taut": lambda: bench.seconds(bench.record(program), [bench.taut, "report", "bench.rec"]),
            "perf": lambda: bench.seconds(perf(program, 1000), ["perf", "report", "--stdio"]),
        }
    )
    ours, theirs = (
        median(t - b for t, b in zip(results[name], results["bare"], strict=True)) for name in ("taut", "perf")
    )
    show("Time added from the launch to a report with function names", f"{ours:.2f} s; perf {theirs:.2f} s")
    size, their_size = bench.recording_bytes(), (bench.folder / "perf.data").stat().st_size
    show("Size of the recording", f"{size / 1e3:.0f} kB; perf {their_size / size:,.0f} times as large")


def regions(bench: Bench) -> None:
    program, count = bench.build("regions"), 10_000_000
    costs, floors, kept = [], [], []
    for _ in range(bench.rounds):
        cost, floor, _ = map(float, bench.run(bench.record([program, str(count)])).split())
        costs.append(cost)
        floors.append(floor)
        kept.append(bench.report()["spans"][0]["count"])
    times = ratios({"region": costs, "bare": floors}, "region")
    figure = f"{spread(times, 2)} times two `rdtsc`: {median(costs):.1f} ns, {count - min(kept)} lost"
    show("One region, over 10 million", figure)


def length(bench: Bench) -> None:
    program = bench.build("regions")
    for millions in (1, 10, 100):
        program_end = float(bench.run(bench.record([program, str(millions * 1_000_000)])).split()[2])
        after, start = time.monotonic() - program_end, time.monotonic()
        megabytes = bench.report()["overhead"]["collector_peak_bytes"] / 1e6
        figure = (
            f"ends {after:.2f} s after the program, {megabytes:.0f} MB of memory, "
            f"{bench.recording_bytes() / millions / 1e6:.1f} bytes each, report in {time.monotonic() - start:.2f} s"
        )
        show(f"{millions} million regions", figure)


def real(bench: Bench) -> None:
    melt = Path("/usr/share/lammps/examples/melt/in.melt")
    if not melt.exists():
        raise SystemExit("This needs Debian's lammps and lammps-examples.")
    (bench.folder / "in.melt").write_text(melt.read_text().replace("run\t\t250", "run 1500"))
    (bench.folder / "input").write_bytes(bench.taut.read_bytes()[:4_000_000] * 15)
    cargo = f"cargo build -q --locked --manifest-path {ROOT}/Cargo.toml -p taut-wire --tests --target-dir build"
    programs: dict[str, Command] = {
        "pigz": ["pigz", "-kf", "input"],
        "LAMMPS": ["lmp", "-in", "in.melt"],
        "cargo build": ["sh", "-c", f"rm -rf build; {cargo}"],
    }
    for name, command in programs.items():
        results = bench.compare_timed({"bare": command, "taut": bench.record(command)})
        report = bench.report()
        whole = report["stacks"]["reach_root"] / report["stacks"]["samples"]
        figure = f"{spread(ratios(results, 'taut'))} of {median(results['bare']):.1f} s; "
        figure += f"{whole:.1%} whole stacks, {report['lost_events']} lost"
        show(f"{name}, launch to exit", figure)


DEFAULT: list[Callable[[Bench], None]] = [sampling, turnaround, regions, length]
OTHERS = [
    real,
    totals,
    accuracy,
    calls,
    start_up,
    python_sampling,
    python_depth,
    python_calls,
    mpi_calls,
    lammps,
    many_ranks,
    exports,
    view,
    importing,
    pytorch,
    pytorch_kernels,
    pytorch_cores,
    pytorch_budget,
    operators,
    heap_cost,
    heap_lines,
    heap_length,
    tensors,
    causal,
    causal_waits,
    causal_timers,
    causal_overhead,
    coz,
    findings,
    closing,
    findings_gpu,
    predictions,
    predictions_held_out,
    predictions_gpu,
    steadiness,
    cores,
    wakeups_cost,
    whatif_threads,
    whatif_ranks,
    whatif_gpu,
    whatif_pytorch,
    critical_path,
    busy_threads,
    distinct,
    short_processes,
    switches,
    ten_times,
    soak,
    runtimes,
]
ALL = {benchmark.__name__: benchmark for benchmark in [*DEFAULT, *OTHERS]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(ALL)}; by default the first four")
    parser.add_argument("--taut", type=Path, default=ROOT / "target/release/taut")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.names) - set(ALL):
        parser.error(f"there is no benchmark {unknown.pop()}; choose from {', '.join(ALL)}")
    print("| Measure | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in [ALL[name] for name in options.names] or DEFAULT:
            benchmark(Bench(options.taut.resolve(), Path(folder), max(options.rounds, 2)))


if __name__ == "__main__":
    main()
