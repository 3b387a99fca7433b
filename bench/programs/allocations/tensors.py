"""Runs a small transformer on the GPU. No value is read back, so it also runs where kernels do nothing.

With `peak` it trains, and prints PyTorch's own peak and what each line of this file held then. With `cost` it prints
the seconds of a launch-bound step.
"""

import json
import statistics
import sys
import time
from collections import Counter

import torch
from torch import nn


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(width, 3 * width, bias=False)
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        query, key, value = self.mix(self.norm(tokens)).chunk(3, -1)
        scores = torch.softmax(query @ key.T, -1)
        tokens = tokens + scores @ value
        hidden = nn.functional.gelu(self.up(tokens))
        return tokens + self.down(hidden)


def lines_at_peak() -> Counter[int]:
    """Replays the history in PyTorch's snapshot."""
    live: dict[int, tuple[int, int]] = {}
    total, highest, at_peak = 0, 0, live
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        if event["action"] == "alloc":
            own = (frame["line"] for frame in event["frames"] if frame["filename"] == __file__)
            live[event["addr"]] = next(own, 0), event["size"]
            total += event["size"]
            if total > highest:
                highest, at_peak = total, dict(live)
        elif event["action"] == "free_requested":
            total -= live.pop(event["addr"])[1]
    lines: Counter[int] = Counter()
    for line, size in at_peak.values():
        lines[line] += size
    return lines


def peak() -> None:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=1_000_000)
    with torch.device("cuda"):
        model = nn.Sequential(*(Block(768) for _ in range(6)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(10):
        output = model(torch.empty(4000, 768, device="cuda"))
        output.backward(torch.empty_like(output))
        optimizer.step()
        optimizer.zero_grad()
    print(json.dumps({"peak": torch.cuda.max_memory_allocated(), "lines": lines_at_peak().most_common()}))


def cost() -> None:
    with torch.device("cuda"):
        model, token = nn.Sequential(*(Block(768) for _ in range(24))), torch.empty(1, 768)
    times = []
    with torch.no_grad():
        for _ in range(600):
            start = time.perf_counter()
            model(token)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    print(statistics.median(times))


{"peak": peak, "cost": cost}[sys.argv[1]]()
