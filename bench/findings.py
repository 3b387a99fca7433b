"""Whether the first finding is the true fault, with its twin's gain. docs/performance.md has the method."""

import json
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median
from typing import Any

from faults import LAMMPS, ON_CPU, ON_GPU, SOURCES, Fault, gpu, python
from harness import Bench, ratios, show
from predictions import TORCH_PYTHON

HANG_SECONDS = {False: 3, True: 14}


@dataclass
class Truth:
    """How many percent less time the twin takes: as a whole, and in the part that it times itself."""

    of_run: float
    of_loop: float


class SlowPrices(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(0.01)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def prepare(bench: Bench) -> None:
    bench.run(["gcc", "-O2", "-g", "-fopenmp", SOURCES / "faults.c", "-o", "faults"])
    bench.run(["mpicc", "-O2", "-g", SOURCES / "ranks.c", "-o", "ranks"])
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowPrices)
    (bench.folder / "port").write_text(str(server.server_port))
    threading.Thread(target=server.serve_forever, daemon=True).start()


@contextmanager
def beside(line: str | None) -> Iterator[None]:
    with subprocess.Popen(shlex.split(line or "true")) as process:
        yield
        process.kill()


def record(bench: Bench, name: str, line: str, limit: int = 300) -> None:
    command = ["timeout", str(limit), str(bench.taut), "record", "-qfo", f"{name}.rec", "--", "sh", "-c", line]
    subprocess.run(command, cwd=bench.folder, capture_output=True, check=False)


def measure(bench: Bench, fault: Fault) -> Truth | None:
    """Records both programs, and times bare runs of them."""
    with beside(fault.beside):
        record(bench, fault.name, fault.faulty, HANG_SECONDS["torch" in fault.faulty] if fault.kind == "hang" else 300)
    record(bench, f"{fault.name}-mended", fault.mended)
    if fault.kind == "hang":
        return None
    loops: dict[str, list[float]] = {"bare": [], "mended": []}

    def seconds(side: str, line: str, other: str | None) -> float:
        with beside(other):
            start, output = time.monotonic(), bench.run(["sh", "-c", line])
            whole = loop = time.monotonic() - start
        with suppress(ValueError, IndexError):
            loop = float(re.findall(r"\d+\.\d+", output)[-1])
        loops[side].append(loop)
        return whole

    sides = {"bare": (fault.faulty, fault.beside), "mended": (fault.mended, None)}
    runs = bench.interleave({side: partial(seconds, side, *lines) for side, lines in sides.items()})
    return Truth(*(100 * (1 - median(ratios(times, "mended"))) for times in (runs, loops)))


def report(bench: Bench, name: str) -> Any:
    return json.loads(bench.run([bench.taut, "report", f"{name}.rec", "--json"]))


def is_of_kind(fault: Fault, finding: Any) -> bool:
    return bool(finding["kind"] == fault.kind and finding["title"].startswith(fault.title))


def is_right(fault: Fault, finding: Any) -> bool:
    if not is_of_kind(fault, finding) or fault.words:
        return bool(is_of_kind(fault, finding) and str(fault.words) in json.dumps(finding))
    source = SOURCES / str(finding["file"]).rsplit("/", 1)[-1]
    line = source.read_text().splitlines()[finding["line"] - 1] if source.is_file() else ""
    return fault.name in line.partition("fault: ")[2].split(", ")


def judge(bench: Bench, fault: Fault, truth: Truth | None) -> tuple[bool, bool | None, bool]:
    """Whether the first finding is right, whether its gain is, and whether the twin has it too."""
    found = report(bench, fault.name)["findings"]
    first = next(iter(found), {"kind": None, "file": None, "line": None})
    # Every program has some hot code, so there it is the same diagnosis only in the same place.
    repeats = any(
        is_right(fault, finding) if fault.kind == "hot_code" else is_of_kind(fault, finding)
        for finding in report(bench, f"{fault.name}-mended")["findings"]
    )
    figure = f"{first['kind']} at {str(first['file']).rsplit('/', 1)[-1]}:{first['line']}"
    figure += "" if is_right(fault, first) else " (WRONG)"
    own, is_near = next((finding for finding in found if is_of_kind(fault, finding)), None), None
    if truth:
        # The twin of hot code leaves it out, where the finding halves it.
        gain = truth.of_loop if own and own["gain_of"] == "steps" else truth.of_run
        gain /= 2 if fault.kind == "hot_code" and not fault.title else 1
        is_near = bool(own and (abs(own["gain"] - gain) <= 5 or own["low"] <= gain <= own["high"]))
        figure += f"; {own['gain']:.1f}% ({own['low']:.1f} to {own['high']:.1f})" if own else ""
        figure += f" for a true {gain:.1f}%" + ("" if is_near else " (MISSED)")
    show(f"{fault.name}: {fault.kind}", figure + (" (ALSO ON THE TWIN)" if repeats else ""))
    return is_right(fault, first), is_near, repeats


def summarise(verdicts: list[tuple[bool, bool | None, bool]]) -> None:
    gains = [is_near for _, is_near, _ in verdicts if is_near is not None]
    show("The first finding is the fault, at its line", f"{sum(right for right, _, _ in verdicts)} of {len(verdicts)}")
    show("The gain is within 5 points, or in its range", f"{sum(gains)} of {len(gains)}")
    show("The twin has the finding too", f"{sum(repeats for _, _, repeats in verdicts)} of {len(verdicts)}")


def count_steps(bench: Bench, name: str, line: str, truth: int) -> None:
    record(bench, name, line)
    show(f"Steps of {name}", f"{(report(bench, name)['steps'] or {}).get('count')} for a true {truth}")


def findings(bench: Bench) -> None:
    prepare(bench)
    summarise([judge(bench, fault, measure(bench, fault)) for fault in ON_CPU])
    count_steps(bench, "training", python("training", "", TORCH_PYTHON).faulty, 150)
    count_steps(bench, "lammps", LAMMPS, 600)


def closing(bench: Bench) -> None:
    """What the findings at the end of `taut record` cost, on both sides of the size at which they are left out."""
    prepare(bench)
    lines = {f"{count:,} regions": f"{bench.build('regions')} {count}" for count in (350_000, 3_000_000, 30_000_000)}
    lines |= {"300 processes": "for i in $(seq 300); do /bin/true; done"}
    lines |= {fault.name: fault.faulty for fault in ON_CPU if fault.name in ("lock", "forest", "lammps", "long_file")}
    for name, line in lines.items():
        command = ["sh", "-c", f"{line}; date +%s.%N > ended"]
        _, quiet_megabytes = bench.cost(bench.record(command, "-q"))
        _, megabytes = bench.cost(bench.record(command))
        seconds = time.time() - float((bench.folder / "ended").read_text())
        show(f"Closing of {name}", f"{seconds:.2f} s after the program, {megabytes - quiet_megabytes:+.0f} MB")


def findings_gpu(bench: Bench) -> None:
    summarise([judge(bench, fault, measure(bench, fault)) for fault in ON_GPU])
    count_steps(bench, "logging", gpu("logging", "").faulty, 200)
    count_steps(bench, "decoding", gpu("decoding", "").faulty, 7 * 64)
