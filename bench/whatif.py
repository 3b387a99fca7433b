"""Replays beside the gains of programs that were really made faster."""

import json
import shutil
from collections.abc import Mapping
from statistics import mean, median
from typing import Any

from causal import SHAPES, SOURCES, SPEEDUPS, WAYS_OF_WAITING, build
from harness import ROOT, Bench, Command, ratios, show, spread
from ranks import MPIRUN, simulate

# By name: the predicted gain and the measured one.
Pairs = Mapping[str, tuple[float, float]]


def window(report: Any, region: str) -> list[str]:
    span = next(span for span in report["spans"] if span["name"] == region)
    return [f"--from={span['first_start_seconds']}", f"--to={span['last_end_seconds']}"]


def predicted(bench: Bench, speedup: str, *options: str) -> float:
    return float(
        json.loads(bench.run([bench.taut, "whatif", "bench.rec", "--json", *options, "--speedup", speedup]))["gain"]
    )


def show_errors(title: str, cases: Mapping[str, Pairs]) -> None:
    for case, pairs in cases.items():
        show(f"`{case}`", ", ".join(f"{name}: {ours:.1f} for {truth:.1f}" for name, (ours, truth) in pairs.items()))
    errors = [abs(ours - truth) for pairs in cases.values() for ours, truth in pairs.values()]
    show(f"Error {title}", f"mean {mean(errors):.1f} points, worst {max(errors):.1f}")


def compare(bench: Bench, command: Command, region: str = "", pause: float = 0) -> Pairs:
    """`pause` is the part of a round that the program does not count."""
    times = bench.compare_printed({str(less): [*command, "0.4", str(less)] for less in (0, *SPEEDUPS)})
    times = {less: [seconds + pause for seconds in own] for less, own in times.items()}
    bench.run(bench.record([*command, "2", "0"]))
    options = window(bench.report(), region) if region else []
    target = "channels::target" if command[-1] == "channels" else "target"
    return {
        f"{less}%": (predicted(bench, f"{target}={less}", *options), 100 * (1 - median(ratios(times, str(less), "0"))))
        for less in SPEEDUPS
    }


def whatif_threads(bench: Bench) -> None:
    programs = {source: build(bench, source) for source in set(SHAPES.values())}
    cases = {
        shape: compare(bench, [programs[source], shape], pause=0.003 * (shape == "latency"))
        for shape, source in SHAPES.items()
    }
    show_errors("on threads", cases)
    show_errors(
        "over the ways of waiting", {shape: compare(bench, [programs["shapes.c"], shape]) for shape in WAYS_OF_WAITING}
    )


def whatif_ranks(bench: Bench) -> None:
    bench.run(["mpicc.openmpi", "-O2", "-g", "-I", ROOT / "include", SOURCES / "ranks.c", "-o", "ranks"])
    shapes = ("reduction", "alternating", "halo", "polling")
    show_errors(
        "on ranks", {shape: compare(bench, [*MPIRUN, "-n", "2", "./ranks", shape], "measured") for shape in shapes}
    )


def whatif_gpu(bench: Bench) -> None:
    bench.run(
        [
            "nvcc",
            "-O2",
            "-g",
            "-arch=native",
            "-I",
            ROOT / "include",
            ROOT / "bench/programs/streams.cu",
            "-o",
            "streams",
        ]
    )
    overlapping = ["longest=50", "chain=20", "chain=75", "prepare=50"]
    shapes = {
        "streams": overlapping,
        "graph": overlapping,
        "copies": ["chain=30", "chain=90"],
        "queue": ["chain=25", "chain=75", "prepare=50"],
    }
    cases = {}
    for shape, speedups in shapes.items():
        times = bench.compare_printed(
            {speedup: ["./streams", shape, *speedup.split("=")] for speedup in ["none=0", *speedups]}
        )
        bench.run(bench.record(["./streams", shape, "none", "0"]))
        options = window(bench.report(), "measured")
        cases[shape] = {
            each: (predicted(bench, each, *options), 100 * (1 - median(ratios(times, each, "none=0"))))
            for each in speedups
        }
    show_errors("on the GPU", cases)


def whatif_pytorch(bench: Bench) -> None:
    """How much faster an optimisation makes its target comes from the recording, and what it gains from a bare run."""
    cases, turns = {}, range(1, 6)
    for bound in ("launches", "kernels"):
        program: Command = ["python3", ROOT / "bench/programs/tuned.py", bound]
        truth = json.loads(bench.run([*program, str(3 * bench.rounds)]))
        bench.run(bench.record([*program, str(len(turns))]))
        whole = bench.report()

        def seconds(form: str, key: str, value: str, whole: Any = whole) -> float:
            reports = (bench.report(*window(whole, f"{form} {turn}")) for turn in turns)
            return float(
                median(
                    sum(span["total_seconds"] for span in report["spans"] if span[key] == value) for report in reports
                )
            )

        pairs = {}
        for form, key, name in (("host", "name", "optimizer"), ("gpu", "category", "gpu_kernel")):
            speedup = f"{name}={100 * (1 - seconds(form, key, name) / seconds('plain', key, name)):.0f}"
            ours = median(predicted(bench, speedup, *window(whole, f"plain {turn}")) for turn in turns)
            pairs[speedup] = (ours, 100 * (1 - truth[form] / truth["plain"]))
        cases[f"bound by {bound}"] = pairs
    show_errors("on PyTorch", cases)


def critical_path(bench: Bench) -> None:
    report: Command = [bench.taut, "report", "bench.rec", "--critical-path"]
    for millions in (1, 10, 100):
        shutil.rmtree(bench.folder / "bench.rec", ignore_errors=True)
        simulate(bench, 100, 10_000 * millions)
        seconds, megabytes = zip(*(bench.cost(report) for _ in range(bench.rounds)), strict=True)
        show(f"Critical path of {millions} million events", f"{spread(seconds, 2)} s, {max(megabytes):.0f} MB")
