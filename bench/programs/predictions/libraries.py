"""Programs on Python's libraries for parallel work: `libraries.py NAME`. `work.py` has what is made faster."""

import asyncio
import http.client
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from work import SCALE, measured, other, target


def uneven(task: int) -> float:
    return other(20) if task else target(500)


def both(_: object) -> float:
    return target(30) + other(20)


def in_threads(count: int, body: Callable[[], object]) -> None:
    threads = [threading.Thread(target=body) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def gil() -> None:
    in_threads(4, lambda: target(150) + other(50))


def thread_pool() -> None:
    def fetch(_: int) -> None:
        time.sleep(0.02)
        target(5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fetch, range(160)))


def process_pool() -> None:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(uneven, range(36), chunksize=1)


def executor() -> None:
    with ProcessPoolExecutor(2) as pool:
        for _ in pool.map(both, range(30)):
            other(3)


def ray() -> None:
    import ray

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False)
    produce, combine = ray.remote(lambda: target(40)), ray.remote(lambda *_: other(25))
    ray.get([produce.remote() for _ in range(8)] + [combine.remote() for _ in range(4)])
    with measured():
        for _ in range(8):
            ray.get(combine.remote(*[produce.remote() for _ in range(4)]))


def event_loop() -> None:
    async def ticks() -> None:
        start = time.monotonic()
        for tick in range(1, 41):
            target(12)
            await asyncio.sleep(start + 0.02 * tick - time.monotonic())

    asyncio.run(ticks())


def joblib() -> None:
    from joblib import Parallel, delayed

    Parallel(n_jobs=2)(delayed(target)(250) for _ in range(8))


def grid_search() -> None:
    import numpy
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    rows = numpy.random.default_rng(1).random((200, 5))
    model = make_pipeline(FunctionTransformer(lambda rows: rows + 0 * target(40)), Ridge())
    search = GridSearchCV(model, {"ridge__alpha": [1, 2, 3, 4]}, n_jobs=2)
    search.fit(rows, rows[:, 0])
    with measured():
        search.fit(rows, rows[:, 0])


def dask() -> None:
    from dask.delayed import delayed
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        client.gather(client.map(both, range(4)))
        with measured():
            delayed(other)(delayed(max)([delayed(both)(task) for task in range(30)])).compute()


def pandas() -> None:
    import numpy
    import pandas

    frame = pandas.DataFrame({"key": numpy.arange(400_000) % 50, "value": numpy.arange(400_000.0)})
    with measured():
        frame.groupby("key")["value"].agg(lambda values: values.sum() + target(12))
        frame.sort_values("key").head(100_000).to_csv(os.devnull)


def application() -> Any:
    import flask

    app = flask.Flask("served")
    app.add_url_rule("/", "index", lambda: {"sum": target(6)})
    return app


def load(port: int, requests: int = 30) -> None:
    def ask() -> None:
        for _ in range(requests):
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/")
            connection.getresponse().read()

    in_threads(4, ask)


def serve(command: Callable[[int], list[str]], requests: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(command(listener.fileno()), pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL)
        load(listener.getsockname()[1], 4)
        with measured():
            load(listener.getsockname()[1], requests)
        server.terminate()
        server.wait()


def flask_command(listener: int) -> list[str]:
    server = f"serving.make_server('127.0.0.1', 0, libraries.application(), threaded=True, fd={listener})"
    return [sys.executable, "-c", f"import libraries; from werkzeug import serving; {server}.serve_forever()"]


def flask() -> None:
    serve(flask_command, 30)


def idle_server() -> None:
    """Its requests are as short as they can be, so that it shows what recording costs."""
    os.environ["LESS"] = "100"
    serve(flask_command, 250)


def gunicorn() -> None:
    serve(
        lambda listener: [sys.executable, "-m", "gunicorn", "-w2", f"-bfd://{listener}", "libraries:application()"], 50
    )


def torch_step() -> None:
    import torch

    layers = [torch.nn.Linear(512, 512) for _ in range(4)]
    model, batch = torch.nn.Sequential(*layers), torch.randn(128, 512)

    def step() -> None:
        model(batch).sum().backward()

    step()
    with measured():
        for _ in range(10):
            for _ in range(round(10 * SCALE)):
                step()
            other(20)


def ddp() -> None:
    import torch
    import torch.distributed

    torch.distributed.init_process_group("gloo")
    model, batch = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(128, 128)), torch.randn(64, 128)
    rank = torch.distributed.get_rank()
    model(batch).sum().backward()
    with measured(prints=rank == 0):
        for _ in range(80):
            target(12) if rank else other(3)
            model(batch).sum().backward()
    torch.distributed.barrier()
    # Gloo sometimes aborts as it shuts down.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
