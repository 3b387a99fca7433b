"""Traced calls beside uftrace's, and Python beside py-spy and viztracer."""

import shutil
from statistics import median

from harness import ROOT, Bench, Command, ratios, show, spread

TOOLS = ROOT / "target/tools"
PYTHON = "/usr/bin/python3"
PURE = ROOT / "bench/programs/pure.py"


def uftrace(command: Command, pattern: str) -> Command:
    return ["uftrace", "record", "--no-libcall", "--no-event", "-P", pattern, *command]


def added(results: dict[str, list[float]], name: str) -> list[float]:
    return [value - bare for value, bare in zip(results[name], results["bare"], strict=True)]


def show_share(measure: str, results: dict[str, list[float]], peer: str, unit: str) -> None:
    ours, theirs = added(results, "taut"), added(results, peer)
    shares = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    figure = f"{median(ours):.3g} {unit}; {peer} {median(theirs):.3g} {unit}; ratio {spread(shares, 2)}"
    show(measure, figure)


def calls(bench: Bench) -> None:
    count = 10_000_000
    program: Command = [bench.build("calls"), str(count)]
    commands = {
        "bare": program,
        "taut": bench.record(program, "--functions=^leaf$"),
        "uftrace": uftrace(program, "^leaf$"),
    }
    show_share("Time added to one call", bench.compare_printed(commands), "uftrace", "ns")
    kept, size = bench.report()["spans"][0]["count"], bench.recording_bytes() / count
    show("Size of one call on disk", f"{size:.1f} bytes, {count - kept} lost")
    if str(count) not in bench.run(["uftrace", "report"]):
        raise SystemExit("uftrace did not record every call.")
    for title, options in (("Report", []), ("Report that reads every call", ["--thread=calls"])):
        reports: dict[str, Command] = {
            "bare": ["true"],
            "taut": [bench.taut, "report", "bench.rec", *options],
            "uftrace": ["uftrace", "report"],
        }
        show_share(f"{title}, over 10 million", bench.compare_timed(reports), "uftrace", "s")


def start_up(bench: Bench) -> None:
    count = 20_000
    functions = "".join(f"int f{n}(int x) {{ volatile int a[9]; return a[x] * {n}; }}\n" for n in range(count))
    (bench.folder / "many.c").write_text(functions + "int main(void) { return f7(0) * 0; }")
    bench.run(["gcc", "-O0", "many.c", "-o", "many"])
    commands: dict[str, Command] = {
        "bare": ["./many"],
        "taut": bench.record(["./many"], "--functions=^f[0-9]"),
        "uftrace": uftrace(["./many"], "^f[0-9]"),
    }
    results = bench.compare_timed(commands)
    if bench.report()["warnings"] or " f7" not in bench.run(["uftrace", "report"]):
        raise SystemExit("Not every function was patched.")
    show_share("Time added from launch to exit, with 20,000 functions patched", results, "uftrace", "s")


def python_sampling(bench: Bench) -> None:
    program: Command = [PYTHON, PURE, "loop", "8000000"]
    spy: Command = [
        TOOLS / "python/bin/py-spy",
        "record",
        "--rate=1000",
        "--format=raw",
        "--output=spy.txt",
        "--",
        *program,
    ]
    results = bench.compare_printed(
        {
            "bare": program,
            "plain": bench.record(program, "--disable=python"),
            "at 1 kHz": bench.record(program, "--freq=1000"),
            "by default": bench.record(program),
            "py-spy": ["sh", "-c", '"$@" | grep "^[0-9]"', "-", *spy],
        }
    )
    for name in ("by default", "at 1 kHz"):
        points = 100 * (median(ratios(results, name)) - median(ratios(results, "plain")))
        figure = f"{points:+.1f} points: {spread(ratios(results, name))}, plain {spread(ratios(results, 'plain'))}"
        show(f"Sampling Python {name}", figure)
    show("py-spy at 1 kHz", spread(ratios(results, "py-spy")))


def python_depth(bench: Bench) -> None:
    for depth in (10, 300, 900):
        program: Command = [PYTHON, PURE, "loop", "5000000", str(depth)]
        results = bench.compare_printed({"bare": program, "taut": bench.record(program, "-q")})
        show(f"Slowdown of Python at {depth} frames", spread(ratios(results, "taut"), 2))


def python_calls(bench: Bench) -> None:
    count = 1_000_000
    program: Command = [PYTHON, PURE, "calls", str(count)]
    shutil.copytree(TOOLS / "viztracer", bench.folder / "packages", dirs_exist_ok=True)
    # It is started and never saved, since only what a call costs is compared.
    viztracer = (
        "import runpy, sys, viztracer; sys.argv.pop(0); viztracer.VizTracer().start(); runpy.run_path(sys.argv[0])"
    )
    commands: dict[str, Command] = {
        "bare": program,
        "taut": bench.record(program, "--python-functions=^leaf$"),
        "viztracer": ["env", "PYTHONPATH=packages", PYTHON, "-c", viztracer, *program[1:]],
    }
    results = bench.compare_printed(commands)
    if bench.report()["spans"][0]["count"] != count:
        raise SystemExit("Taut lost calls.")
    show_share("Time added to one Python call", results, "viztracer", "ns")
