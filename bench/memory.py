"""What recording memory costs and how right it is, beside memray, heaptrack and PyTorch's own snapshot."""

import json
import re
import shutil
import statistics
from pathlib import Path

from harness import ROOT, Bench, Command, ratios, show, spread
from predictions import PYTHON, TORCH_PYTHON

PROGRAMS = ROOT / "bench/programs/allocations"
ETL = PROGRAMS / "etl.py"

# What each line of a file had live at memray's high-water mark.
MEMRAY_LINES = """
import collections, json, sys, memray
lines = collections.Counter()
for record in memray.FileReader("memray.bin").get_high_watermark_allocation_records():
    lines[next((line for _, file, line in record.stack_trace() if file == sys.argv[1]), 0)] += record.size
print(json.dumps(lines))
"""


def memray(*options: str | Path) -> Command:
    return [PYTHON, "-m", "memray", "run", "-qfo", "memray.bin", *options]


def show_slowdowns(name: str, results: dict[str, list[float]]) -> None:
    figures = (f"{tool} {spread(ratios(results, tool), 2)}" for tool in results if tool != "bare")
    show(f"Slowdown of {name}, {statistics.median(results['bare']):.1f} s bare", "; ".join(figures))


def heap_cost(bench: Bench) -> None:
    def under_taut(command: Command) -> dict[str, Command]:
        plain, sampled = bench.record(command, "-q"), bench.record(command, "-q", "--memory")
        return {"bare": command, "Taut": plain, "with --memory": sampled}

    peers = {"memray": memray(ETL), "memray with Python's objects": memray("--trace-python-allocators", ETL)}
    show_slowdowns("a pandas job", bench.compare_printed({**under_taut([PYTHON, ETL]), **peers}))
    bench.run(["g++", "-O2", "-g", PROGRAMS / "index.cpp", "-o", "index"])
    heaptrack = ["sh", "-c", "heaptrack -o heaptrack ./index | grep -E '^[0-9.]+$'"]
    show_slowdowns("a C++ index", bench.compare_printed({**under_taut(["./index"]), "heaptrack": heaptrack}))


def heap_lines(bench: Bench) -> None:
    truth = json.loads(bench.run(memray("--trace-python-allocators", ETL, "--truth")))
    theirs = json.loads(bench.run([PYTHON, "-c", MEMRAY_LINES, ETL]))
    found = []
    for _ in range(bench.rounds):
        bench.run(bench.record([PYTHON, ETL], "-q", "--memory"))
        rows = bench.report()["memory"]["host"]["lines"]
        found.append({row["line"]: row["peak_bytes"] for row in rows if row["file"] == str(ETL)})
    for number, text in enumerate(ETL.read_text().splitlines(), 1):
        if true_bytes := truth.get(text.rpartition("# ")[2]):
            ours, peer = spread(own.get(number, 0) / true_bytes for own in found), theirs.get(str(number), 0)
            kind = text.rpartition("# ")[2].lower()
            show(
                f"A line that holds {true_bytes / 1e6:.0f} MB ({kind}), over that",
                f"{ours}; memray {peer / true_bytes:.3f}",
            )


def heap_length(bench: Bench) -> None:
    """The longer run takes a minute for each round. Give 60 rounds for an hour."""
    bench.run(["gcc", "-O2", "-g", PROGRAMS / "stacks.c", "-o", "stacks"])
    for seconds in (6 * bench.rounds, 60 * bench.rounds):
        bench.run(bench.record(["./stacks", str(seconds)], "-q", "--memory"), seconds + 600)
        report = bench.report("--process", "stacks")
        figure = f"{report['memory']['host']['allocated_bytes'] / 1e12:.1f} TB allocated; "
        figure += f"a recording of {bench.recording_bytes() / 1e6:.1f} MB; "
        show(
            f"{seconds} s of allocations",
            figure + f"the collector {report['overhead']['collector_peak_bytes'] / 1e6:.0f} MB",
        )


def cuda_python(bench: Bench) -> tuple[str, Command]:
    """With no GPU, PyTorch's own allocator runs on a runtime that does nothing."""
    if shutil.which("nvidia-smi"):
        return "", [TORCH_PYTHON]
    question = "import torch; print(torch.__path__[0], torch.version.cuda)"
    folder, version = bench.run([TORCH_PYTHON, "-c", question]).split()
    if version == "None":
        raise SystemExit("This needs a build of PyTorch for CUDA. Name its Python in BENCH_TORCH_PYTHON.")
    libraries = [f"{folder}/lib/lib{name}.so" for name in ("c10_cuda", "torch_cuda", "torch_python", "caffe2_nvrtc")]
    names = set(re.findall(r" ((?:cuda[A-Z]|__cuda|cublas|cu[A-Z])\w+)", bench.run(["nm", "-Du", *libraries])))
    stubs = "".join(f"__attribute__((weak)) long {name}() {{ return 0; }}\n" for name in sorted(names))
    (bench.folder / "stubs.c").write_text(stubs)
    headers = ROOT / f"target/tools/cupti-{version.split('.')[0]}.0"
    sources: Command = ["-I", headers, PROGRAMS / "empty_runtime.c", "stubs.c"]
    bench.run(["gcc", "-O2", "-shared", "-fPIC", *sources, "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"])
    return ", with no GPU", ["env", f"LD_PRELOAD={bench.folder}/libcuda.so.1", TORCH_PYTHON]


def tensors(bench: Bench) -> None:
    (remark, python), script = cuda_python(bench), PROGRAMS / "tensors.py"
    theirs = json.loads(bench.run(bench.record([*python, script, "peak"], "-q")))
    ours = bench.report()["memory"]["gpu"]
    show(f"The peak of tensors, over max_memory_allocated{remark}", f"{ours['tensor_peak_bytes'] / theirs['peak']:.4f}")
    # PyTorch's snapshot has no line for the tensors of the backward pass, which Taut gives to their forward lines.
    question = "select line, sum(peak_bytes) as bytes from memory where coalesce(layer, '') not like '%(backward)' "
    rows = bench.run([bench.taut, "query", "bench.rec", question + "group by 1 order by 2 desc limit 5", "--json"])
    top = [[row["line"], row["bytes"]] for row in json.loads(rows)]
    their_top = [row for row in theirs["lines"] if row[0] != 0][:5]
    if [line for line, _ in top] == [line for line, _ in their_top]:
        # The snapshot has the sizes that were asked for, and Taut those of the blocks, as the peak does.
        excess = max(100 * (own / other - 1) for (_, own), (_, other) in zip(top, their_top, strict=True))
        show("The top five lines", f"as in the snapshot, with at most {excess:.1f}% more bytes")
    else:
        show("The top five lines", f"{top}; in the snapshot {their_top}")
    program: Command = [*python, script, "cost"]
    without = bench.record(program, "-q", "--disable", "gpu-memory")
    results = bench.compare_printed({"bare": program, "without": without, "with": bench.record(program, "-q")})
    points = (100 * (a - b) for a, b in zip(ratios(results, "with"), ratios(results, "without"), strict=True))
    step = f"a launch-bound step of {statistics.median(results['bare']) * 1e3:.1f} ms"
    show(f"Points that tensors add to {step}{remark}", spread(points, 1))
