"""Predictions on many kinds of program, each beside interleaved bare runs of a program that really is faster."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import mean, median
from typing import Any

from harness import ROOT, Bench, Command, ratios, show, spread
from ranks import MPIRUN

SOURCES = ROOT / "bench/programs/predictions"
# These name the Pythons that have the packages which docs/performance.md lists.
PYTHON = os.environ.get("BENCH_PYTHON", "python3")
TORCH_PYTHON = os.environ.get("BENCH_TORCH_PYTHON", PYTHON)


@dataclass
class Case:
    title: str
    # Takes how many percent less work the target does.
    command: Callable[[int], Command]
    speedup: int = 50
    target: str = "target"
    # The program prints the length of its region `measured`, and only that is predicted.
    has_region: bool = False


@dataclass
class Result:
    case: Case
    truth: float
    answer: Any

    @property
    def error(self) -> float:
        return float(abs(self.answer["gain"] - self.truth))

    @property
    def is_in_range(self) -> bool:
        return bool(self.answer["low"] - 3 <= self.truth <= self.answer["high"] + 3)


def threads(title: str, shape: str, speedup: int = 50, target: str = "target") -> Case:
    return Case(title, lambda less: ["./threads", shape, str(less)], speedup, target)


def shell(title: str, script: str, speedup: int = 50, target: str = "target", has_region: bool = False) -> Case:
    path = f"PYTHONPATH={SOURCES}:{ROOT / 'python'}"
    return Case(title, lambda less: ["env", f"LESS={less}", path, "sh", "-c", script], speedup, target, has_region)


def library(title: str, name: str, speedup: int = 50, has_region: bool = False) -> Case:
    return shell(title, f"exec {PYTHON} -m libraries {name}", speedup, has_region=has_region)


OWN = [
    threads("A socket pair whose writer works on", "socket", 70),
    threads("A pipe that is always filled in time", "filled"),
    threads("Two threads that spin on a flag", "spin", 70),
    threads("Five independent threads on two cores", "five"),
    threads("Two workers on one queue, with one long task", "queue"),
    threads("The same, with an atomic counter", "counter"),
    threads("The same, as a dynamic OpenMP loop", "dynamic"),
    threads("Work outside a lock that limits the run", "lock", 80),
    threads("Two threads that seldom meet at a lock", "light", 40),
    threads("A latch that only the last worker opens", "latch", 70),
    threads("A thread that polls a flag", "flag"),
    threads("A loop that sleeps until its deadline", "deadline"),
    threads("A loop that sleeps for a fixed time", "sleep"),
    threads("A function that starts OpenMP teams", "team", target="parallel_target"),
    Case(
        "An MPI send that needs its receiver",
        lambda less: [*MPIRUN, "-n", "2", "./progress", str(less)],
        40,
        has_region=True,
    ),
    Case("The example service", lambda less: [f"./service{less}"], target="service::digest"),
    Case("The example service, mended", lambda less: [f"./service{less}", "--mended"], target="service::digest"),
]

TORCHRUN = f"{TORCH_PYTHON} -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 -m libraries ddp"
# These keep Ray on loopback.
RAY = f"RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 exec {PYTHON} -m libraries ray"
PACKAGED = [
    shell("make -j2", "make -sj2"),
    shell("ninja -j2", "ninja --quiet -j2"),
    shell("xargs -P2", "{ echo target 500; yes other 20 | head -35; } | sed s/$/\\ $LESS/ | xargs -P2 -L1 ./job"),
    shell("A shell pipeline", "seq 200000 | ./job target 0.004 $LESS lines | ./job other 0.0015 0 lines | wc -l", 40),
    library("Python's threads and the GIL", "gil", 70),
    library("ThreadPoolExecutor", "thread_pool", 70),
    library("multiprocessing.Pool, with one long task", "process_pool"),
    library("ProcessPoolExecutor", "executor"),
    library("asyncio at a fixed rate", "event_loop"),
    library("joblib", "joblib"),
    library("scikit-learn's GridSearchCV", "grid_search", has_region=True),
    library("Dask", "dask", has_region=True),
    library("pandas", "pandas", has_region=True),
    library("Flask with threads", "flask", 80, has_region=True),
    library("Gunicorn with two workers", "gunicorn", has_region=True),
    shell("PyTorch on CPUs", f"exec {TORCH_PYTHON} -m libraries torch_step", 50, "torch_step.<locals>.step", True),
    shell("PyTorch DDP over Gloo, with a slow rank", f"GLOO_SOCKET_IFNAME=lo exec {TORCHRUN}", has_region=True),
    shell("Ray", RAY, has_region=True),
]


def prepare(bench: Bench) -> None:
    flags: Command = ["-O2", "-g", "-w", "-fopenmp", "-I", ROOT / "include"]
    for compiler, name in (("gcc", "threads"), ("gcc", "job"), ("mpicc.openmpi", "progress")):
        bench.run([compiler, *flags, SOURCES / f"{name}.c", "-o", name])
    for less, rounds in ((0, "100_000"), (50, "50_000")):
        source = (ROOT / "examples/service.rs").read_text().replace("100_000", rounds).replace("= 500", "= 150")
        (bench.folder / "service.rs").write_text(source)
        bench.run(["rustc", "-O", "-g", "service.rs", "-o", f"service{less}"])
    # One long compilation among many short ones, and then a link.
    jobs = {"long": "target 500", **{f"short{number}": "other 25" for number in range(28)}}
    rules = "".join(f"{name}:\n\t./job {job} $(LESS)\n" for name, job in jobs.items())
    (bench.folder / "Makefile").write_text(f"link: {' '.join(jobs)}\n\t./job other 100 0\n{rules}")
    rules = "".join(f"build {name}: job\n  job = {job}\n" for name, job in jobs.items())
    link = f"build link: job {' '.join(jobs)}\n  job = other 100\n"
    (bench.folder / "build.ninja").write_text(f"rule job\n  command = ./job $job $$LESS\n{rules}{link}")


def seconds(bench: Bench, case: Case, less: int) -> float:
    return bench.printed(case.command(less)) if case.has_region else bench.seconds(case.command(less))


def true_gain(bench: Bench, case: Case) -> float:
    times = bench.interleave({str(less): partial(seconds, bench, case, less) for less in (0, case.speedup)})
    return 100 * (1 - median(ratios(times, str(case.speedup), "0")))


def ask(bench: Bench, case: Case, *options: str, recording: str = "bench.rec") -> Any:
    window = ["--during=measured"] if case.has_region else []
    return json.loads(bench.run([bench.taut, "whatif", recording, "--json", *window, *options]))


def predict(bench: Bench, case: Case) -> Any:
    bench.run(bench.record(case.command(0)))
    return ask(bench, case, f"--speedup={case.target}={case.speedup}")


def show_result(result: Result) -> Result:
    gain, low, high = (result.answer[key] for key in ("gain", "low", "high"))
    show(
        f"{result.case.title}, {result.case.speedup}% faster",
        f"{gain:.1f} ({low:.1f} to {high:.1f}) for {result.truth:.1f}",
    )
    return result


def show_summary(title: str, results: list[Result]) -> None:
    errors = [result.error for result in results]
    widths = [result.answer["high"] - result.answer["low"] for result in results]
    figure = f"mean error {mean(errors):.1f} points, worst {max(errors):.1f}; "
    figure += f"{sum(error <= 5 for error in errors)} within 5; "
    figure += f"{sum(result.is_in_range for result in results)} in range; median width {median(widths):.1f}"
    show(f"{len(results)} {title}", figure)


def run_cases(bench: Bench, title: str, cases: Iterable[Case]) -> None:
    show_summary(title, [show_result(Result(case, true_gain(bench, case), predict(bench, case))) for case in cases])


def predictions(bench: Bench) -> None:
    prepare(bench)
    run_cases(bench, "programs of our own", OWN)
    run_cases(bench, "programs on packaged software", PACKAGED)


def steadiness(bench: Bench) -> None:
    """Five recordings of each program, the last beside a busy process."""
    prepare(bench)
    for case in (OWN[0], OWN[4], OWN[-1], PACKAGED[0], PACKAGED[9], PACKAGED[12]):
        gains = [predict(bench, case)["gain"] for _ in range(4)]
        with subprocess.Popen([shutil.which("yes") or "yes"], stdout=subprocess.DEVNULL) as busy:
            gains.append(predict(bench, case)["gain"])
            busy.kill()
        show(case.title, f"{', '.join(f'{gain:.1f}' for gain in gains)}: {max(gains) - min(gains):.1f} points apart")


def cores(bench: Bench) -> None:
    """`--cores` against `taskset`."""
    prepare(bench)
    cpus = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))]
    four = threads("Four independent threads", "four")
    for case, recorded, asked in [
        *((case, 2, 1) for case in (OWN[0], OWN[4], OWN[-1], PACKAGED[0], PACKAGED[6])),
        *((case, 1, 2) for case in (four, OWN[3], OWN[9], OWN[-1])),
    ]:
        on = {count: ["taskset", "-c", ",".join(cpus[:count]), *case.command(0)] for count in (recorded, asked)}
        truth = median(bench.seconds(on[asked]) for _ in range(bench.rounds))
        bench.run(bench.record(on[recorded]))
        predicted = ask(bench, case, f"--cores={asked}")["predicted_seconds"]
        show(
            f"{case.title}, from {recorded} to {asked}",
            f"{predicted:.2f} s for {truth:.2f} s: {predicted / truth - 1:+.1%}",
        )


def wakeups_cost(bench: Bench) -> None:
    """What recording the wake-ups adds to the slowdown, in points."""
    serve = "redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null & "
    serve += "until [ -S redis.sock ]; do sleep 0.01; done"
    load = "redis-benchmark -s redis.sock -t set -n 150000 -c 20 --csv | awk -F'\"' 'END { print 1e5 / $4 }'"
    redis = f"rm -f redis.sock; {serve}; {load}; kill $!; wait"
    locks = bench.build("locks")
    programs: dict[str, Command] = {
        "Redis under load": ["sh", "-c", redis],
        "One thread that takes a lock every 0.1 us": [locks, "1"],
        "Four threads that contend for that lock": [locks, "4"],
        "Flask with empty requests": library("", "idle_server").command(0),
    }
    for title, command in programs.items():
        times = bench.compare_printed(
            {"bare": command, "without": bench.record(command, "--disable=wakeups"), "with": bench.record(command)}
        )
        added = [100 * (a - b) for a, b in zip(ratios(times, "with"), ratios(times, "without"), strict=True)]
        show(title, f"{spread(added, 1)} points, of a slowdown of {spread(ratios(times, 'with'), 2)}")


def predictions_gpu(bench: Bench) -> None:
    script = f"XLA_PYTHON_CLIENT_PREALLOCATE=false exec {PYTHON} -m jax_step $((8 * (100 - LESS) / 100))"
    run_cases(bench, "program on a GPU", [shell("JAX, reading its loss back", script, 50, "gpu_kernel", True)])
