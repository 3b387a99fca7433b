"""Programs on packaged libraries with one fault each. They are run and marked as those of faults.c are."""

import hashlib
import multiprocessing
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

IS_MENDED = len(sys.argv) > 2


def count_words(text: str) -> int:
    return sum(len(word) for _ in range(200) for word in text.split())  # fault: gil


def gil() -> None:
    with (ProcessPoolExecutor if IS_MENDED else ThreadPoolExecutor)(2) as pool:
        list(pool.map(count_words, ["one two three " * 2000] * 24))


def cache() -> None:
    lock, block, digests = threading.Lock(), bytes(8 << 20), {}

    def store(key: int) -> None:
        early = hashlib.md5(block).digest() if IS_MENDED else b""
        with lock:  # fault: cache
            digests[key] = early or hashlib.md5(block).digest()  # fault: cache

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(store, range(120)))


def collatz(number: int) -> int:
    return sum(step * step % 7 for step in range(number))  # fault: chunks


def chunks() -> None:
    with multiprocessing.Pool(2) as pool:
        pool.map(collatz, range(0, 100_000, 200), chunksize=5 if IS_MENDED else 250)


def commits() -> None:
    Path("orders.db").unlink(missing_ok=True)
    database = sqlite3.connect("orders.db")
    database.execute("CREATE TABLE orders(digest)")
    for number in range(600):
        database.execute("INSERT INTO orders VALUES (?)", [hashlib.md5(bytes(200_000 + number)).digest()])
        if not IS_MENDED:
            database.commit()  # fault: commits
    database.commit()


def fetching() -> None:
    import requests  # type: ignore[import-untyped]

    session, port = requests.Session(), Path("port").read_text()
    for number in range(100):
        if not IS_MENDED or number == 0:
            session.get(f"http://127.0.0.1:{port}/prices")  # fault: fetching
        collatz(100_000)


def imports() -> None:
    if not IS_MENDED:
        import sklearn.ensemble  # noqa: F401  # fault: imports
    collatz(5_000_000)


def rows() -> None:
    import numpy
    import pandas

    table = pandas.DataFrame(numpy.random.default_rng(1).random((1_000_000, 2)), columns=["price", "count"])
    for _ in range(3):
        table.sort_values("price")
    table = table[:600_000]
    table["total"] = table["price"] * table["count"] if IS_MENDED else table.apply(sum, axis=1)  # fault: rows


def forest() -> None:
    import numpy
    from sklearn.ensemble import RandomForestClassifier

    points = numpy.random.default_rng(1).random((12_000, 20))
    labels = points.sum(axis=1) > 10
    RandomForestClassifier(60, n_jobs=2).fit(points, labels)
    RandomForestClassifier(80, n_jobs=2 if IS_MENDED else 1).fit(points, labels)  # fault: forest


def accounts() -> None:
    locks, meeting = [threading.Lock(), threading.Lock()], threading.Barrier(1 if IS_MENDED else 2)

    def transfer(source: int) -> None:
        first, second = locks if IS_MENDED or source else locks[::-1]
        with first:
            meeting.wait()
            with second:  # fault: accounts
                pass

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(transfer, range(2)))


def full_pipe() -> None:
    child = subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE)
    child.communicate() if IS_MENDED else child.wait()  # fault: full_pipe


def prepare(rounds: int) -> None:
    [sum(range(2000)) for _ in range(rounds)]  # fault: straggler


def distributed(rounds: tuple[int, int], skips: bool) -> float:
    import torch

    torch.distributed.init_process_group("gloo")
    model: Any = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(128, 128))
    batch, rank, start = torch.randn(64, 128), torch.distributed.get_rank(), time.perf_counter()
    for step in range(200):
        prepare(rounds[rank])
        model(batch).sum().backward()
        if skips and step == 20 and rank == 0:
            torch.distributed.barrier()  # fault: lone_barrier
    seconds = time.perf_counter() - start
    # A group that outlives the interpreter can abort the process.
    del model
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return seconds


def straggler() -> float:
    return distributed((450, 450) if IS_MENDED else (100, 800), False)


def lone_barrier() -> float:
    return distributed((10, 10), not IS_MENDED)


def train(model: Any, optimizer: Any, batches: Any) -> float:
    start = time.perf_counter()
    for batch in batches:
        model(batch).square().mean().backward()  # fault: lengths
        optimizer.step()  # fault: optimizer
        optimizer.zero_grad()
    return time.perf_counter() - start


def perceptron(width: int) -> Any:
    import torch

    torch.set_num_threads(1)
    return torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(6)))


def optimizer() -> float:
    import torch

    model = perceptron(768)
    return train(model, torch.optim.AdamW(model.parameters(), fused=IS_MENDED), [torch.randn(64, 768)] * 100)


class Noise:
    def __len__(self) -> int:
        return 6400

    def __getitem__(self, index: int) -> Any:
        import torch

        return torch.randn(16, 512).sort().values.mean(0)  # fault: batches


def batches() -> float:
    import torch

    model, data = perceptron(512), cast(Any, Noise())
    loader = torch.utils.data.DataLoader(data, batch_size=64, num_workers=2 * IS_MENDED)
    return train(model, torch.optim.SGD(model.parameters(), lr=1e-3), loader)


def lengths() -> float:
    import torch

    model = perceptron(512)
    compiled = torch.compile(model, backend="aot_eager", dynamic=IS_MENDED)
    compiled(torch.randn(60, 512)).sum().backward()
    inputs = (torch.randn(60 + step // 20, 512) for step in range(140))
    return train(compiled, torch.optim.SGD(model.parameters(), lr=1e-3), inputs)


def training() -> None:
    import torch
    from torch import nn

    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.Flatten(), nn.Linear(25088, 10))
    optimizer, images = torch.optim.Adam(model.parameters()), torch.randn(32, 3, 32, 32)
    for _ in range(150):
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    start = time.perf_counter()
    print(globals()[sys.argv[1]]() or time.perf_counter() - start)
