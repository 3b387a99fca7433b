"""Under torchrun: 20 steps of data-parallel training, and 5 reductions of a million floats."""

import torch
import torch.distributed as distributed

distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512).cuda())
for _ in range(20):
    model(torch.ones(8, 512, device="cuda")).sum().backward()
values = torch.ones(1_000_000, device="cuda")
for _ in range(5):
    distributed.reduce(values, 0)
print(values.sum().item())
distributed.destroy_process_group()
