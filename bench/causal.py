"""Causal predictions beside the gains of programs that were really made faster, and beside Coz's."""

import json
import shutil
from collections import Counter
from pathlib import Path
from statistics import mean, median

from harness import ROOT, Bench, Command, ratios, show, spread

SOURCES = ROOT / "bench/programs/causal"
SPEEDUPS = (20, 50, 75)
SECONDS = "25"
WAYS_OF_WAITING = ("condition", "semaphore", "futex", "socket", "spin", "sleep")
# Each shape's source.
SHAPES = {
    **dict.fromkeys(("barrier", "pipeline", "lock", "pipe", "helper", "latency"), "shapes.c"),
    "openmp": "openmp.c",
    "queue": "queue.cpp",
    "channels": "channels.rs",
}

Gains = dict[int, float]


def build(bench: Bench, source: str, *flags: str) -> Path:
    program = bench.folder / (Path(source).stem + "-coz" * bool(flags))
    if source.endswith(".rs"):
        rustc = ["rustc", "-O", "-g", "--edition", "2024"]
        bench.run([*rustc, "--crate-type=lib", "--crate-name=taut_annotate", ROOT / "crates/annotate/src/lib.rs"])
        bench.run([*rustc, "--extern=taut_annotate=libtaut_annotate.rlib", SOURCES / source, "-o", program])
    else:
        compiler = "gcc" if source.endswith(".c") else "g++"
        bench.run([compiler, "-O2", "-g", "-fopenmp", "-I", ROOT / "include", SOURCES / source, *flags, "-o", program])
    return program


def measured(bench: Bench, program: Path, shape: str) -> Gains:
    results = bench.compare_printed({str(less): [program, shape, "0.4", str(less)] for less in (0, *SPEEDUPS)})
    return {percent: 100 * (1 - median(ratios(results, str(percent), "0"))) for percent in SPEEDUPS}


def by_taut(bench: Bench, program: Path, shape: str, *options: str) -> dict[int, dict[str, float]]:
    speedups = ",".join(map(str, SPEEDUPS))
    targets = ["--function", r"\btarget\b", "--speedups", speedups]
    bench.run([bench.taut, "causal", "-fo", "bench.rec", *targets, *options, "--", program, shape, SECONDS, "0"])
    return {point["speedup"]: point for point in bench.report()["causal"][0]["curve"]}


def by_coz(bench: Bench, source: str, shape: str) -> Gains:
    """Coz takes one speed-up at a time, so each gets its share of the time."""
    program = build(bench, source, "-DWITH_COZ", "-gdwarf-4", "-gno-variable-location-views", "-ldl")
    line = next(n for n, text in enumerate((SOURCES / "shape.h").read_text().splitlines(), 1) if "TARGET" in text)
    profile = bench.folder / "profile.coz"
    profile.unlink(missing_ok=True)
    for percent in (0, *SPEEDUPS):
        fixed = ["--fixed-line", f"shape.h:{line}", "--fixed-speedup", str(percent)]
        bench.run(["coz", "run", *fixed, "---", program, shape, str(int(SECONDS) / (1 + len(SPEEDUPS))), "0"])
    return coz_gains(profile.read_text())


def coz_gains(profile: str) -> Gains:
    """As Coz's viewer reads a profile: all the time at a speed-up over all its visits, and latency by Little's law."""
    times, visits = Counter[int](), Counter[int]()
    speedup = duration = 0
    for line in profile.splitlines():
        kind, *pairs = line.split("\t")
        fields = dict(pair.split("=", 1) for pair in pairs)
        if kind == "experiment":
            speedup, duration = round(100 * float(fields["speedup"])), int(fields["duration"])
        elif kind.endswith("-point") and int(fields.get("delta", fields.get("arrivals", 0))) > 0:
            times[speedup] += duration * int(fields.get("difference", 1))
            visits[speedup] += int(fields.get("delta", fields.get("arrivals", 0)))
    periods = {percent: times[percent] / visits[percent] for percent in visits if times[percent] > 0}
    return {percent: 100 * (1 - period / periods[0]) for percent, period in periods.items() if percent and 0 in periods}


def compare(bench: Bench, title: str, shapes: dict[str, str], *options: str) -> dict[str, Gains]:
    truths, errors, held = {}, [], []
    for shape, source in shapes.items():
        program = build(bench, source)
        truth = truths[shape] = measured(bench, program, shape)
        ours = by_taut(bench, program, shape, *options)
        errors += [abs(ours[percent]["gain"] - truth[percent]) for percent in SPEEDUPS]
        held += [ours[percent]["low"] <= truth[percent] <= ours[percent]["high"] for percent in SPEEDUPS]
        pairs = ", ".join(f"{ours[percent]['gain']:.1f} for {truth[percent]:.1f}" for percent in SPEEDUPS)
        show(f"Gain of `{shape}` at {SPEEDUPS}", pairs)
    figure = f"mean {mean(errors):.1f} points, worst {max(errors):.1f}"
    show(f"Error {title}", figure)
    show(f"95% intervals that contain the true gain {title}", f"{sum(held)} of {len(held)}")
    return truths


def causal(bench: Bench) -> None:
    (bench.folder / "truths.json").write_text(json.dumps(compare(bench, "with perf events", SHAPES)))


def causal_waits(bench: Bench) -> None:
    compare(bench, "over the ways of waiting", dict.fromkeys(WAYS_OF_WAITING, "shapes.c"))


def causal_timers(bench: Bench) -> None:
    compare(bench, "with timers", dict.fromkeys(("barrier", "lock", "pipe"), "shapes.c"), "--disable=perf-events")


def coz(bench: Bench) -> None:
    if not shutil.which("coz"):
        raise SystemExit("This needs Debian's coz-profiler.")
    kept, errors, missing = bench.folder / "truths.json", [], []
    truths = json.loads(kept.read_text()) if kept.exists() else {}
    for shape, source in SHAPES.items():
        if not source.endswith(".rs"):
            truth = truths.get(shape) or measured(bench, build(bench, source), shape)
            gains = by_coz(bench, source, shape)
            errors += [abs(gains[int(percent)] - gain) for percent, gain in truth.items() if int(percent) in gains]
            show(f"Coz on `{shape}`", ", ".join(f"{gain:.1f} at {percent}" for percent, gain in gains.items()))
            missing += [shape] * (len(gains) < len(SPEEDUPS))
    show("Error of Coz", f"mean {mean(errors):.1f} points, worst {max(errors):.1f}; no result for {missing}")


def causal_overhead(bench: Bench) -> None:
    """Each check unwinds 32 frames. Both threads are always in the target, so neither pauses."""
    program: Command = [bench.build("deep"), "600000000"]
    commands = {
        "bare": program,
        "sampling": bench.record(program),
        "causal": [bench.taut, "causal", "-fo", "bench.rec", "--function=^work$", "--speedups=1", "--", *program],
    }
    results = bench.compare_printed(commands)
    extra = 100 * (median(ratios(results, "causal")) - median(ratios(results, "sampling")))
    figure = f"{extra:+.1f} points: {spread(ratios(results, 'causal'))}, sampling {spread(ratios(results, 'sampling'))}"
    show("Slowdown outside the delays", figure)
