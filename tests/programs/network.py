"""PyTorch programs whose operators, layers and faults are known. The first argument chooses one."""

import collections
import copy
import ctypes
import json
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref

import torch
import torch.utils.checkpoint
from torch import nn

torch.set_num_threads(1)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.act = nn.Linear(width, width), nn.Tanh()

    def forward(self, x):
        y = self.linear(x)  # LINEAR
        return x * self.act(y)  # PRODUCT


class Net(nn.Module):
    def __init__(self, width=8, depth=3):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block(width) for _ in range(depth)), nn.Linear(width, 1)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)  # HEAD


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for batch in batches:
        model(batch).sum().backward()  # SUM
        optimizer.step()  # STEP
        optimizer.zero_grad()


def training():
    """Prints what PyTorch's own profiler counts."""
    model, batches = Net(), torch.utils.data.DataLoader(torch.ones(40, 8), batch_size=4)
    with torch.autograd.profiler.profile(use_kineto=True) as profile, torch.profiler.record_function("counted"):
        train(model, batches)
    print(json.dumps(collections.Counter(event.name() for event in profile.kineto_results.events())))


def other_thread():
    """As on a GPU, a thread that ran no forward operator runs the backward pass."""
    helper = threading.Thread(target=torch.ones(2).neg)
    helper.start()
    helper.join()
    model = Net()
    losses = [model(torch.ones(4, 8)).sum() for _ in range(10)]  # LOSSES
    thread = threading.Thread(target=lambda: [loss.backward() for loss in losses])
    thread.start()
    thread.join()


def checkpoints():
    model = Net()
    for is_reentrant in (False, True):
        torch.utils.checkpoint.checkpoint(
            model, torch.ones(8, requires_grad=True), use_reentrant=is_reentrant
        ).backward()


def closure():
    """Nearly all of the optimizer's step is its closure."""
    model, x = Net(256), torch.ones(1024, 256)
    optimizer = torch.optim.Adam(model.head.parameters())
    for _ in range(30):
        optimizer.step(lambda: model(x).sum().backward())


def brief():
    """A step is shorter than the gaps that a backward pass may have."""
    model, x = nn.Sequential(nn.ReLU(), nn.ReLU(), nn.ReLU(), nn.ReLU()), torch.ones(2)
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0)
    for _ in range(10000):
        model(x)
        weight.sum().backward()
        optimizer.step()


def names():
    x, shared = torch.ones(2), nn.ReLU()
    first, second = nn.Sequential(nn.Linear(2, 2), shared, shared), nn.Sequential(nn.Tanh())
    second(first(x))
    # A layer is replaced, and modules come and go at the same addresses.
    model = Net(2, 1)
    model(x)
    model.blocks[0].act = nn.Sigmoid()
    model(x)
    for kind in [nn.GELU, nn.ELU] * 50:
        kind()(x)
    try:
        model(torch.ones(5))
    except RuntimeError:
        model(x)
    # A slice borrows layers, and two models differ only deep inside.
    first[:1](x), first(x)
    Net(2, 2)(x)
    # The program sees no difference.
    assert type(nn.Module.__call__) is type(names)
    copy.deepcopy(pickle.loads(pickle.dumps(model)))
    alive = weakref.ref(model)
    del model
    assert alive() is None
    outer, inner = torch.profiler.record_function("outer"), torch.profiler.record_function("inner")
    outer.__enter__(), inner.__enter__(), outer.__exit__(None, None, None), inner.__exit__(None, None, None)


def shapes():
    torch.ones(64, 32, dtype=torch.bfloat16) @ torch.ones(32, 16, dtype=torch.bfloat16)
    nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2)(torch.ones(5, 4, 8, 8)).sum().backward()
    nn.ConvTranspose2d(4, 6, 2, stride=2, bias=False)(torch.ones(5, 4, 8, 8))
    query = torch.ones(2, 3, 16, 8, requires_grad=True)
    nn.functional.scaled_dot_product_attention(query, query, query, is_causal=True).sum().backward()
    torch.ones(1, 2, 1, 2, 1, 2, 3).neg()
    # Autograd still takes a gradient over, in place of copying it.
    leaf, addresses = torch.ones(4, requires_grad=True), []
    leaf.register_hook(lambda gradient: addresses.append(gradient.data_ptr()))
    (leaf * 2).sum().backward()
    assert addresses == [leaf.grad.data_ptr()]


def compiled():
    """Prints the graphs that were compiled."""
    model = Net()
    fast = torch.compile(model, backend=lambda graph, _: print(graph.code) or graph.forward)
    train(fast, [torch.ones(4, 8)] * 6)


def gpu():
    """Each call of `launch` puts a kernel of one microsecond on the stand-in for a GPU."""
    is_amd = os.path.exists("libamdhip64.so")
    driver = ctypes.PyDLL("./libamdhip64.so" if is_amd else "./libcupti.so.13")
    driver.stand_in_start()
    driver.stand_in_launch.argtypes, driver.stand_in_launch.restype = [ctypes.py_object], None
    library = torch.library.Library("test", "DEF")
    library.define("launch(Tensor x) -> ()")
    library.impl("launch", driver.stand_in_launch, "CPU")

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            torch.ops.test.launch(gradient), torch.ops.test.launch(gradient)
            return gradient

    class Launcher(nn.Module):
        def forward(self, x):
            torch.ops.test.launch(x)  # LAUNCH
            return Twice.apply(x)  # TWICE

    model, x = nn.Sequential(Launcher(), Launcher()), torch.ones(2, requires_grad=True)
    thread = threading.Thread(target=model(x).sum().backward)
    thread.start()
    thread.join()
    if is_amd:
        return
    driver.stand_in_begin_capture()
    model[1](x)
    driver.stand_in_instantiate()
    for _ in range(3):
        driver.stand_in_replay()


def rank(number):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = "file://" + os.path.abspath(f"store.{os.getppid()}")
    torch.distributed.init_process_group("gloo", store, rank=number, world_size=2)
    own = [torch.distributed.new_group([member]) for member in range(2)][number]
    torch.distributed.barrier(group=own)
    model = nn.parallel.DistributedDataParallel(Net())
    late = (time.sleep(0.1 * number) or torch.ones(4, 8) for _ in range(12))  # LATE
    train(model, late)
    torch.distributed.destroy_process_group()


def ranks():
    torch.multiprocessing.start_processes(rank, nprocs=2, start_method="fork")


def unfused():
    model = Net(16, 60)
    weights = [nn.Parameter(torch.ones(500_000)) for _ in range(8)]
    optimizer = torch.optim.Adam(weights, fused=IS_MENDED)
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    for _ in range(30):
        model(torch.ones(16))
        optimizer.step()  # UNFUSED


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 30

    def __getitem__(self, index):
        time.sleep(0.03)  # FETCH
        return torch.ones(8)


def loader():
    train(Net(), torch.utils.data.DataLoader(Slow(), num_workers=int(sys.argv[2])))


def tensors():
    """Allocates from the stand-in for PyTorch's allocator. Each step keeps 10 MB, until there is no more."""
    ctypes.PyDLL("./libcupti.so.13").stand_in_start()
    ctypes.CDLL(f"{torch.__path__[0]}/lib/libc10.so", ctypes.RTLD_GLOBAL)
    allocator = ctypes.PyDLL("./libc10_cuda.so")
    allocate, free = allocator.stand_in_allocate, allocator.stand_in_free
    allocate.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_int64]

    class Saving(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.block = allocate(100_000_000) or sys.exit(1)  # ACTIVATION
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            free(allocate(30_000_000) or sys.exit(1), 30_000_000)
            free(context.block, 100_000_000)
            return gradient

    class Layer(nn.Module):
        def forward(self, x):
            return Saving.apply(x)  # NODE

    model, x = nn.Sequential(Layer(), Layer()), torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([x], lr=0.1)
    for _ in range(20 if IS_MENDED else 1000):
        model(x).sum().backward()
        optimizer.step()
        kept = allocate(10_000_000)  # KEPT
        if IS_MENDED:
            free(kept, 10_000_000)
        else:
            time.sleep(0.004)  # Live bytes are recorded every 10 ms, so a trend needs a run of several times that.


def compilers():
    """As Inductor does, it runs a compiler before its first step."""
    model = Net()
    for _ in range(3):
        subprocess.run(["g++", "-fsyntax-only", "-xc++", "-include", "regex", os.devnull], check=True)
    train(model, [torch.ones(8)] * 10)


def recompiling():
    model = Net()
    fast = torch.compile(model, backend="eager", dynamic=False)
    train(fast, (torch.ones(1 if IS_MENDED else 1 + step // 5, 8) for step in range(30)))


IS_MENDED = "mended" in sys.argv

if __name__ == "__main__":
    globals()[sys.argv[1]]()
