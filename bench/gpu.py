"""What recording adds to steps of PyTorch on a GPU.

A step's speed drifts by more than the effect, and differs between processes. So several processes under each tool stay
alive together, and take short turns. A shared host also has spells at half speed, which the lowest fifth leaves out.
"""

import json
import os
import random
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import mean, quantiles

from harness import ROOT, Bench, Command, show

COPIES = 3
TURNS_PER_ROUND = 3
TRAIN: Command = ["python3", ROOT / "bench/programs/train.py", "--turns"]
# How many steps of each kind take about 50 ms.
STEPS = {"decoding": 1, "training": 5, "kernels": 1, "full": 2, "spare": 2}

Process = subprocess.Popen[str]


def ask(process: Process, *words: object) -> None:
    print(*words, file=process.stdin, flush=True)


def answer(process: Process) -> float:
    assert process.stdout
    return float(json.loads(next(line for line in process.stdout if line.startswith("{")))["result"])


def take_turn(process: Process, kind: str, count: int) -> float:
    ask(process, kind, count, "" if kind in ("full", "spare") else max(os.sched_getaffinity(0)) // 2)
    return answer(process)


@contextmanager
def warmed_up(bench: Bench, commands: list[Command], kinds: list[str]) -> Iterator[list[Process]]:
    with ExitStack() as running:
        start = partial(subprocess.Popen, cwd=bench.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        processes = [running.enter_context(start(command)) for command in commands]
        for kind in kinds:
            for process in processes:
                ask(process, kind, 1)
            for process in processes:
                answer(process)
        yield processes
        for process in processes:
            assert process.stdin
            process.stdin.close()


def under_taut(bench: Bench, name: str, *options: str) -> list[Command]:
    return [[bench.taut, "record", "-qfo", f"{name}{copy}.rec", *options, "--", *TRAIN] for copy in range(COPIES)]


def slowdowns(bench: Bench, tools: Mapping[str, list[Command]], kinds: list[str]) -> dict[tuple[str, str], float]:
    """By kind and tool, in percent."""
    bare = [TRAIN] * len(tools["Taut"])
    named = [(tool, command) for tool, copies in {"bare": bare, **tools}.items() for command in copies]
    turns: dict[tuple[str, int], list[float]] = defaultdict(list)
    with warmed_up(bench, [command for _, command in named], kinds) as processes:
        shuffler = random.Random(1)
        for _ in range(bench.rounds * TURNS_PER_ROUND):
            for place in shuffler.sample(range(len(named)), len(named)):
                for kind in kinds:
                    turns[kind, place].append(take_turn(processes[place], kind, STEPS[kind]))
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for (kind, place), own in sorted(turns.items()):
        seconds[kind, named[place][0]].append(quantiles(own, n=5, method="inclusive")[0])
    added = {(kind, tool): 100 * (mean(own) / mean(seconds[kind, "bare"]) - 1) for (kind, tool), own in seconds.items()}
    for (kind, tool), own in seconds.items():
        each = ", ".join(f"{step * 1e3:.2f}" for step in own)
        show(f"{kind}, {tool}", f"{added[kind, tool]:+.1f}% ({each} ms)")
    return added


def pytorch(bench: Bench) -> None:
    """Each part of Taut's cost is the difference that one more source makes."""
    nsys = shutil.which(os.environ.get("NSYS", "nsys"))
    if nsys is None:
        raise SystemExit("This needs nsys. Put it on PATH, or name it in NSYS.")
    nsys_options = ["-t", "cuda", "-s", "none", "--cpuctxsw=none"]
    tools: dict[str, list[Command]] = {
        "nsys": [[nsys, "profile", *nsys_options, "-o", f"nsys{copy}", *TRAIN] for copy in range(COPIES)],
        "Taut": under_taut(bench, "all"),
    }
    left_out: list[str] = []
    for source in ("gpu-memory", "pytorch", "sampling,perf-events,timers", "python,wakeups"):
        left_out.append(source)
        tools[f"also without {source}"] = under_taut(bench, source, "--disable", ",".join(left_out))
    added = slowdowns(bench, tools, ["decoding", "training"])
    for kind in ("decoding", "training"):
        show(f"{kind}: what Taut adds, over what nsys adds", f"{added[kind, 'Taut'] / added[kind, 'nsys']:.2f}")


def pytorch_kernels(bench: Bench) -> None:
    """A step that is bound by its kernels. No more copies of it fit in a GPU's memory."""
    slowdowns(bench, {"Taut": under_taut(bench, "all")[:2]}, ["kernels"])


def pytorch_cores(bench: Bench) -> None:
    """A loop whose OpenMP threads fill the cores, or leave one spare."""
    slowdowns(bench, {"Taut": under_taut(bench, "all")}, ["full", "spare"])


def step_totals(bench: Bench, recording: str) -> list[float]:
    """Kernels, their seconds and operators, for each step of the timed turns."""
    start = bench.run([bench.taut, "query", recording, "select min(start_ns) / 1e9 from spans where name = 'measured'"])
    report = json.loads(bench.run([bench.taut, "report", recording, "--json", "--from", start.split()[-1]]))
    kernels = [span for span in report["spans"] if span["category"] == "gpu_kernel"]
    totals = [sum(own["count"] for own in kernels), sum(own["total_seconds"] for own in kernels)]
    return [total / report["steps"]["count"] for total in (*totals, sum(own["count"] for own in report["operators"]))]


def pytorch_budget(bench: Bench) -> None:
    """The two programs of a kind take turns of a quarter of a second, and six rounds last a minute."""
    for kind in ("decoding", "training"):
        commands = [TRAIN, under_taut(bench, "budget", "--overhead", "3")[0], under_taut(bench, "all")[0]]
        with warmed_up(bench, commands, [kind]) as (bare, budgeted, traced):
            take_turn(traced, kind, 30 * STEPS[kind])
            trials = {"bare": bare, "budget": budgeted}
            turns = {name: partial(take_turn, process, kind, 5 * STEPS[kind]) for name, process in trials.items()}
            times = Bench(bench.taut, bench.folder, 20 * bench.rounds).interleave(turns)
        added = [100 * (of(times["budget"]) / of(times["bare"]) - 1) for of in (mean, lambda own: quantiles(own)[0])]
        show(f"{kind} under --overhead 3", f"{added[0]:+.1f}% in all, and {added[1]:+.1f}% between the stretches")
        ours, full = (step_totals(bench, name) for name in ("budget0.rec", "all0.rec"))
        errors = ", ".join(f"{100 * (own / whole - 1):+.1f}%" for own, whole in zip(ours, full, strict=True))
        show("A step's kernels, their time and its operators, against a full trace", errors)
