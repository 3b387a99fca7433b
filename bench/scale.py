"""Whether Taut holds up with every core busy, with ten times the events, and for a long time."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from harness import ROOT, Bench, Command, ratios, show, spread
from ranks import simulate
from reading import record_regions

EXPORTS = ["perfetto", "ctf", "sqlite", "parquet", "pprof", "folded", "hatchet", "rocpd"]
SOAK_MINUTES = 20


def busy_threads(bench: Bench) -> None:
    threads, program = len(os.sched_getaffinity(0)), bench.build("busy")
    losses: list[int] = []
    costs: list[float] = []

    def recorded(command: Command, calls: int) -> float:
        each = bench.printed(bench.record(command, "--functions=^leaf$"))
        report = bench.report("--process", "busy")
        kept = sum(span["count"] for span in report["spans"] if span["name"] == "leaf")
        losses.append(max(report["lost_events"], threads * calls - kept))
        costs.append(report["overhead"]["collector_cpu_seconds"] / (threads * calls) * 1e9)
        return each

    step_ns = bench.printed([program, str(threads), "100000", "1000"]) / 1000
    for steps, calls in ((round(297 / step_ns), 5_000_000), (0, 10_000_000)):
        command: Command = [program, str(threads), str(calls), str(steps)]
        losses.clear()
        results = bench.interleave({"bare": partial(bench.printed, command), "taut": partial(recorded, command, calls)})
        figure = f"{spread(ratios(results, 'taut'), 2)} times as long, "
        figure += f"{threads * 1e3 / median(results['taut']):.0f} million calls a second, {sum(losses)} lost, "
        figure += f"{median(costs[-bench.rounds :]):.0f} ns of the collector's for each"
        measure = f"{threads} threads, sampled, each tracing calls of {median(results['bare']):.0f} ns"
        show(measure, figure)


def ten_times(bench: Bench) -> None:
    def simulate_ranks(millions: int) -> None:
        shutil.rmtree(bench.folder / "bench.rec", ignore_errors=True)
        simulate(bench, 100, 10_000 * millions)

    commands = {
        "report": "report bench.rec",
        "report, reading every event": "report bench.rec --from 1us",
        "report --html": "report bench.rec -f --html out.html",
        "whatif": "whatif bench.rec",
        "diff": "diff bench.rec bench.rec",
        "query": "query bench.rec SELECT/**/sum(duration_ns)FROM/**/spans",
    } | {f"export {name}": f"export bench.rec --format {name} -fo out.{name}" for name in EXPORTS}
    makers: dict[str, Callable[[int], None]] = {"regions": partial(record_regions, bench), "ranks": simulate_ranks}
    for kind, make in makers.items():
        costs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
        for millions in (1, 10):
            make(millions)
            for name, arguments in commands.items():
                costs[name].append(min(bench.cost([bench.taut, *arguments.split()]) for _ in range(bench.rounds)))
        for name, ((small, small_memory), (large, large_memory)) in costs.items():
            figure = f"{small:.2f} and {large:.2f} s, {small_memory:.0f} and {large_memory:.0f} MB"
            show(f"{name}, 1 and 10 million events of {kind}", figure)
    record_regions(bench, 100)
    for name in list(commands)[:2]:
        seconds, megabytes = bench.cost([bench.taut, *commands[name].split()])
        show(f"{name}, 100 million", f"{seconds:.1f} s, {megabytes:.0f} MB")


def distinct(bench: Bench) -> None:
    program = bench.build("distinct")
    cases = {
        "a million names": bench.record([program, "names", "1000000"]),
        "100,000 stacks": bench.record([program, "stacks", "10"], "--freq=10000"),
    }
    for name, record in cases.items():
        readers = ["report bench.rec", "report bench.rec --json", "report bench.rec -f --html out.html"]
        readers.append("diff bench.rec bench.rec")
        exports = {"firefox", *EXPORTS} - ({"hatchet"} if "stacks" in name else {"pprof", "folded"})
        readers.extend(f"export bench.rec --format {export} -fo out.{export}" for export in sorted(exports))
        commands: list[Command] = [[bench.taut, *reader.split()] for reader in readers]
        for command in [record, *commands]:
            seconds, megabytes = bench.cost(command)
            show(f"{name}: {' '.join(map(str, command[1:5]))}", f"{seconds:.1f} s, {megabytes:.0f} MB")


def short_processes(bench: Bench) -> None:
    program: Command = [bench.build("spawn"), "2000"]
    agent = bench.run(bench.record(["printenv", "LD_PRELOAD"])).strip()
    bench.run(["gcc", "-shared", "-nostdlib", "-xc", "/dev/null", "-o", "empty.so"])
    commands: dict[str, Command] = {
        "taut record": bench.record(program, "-q"),
        "taut record --disable agent": bench.record(program, "-q", "--disable=agent"),
        "an empty preloaded library": ["env", f"LD_PRELOAD={bench.folder}/empty.so", *program],
        "the agent alone, recording nothing": ["env", f"LD_PRELOAD={agent}", *program],
    }
    results = bench.compare_printed({"bare": program, **commands})
    for name in commands:
        show(f"Processes of {median(results['bare']):.0f} us, under {name}", spread(ratios(results, name), 2))


def switches(bench: Bench) -> None:
    turns, core = 1_500_000, str(min(os.sched_getaffinity(0)))
    bench.run(["gcc", "-O2", "-pthread", ROOT / "tests/programs/costs.c", "-o", "costs"])
    program: Command = ["taskset", "-c", core, "./costs", "storm", str(turns)]
    perf: Command = ["perf", "record", "-qN", "--no-bpf-event", "--switch-events", "-F", "1000", "--", *program]
    results = bench.compare_timed({"bare": program, "taut": bench.record(program, "-q"), "perf": perf})
    figure = f"{spread(ratios(results, 'taut'), 2)}; perf {spread(ratios(results, 'perf'), 2)}"
    show(f"Slowdown at {2 * turns / median(results['bare']):,.0f} switches a second", figure)
    long_bytes = bench.recording_bytes()
    bench.run(bench.record([*program[:-1], str(turns // 3)], "-q"))
    each = (long_bytes - bench.recording_bytes()) / (2 * (turns - turns // 3))
    show("Bytes on disk for each further switch", f"{each:.2f}, or {each * 278_000 * 3600 / 1e6:.0f} MB an hour")


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1e3


def soak(bench: Bench) -> None:
    if not shutil.which("redis-server"):
        raise SystemExit("This needs Debian's redis-server.")
    client, port = ["-h", "127.0.0.1", "-p", "16379"], ["--bind", "127.0.0.1", "--port", "16379"]
    # It forks to save every half minute.
    server = bench.record(["redis-server", *port, "--save", "30", "1"], "--functions=^(get|set|incr)Command$")
    load = ["redis-benchmark", *client, "-l", "-q", "-c", "20", "-r", "100000", "-t", "get,set,incr"]
    with subprocess.Popen(server, cwd=bench.folder, stdout=subprocess.PIPE, text=True) as taut:
        assert taut.stdout
        pid = int(next(line for line in taut.stdout if "Ready to accept" in line).split(":")[0])
        with subprocess.Popen(load, stdout=subprocess.DEVNULL) as clients:
            memory = []
            for _ in range(SOAK_MINUTES):
                time.sleep(60)
                memory.append((resident_megabytes(taut.pid), resident_megabytes(pid)))
            clients.terminate()
        statistics = bench.run(["redis-cli", *client, "info", "commandstats"])
        bench.run(["redis-cli", *client, "shutdown", "nosave"])
        taut.communicate()
    for name, megabytes in zip(("Taut", "Redis"), zip(*memory, strict=True), strict=True):
        early, late = max(megabytes[2:5]), max(megabytes[-3:])
        show(f"{name}'s memory at 5 and {SOAK_MINUTES} minutes", f"{early:.0f} and {late:.0f} MB")
    served = sum(int(statistics.split(f"cmdstat_{name}:calls=")[1].split(",")[0]) for name in ("get", "set", "incr"))
    report = bench.report()
    traced = sum(span["count"] for span in report["spans"] if span["name"].endswith("Command"))
    figure = f"{traced} of the {served} that Redis counts, {report['lost_events']} events lost, "
    figure += f"in {bench.recording_bytes() / 1e6:.0f} MB"
    show("Traced commands", figure)
