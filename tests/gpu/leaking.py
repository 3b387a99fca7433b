"""Keeps 32 MiB of each step, until PyTorch's share of the GPU is full or the steps end. Prints PyTorch's own peak."""

import sys

import torch

torch.cuda.set_per_process_memory_fraction(4e9 / torch.cuda.get_device_properties(0).total_memory)
model = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 4096)).cuda()
optimizer, history = torch.optim.SGD(model.parameters(), lr=1e-4), []
try:
    for _ in range(int(sys.argv[1])):
        output = model(torch.randn(2048, 4096, device="cuda"))
        history.append(output.detach().clone())
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
finally:
    print(torch.cuda.max_memory_allocated())
