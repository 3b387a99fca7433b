"""Training steps, each with a real optimisation. Prints as JSON the seconds of each form, which take turns."""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

import torch
from torch.cuda import nvtx

Step = Callable[[], None]


def training(model: torch.nn.Module, batch: torch.Tensor, precision: str = "highest", is_fused: bool = False) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False, fused=is_fused)

    def step() -> None:
        torch.set_float32_matmul_precision(precision)
        optimizer.zero_grad()
        loss = model(batch).float().square().mean()
        loss.backward()
        with nvtx.range("optimizer"):
            optimizer.step()
        loss.item()

    return step


def bound_by_launches() -> dict[str, Step]:
    layer = torch.nn.TransformerEncoderLayer(d_model=512, nhead=8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=6).to("cuda", torch.bfloat16)
    batch = torch.randn(16, 256, 512, device="cuda", dtype=torch.bfloat16)
    return {
        "plain": training(model, batch),
        "host": training(model, batch, is_fused=True),
        "gpu": training(model, batch[:4]),
    }


def bound_by_kernels() -> dict[str, Step]:
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(24))).to("cuda")
    batch = torch.randn(8192, 1024, device="cuda")
    return {
        "plain": training(model, batch),
        "host": training(model, batch, is_fused=True),
        "gpu": training(model, batch, "high"),
    }


def main() -> None:
    forms = {"launches": bound_by_launches, "kernels": bound_by_kernels}[sys.argv[1]]()
    times: dict[str, list[float]] = {name: [] for name in forms}
    for turn in range(int(sys.argv[2]) + 1):
        for name, step in forms.items():
            start = time.perf_counter()
            with nvtx.range(f"{name} {turn}"):
                for _ in range(15):
                    step()
            times[name].append(time.perf_counter() - start)
    print(json.dumps({name: median(own[1:]) for name, own in times.items()}))


if __name__ == "__main__":
    main()
