"""A training step that is bound by kernel launches. Prints its result as a line of JSON."""

import argparse
import collections
import json
import sys
import time
from collections.abc import Callable

import torch


def make_step() -> Callable[[], None]:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(d_model=512, nhead=8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=6).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(16, 256, 512, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        with torch.cuda.nvtx.range("step"):
            optimizer.zero_grad()
            loss = model(batch).float().square().mean()
            loss.backward()
            optimizer.step()
            torch.cuda.synchronize()

    return step


def timed(step: Callable[[], None], steps: int) -> float:
    """The mean, so that a profiler's occasional work counts too."""
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - start) / steps


def profiled(step: Callable[[], None], steps: int) -> dict[str, list[float]]:
    """Each kernel's count and seconds, according to torch.profiler."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(step, steps)
    kernels: dict[str, list[float]] = collections.defaultdict(lambda: [0, 0])
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.name.startswith(("Memcpy", "Memset")):
            kernels[event.name][0] += 1
            kernels[event.name][1] += event.device_time / 1e6
    return kernels


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--torch-profiler", action="store_true")
    parser.add_argument("--turns", action="store_true", help="time the steps again for each line of input")
    options = parser.parse_args()
    step = make_step()
    timed(step, 20)
    for _ in sys.stdin if options.turns else ["once"]:
        with torch.cuda.nvtx.range("measured"):
            result = (profiled if options.torch_profiler else timed)(step, options.steps)
        print(json.dumps({"result": result}), flush=True)


if __name__ == "__main__":
    main()
