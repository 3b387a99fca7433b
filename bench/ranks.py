"""What recording adds to MPI, and a report over many simulated ranks."""

import re
import shutil
from pathlib import Path
from statistics import median

from harness import ROOT, Bench, Command, ratios, show, spread

OVER_LOOPBACK = "--allow-run-as-root --mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo"
MPIRUN = ["mpirun.openmpi", *OVER_LOOPBACK.split()]
WRAPPERS = "--disable=mpi,openmp,threads"


def mpi_calls(bench: Bench) -> None:
    count, program = 9_000_000, bench.folder / "messages"
    bench.run(["mpicc.openmpi", "-O2", ROOT / "bench/programs/messages.c", "-o", program])
    command: Command = [*MPIRUN, "--bind-to", "none", "-n", "1", program, str(count)]
    added, floors = [], []
    for _ in range(bench.rounds):
        bare, floor = map(float, bench.run(command).split())
        added.append(float(bench.run(bench.record(command)).split()[0]) - bare)
        floors.append(floor)
    report, times = bench.report(), ratios({"added": added, "bare": floors}, "added")
    lost = count - sum(
        span["count"] for span in report["spans"] if span["name"] in ("MPI_Irecv", "MPI_Send", "MPI_Wait")
    )
    figure = (
        f"{spread(times, 2)} times two `rdtsc`: {median(added):.0f} ns, {bench.recording_bytes() / count:.1f} bytes"
    )
    show("Time added to one MPI call, over 9 million calls", f"{figure}, {lost} lost")


def lammps(bench: Bench) -> None:
    melt = Path("/usr/share/lammps/examples/melt/in.melt")
    if not melt.exists():
        raise SystemExit("This needs Debian's lammps and lammps-examples.")
    (bench.folder / "in.melt").write_text(melt.read_text().replace("run\t\t250", "run 1500"))
    program, launch = ["lmp", "-in", "in.melt", "-log", "none"], [*MPIRUN, "-n", "2"]

    def loop_seconds(command: Command) -> float:
        return float(re.findall(r"Loop time of (\S+)", bench.run([*launch, *command]))[0])

    results = bench.interleave(
        {
            "bare": lambda: loop_seconds(program),
            "plain": lambda: loop_seconds(bench.record(program, WRAPPERS)),
            "default": lambda: loop_seconds(bench.record(program)),
        }
    )
    points = 100 * (median(ratios(results, "default", "plain")) - 1)
    figure = f"{points:+.1f} points: {spread(ratios(results, 'default'))}, plain {spread(ratios(results, 'plain'))}"
    show("Slowdown of LAMMPS on 2 ranks, over sampling alone", figure)


def simulate(bench: Bench, ranks: int, events: int) -> float:
    """Returns how long the ranks wait."""
    cargo: Command = ["cargo", "run", "-q", "--release", "--manifest-path", ROOT / "Cargo.toml"]
    return bench.printed(
        [*cargo, "-p", "taut-analysis", "--example", "simulated_job", "--", "bench.rec", str(ranks), str(events)]
    )


def many_ranks(bench: Bench) -> None:
    each_rank = []
    for ranks in (100, 256, 1024):
        shutil.rmtree(bench.folder / "bench.rec", ignore_errors=True)
        truth = simulate(bench, ranks, 100_000)
        seconds, megabytes = zip(
            *(bench.cost([bench.taut, "report", "bench.rec"]) for _ in range(bench.rounds)), strict=True
        )
        found = sum(rank["waiting_seconds"] for rank in bench.report()["job"]["ranks"])
        each_rank.append(median(seconds) / ranks)
        figure = f"{spread(seconds, 2)} s, {max(megabytes):.0f} MB, waits {found / truth:.3f} of the truth"
        show(f"Report over {ranks} simulated ranks", figure)
    show("Time for each rank", ", ".join(f"{seconds * 1e3:.1f}" for seconds in each_rank) + " ms")
