"""What recording adds to a PyTorch training step.

The step's speed drifts by more than the effect, and differs between processes. So several processes under
each tool stay alive together, and take turns at a few steps.
"""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from statistics import mean, median

from harness import ROOT, Bench, Command, show, spread

COPIES = 4
TURNS_PER_ROUND = 3


def take_turn(process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return float(json.loads(next(line for line in process.stdout if line.startswith("{")))["result"])


def step_seconds(bench: Bench, commands: dict[str, list[Command]]) -> dict[str, list[float]]:
    """For each tool and each turn, the mean over that tool's processes."""
    with ExitStack() as running:
        start = partial(subprocess.Popen, cwd=bench.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        trials = {
            f"{tool} {copy}": partial(take_turn, running.enter_context(start(command)))
            for tool, copies in commands.items()
            for copy, command in enumerate(copies)
        }
        for warm_up in trials.values():
            warm_up()
        results = Bench(bench.taut, bench.folder, bench.rounds * TURNS_PER_ROUND).interleave(trials)
    return {
        tool: [mean(turn) for turn in zip(*(results[f"{tool} {copy}"] for copy in range(len(copies))), strict=True)]
        for tool, copies in commands.items()
    }


def pytorch(bench: Bench) -> None:
    nsys = shutil.which(os.environ.get("NSYS", "nsys"))
    if nsys is None:
        raise SystemExit("This needs nsys. Put it on PATH, or name it in NSYS.")
    train: Command = ["python3", ROOT / "bench/programs/train.py", "--turns", "--steps", "15"]
    nsys_options = ["-t", "cuda", "-s", "none", "--cpuctxsw=none"]
    results = step_seconds(
        bench,
        {
            "bare": [train] * COPIES,
            "taut": [[bench.taut, "record", "-q", "--", *train]] * COPIES,
            "nsys": [[nsys, "profile", *nsys_options, "-o", f"nsys{copy}", *train] for copy in range(COPIES)],
        },
    )
    bare, ours, theirs = (median(steps) for steps in results.values())
    steps = ", ".join(f"{tool} {spread((step * 1e3 for step in steps), 1)} ms" for tool, steps in results.items())
    share = (ours - bare) / (theirs - bare)
    show("PyTorch step", f"adds {share:.2f} of what nsys adds: {steps}")
