"""What recording PyTorch's operators and layers costs, on a CPU."""

from harness import ROOT, Bench, Command, ratios, show, spread
from predictions import TORCH_PYTHON


def operators(bench: Bench) -> None:
    program: Command = [TORCH_PYTHON, ROOT / "bench/programs/small_operators.py"]
    results = bench.compare_printed(
        {
            "bare": program,
            "Taut, with --disable pytorch": bench.record(program, "-q", "--disable", "pytorch"),
            "Taut": bench.record(program, "-q"),
            "Taut, with --enable shapes": bench.record(program, "-q", "--enable", "shapes"),
            "torch.profiler": [*program, "--torch-profiler"],
        }
    )
    show("A step of small operators, bare", f"{spread((seconds * 1e3 for seconds in results['bare']), 2)} ms")
    for tool in list(results)[1:]:
        show(f"The same under {tool}", f"{spread(ratios(results, tool), 2)} times as long")
