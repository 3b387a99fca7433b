"""Compiles a function with a break in it, replays it as CUDA graphs, and prints what was compiled."""

import torch
from torch._dynamo.utils import counters


@torch.compile(mode="reduce-overhead")
def model(x):
    y = torch.sin(x) + 1
    torch._dynamo.graph_break()
    return (y @ y).relu().sum()


def replay(x):
    torch.compiler.cudagraph_mark_step_begin()
    return model(x).item()


x = torch.ones(256, 256, device="cuda")
results = [replay(x) for _ in range(3)]
with torch.cuda.nvtx.range("replays"):
    results += [replay(x) for _ in range(20)]
print(set(results), sorted(counters["stats"].items()), sorted(counters["frames"].items()))
