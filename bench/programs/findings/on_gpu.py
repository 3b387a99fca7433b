"""Programs on PyTorch, JAX and CuPy with one fault each. They are run and marked as those of faults.c are."""

import sys
import time
from collections.abc import Callable
from typing import Any

IS_MENDED = len(sys.argv) > 2
WARM_UP = 5


def timed(step: Callable[[], object], count: int, synchronise: Callable[[], object]) -> float:
    for number in range(count):
        if number == WARM_UP:
            synchronise()
            start = time.perf_counter()
        step()
    synchronise()
    return time.perf_counter() - start


def trainer(width: int, depth: int) -> Callable[[Any], Any]:
    import torch

    layers = [layer for _ in range(depth) for layer in (torch.nn.Linear(width, width), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).cuda().bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def train(batch: Any) -> Any:
        optimizer.zero_grad()
        loss = model(batch).float().square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return train


def small_layers() -> float:
    import torch

    layer = torch.nn.TransformerEncoderLayer(256, 4, 512, batch_first=True, activation=torch.tanh)
    model, tokens = torch.nn.TransformerEncoder(layer, 12).cuda().eval(), torch.randn(1, 16, 256).cuda()
    torch.set_grad_enabled(False)

    def step() -> None:
        model(tokens)  # fault: small_layers

    if IS_MENDED:
        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
    return timed(graph.replay if IS_MENDED else step, 600, torch.cuda.synchronize)


def augment(index: int) -> Any:
    import torch

    return torch.randn(600_000).sort().values[: 64 * 2048].reshape(64, 2048).bfloat16()  # fault: loader


class Images:
    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int) -> Any:
        return augment(index)


def loader() -> float:
    import torch

    train, images = trainer(2048, 12), Images()
    data: Any = [images[0]] * 10_000 if IS_MENDED else images
    batches = iter(torch.utils.data.DataLoader(data, batch_size=None, num_workers=2, pin_memory=True))
    return timed(lambda: train(next(batches).cuda(non_blocking=True).repeat(256, 1)), 150, torch.cuda.synchronize)


def noise() -> float:
    import torch

    train = trainer(2048, 6)

    def step() -> None:
        batch = torch.randn(2048, 2048, device="cuda" if IS_MENDED else "cpu")  # fault: noise
        train(batch.cuda().bfloat16().repeat(8, 1))

    return timed(step, 150, torch.cuda.synchronize)


def logging() -> float:
    import torch

    train, batch = trainer(4096, 4), torch.randn(16384, 4096, device="cuda").bfloat16()

    def step() -> None:
        sum(range(400_000))
        loss = train(batch)
        if not IS_MENDED:
            loss.item()  # fault: logging

    return timed(step, 200, torch.cuda.synchronize)


def pageable() -> float:
    import torch

    train, batch = trainer(4096, 4), torch.randn(64, 4096).bfloat16()
    batch = batch.pin_memory() if IS_MENDED else batch

    def step() -> None:
        on_device = batch.to("cuda", non_blocking=IS_MENDED)  # fault: pageable
        sum(range(400_000))
        train(on_device.repeat(384, 1))

    return timed(step, 150, torch.cuda.synchronize)


def single_precision() -> float:
    import torch

    points, weights = torch.randn(8192, 4096, device="cuda"), torch.randn(4096, 4096, device="cuda").half()
    torch.set_float32_matmul_precision("high" if IS_MENDED else "highest")

    def step() -> None:
        points @ points.T  # fault: single_precision
        for _ in range(10):
            points.half() @ weights

    return timed(step, 200, torch.cuda.synchronize)


def unfused() -> float:
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(12))).cuda()
    optimizer, batch = torch.optim.AdamW(model.parameters(), fused=IS_MENDED or None), torch.randn(8, 4096).cuda()

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()  # fault: unfused

    return timed(step, 200, torch.cuda.synchronize)


def read_back() -> float:
    import jax

    def loss(weights: Any, batch: Any) -> Any:
        return jax.numpy.square(jax.numpy.tanh(jax.numpy.tanh(batch @ weights) @ weights)).mean()

    def update(weights: Any, batch: Any) -> Any:
        value, gradient = jax.value_and_grad(loss)(weights, batch)
        return weights - 0.01 * gradient, value

    compiled, state, batch = jax.jit(update), [jax.numpy.ones((4096, 4096))], jax.numpy.ones((16384, 4096))

    def step() -> None:
        sum(range(400_000))
        state[0], value = compiled(state[0], batch)
        if not IS_MENDED:
            float(value)  # fault: read_back

    return timed(step, 200, lambda: state[0].block_until_ready())


def columns() -> float:
    import cupy

    table = cupy.ones((400, 20_000), dtype=cupy.float32)

    def step() -> None:
        for part in [table] if IS_MENDED else table:  # fault: columns
            cupy.sqrt(part * part + 1, out=part)  # fault: columns
        table.sum()

    return timed(step, 150, cupy.cuda.Device().synchronize)


def residual() -> float:
    import cupy

    field, home = cupy.ones((512, 512), cupy.float32), cupy.asarray if IS_MENDED else cupy.asnumpy

    def step() -> None:
        before = field.copy()
        field[1:-1, 1:-1] = 0.25 * (before[2:, 1:-1] + before[:-2, 1:-1] + before[1:-1, 2:] + before[1:-1, :-2])
        abs(home(field) - home(before)).max()  # fault: residual

    return timed(step, 2000, cupy.cuda.Device().synchronize)


def eager_update() -> float:
    import jax
    import optax

    def loss(weights: Any, values: Any) -> Any:
        for layer in weights:
            values = jax.numpy.tanh(values @ layer)
        return values.mean()

    adam, weights, batch = optax.adam(1e-3), [jax.numpy.ones((1024, 1024))] * 6, jax.numpy.ones((16384, 1024))
    gradient = jax.jit(jax.grad(loss))

    def update(weights: Any, moments: Any, gradients: Any) -> Any:
        changes, moments = adam.update(gradients, moments)  # fault: eager_update
        return optax.apply_updates(weights, changes), moments

    apply, state = jax.jit(update) if IS_MENDED else update, [weights, adam.init(weights)]

    def step() -> None:
        state[:] = apply(state[0], state[1], gradient(state[0], batch))

    return timed(step, 120, lambda: jax.block_until_ready(state))


def decoding() -> float:
    import torch
    import transformers

    model: Any = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    model, prompt, start = model.cuda().eval(), torch.arange(12, device="cuda")[None], time.perf_counter()
    for _ in range(7):
        model.generate(prompt, min_new_tokens=64, max_new_tokens=64, pad_token_id=0)  # fault: decoding
    return time.perf_counter() - start


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
