"""Running commands in interleaved rounds, since a machine's speed drifts."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Command = Sequence[str | Path]


@dataclass
class Bench:
    taut: Path
    folder: Path
    rounds: int

    def run(self, command: Command, limit: int = 600) -> str:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace", timeout=limit)
        if done.returncode != 0:
            sys.exit(f"{command[0]} ended with status {done.returncode}:\n{done.stderr}")
        return done.stdout

    def printed(self, command: Command) -> float:
        return float(self.run(command))

    def seconds(self, *commands: Command) -> float:
        start = time.monotonic()
        for command in commands:
            self.run(command)
        return time.monotonic() - start

    def cost(self, command: Command) -> tuple[float, float]:
        """Its seconds and its megabytes, on two cores."""
        cores, start = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2])), time.monotonic()
        child = subprocess.Popen(["taskset", "-c", cores, *command], cwd=self.folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"{command} failed.")
        return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6

    def build(self, name: str) -> Path:
        source = ROOT / f"bench/programs/{name}.c"
        self.run(["gcc", "-O2", "-g", "-fomit-frame-pointer", "-pthread", "-I", ROOT / "include", source, "-o", name])
        return self.folder / name

    def record(self, command: Command, *options: str) -> Command:
        return [self.taut, "record", "-fo", "bench.rec", *options, "--", *command]

    def report(self, *options: str) -> Any:
        return json.loads(self.run([self.taut, "report", "bench.rec", "--json", *options]))

    def recording_bytes(self) -> int:
        return sum(part.stat().st_size for part in (self.folder / "bench.rec").iterdir())

    def interleave(self, trials: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
        results: dict[str, list[float]] = {name: [] for name in trials}
        shuffler = random.Random(1)
        for _ in range(self.rounds):
            for name in shuffler.sample(list(trials), len(trials)):
                results[name].append(trials[name]())
        return results

    def compare_printed(self, commands: Mapping[str, Command]) -> dict[str, list[float]]:
        """Each command prints its own measure."""
        return self.interleave({name: partial(self.printed, command) for name, command in commands.items()})

    def compare_timed(self, commands: Mapping[str, Command]) -> dict[str, list[float]]:
        return self.interleave({name: partial(self.seconds, command) for name, command in commands.items()})


def spread(values: Iterable[float], digits: int = 3) -> str:
    """The median, and the range."""
    listed = list(values)
    return f"{statistics.median(listed):.{digits}f} ({min(listed):.{digits}f} to {max(listed):.{digits}f})"


def ratios(results: Mapping[str, list[float]], name: str, base: str = "bare") -> list[float]:
    return [value / base_value for value, base_value in zip(results[name], results[base], strict=True)]


def show(measure: str, figure: str) -> None:
    print(f"| {measure} | {figure} |", flush=True)
