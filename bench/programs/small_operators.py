"""Prints the seconds of a step of a transformer that is so small that the time is all in calling its operators."""

import statistics
import sys
import time

import torch

torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(1, 4, 16)


def step() -> float:
    start = time.perf_counter()
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return time.perf_counter() - start


def median_step() -> float:
    return statistics.median([step() for _ in range(200)][20:])


if "--torch-profiler" in sys.argv:
    with torch.profiler.profile():
        print(median_step())
else:
    print(median_step())
