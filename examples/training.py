"""The training loop of docs/how-to/pytorch.md. Give it `--mended` for the mended form."""

import sys
import time

import torch

STEPS = 100
BATCH, LENGTH, WIDTH = 32, 256, 512
IS_MENDED = "--mended" in sys.argv


def next_batch(data: torch.Tensor) -> torch.Tensor:
    batch = data[torch.randint(len(data), (BATCH,))]
    if IS_MENDED:
        batch = batch.cuda()
    noisy = batch + 0.1 * torch.randn_like(batch)
    return noisy.to("cuda", torch.bfloat16)


def main() -> None:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(d_model=WIDTH, nhead=8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=6).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.randn(256, LENGTH, WIDTH)
    start = time.perf_counter()
    for step in range(-5, STEPS):
        if step == 0:
            torch.cuda.synchronize()
            torch.cuda.nvtx.range_push("training")
            start = time.perf_counter()
        batch = next_batch(data)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
    torch.cuda.synchronize()
    torch.cuda.nvtx.range_pop()
    print(f"{(time.perf_counter() - start) / STEPS * 1e3:.1f} ms for each step")


if __name__ == "__main__":
    main()
