"""CPU time against the kernel's account, and functions' shares against what each program measures of itself."""

from dataclasses import dataclass

from harness import ROOT, Bench, Command, show, spread

SAMPLERS = {"perf events": "--enable=perf-events", "timers": "--disable=perf-events"}
PYTHON: Command = ["/usr/bin/python3", ROOT / "tests/programs/costs.py"]


@dataclass
class Case:
    title: str
    command: Command
    functions: tuple[str, ...] = ("heavy", "light")


CASES = [
    Case("600 busy threads", ["./costs", "crowd", "600"]),
    Case("600 busy threads of 8 ms, all in the same two phases", ["./costs", "phases", "600"]),
    Case("5,000 threads of 0.5 ms", ["./costs", "short", "5000"]),
    Case("1,500 short Python threads", [*PYTHON, "threads", "1500"]),
    Case("A long system call in Python", [*PYTHON, "call"], ("in_one_call", "light")),
    Case("A Python loop of about a tick, half of it deep", [*PYTHON, "tick", "0.97", "2000"], ("chain", "light")),
    Case("A storm of context switches", ["./costs", "storm", "50000"], ()),
    Case("1,000 short processes", ["sh", "-c", "for i in $(seq 1000); do /bin/true; done"], ()),
]


def errors(bench: Bench, case: Case, sampler: str) -> tuple[float, float]:
    """The error of the CPU time in percent, and the larger error of the two shares in points."""
    # Bash's `times` gives the kernel's account of the shell and of all that it waited for, to the millisecond.
    lines = bench.run(bench.record(["bash", "-c", '"$@"; times', "bash", *case.command], sampler)).splitlines()
    times = [time.rstrip("s").split("m") for line in lines[-2:] for time in line.split()]
    charged = sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)
    report = bench.report()
    seconds = {row["name"]: row["total_seconds"] for row in report["functions"]}
    share_errors = [
        abs(seconds.get(name, 0) - float(truth)) / charged
        for name, truth in zip(case.functions, lines[0].split(), strict=False)
    ]
    return 100 * (report["cpu_seconds"] / charged - 1), 100 * max(share_errors, default=0)


def totals(bench: Bench) -> None:
    bench.run(["gcc", "-O2", "-g", "-pthread", ROOT / "tests/programs/costs.c", "-o", "costs"])
    for case in CASES:
        for name, sampler in SAMPLERS.items():
            cpu, shares = zip(*(errors(bench, case, sampler) for _ in range(bench.rounds)), strict=True)
            figure = f"CPU time {spread(cpu, 1)}%" + (f", shares {spread(shares, 1)} points" if case.functions else "")
            show(f"{case.title}, {name}", figure)
