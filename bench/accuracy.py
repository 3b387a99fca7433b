"""Taut's figures beside the known answers of the tests' programs.

The tests widen their tolerances by the delays and losses of each run, so that they hold on a busy machine. This
benchmark gives the errors themselves, and is meant for an idle machine.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness import ROOT, Bench, Command, show, spread
from ranks import MPIRUN
from totals import SAMPLERS

PROGRAMS = ROOT / "tests/programs"


@dataclass
class Figure:
    title: str
    true_seconds: float
    read: Callable[[Any], float]


def total(rows: str, prefix: str, key: str, name_key: str = "name") -> Callable[[Any], float]:
    return lambda report: float(sum(row[key] for row in report[rows] if row[name_key].startswith(prefix)))


def cpu(function: str, true_seconds: float) -> Figure:
    return Figure(f"CPU time of `{function}`", true_seconds, total("functions", function, "total_seconds"))


def blocked(function: str, true_seconds: float) -> Figure:
    return Figure(f"Blocked time of `{function}`", true_seconds, total("functions", function, "off_cpu_seconds"))


CASES: dict[str, tuple[Command, list[Figure]]] = {
    "C": (["./shares"], [cpu("heavy", 0.3), cpu("light", 0.1), cpu("aside", 0.2), blocked("doze", 0.4)]),
    "Python": (
        ["/usr/bin/python3", PROGRAMS / "snake.py", "shares"],
        [cpu("Solver.long", 0.6), cpu("Solver.short", 0.2), blocked("größe", 0.9)],
    ),
    "OpenMP": (
        ["env", "OMP_WAIT_POLICY=passive", "./teams"],
        [
            Figure("Wait at the end of a loop", 0.2, total("spans", "omp end barrier in unbalanced", "self_seconds")),
            Figure("Wait in a barrier", 0.2, total("spans", "omp barrier in with_barrier", "self_seconds")),
        ],
    ),
    "Locks": (["./libraries"], [Figure("Three waits", 0.6, total("locks", "pthread_", "seconds", "call"))]),
    "MPI": (
        [*MPIRUN, "--oversubscribe", "-n", "4", "./exchange", "late"],
        [
            Figure(f"Waiting in `{call}`", seconds, total("spans", call, "waiting_seconds"))
            for call, seconds in (("MPI_Allreduce", 0.9), ("MPI_Recv", 0.3), ("MPI_Ssend", 0.3))
        ],
    ),
}

# By scenario of `waits.c`: the milliseconds that removing the region `long` saves.
SAVINGS = {"barrier": 140, "semaphore": 120, "pipe": 120, "openmp": 120, "join": 110, "children": 110}


def build_programs(bench: Bench) -> None:
    for compiler, name, *flags in (
        ("gcc", "shares"),
        ("gcc", "teams", "-fopenmp", "-fno-optimize-sibling-calls"),
        ("gcc", "libraries", "-lnuma"),
        ("gcc", "waits", "-fopenmp"),
        ("mpicc.openmpi", "exchange"),
    ):
        source = PROGRAMS / f"{name}.c"
        bench.run([compiler, "-O2", "-g", "-pthread", "-I", ROOT / "include", source, *flags, "-o", name])


def lost_percent(report: Any) -> float:
    lost = sum(loss["count"] for loss in report["losses"] if loss["cause"].startswith("samples that"))
    return float(100 * lost / max(lost + report["stacks"]["samples"], 1))


def saved_milliseconds(bench: Bench, scenario: str) -> float:
    bench.run(bench.record(["./waits", scenario]))
    answer = json.loads(bench.run([bench.taut, "whatif", "bench.rec", "--json", "--speedup", "long=100"]))
    return float(1e3 * (answer["baseline_seconds"] - answer["predicted_seconds"]))


def accuracy(bench: Bench) -> None:
    build_programs(bench)
    for case, (command, figures) in CASES.items():
        for sampler, option in SAMPLERS.items():
            reports = []
            for _ in range(bench.rounds):
                bench.run(bench.record(command, option, *["--enable=locks"] * (case == "Locks")))
                reports.append(bench.report())
            for figure in figures:
                found = spread(map(figure.read, reports))
                show(f"{case}, {sampler}: {figure.title}", f"{found} s for a true {figure.true_seconds} s")
            show(f"{case}, {sampler}: Samples lost", f"{spread(map(lost_percent, reports), 1)}%")
    for scenario, truth in SAVINGS.items():
        saved = spread((saved_milliseconds(bench, scenario) for _ in range(bench.rounds)), 0)
        show(f"Predicted saving, `{scenario}`", f"{saved} ms for a true {truth} ms")
