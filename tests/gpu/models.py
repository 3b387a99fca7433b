"""Runs ten steps of a model inside a region. With `--torch-profiler` it prints each operator's count and GPU time."""

import collections
import fcntl
import json
import sys

import torch


def training(model, loss_of):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step():
        loss_of().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def gpt2():
    import transformers

    return transformers.GPT2LMHeadModel(transformers.GPT2Config()).cuda()


def gpt2_decoding():
    model, prompt = gpt2().half().eval(), torch.arange(12, device="cuda")[None]
    return lambda: model.generate(prompt, min_new_tokens=8, max_new_tokens=8, pad_token_id=0)


def gpt2_training():
    model, tokens = gpt2(), torch.randint(50_000, (8, 256), device="cuda")
    return training(model, lambda: model(tokens, labels=tokens).loss)


def resnet():
    import torchvision

    model, images = torchvision.models.resnet18().cuda(), torch.randn(64, 3, 224, 224, device="cuda")
    return training(model, lambda: model(images).square().mean())


def compiled():
    model = torch.compile(torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.GELU()).cuda())
    batch = torch.randn(2048, 4096, device="cuda")
    return training(model, lambda: model(batch).square().mean())


def captured():
    layers = torch.nn.Linear(4096, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 8)
    model, batch = torch.nn.Sequential(*layers).cuda(), torch.randn(2048, 4096, device="cuda")
    model(batch)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(batch)
    return graph.replay


def run(step, count):
    for _ in range(count):
        step()
    torch.cuda.synchronize()


# Several of these programs start at once. Kernels that share the GPU take longer, so the measured steps have it alone.
turn = open(__file__)  # noqa: SIM115
fcntl.flock(turn, fcntl.LOCK_SH)
torch.manual_seed(1)
step = globals()[sys.argv[1]]()
run(step, 3)
fcntl.flock(turn, fcntl.LOCK_EX)
if "--torch-profiler" in sys.argv:
    with torch.profiler.profile() as profile:
        run(step, 10)
    turn.close()
    counts = collections.Counter(event.name() for event in profile.profiler.kineto_results.events())
    rows = (row for row in profile.key_averages() if row.key.startswith("aten::"))
    print(json.dumps({row.key: (counts[row.key], row.self_device_time_total / 1e6) for row in rows}))
else:
    with torch.cuda.nvtx.range("measured"):
        run(step, 10)
    turn.close()
