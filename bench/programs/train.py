"""Steps of PyTorch on a GPU. Prints each result as a line of JSON."""

import argparse
import collections
import functools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Step = Callable[[], None]


def training(sequences: int = 16, next_batch: Callable[[], torch.Tensor] | None = None) -> Step:
    """With 16 sequences it is bound by its launches."""
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(d_model=512, nhead=8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=6).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(sequences, 256, 512, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        with torch.cuda.nvtx.range("step"):
            optimizer.zero_grad()
            loss = model(next_batch() if next_batch else batch).float().square().mean()
            loss.backward()
            optimizer.step()
            torch.cuda.synchronize()

    return step


def decoding() -> Step:
    """Eight tokens of GPT-2."""
    import transformers

    with torch.device("cuda"):
        model: Any = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        model, prompt = model.half().eval(), torch.arange(12)[None]
    return lambda: model.generate(prompt, min_new_tokens=8, max_new_tokens=8, pad_token_id=0)


def noisy(spare_cores: int) -> Step:
    """The loop of examples/training.py, whose OpenMP threads prepare each batch."""
    data = torch.randn(256, 256, 512)

    def next_batch() -> torch.Tensor:
        torch.set_num_threads(len(os.sched_getaffinity(0)) - spare_cores)
        batch = data[torch.randint(len(data), (32,))]
        return (batch + 0.1 * torch.randn_like(batch)).to("cuda", torch.bfloat16)

    return training(32, next_batch)


@functools.cache
def warm_step(name: str) -> Step:
    makers: dict[str, Callable[[], Step]] = {
        "training": training,
        "decoding": decoding,
        "kernels": lambda: training(512),
        "full": lambda: noisy(0),
        "spare": lambda: noisy(1),
    }
    step = makers[name]()
    timed(step, 20 if name == "training" else 3)
    return step


def timed(step: Step, steps: int) -> float:
    """The mean, so that a profiler's occasional work counts too."""
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - start) / steps


def profiled(step: Step, steps: int) -> dict[str, list[float]]:
    """Each kernel's count and seconds, according to torch.profiler."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(step, steps)
    kernels: dict[str, list[float]] = collections.defaultdict(lambda: [0, 0])
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.name.startswith(("Memcpy", "Memset")):
            kernels[event.name][0] += 1
            kernels[event.name][1] += event.device_time / 1e6
    return kernels


def keep_on(core: int) -> None:
    """A virtual machine's cores differ in speed, so the threads that launch all use one. Other threads stay free."""
    for thread in Path("/proc/self/task").iterdir():
        if thread.name == str(os.getpid()) or (thread / "comm").read_text().startswith("pt_autograd"):
            os.sched_setaffinity(int(thread.name), {core})


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--torch-profiler", action="store_true")
    parser.add_argument(
        "--turns", action="store_true", help="each line of input names a step, how many, and maybe a core"
    )
    options = parser.parse_args()
    for line in sys.stdin if options.turns else [f"training {options.steps}"]:
        name, count, *core = line.split()
        step = warm_step(name)
        if core:
            keep_on(int(*core))
        with torch.cuda.nvtx.range("measured"):
            result = (profiled if options.torch_profiler else timed)(step, int(count))
        print(json.dumps({"result": result}), flush=True)


if __name__ == "__main__":
    main()
